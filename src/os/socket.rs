//! TCP sockets.

use std::cell::OnceCell;
use std::ffi::c_int;
use std::hash::BuildHasher;
use std::io;
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;
use std::time::Duration;

use socket2::{Domain, SockFilter, TcpKeepalive, Type};

use crate::lock::Once;
use crate::mem::{Gather, Scatter};
use crate::net::{Listener, Socket, Stream, Transit, Tuning};

/// The option that caps the retransmission timeout, from Linux 6.15.
const TCP_RTO_MAX_MS: c_int = 44;
const DEFAULT_RTO_MAX_MS: c_int = 120_000;
const FIN_WAIT_SECONDS: c_int = 120;
const KEEPALIVE_PROBES: u32 = 4;

/// A socket in any state. It never blocks and is closed on `exec`.
pub struct Tcp {
    socket: socket2::Socket,
    tuning: OnceCell<Tuning>,
    /// The end of the stream has been queued, which the kernel counts as a byte.
    is_finished: bool,
}

impl From<socket2::Socket> for Tcp {
    fn from(socket: socket2::Socket) -> Self {
        Self {
            socket,
            tuning: OnceCell::new(),
            is_finished: false,
        }
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        // Closing alone would leave the connection or the port to a forked child.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

/// Ignores the failure to set a socket option, which a sandbox may deny. The first one is logged.
fn optional(name: &str, result: io::Result<()>) {
    static WARN: Once = Once::new();
    if let Err(error) = result {
        WARN.call_once(|| tracing::warn!("going on without the socket option {name}: {error}"));
    }
}

impl Tcp {
    fn new(family: SocketAddr) -> io::Result<Self> {
        socket2::Socket::new(
            Domain::for_address(family),
            Type::STREAM.nonblocking(),
            None,
        )
        .map(Self::from)
    }

    fn allow_reuse(&self) {
        optional("SO_REUSEADDR", self.socket.set_reuse_address(true));
    }

    /// A socket bound to `name`. If that has no port, it takes one of `ports`, or else any.
    pub fn named(name: SocketAddr, ports: Option<&RangeInclusive<u16>>) -> io::Result<Self> {
        let Some(ports) = ports.filter(|_| name.port() == 0) else {
            return Self::bound(name, name.port() != 0);
        };
        // A random start keeps the processes of one job out of each other's way.
        let start = foldhash::fast::RandomState::default().hash_one(std::process::id()) as usize;
        let candidates = ports
            .clone()
            .cycle()
            .skip(start % ports.len())
            .take(ports.len());
        let mut refusal = libc::EADDRNOTAVAIL;
        // Ports that still have old connections come last, and are free only if one can listen.
        for reuse in [false, true] {
            for port in candidates.clone() {
                let mut name = name;
                name.set_port(port);
                let result = Self::bound(name, reuse).and_then(|socket| match reuse {
                    true => socket.listen(None).map(|()| socket),
                    false => Ok(socket),
                });
                match result.as_ref().map_err(io::Error::raw_os_error) {
                    Err(Some(libc::EADDRINUSE)) => {}
                    // The range may reach down into the privileged ports.
                    Err(Some(libc::EACCES)) => refusal = libc::EACCES,
                    _ => return result,
                }
            }
        }
        Err(io::Error::from_raw_os_error(refusal))
    }

    fn bound(name: SocketAddr, reuse: bool) -> io::Result<Self> {
        let socket = Self::new(name)?;
        if reuse {
            socket.allow_reuse();
        }
        socket.socket.bind(&name.into())?;
        // Its connections inherit this, and then do not keep a successor off the port.
        socket.allow_reuse();
        Ok(socket)
    }

    /// A socket for connecting to `to`. It is bound to `from` if that has the same family.
    pub fn outgoing(from: Option<SocketAddr>, to: SocketAddr) -> io::Result<Self> {
        let socket = Self::new(to)?;
        socket.allow_reuse();
        if let Some(from) = from.filter(|from| from.is_ipv4() == to.is_ipv4()) {
            // Leaving the choice of port to `connect` lets connections to different peers share one.
            let _ = socket.set_option(libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1);
            socket.socket.bind(&from.into())?;
        }
        Ok(socket)
    }

    pub fn listen(&self, backlog: Option<c_int>) -> io::Result<()> {
        // The kernel lowers this to its own limit.
        self.socket.listen(backlog.unwrap_or(c_int::MAX))
    }

    pub fn connect(self, to: SocketAddr, dscp: Option<u8>) -> io::Result<Box<dyn Stream>> {
        self.set_dscp(dscp);
        match self.socket.connect(&to.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(Box::new(self)),
        }
    }

    /// Sets the code point of outgoing packets. Accepted connections inherit their listener's.
    pub fn set_dscp(&self, dscp: Option<u8>) {
        if let Some(class) = dscp.map(|dscp| u32::from(dscp) << 2) {
            // An IPv6 socket takes both, and uses this one towards an IPv4 peer.
            optional("IP_TOS", self.socket.set_tos_v4(class));
            if self.local_addr().is_ok_and(|name| name.is_ipv6()) {
                optional("IPV6_TCLASS", self.socket.set_tclass_v6(class));
            }
        }
    }

    /// Makes the kernel give up on a host that is silent for `limit`, with probes from half time.
    fn set_keepalive(&self, limit: Option<Duration>) {
        let Some(limit) = limit else {
            return optional("SO_KEEPALIVE", self.socket.set_keepalive(false));
        };
        let seconds = |time: Duration| Duration::from_secs(time.as_secs().clamp(1, 32767));
        let interval = seconds(limit / 2 / KEEPALIVE_PROBES);
        let idle = seconds(limit / 2);
        let probes = (limit.saturating_sub(idle).as_secs() / interval.as_secs()).clamp(1, 127);
        let keepalive = TcpKeepalive::new().with_time(idle).with_interval(interval);
        let keepalive = keepalive.with_retries(probes as u32);
        optional("SO_KEEPALIVE", self.socket.set_tcp_keepalive(&keepalive));
        // Otherwise probes of a closed window back off to two minutes apart.
        let pause = (limit / 4)
            .as_millis()
            .clamp(1000, DEFAULT_RTO_MAX_MS as u128);
        let _ = self.set_option(libc::IPPROTO_TCP, TCP_RTO_MAX_MS, pause as c_int);
    }

    fn set_option(&self, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
        let size = size_of::<c_int>() as libc::socklen_t;
        // SAFETY: the pointer and the size describe `value`.
        let status = unsafe {
            libc::setsockopt(
                self.descriptor(),
                level,
                name,
                (&raw const value).cast(),
                size,
            )
        };
        count(status as isize).map(drop)
    }

    /// The length in bytes of the socket queue that the ioctl `request` reports.
    fn queued(&self, request: libc::Ioctl) -> c_int {
        let mut bytes: c_int = 0;
        // SAFETY: each request that callers make writes one `int`.
        unsafe { libc::ioctl(self.descriptor(), request, &raw mut bytes) };
        bytes
    }

    /// Has the kernel keep only `len` bytes of each segment. Some kernels refuse.
    fn truncate_input(&self, len: u32) {
        let filter = SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, len);
        let _ = self.socket.attach_filter(&[filter]);
    }

    /// Whether it has one of the `events`, or an error.
    fn is_ready(&self, events: libc::c_short) -> bool {
        let mut entry = libc::pollfd {
            fd: self.descriptor(),
            events,
            revents: 0,
        };
        // SAFETY: there is one entry, and with no timeout the call does not sleep.
        unsafe { libc::poll(&raw mut entry, 1, 0) != 0 }
    }

    fn info(&self) -> libc::tcp_info {
        let mut size = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: all zeros is a valid `tcp_info`, and the kernel writes at most `size` bytes.
        unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            libc::getsockopt(
                self.descriptor(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                (&raw mut info).cast(),
                &mut size,
            );
            info
        }
    }

    fn peer_is_local(&self) -> bool {
        let peer = self
            .socket
            .peer_addr()
            .ok()
            .and_then(|peer| peer.as_socket());
        peer.is_some_and(|peer| {
            peer.ip().is_loopback() || self.local_addr().is_ok_and(|own| own.ip() == peer.ip())
        })
    }
}

/// Converts the result of a system call that returns a count or -1.
fn count(status: isize) -> io::Result<usize> {
    status.try_into().map_err(|_| io::Error::last_os_error())
}

fn message(pieces: &[libc::iovec]) -> libc::msghdr {
    // SAFETY: all zeros is a valid `msghdr`.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = pieces.as_ptr().cast_mut();
    message.msg_iovlen = pieces.len() as _;
    message
}

fn inet(addr: socket2::SockAddr) -> io::Result<SocketAddr> {
    addr.as_socket()
        .ok_or_else(|| io::Error::from_raw_os_error(libc::EAFNOSUPPORT))
}

impl Socket for Tcp {
    fn descriptor(&self) -> i32 {
        self.socket.as_raw_fd()
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        inet(self.socket.local_addr()?)
    }
}

impl Listener for Tcp {
    fn accept(&mut self) -> io::Result<(Box<dyn Stream>, SocketAddr)> {
        // The kernel makes a socket before it finds the backlog empty, which takes five times as long.
        if !self.is_ready(libc::POLLIN) {
            return Err(io::Error::from_raw_os_error(libc::EAGAIN));
        }
        let (socket, peer) = self
            .socket
            .accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?;
        Ok((Box::new(Self::from(socket)), inet(peer)?))
    }
}

impl Stream for Tcp {
    fn send(&mut self, from: &Gather<'_>) -> io::Result<usize> {
        let (fd, flags) = (self.descriptor(), libc::MSG_NOSIGNAL);
        // SAFETY: the pieces are readable during the call.
        count(unsafe {
            match from.pieces() {
                [one] => libc::send(fd, one.iov_base, one.iov_len, flags),
                pieces => libc::sendmsg(fd, &message(pieces), flags),
            }
        })
    }

    fn recv(&mut self, into: Scatter<'_>) -> io::Result<usize> {
        let fd = self.descriptor();
        // SAFETY: the pieces are writable during the call, and the kernel reports what it wrote.
        unsafe {
            into.fill(|pieces| {
                count(match pieces {
                    [one] => libc::recv(fd, one.iov_base, one.iov_len, 0),
                    _ => libc::recvmsg(fd, &mut message(pieces), 0),
                })
            })
        }
    }

    fn unread(&self) -> usize {
        self.queued(libc::FIONREAD) as usize
    }

    fn unsent(&self) -> usize {
        self.queued(libc::SIOCOUTQNSD as _) as usize
    }

    fn unacked(&self) -> usize {
        (self.queued(libc::TIOCOUTQ) as usize).saturating_sub(self.is_finished.into())
    }

    fn silence(&self) -> Option<Duration> {
        self.socket.peer_addr().ok()?;
        let info = self.info();
        let milliseconds = info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv);
        Some(Duration::from_millis(milliseconds.into()))
    }

    fn take_error(&mut self) -> Option<io::Error> {
        self.socket.take_error().ok().flatten()
    }

    fn tune(&self, tuning: Tuning) {
        if self.tuning.set(tuning).is_ok() {
            optional("TCP_NODELAY", self.socket.set_tcp_nodelay(tuning.nodelay));
            self.set_keepalive(tuning.keepalive);
            self.set_dscp(tuning.dscp);
        }
    }

    fn set_probing(&mut self, probing: bool) {
        if probing {
            let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(1));
            optional("TCP_KEEPIDLE", self.socket.set_tcp_keepalive(&keepalive));
        } else {
            self.set_keepalive(self.tuning.get().and_then(|tuning| tuning.keepalive));
        }
    }

    fn ignore_input(&mut self) {
        // The kernel gives a closed socket up once its probes are this far apart.
        let _ = self.set_option(libc::IPPROTO_TCP, TCP_RTO_MAX_MS, DEFAULT_RTO_MAX_MS);
        // With more than a minute here, the kernel keeps the whole socket after all is sent, rather
        // than a time-wait stub, and so the filter below stays in force.
        let _ = self.set_option(libc::IPPROTO_TCP, libc::TCP_LINGER2, FIN_WAIT_SECONDS);
        // This cuts each segment down to its header, so acks still count.
        self.truncate_input(1);
        self.discard_input();
    }

    fn freeze(&mut self) {
        self.truncate_input(0);
    }

    fn limit_unsent(&mut self, limit: usize) {
        let limit = c_int::try_from(limit).unwrap_or(c_int::MAX);
        let result = self.set_option(libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, limit);
        optional("TCP_NOTSENT_LOWAT", result);
    }

    fn has_room(&self) -> bool {
        self.is_ready(libc::POLLOUT)
    }

    fn discard_input(&mut self) {
        let (mut buffer, mut left) = ([MaybeUninit::uninit(); 4096], self.unread());
        while left > 0
            && let Ok(count @ 1..) = self.socket.recv(&mut buffer)
        {
            left = left.saturating_sub(count);
        }
    }

    fn finish(&mut self) {
        // This fails only on a broken connection, which sends nothing more either.
        self.is_finished |= self.socket.shutdown(Shutdown::Write).is_ok();
    }

    fn reset(&mut self) {
        // Connecting to no address sends the reset now, even if a forked child has the socket too.
        // SAFETY: all zeros is a valid `sockaddr` of the family AF_UNSPEC, and the size is its own.
        unsafe {
            let nowhere: libc::sockaddr = std::mem::zeroed();
            let size = size_of_val(&nowhere) as libc::socklen_t;
            libc::connect(self.descriptor(), &raw const nowhere, size);
        }
    }

    fn transit(&self) -> Transit {
        // Within one host, what has been sent has arrived; its ack may be 40 ms away.
        if self.queued(libc::TIOCOUTQ) == 0 || (self.unsent() == 0 && self.peer_is_local()) {
            return Transit::Delivered;
        }
        // TCP_USER_TIMEOUT would also end connections to peers that are only slow to read.
        let info = self.info();
        if info.tcpi_retransmits > 0 || info.tcpi_probes > 1 {
            Transit::Unanswered(Duration::from_millis(info.tcpi_last_ack_recv.into()))
        } else {
            Transit::Moving
        }
    }
}
