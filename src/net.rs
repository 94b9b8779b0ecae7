//! What an engine needs from a network. `os` has the real one; tests have one in memory.
//!
//! Nothing here blocks. Readiness is edge-triggered: a socket is announced again only after it has
//! been drained or filled.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::mem::{Gather, Scatter};

pub use crate::time::Time;

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub token: u32,
    pub socket: i32,
    pub readable: bool,
    pub writable: bool,
    /// The peer has closed or the connection has failed. Data may still wait to be read.
    pub hangup: bool,
}

/// Options for a connection.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tuning {
    pub nodelay: bool,
    /// How long a host may stay silent before it counts as gone.
    pub keepalive: Option<Duration>,
    /// The code point that its packets carry.
    pub dscp: Option<u8>,
}

/// How the bytes that a stream has accepted are getting on, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Transit {
    /// The peer's host has all of them.
    Delivered,
    Moving,
    /// The peer's host has not answered for this long.
    Unanswered(Duration),
}

pub trait Net: Send + Sync {
    fn now(&self) -> Time;
    /// Starts to connect. Until that ends, sending would block; afterwards it gives the outcome.
    fn dial(
        &self,
        from: Option<SocketAddr>,
        to: SocketAddr,
        dscp: Option<u8>,
    ) -> io::Result<Box<dyn Stream>>;
    /// Starts to announce a socket.
    fn watch(&self, socket: i32, token: u32) -> io::Result<()>;
    fn unwatch(&self, socket: i32);
    /// Adds all events that are ready, and returns whether the time of `wake_at` has come.
    fn poll(&self, events: &mut Vec<Event>) -> bool;
    /// Wakes whoever sleeps on this network at `time`, instead of at any time set before.
    fn wake_at(&self, time: Time);
    /// Whether the process has so many descriptors left that it can spare this one for more speed.
    fn can_spare(&self, socket: i32) -> bool;
    fn random(&self, bytes: &mut [u8]) -> io::Result<()>;
}

pub trait Socket: Send {
    fn descriptor(&self) -> i32;
    fn local_addr(&self) -> io::Result<SocketAddr>;
}

pub trait Stream: Socket {
    fn send(&mut self, from: &Gather<'_>) -> io::Result<usize>;
    /// Returns less than there is room for only if nothing more has arrived, and 0 at the end.
    fn recv(&mut self, into: Scatter<'_>) -> io::Result<usize>;
    /// Bytes that have arrived and have not been read. A layer over sockets may give more.
    fn unread(&self) -> usize;
    /// Bytes that it has accepted and that have not left this host.
    fn unsent(&self) -> usize;
    /// Bytes that it has accepted and that the peer's host has not acknowledged. A failure of the
    /// connection does not change it.
    fn unacked(&self) -> usize;
    /// How long ago the peer's host has last answered, or `None` if it has not taken the connection.
    fn silence(&self) -> Option<Duration>;
    /// Why the connection has failed, unless a call has told that already.
    fn take_error(&mut self) -> Option<io::Error>;
    /// Only the first call counts, so the application's own options survive later ones.
    fn tune(&self, tuning: Tuning);
    /// While it is on, the peer's host is asked each second whether it still knows the connection.
    fn set_probing(&mut self, probing: bool);
    /// For a stream that is about to close, and that later input must not reset.
    fn ignore_input(&mut self);
    /// Drops what has arrived. Closing with it unread would reset the connection.
    fn discard_input(&mut self);
    /// Ends this direction after what has been sent.
    fn finish(&mut self);
    /// Ends both directions at once, in a way that the peer cannot take for the end of the stream.
    fn reset(&mut self);
    fn transit(&self) -> Transit;
    /// Acknowledges no more input. What it has acknowledged can still be read.
    fn freeze(&mut self);
    /// Makes it take no more while so many bytes have not left this host. 0 lifts that.
    fn limit_unsent(&mut self, limit: usize);
    /// Whether it would take a write of half that limit. If not, an event will say when it does.
    fn has_room(&self) -> bool;

    /// Bytes that it has accepted and has yet to give to the kernel, by [`Self::flush`].
    fn held(&self) -> usize {
        0
    }

    /// Writes as much of those as the kernel takes.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// The name of the cipher suite that protects it, once the peer has proved the key.
    fn cipher(&self) -> Option<&'static str> {
        None
    }
}

pub trait Listener: Socket {
    fn accept(&mut self) -> io::Result<(Box<dyn Stream>, SocketAddr)>;
}

/// Keeps a socket in its network's poller. Drop it before the socket: closing alone would not remove
/// a socket that a forked child still has open.
pub struct Registration {
    net: Arc<dyn Net>,
    socket: i32,
}

impl Registration {
    pub fn new(net: &Arc<dyn Net>, socket: i32, token: u32) -> io::Result<Self> {
        net.watch(socket, token)?;
        let net = net.clone();
        Ok(Self { net, socket })
    }

    #[inline(always)]
    pub fn is_for(&self, event: &Event) -> bool {
        self.socket == event.socket
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.net.unwatch(self.socket);
    }
}
