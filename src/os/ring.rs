//! An io_uring that tells, without a system call, that a descriptor has stayed unreadable.

use std::io;
use std::os::fd::RawFd;

use io_uring::{IoUring, opcode, types};

/// Only the thread that has made it may call [`Self::watch`], and that must be one of ours: when a
/// ring closes, the kernel interrupts that thread's `epoll_wait` as a signal would.
pub struct Ring {
    ring: IoUring,
    /// A poll request has not had its completion.
    is_watching: bool,
}

impl Ring {
    /// Needs Linux 6.1.
    pub fn new() -> io::Result<Self> {
        // An event then only sets a flag in the ring, and wakes no thread.
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .dontfork()
            .build(1)?;
        Ok(Self {
            ring,
            is_watching: false,
        })
    }

    /// Forgets earlier events, and watches `fd`, which is the same each time.
    pub fn watch(&mut self, fd: RawFd) -> io::Result<()> {
        self.enter()?;
        if !self.is_watching {
            let request = opcode::PollAdd::new(types::Fd(fd), libc::POLLIN as u32).build();
            // SAFETY: the request refers to no memory.
            unsafe { self.ring.submission().push(&request) }.map_err(io::Error::other)?;
            self.is_watching = true;
            self.enter()?;
        }
        Ok(())
    }

    /// Submits what is queued, and takes the completion if there is one.
    fn enter(&mut self) -> io::Result<()> {
        let (queued, flags) = (
            self.ring.submission().len(),
            io_uring::EnterFlags::GETEVENTS,
        );
        // SAFETY: it passes no argument, and waits for nothing.
        unsafe { (self.ring.submitter()).enter::<()>(queued as u32, 0, flags.bits(), None) }?;
        let Some(completion) = self.ring.completion().next() else {
            return Ok(());
        };
        self.is_watching = false;
        match completion.result() {
            code @ ..0 => Err(io::Error::from_raw_os_error(-code)),
            _ => Ok(()),
        }
    }

    /// Whether the descriptor has not been readable since [`Self::watch`].
    #[inline(always)]
    pub fn is_quiet(&mut self) -> bool {
        self.is_watching && !self.ring.submission().taskrun()
    }
}

/// Whether a seccomp filter applies to this thread. Some kill a process that tries io_uring.
pub fn is_filtered() -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::prctl(libc::PR_GET_SECCOMP) > 0 }
}
