//! Moves TLS records between rustls and a socket.

use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};

use rustls::Connection;

use crate::mem::{Gather, Scatter, Target};
use crate::net::Stream;
use crate::proto::Fault;

/// rustls reads 4 KiB at a time. Input that fills that is read in steps of this instead.
const BULK_READ: usize = 64 << 10;
/// Room for the first message of either side.
const PEEK: usize = 1024;
/// The most plain text in one record.
const MAX_RECORD: usize = 16 << 10;

/// The socket, as rustls reads and writes it.
struct Wire {
    stream: Box<dyn Stream>,
    /// What a bulk read has brought, of which rustls has taken the `used` part.
    ahead: Vec<u8>,
    used: usize,
    /// The last read has come short, or else has filled its buffer.
    is_drained: bool,
}

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.used == self.ahead.len() {
            self.ahead.clear();
            self.used = 0;
            let is_bulk = !self.is_drained && self.ahead.try_reserve_exact(BULK_READ).is_ok();
            let into = match is_bulk {
                true => Scatter::new(Target::Bytes(&mut self.ahead), BULK_READ, &mut []),
                false => Scatter::new(Target::Nowhere, 0, buffer),
            };
            let capacity = into.capacity();
            self.is_drained = true;
            let count = self.stream.recv(into)?;
            self.is_drained = count < capacity;
            if !is_bulk {
                return Ok(count);
            }
        }
        let count = (&self.ahead[self.used..]).read(buffer)?;
        self.used += count;
        Ok(count)
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut gather = Gather::default();
        slices.iter().for_each(|slice| gather.push_bytes(slice));
        self.stream.send(&gather)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Why there is no more plain text.
pub enum Stop {
    Blocked,
    Ended,
    Failed(Fault),
    /// rustls has refused a record, or has had an alert.
    Refused(rustls::Error),
}

pub struct Records {
    session: Connection,
    wire: Wire,
    /// Plain text that waits in `session`.
    decrypted: usize,
}

impl Records {
    pub fn new(mut session: Connection, stream: Box<dyn Stream>) -> Self {
        // Callers give it a batch at a time, and none while it has records left.
        session.set_buffer_limit(None);
        let wire = Wire {
            stream,
            ahead: Vec::new(),
            used: 0,
            is_drained: true,
        };
        Self {
            session,
            wire,
            decrypted: 0,
        }
    }

    pub fn session(&self) -> &Connection {
        &self.session
    }

    pub fn stream(&self) -> &dyn Stream {
        &*self.wire.stream
    }

    pub fn stream_mut(&mut self) -> &mut dyn Stream {
        &mut *self.wire.stream
    }

    /// Encrypts all of `slices`. [`Self::flush`] writes the records.
    pub fn seal(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.session.writer().write_vectored(slices)
    }

    /// Writes records until there are none or the socket is full, and tells `wrote` of each write.
    pub fn flush(&mut self, mut wrote: impl FnMut(usize)) -> Result<(), Fault> {
        while self.session.wants_write() {
            match self.session.write_tls(&mut self.wire) {
                Ok(count) => wrote(count),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Writes `bytes` beside the records, if the socket takes them.
    pub fn write_clear(&mut self, bytes: &[u8]) {
        // A peer that has gone needs no answer.
        let _ = self.wire.write(bytes);
    }

    /// Reads the first bytes of the connection until they are `enough`, and leaves them for rustls.
    pub fn peek(&mut self, enough: impl Fn(&[u8]) -> bool) -> Result<&[u8], Stop> {
        let Wire { stream, ahead, .. } = &mut self.wire;
        while !enough(ahead) {
            ahead.reserve_exact(PEEK);
            if stream.recv(Scatter::new(Target::Bytes(ahead), PEEK, &mut []))? == 0 {
                return Err(Stop::Ended);
            }
        }
        Ok(ahead)
    }

    /// Fills `into`, or returns why it could not. A short read of the socket counts as blocked only
    /// if some plain text has come of it, since it may be followed by the end of the stream.
    #[inline]
    pub fn open(&mut self, into: &mut Scatter<'_>) -> Result<(), Stop> {
        let (capacity, mut has_read) = (into.capacity(), false);
        let stop = loop {
            while self.decrypted > 0 && into.capacity() > 0 {
                let mut reader = self.session.reader();
                let count = into.write(reader.fill_buf()?);
                reader.consume(count);
                self.decrypted -= count;
            }
            let is_used_up = self.wire.used == self.wire.ahead.len();
            if into.capacity() == 0 {
                return Ok(());
            } else if has_read && is_used_up && self.wire.is_drained && into.capacity() < capacity {
                break Stop::Blocked;
            }
            has_read |= is_used_up;
            match self.session.read_tls(&mut self.wire) {
                Ok(0) => break Stop::Ended,
                Ok(_) => {}
                Err(error) => break error.into(),
            }
            let state = self.session.process_new_packets().map_err(Stop::Refused)?;
            self.decrypted = state.plaintext_bytes_to_read();
        };
        // An idle peer owns no such buffer.
        (self.wire.ahead, self.wire.used) = (Vec::new(), 0);
        Err(stop)
    }

    /// At least the plain text that has arrived, and 0 only if there is none.
    pub fn unread(&self) -> usize {
        match self.stream().unread() + self.wire.ahead.len() - self.wire.used {
            0 => self.decrypted,
            // They may complete a record that rustls has the beginning of.
            raw => self.decrypted + raw + MAX_RECORD,
        }
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::WouldBlock => Self::Blocked,
            _ => Self::Failed(error.into()),
        }
    }
}
