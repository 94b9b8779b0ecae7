//! Descriptors to sleep on.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use mio::unix::SourceFd;
use smallvec::SmallVec;

use super::process::cancel;
use crate::error::Result;

/// Takes ownership of what a system call has just returned.
///
/// # Safety
/// `fd` must be negative or a descriptor that nothing else owns.
pub(super) unsafe fn own(fd: RawFd) -> io::Result<OwnedFd> {
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

pub(super) fn timespec(time: Duration) -> libc::timespec {
    libc::timespec {
        tv_sec: time.as_secs().try_into().unwrap_or(libc::time_t::MAX),
        tv_nsec: time.subsec_nanos().into(),
    }
}

/// An eventfd used as a flag. It is readable from `raise` until `lower`.
pub struct EventFd(OwnedFd);

impl EventFd {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call makes a new descriptor.
        unsafe { own(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK)) }.map(Self)
    }

    pub fn raise(&self) {
        // SAFETY: the descriptor is ours. The call fails only if it is raised already.
        unsafe { libc::eventfd_write(self.0.as_raw_fd(), 1) };
    }

    pub fn lower(&self) {
        // SAFETY: the descriptor is ours. The call fails only if it is lowered already.
        unsafe { libc::eventfd_read(self.0.as_raw_fd(), &mut 0) };
    }
}

impl AsRawFd for EventFd {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// A timerfd. It is readable from the time that was set last, until `lower` or `set`.
pub struct TimerFd(OwnedFd);

impl TimerFd {
    pub fn new() -> io::Result<Self> {
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: the call makes a new descriptor.
        unsafe { own(libc::timerfd_create(libc::CLOCK_MONOTONIC, flags)) }.map(Self)
    }

    pub fn set(&self, delay: Duration) {
        let setting = libc::itimerspec {
            it_interval: timespec(Duration::ZERO),
            // Zero would stop the timer.
            it_value: timespec(delay.max(Duration::from_nanos(1))),
        };
        // SAFETY: the descriptor is ours and the setting is valid.
        unsafe { libc::timerfd_settime(self.0.as_raw_fd(), 0, &setting, std::ptr::null_mut()) };
    }

    pub fn lower(&self) {
        // SAFETY: the descriptor is ours, and reads as an eventfd does.
        unsafe { libc::eventfd_read(self.0.as_raw_fd(), &mut 0) };
    }
}

impl AsRawFd for TimerFd {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// One descriptor that is readable while any of its members is.
///
/// Nobody collects its events, so edge triggering does no harm: a member's event stays pending
/// until the member is found to be idle.
pub struct Union(mio::Poll);

impl Union {
    pub fn new() -> io::Result<Self> {
        mio::Poll::new().map(Self)
    }

    pub fn add(&self, fd: RawFd) -> io::Result<()> {
        self.0
            .registry()
            .register(&mut SourceFd(&fd), mio::Token(0), mio::Interest::READABLE)
    }

    pub fn remove(&self, fd: RawFd) {
        // It fails only for a descriptor that is not a member.
        let _ = self.0.registry().deregister(&mut SourceFd(&fd));
    }
}

impl AsRawFd for Union {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// An entry for [`sleep`] that waits until `fd` is readable. A negative `fd` is ignored.
pub fn readable(fd: RawFd) -> libc::pollfd {
    libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    }
}

/// Sleeps until a descriptor is ready or the time is over. Gives `false` if a signal came first.
pub fn sleep(fds: &mut [libc::pollfd], timeout: Option<Duration>) -> bool {
    // SAFETY: nothing unwinds while cancellation is disabled.
    cancel::put_off(|| unsafe { sleep_cancellably(fds, timeout) })
}

/// Like [`sleep`], but ends the thread if it is cancelled.
///
/// # Safety
/// As for [`cancel::point`].
pub unsafe fn sleep_cancellably(fds: &mut [libc::pollfd], timeout: Option<Duration>) -> bool {
    unsafe extern "C-unwind" {
        fn ppoll(
            fds: *mut libc::pollfd,
            count: libc::nfds_t,
            limit: *const libc::timespec,
            mask: *const libc::sigset_t,
        ) -> libc::c_int;
    }
    let timeout = timeout.map(timespec);
    let limit = timeout
        .as_ref()
        .map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: both pointers are valid for the call, and this frame has nothing to drop.
    if unsafe { ppoll(fds.as_mut_ptr(), fds.len() as _, limit, std::ptr::null()) } < 0 {
        if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted {
            return false;
        }
        // Callers loop, and must not spin when the kernel is short of memory or descriptors.
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}

/// A call that blocks. It comes in steps, so that the thread can sleep, and be cancelled, between them.
pub trait Blocking {
    type Output;

    /// Makes progress and returns the result, if any. It may spin briefly, but never sleeps.
    fn advance(&mut self) -> Result<Option<Self::Output>>;

    /// Describes the sleep before the next `advance`. `None` means to go on at once.
    fn prepare(&self) -> Result<Option<Sleep<impl Sized>>>;

    /// Called after a POSIX signal has interrupted the sleep. An error ends the call.
    fn interrupted(&self) -> Result<()>;
}

/// What a blocking call sleeps on.
pub struct Sleep<T> {
    pub fds: SmallVec<[libc::pollfd; 5]>,
    pub timeout: Option<Duration>,
    /// The registrations that make other threads wake this one. Dropping it ends them.
    pub _held: T,
}
