//! Moves TLS records between rustls and a socket.

use std::io::{self, BufRead, ErrorKind, IoSlice, Write};

use rustls::Connection;

use crate::mem::{Gather, Scatter, Target};
use crate::net::Stream;
use crate::proto::Fault;

/// What is read at a time: at first, and once that has come full.
const READS: (usize, usize) = (2 << 10, 64 << 10);
/// The most plain text in one record.
const MAX_RECORD: usize = 16 << 10;

/// The socket, as rustls writes to it.
struct Wire<'a>(&'a mut dyn Stream);

impl Write for Wire<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut gather = Gather::default();
        slices.iter().for_each(|slice| gather.push_bytes(slice));
        self.0.send(&gather)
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
    Refused(Box<rustls::Error>),
}

impl From<io::Error> for Stop {
    #[inline]
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::WouldBlock => Self::Blocked,
            _ => Self::Failed(error.into()),
        }
    }
}

pub struct Records {
    session: Connection,
    stream: Box<dyn Stream>,
    /// What has been read, of which rustls has taken the `used` part. By itself it would make a
    /// system call for each 4 KiB.
    input: Vec<u8>,
    used: usize,
    /// Plain text that waits in `session`.
    decrypted: usize,
}

impl Records {
    pub fn new(mut session: Connection, stream: Box<dyn Stream>) -> Self {
        // Callers give it a batch at a time, and none while it has records left.
        session.set_buffer_limit(None);
        Self {
            session,
            stream,
            input: Vec::with_capacity(READS.0),
            used: 0,
            decrypted: 0,
        }
    }

    pub fn session(&self) -> &Connection {
        &self.session
    }

    pub fn stream(&self) -> &dyn Stream {
        &*self.stream
    }

    pub fn stream_mut(&mut self) -> &mut dyn Stream {
        &mut *self.stream
    }

    /// Encrypts all of `slices`. [`Self::flush`] writes the records.
    #[inline]
    pub fn seal(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.session.writer().write_vectored(slices)
    }

    /// Writes records until there are none or the socket is full, and tells `wrote` of each write.
    #[inline(always)]
    pub fn flush(&mut self, mut wrote: impl FnMut(usize)) -> Result<(), Fault> {
        while self.session.wants_write() {
            match self.session.write_tls(&mut Wire(&mut *self.stream)) {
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
        let _ = Wire(&mut *self.stream).write(bytes);
    }

    /// Adds to the input, and returns whether that has emptied the socket.
    #[inline(always)]
    fn read(&mut self) -> Result<bool, Stop> {
        let into = Scatter::new(Target::Bytes(&mut self.input), usize::MAX, &mut []);
        match self.stream.recv(into)? {
            0 => Err(Stop::Ended),
            _ => Ok(self.input.len() < self.input.capacity()),
        }
    }

    /// Reads the first bytes of the connection until they are `enough`, and leaves them for rustls.
    pub fn peek(&mut self, enough: impl Fn(&[u8]) -> bool) -> Result<&[u8], Stop> {
        while !enough(&self.input) {
            self.read()?;
        }
        Ok(&self.input)
    }

    /// Fills `into`, or returns why it could not. A short read of the socket counts as blocked only
    /// if some plain text has come of it, since it may be followed by the end of the stream.
    #[inline(always)]
    pub fn open(&mut self, into: &mut Scatter<'_>) -> Result<(), Stop> {
        let (capacity, mut is_drained) = (into.capacity(), false);
        loop {
            if self.decrypted > 0 || self.used < self.input.len() {
                self.decrypt(into)?;
            }
            if into.capacity() == 0 {
                return Ok(());
            } else if self.used == self.input.capacity() && self.used < READS.1 {
                // Without memory it goes on in small steps.
                let _ = self.input.try_reserve_exact(READS.1 - self.used);
            }
            self.input.clear();
            self.used = 0;
            let outcome = match is_drained && into.capacity() < capacity {
                true => Err(Stop::Blocked),
                false => self.read(),
            };
            if outcome.is_err() && self.input.capacity() > READS.0 {
                // An idle peer owns no large buffer.
                self.input = Vec::with_capacity(READS.0);
            }
            is_drained = outcome?;
        }
    }

    /// Goes on until `into` is full or the input is used up.
    fn decrypt(&mut self, into: &mut Scatter<'_>) -> Result<(), Stop> {
        while into.capacity() > 0 {
            if self.decrypted > 0 {
                let mut reader = self.session.reader();
                let count = into.write(reader.fill_buf()?);
                reader.consume(count);
                self.decrypted -= count;
            } else if self.used < self.input.len() {
                // It takes nothing behind the peer's notice of closing.
                match self.session.read_tls(&mut &self.input[self.used..])? {
                    0 => return Err(Stop::Ended),
                    count => self.used += count,
                }
                let state = self.session.process_new_packets();
                let state = state.map_err(|error| Stop::Refused(error.into()))?;
                self.decrypted = state.plaintext_bytes_to_read();
            } else {
                break;
            }
        }
        Ok(())
    }

    /// At least the plain text that has arrived, and 0 only if there is none.
    pub fn unread(&self) -> usize {
        match self.stream.unread() + self.input.len() - self.used {
            0 => self.decrypted,
            // They may complete a record that rustls has the beginning of.
            raw => self.decrypted + raw + MAX_RECORD,
        }
    }
}
