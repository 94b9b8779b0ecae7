//! The plain connection on which two instances agree on their steps. It does not go through the
//! provider, so it still works where that is what fails.
//!
//! Release 75d9e51 has none: its listener is an endpoint of the provider. A client tells the two
//! apart by closing its half of a connection without a word, which only we answer.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::str::FromStr;
use std::time::Duration;

const GREETING: &str = "fi_tcp_check 2\n";
/// Starts a line that has the cause of a failure instead of a value.
const EXCUSE: char = '!';
const MAX_LINE: u64 = 1024;

/// Carries one value on each line.
pub struct Control {
    stream: BufReader<TcpStream>,
}

/// Who has connected to the listener.
pub enum Caller {
    Client(Control),
    /// It may be the provider of an older client, which will dial again.
    Other,
    /// It has said nothing.
    Silent,
}

impl Control {
    fn new(stream: TcpStream, timeout: Duration) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let stream = BufReader::new(stream);
        let control = Self { stream };
        control.set_timeout(timeout).map(|()| control)
    }

    /// `step` is the timeout of one step. The other side may take several before it speaks, and
    /// close an endpoint that lingers.
    pub fn set_timeout(&self, step: Duration) -> io::Result<()> {
        let timeout = 3 * step + Duration::from_secs(10);
        self.stream.get_ref().set_read_timeout(Some(timeout))
    }

    /// Uses up `first`, a connection to `listener`. `None` means that the listener is older.
    pub fn connect(
        mut first: TcpStream,
        listener: SocketAddr,
        timeout: Duration,
    ) -> io::Result<Option<Self>> {
        first.set_read_timeout(Some(timeout))?;
        first.shutdown(Shutdown::Write)?;
        let mut answer = [0; GREETING.len()];
        match first.read_exact(&mut answer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(timed_out(error));
            }
            Ok(()) if answer == GREETING.as_bytes() => {}
            _ => return Ok(None),
        }
        let mut stream = TcpStream::connect_timeout(&listener, timeout)?;
        stream.write_all(GREETING.as_bytes())?;
        Self::new(stream, timeout).map(Some)
    }

    pub fn answer(mut stream: TcpStream, timeout: Duration) -> io::Result<Caller> {
        stream.set_read_timeout(Some(timeout))?;
        if stream.peek(&mut [0])? == 0 {
            return stream
                .write_all(GREETING.as_bytes())
                .map(|()| Caller::Silent);
        }
        let mut greeting = [0; GREETING.len()];
        stream.read_exact(&mut greeting)?;
        match greeting == GREETING.as_bytes() {
            true => Self::new(stream, timeout).map(Caller::Client),
            false => Ok(Caller::Other),
        }
    }

    /// Our end and the other, as this host sees them.
    pub fn ends(&self) -> io::Result<(SocketAddr, SocketAddr)> {
        let stream = self.stream.get_ref();
        Ok((stream.local_addr()?, stream.peer_addr()?))
    }

    pub fn put(&mut self, value: impl Display) -> io::Result<()> {
        let line = format!("{value}\n");
        self.stream.get_mut().write_all(line.as_bytes())
    }

    /// Tells the other side, if that still waits, why this one stops.
    pub fn excuse(mut self, cause: &str) {
        let _ = self.put(format_args!("{EXCUSE}{cause}"));
    }

    pub fn get<T: FromStr>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        let read = self.stream.by_ref().take(MAX_LINE).read_line(&mut line);
        read.map_err(timed_out)?;
        let line = line.strip_suffix('\n');
        let line = line.ok_or_else(|| io::Error::other("the other side has left"))?;
        if let Some(cause) = line.strip_prefix(EXCUSE) {
            let cause = cause.replace(char::is_control, " ");
            return Err(io::Error::other(format!("it reports: {cause}")));
        }
        line.parse().or(Err(io::ErrorKind::InvalidData.into()))
    }

    /// Tells the other side our value, and returns its own.
    pub fn swap<T: Display + FromStr>(&mut self, value: T) -> io::Result<T> {
        self.put(value)?;
        self.get()
    }

    /// Whether the other side has spoken or left.
    pub fn has_news(&self) -> bool {
        let stream = self.stream.get_ref();
        let peeked = stream
            .set_nonblocking(true)
            .and_then(|()| stream.peek(&mut [0]));
        let _ = stream.set_nonblocking(false);
        let is_silent = peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        !is_silent || !self.stream.buffer().is_empty()
    }
}

/// A read that times out says that it would block.
fn timed_out(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::WouldBlock => io::ErrorKind::TimedOut.into(),
        _ => error,
    }
}
