//! Living in somebody else's process: threads and forks.

use std::io;
use std::mem::MaybeUninit;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::{self, JoinHandle};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Tells the process that made something from its forked children. A child shares the parent's
/// sockets but has none of its threads, and may have inherited a lock that one of them held.
#[derive(Clone, Copy, Debug)]
pub struct Origin(u32);

impl Origin {
    pub fn here() -> Self {
        extern "C" fn forked() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static WATCH: Once = Once::new();
        // SAFETY: the handler only touches an atomic, and the library is never unmapped.
        WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(forked)) });
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn is_here(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

/// Starts a thread that takes none of the application's signals.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read. The new thread inherits the mask.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let thread = thread::Builder::new().name(name.into()).spawn(|| {
        ask_for_short_slices();
        body();
    });
    // SAFETY: the first call has filled `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    thread
}

/// From Linux 6.12, this lets the thread run as soon as it wakes, even on the core of an application
/// that spins. Older kernels ignore it.
fn ask_for_short_slices() {
    const SIZE: usize = size_of::<libc::sched_attr>();
    // SAFETY: all zeros is a valid `sched_attr`, and both calls stay within its size.
    unsafe {
        let mut attr: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, SIZE, 0) == 0
            && attr.sched_policy == libc::SCHED_OTHER as u32
        {
            attr.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0);
        }
    }
}
