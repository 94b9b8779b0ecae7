//! The kernel's implementation of [`Net`]: TCP sockets, epoll and a timerfd.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Mutex;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Token};

use super::process::cancel;
use super::socket::Tcp;
use super::wait::{own, timespec};
use crate::lock::lock;
use crate::net::{Event, Net, Stream, Time, Tuning};

const TIMER: Token = Token(usize::MAX);
/// The most events that one `epoll_wait` returns.
const BATCH: usize = 128;

/// An epoll set. Its descriptor is readable while it has events, and from the time that was given
/// to `wake_at`.
pub struct Poller {
    poll: Mutex<(mio::Poll, mio::Events)>,
    fd: RawFd,
    timer: OwnedFd,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let poll = mio::Poll::new()?;
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: the call makes a new descriptor.
        let timer = unsafe { own(libc::timerfd_create(libc::CLOCK_MONOTONIC, flags)) }?;
        poll.registry()
            .register(&mut SourceFd(&timer.as_raw_fd()), TIMER, Interest::READABLE)?;
        Ok(Self {
            fd: poll.as_raw_fd(),
            poll: Mutex::new((poll, mio::Events::with_capacity(BATCH))),
            timer,
        })
    }
}

impl AsRawFd for Poller {
    fn as_raw_fd(&self) -> RawFd {
        self.fd
    }
}

impl Net for Poller {
    fn now(&self) -> Time {
        let mut now = timespec(Duration::ZERO);
        // SAFETY: the call writes one `timespec`. `Instant` would cost twice as much.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut now) };
        Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
    }

    fn dial(
        &self,
        from: Option<SocketAddr>,
        to: SocketAddr,
        tuning: Tuning,
    ) -> io::Result<Box<dyn Stream>> {
        Tcp::outgoing(from, to)?.connect(to, tuning)
    }

    fn watch(&self, socket: RawFd, token: u64) -> io::Result<()> {
        let both = Interest::READABLE | Interest::WRITABLE;
        lock(&self.poll)
            .0
            .registry()
            .register(&mut SourceFd(&socket), Token(token as usize), both)
    }

    fn unwatch(&self, socket: RawFd) {
        // If this fails, closing the socket still removes it, unless a forked child shares it.
        let _ = lock(&self.poll)
            .0
            .registry()
            .deregister(&mut SourceFd(&socket));
    }

    fn poll(&self, events: &mut Vec<Event>) {
        let (poll, batch) = &mut *lock(&self.poll);
        // With no timeout there is nothing for a signal to interrupt.
        while poll.poll(batch, Some(Duration::ZERO)).is_ok() {
            events.extend(
                batch
                    .iter()
                    .filter(|event| event.token() != TIMER)
                    .map(|event| Event {
                        token: event.token().0 as u64,
                        readable: event.is_readable(),
                        writable: event.is_writable(),
                        hangup: event.is_read_closed() || event.is_error(),
                    }),
            );
            if batch.iter().count() < BATCH {
                break;
            }
        }
    }

    fn wake_at(&self, time: Time) {
        let setting = libc::itimerspec {
            it_interval: timespec(Duration::ZERO),
            // Zero would stop the timer.
            it_value: timespec(time.saturating_sub(self.now()).max(Duration::from_nanos(1))),
        };
        // SAFETY: the descriptor is ours and the setting is valid.
        unsafe { libc::timerfd_settime(self.timer.as_raw_fd(), 0, &setting, std::ptr::null_mut()) };
    }

    fn random(&self, bytes: &mut [u8]) -> io::Result<()> {
        // `getrandom` finds libc's function at run time, where the linker cannot wrap it.
        cancel::put_off(|| getrandom::fill(bytes)).map_err(|error| {
            io::Error::from_raw_os_error(error.raw_os_error().unwrap_or(libc::EIO))
        })
    }
}
