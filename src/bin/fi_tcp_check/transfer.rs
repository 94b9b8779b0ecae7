//! The exchange between two instances of this program. The client leads, by tag.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tcp_fi::for_check::ext::fi_tcp_peer_stats_v2;
use tcp_fi::for_check::sockaddr;
use tcp_fi::for_check::{Errno, Result};

use crate::fabric::{Completion, Endpoint};

/// Carries the client's address, and gets an empty reply.
const HELLO: u64 = 1;
/// Comes back as it is.
const ECHO: u64 = 2;
/// Gets no reply.
const SINK: u64 = 3;
/// Ends the exchange.
const DONE: u64 = 4;

const LARGE: usize = 1 << 20;
const WINDOW: usize = 8;
/// How long each measurement lasts.
const PERIOD: Duration = Duration::from_secs(1);
const GLANCE: Duration = Duration::from_millis(50);

/// Serves one client, and returns its address. Until that shows up, `gives_up` can end the wait
/// with `FI_ENOTCONN`.
pub fn serve(
    endpoint: &mut Endpoint,
    gives_up: impl Fn() -> bool,
    timeout: Duration,
) -> Result<SocketAddr> {
    for _ in 0..WINDOW {
        endpoint.receive(vec![0; LARGE])?;
    }
    let mut client = None;
    loop {
        let (tag, len, buffer) = match endpoint.wait(client.map_or(GLANCE, |_| timeout)) {
            Ok(Completion::Received { tag, len, buffer }) => (tag, len, buffer),
            Ok(Completion::Sent(_)) => continue,
            Err(Errno::TIMEDOUT) if client.is_none() && gives_up() => return Err(Errno::NOTCONN),
            Err(Errno::TIMEDOUT) if client.is_none() => continue,
            Err(error) => return Err(error),
        };
        match (tag, client) {
            (HELLO, None) => {
                let address = sockaddr::from_bytes(&buffer[..len])?;
                let index = endpoint.insert(address)?;
                endpoint.send(index, HELLO, Vec::new())?;
                client = Some((address, index));
            }
            (ECHO, Some((_, index))) => endpoint.send(index, ECHO, buffer[..len].into())?,
            (DONE, Some((address, _))) => return Ok(address),
            _ => {}
        }
        endpoint.receive(buffer)?;
    }
}

pub struct Client<'a> {
    endpoint: &'a mut Endpoint,
    server: u64,
    timeout: Duration,
}

impl<'a> Client<'a> {
    pub fn greet(
        endpoint: &'a mut Endpoint,
        server: SocketAddr,
        timeout: Duration,
    ) -> Result<Self> {
        let name = sockaddr::to_bytes(endpoint.name());
        let server = endpoint.insert(server)?;
        let mut client = Self {
            endpoint,
            server,
            timeout,
        };
        client.request(HELLO, &name)?;
        Ok(client)
    }

    pub fn stats(&self) -> Result<fi_tcp_peer_stats_v2> {
        self.endpoint.first_peer()
    }

    /// Sends a pattern there and back; a difference is `FI_EIO`.
    pub fn verify(&mut self) -> Result<()> {
        let words = (0..LARGE as u32 / 4).flat_map(|n| n.wrapping_mul(0x9e37_79b1).to_le_bytes());
        let sent: Vec<_> = words.collect();
        (self.request(ECHO, &sent)? == sent)
            .then_some(())
            .ok_or(Errno::IO)
    }

    /// Half of the median round trip.
    pub fn latency(&mut self) -> Result<Duration> {
        let (start, mut times) = (Instant::now(), Vec::new());
        while times.is_empty() || start.elapsed() < PERIOD {
            let sent = Instant::now();
            self.request(ECHO, &[0; 8])?;
            times.push(sent.elapsed());
        }
        times.sort();
        Ok(times[times.len() / 2] / 2)
    }

    /// In bytes per second.
    pub fn bandwidth(&mut self) -> Result<f64> {
        let start = Instant::now();
        for _ in 0..WINDOW {
            self.endpoint.send(self.server, SINK, vec![1; LARGE])?;
        }
        let (mut posted, mut completed) = (WINDOW, 0);
        while completed < posted {
            if let Completion::Sent(buffer) = self.endpoint.wait(self.timeout)? {
                completed += 1;
                if start.elapsed() < PERIOD {
                    self.endpoint.send(self.server, SINK, buffer)?;
                    posted += 1;
                }
            }
        }
        // The reply shows that everything before it has arrived.
        self.request(ECHO, &[])?;
        Ok((completed * LARGE) as f64 / start.elapsed().as_secs_f64())
    }

    pub fn finish(self) -> Result<()> {
        self.endpoint.send(self.server, DONE, Vec::new())?;
        self.endpoint.wait(self.timeout).map(drop)
    }

    /// Sends `data`, and returns the reply once the send has completed too.
    fn request(&mut self, tag: u64, data: &[u8]) -> Result<Vec<u8>> {
        self.endpoint.receive(vec![0; data.len()])?;
        self.endpoint.send(self.server, tag, data.into())?;
        let mut reply = Vec::new();
        for _ in 0..2 {
            if let Completion::Received { len, buffer, .. } = self.endpoint.wait(self.timeout)? {
                reply = buffer;
                reply.truncate(len);
            }
        }
        Ok(reply)
    }
}
