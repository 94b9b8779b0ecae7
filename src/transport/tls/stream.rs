//! A stream whose bytes cross another as TLS records, once the peer has proved the key.

use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::time::Duration;

use rustls::Connection;

use super::config;
use super::handshake::Handshake;
use super::records::{Records, Stop};
use crate::error::Errno;
use crate::mem::{Gather, Scatter};
use crate::net::{Socket, Stream, Transit, Tuning};
use crate::proto::{Fault, SharedKey};
use crate::transport::spans::Spans;
use crate::wire::hello::{Features, Hello};

/// The plain text for one write to the socket. The peer decrypts one while we encrypt the next.
const BATCH: usize = 64 << 10;
/// The most that one call encrypts.
const MAX_SEND: usize = 8 * BATCH;

pub struct Tls {
    records: Records,
    /// Until the peer has proved the key: the handshake, and the plain text that waits for that.
    opening: Option<Box<(Handshake, Vec<u8>)>>,
    /// The plain text that it has accepted, of which the records of the last `held` bytes are not
    /// all in the kernel.
    written: u64,
    held: usize,
    spans: Spans,
    /// The socket is to be finished behind those.
    is_finishing: bool,
    /// The kernel tells of a failure once, perhaps in a call that has other news to return.
    fault: Option<Fault>,
    /// Nothing more may be read, even if it has arrived.
    is_refused: bool,
}

impl Tls {
    /// For a `stream` that is connecting. The first write starts the handshake, and reads drive it.
    pub fn connect(stream: Box<dyn Stream>, key: SharedKey) -> io::Result<Self> {
        Self::new(config::connector(), stream, key)
    }

    /// For a `stream` that a listener has accepted. Reads drive the handshake.
    pub fn accept(stream: Box<dyn Stream>, key: SharedKey) -> io::Result<Self> {
        Self::new(config::acceptor(), stream, key)
    }

    fn new(
        session: Result<Connection, rustls::Error>,
        stream: Box<dyn Stream>,
        key: SharedKey,
    ) -> io::Result<Self> {
        let session = session.map_err(|error| {
            tracing::error!("cannot start TLS: {error}");
            Fault::Failed(Errno::IO)
        })?;
        Ok(Self {
            records: Records::new(session, stream),
            opening: Some(Box::new((Handshake::new(key), Vec::new()))),
            written: 0,
            held: 0,
            spans: Spans::default(),
            is_finishing: false,
            fault: None,
            is_refused: false,
        })
    }

    fn is_connector(&self) -> bool {
        matches!(self.records.session(), Connection::Client(_))
    }

    /// Keeps the first fault, and returns that.
    fn fail(&mut self, fault: Fault) -> io::Error {
        let fault = match &self.opening {
            Some(opening) => opening.0.explain(fault, self.is_connector()),
            None => fault,
        };
        (*self.fault.get_or_insert(fault)).into()
    }

    /// Ends it for what the peer has sent, and tells the peer if rustls has an alert for it.
    #[cold]
    fn refuse(&mut self, fault: Fault) -> io::Error {
        let _ = self.records.flush(|count| self.spans.advance(count));
        (self.fault, self.is_refused) = (Some(fault), true);
        fault.into()
    }

    /// Succeeds once the peer has proved the key.
    #[cold]
    fn open(&mut self) -> io::Result<()> {
        let Some((handshake, early)) = self.opening.as_deref_mut() else {
            return Ok(());
        };
        match handshake.advance(&mut self.records) {
            Err(fault) => Err(self.refuse(fault)),
            Ok(false) => self.flush().and(Err(ErrorKind::WouldBlock.into())),
            Ok(true) => {
                self.held = self.records.seal(&[IoSlice::new(early)])?;
                (self.written, self.opening) = (self.held as u64, None);
                self.flush()
            }
        }
    }

    /// Keeps a write until the peer has proved the key, unless the socket is still connecting.
    #[cold]
    fn send_early(&mut self, from: &Gather<'_>) -> io::Result<usize> {
        self.flush()?;
        match self.opening.as_deref_mut() {
            Some((_, early)) if !self.records.session().wants_write() => {
                from.append_to(0..from.len(), early);
                Ok(from.len())
            }
            _ => Err(ErrorKind::WouldBlock.into()),
        }
    }

    /// The plain text that is not all before the last `behind` bytes of the socket.
    fn translate(&self, behind: usize) -> usize {
        let start = self.spans.start_of(behind);
        start.map_or(self.held, |start| (self.written - start) as usize)
    }
}

impl Drop for Tls {
    fn drop(&mut self) {
        // The connector would take a close without a word for that of a peer that has no TLS.
        if !self.is_connector() && self.opening.as_ref().is_some_and(|it| !it.0.has_heard()) {
            (self.records).write_clear(&Hello::dismissal(Features::RETRY).encode());
        }
    }
}

impl Socket for Tls {
    fn descriptor(&self) -> i32 {
        self.records.stream().descriptor()
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.records.stream().local_addr()
    }
}

impl Stream for Tls {
    fn send(&mut self, from: &Gather<'_>) -> io::Result<usize> {
        if self.opening.is_some() {
            return self.send_early(from);
        }
        let (len, mut count) = (from.len().min(MAX_SEND), 0);
        let mut outcome = match (self.held, self.fault) {
            (0, None) => Ok(()),
            _ => self.flush(),
        };
        while count < len && self.held == 0 && outcome.is_ok() {
            let batch = count..len.min(count + BATCH);
            let sealed = from.read(batch, |slices| self.records.seal(slices));
            outcome = sealed.and_then(|sealed| {
                (self.held, self.written) = (sealed, self.written + sealed as u64);
                count += sealed;
                self.flush()
            });
        }
        match count {
            0 => outcome.and(Err(ErrorKind::WouldBlock.into())),
            _ => Ok(count),
        }
    }

    fn recv(&mut self, mut into: Scatter<'_>) -> io::Result<usize> {
        if let Some(fault) = self.fault.filter(|_| self.is_refused) {
            return Err(fault.into());
        } else if self.opening.is_some() {
            self.open()?;
        }
        let capacity = into.capacity();
        let outcome = match self.records.open(&mut into) {
            Ok(()) => Ok(0),
            Err(Stop::Blocked) => Err(ErrorKind::WouldBlock.into()),
            // The end of the stream is not authenticated, but only whole records have been used.
            Err(Stop::Ended) => match self.fault {
                None | Some(Fault::Failed(Errno::PIPE)) => Ok(0),
                Some(fault) => Err(fault.into()),
            },
            Err(Stop::Failed(fault)) => Err(self.fail(fault)),
            Err(Stop::Refused(error)) if matches!(*error, rustls::Error::AlertReceived(_)) => {
                return Err(self.refuse(Fault::CorruptAtPeer));
            }
            Err(Stop::Refused(_)) => return Err(self.refuse(Fault::Corrupt)),
        };
        match capacity - into.capacity() {
            0 => outcome,
            count => Ok(count),
        }
    }

    fn held(&self) -> usize {
        self.held
    }

    #[inline(always)]
    fn flush(&mut self) -> io::Result<()> {
        if let Some(fault) = self.fault {
            return Err(fault.into());
        } else if let Err(fault) = self.records.flush(|count| self.spans.advance(count)) {
            return Err(self.fail(fault));
        } else if self.held > 0 && !self.records.session().wants_write() {
            let start = self.written - std::mem::take(&mut self.held) as u64;
            (self.spans).close(start, || self.records.stream().unacked());
            if self.is_finishing {
                self.finish();
            }
        }
        Ok(())
    }

    fn finish(&mut self) {
        self.is_finishing = true;
        if self.held == 0 {
            self.records.stream_mut().finish();
        }
    }

    fn cipher(&self) -> Option<&'static str> {
        let suite = self.records.session().negotiated_cipher_suite()?;
        suite.suite().as_str().filter(|_| self.opening.is_none())
    }

    fn unread(&self) -> usize {
        self.records.unread()
    }

    fn unsent(&self) -> usize {
        self.translate(self.records.stream().unsent())
    }

    fn unacked(&self) -> usize {
        self.translate(self.records.stream().unacked())
    }

    fn transit(&self) -> Transit {
        match self.records.stream().transit() {
            Transit::Delivered if self.held > 0 => Transit::Moving,
            transit => transit,
        }
    }

    fn take_error(&mut self) -> Option<io::Error> {
        let fault =
            (self.fault).or_else(|| self.records.stream_mut().take_error().map(Fault::from));
        fault.map(|fault| self.fail(fault))
    }

    fn has_room(&self) -> bool {
        self.records.stream().has_room()
    }

    fn silence(&self) -> Option<Duration> {
        self.records.stream().silence()
    }

    fn tune(&self, tuning: Tuning) {
        self.records.stream().tune(tuning);
    }

    fn limit_unsent(&mut self, limit: usize) {
        self.records.stream_mut().limit_unsent(limit);
    }

    fn set_probing(&mut self, probing: bool) {
        self.records.stream_mut().set_probing(probing);
    }

    fn freeze(&mut self) {
        self.records.stream_mut().freeze();
    }

    fn ignore_input(&mut self) {
        self.records.stream_mut().ignore_input();
    }

    fn discard_input(&mut self) {
        self.records.stream_mut().discard_input();
    }

    fn reset(&mut self) {
        self.records.stream_mut().reset();
    }
}
