//! The kernel's implementation of [`Net`]: TCP sockets, epoll and a timerfd.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Token};

use super::process::cancel;
use super::socket::Tcp;
use super::wait::{TimerFd, timespec};
use crate::net::{Event, Net, Stream, Time};

const TIMER: Token = Token(usize::MAX);
/// The most events that one `epoll_wait` returns.
const BATCH: usize = 128;

/// An epoll set. Its descriptor is readable while it has events, and from the time that was given
/// to `wake_at`.
pub struct Poller {
    /// It only registers. Its own wait would need a lock, and makes an empty poll slower.
    poll: mio::Poll,
    timer: TimerFd,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let (poll, timer) = (mio::Poll::new()?, TimerFd::new()?);
        poll.registry()
            .register(&mut SourceFd(&timer.as_raw_fd()), TIMER, Interest::READABLE)?;
        Ok(Self { poll, timer })
    }
}

impl AsRawFd for Poller {
    fn as_raw_fd(&self) -> RawFd {
        self.poll.as_raw_fd()
    }
}

impl Net for Poller {
    fn now(&self) -> Time {
        let mut now = timespec(Duration::ZERO);
        // SAFETY: the call writes one `timespec`. `Instant` would cost twice as much.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut now) };
        Time::from_nanos(now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64)
    }

    fn dial(
        &self,
        from: Option<SocketAddr>,
        to: SocketAddr,
        dscp: Option<u8>,
    ) -> io::Result<Box<dyn Stream>> {
        Tcp::outgoing(from, to)?.connect(to, dscp)
    }

    fn watch(&self, socket: RawFd, token: u32) -> io::Result<()> {
        let both = Interest::READABLE | Interest::WRITABLE;
        let data = (socket as usize) << 32 | token as usize;
        (self.poll.registry()).register(&mut SourceFd(&socket), Token(data), both)
    }

    fn unwatch(&self, socket: RawFd) {
        // If this fails, closing the socket still removes it, unless a forked child shares it.
        let _ = self.poll.registry().deregister(&mut SourceFd(&socket));
    }

    fn poll(&self, events: &mut Vec<Event>) -> bool {
        let (mut batch, mut has_rung) =
            ([MaybeUninit::<libc::epoll_event>::uninit(); BATCH], false);
        loop {
            // SAFETY: there is room for `BATCH` events. With no timeout, no signal interrupts it.
            let count = unsafe {
                libc::epoll_wait(self.as_raw_fd(), batch.as_mut_ptr().cast(), BATCH as _, 0)
            };
            for event in batch.iter().take(count.try_into().unwrap_or(0)) {
                // SAFETY: the call has written this many.
                let event = unsafe { event.assume_init() };
                let (data, has) = (event.u64, |flags: c_int| event.events & flags as u32 != 0);
                match data == TIMER.0 as u64 {
                    true => has_rung = true,
                    false => events.push(Event {
                        token: data as u32,
                        socket: (data >> 32) as RawFd,
                        readable: has(libc::EPOLLIN | libc::EPOLLPRI),
                        writable: has(libc::EPOLLOUT),
                        hangup: has(libc::EPOLLHUP | libc::EPOLLRDHUP | libc::EPOLLERR),
                    }),
                }
            }
            if count < BATCH as _ {
                return has_rung;
            }
        }
    }

    fn wake_at(&self, time: Time) {
        self.timer.set(time - self.now());
    }

    /// A new descriptor has the lowest free number, so this leaves at least half of them.
    fn can_spare(&self, socket: RawFd) -> bool {
        let mut limit = libc::rlimit {
            rlim_cur: libc::RLIM_INFINITY,
            rlim_max: libc::RLIM_INFINITY,
        };
        // SAFETY: it writes one `rlimit`.
        unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) };
        (socket as libc::rlim_t) < limit.rlim_cur / 2
    }

    fn random(&self, bytes: &mut [u8]) -> io::Result<()> {
        // `getrandom` finds libc's function at run time, where the linker cannot wrap it.
        cancel::put_off(|| getrandom::fill(bytes)).map_err(|error| {
            io::Error::from_raw_os_error(error.raw_os_error().unwrap_or(libc::EIO))
        })
    }
}
