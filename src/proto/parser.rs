//! Where the input stream stands: between frames or in a payload, and with which bytes left over.

use bytes::{Buf, Bytes, BytesMut};

use super::keys::{IncomingKey, RemoteKey, RequestKey};
use super::pools::Pools;
use super::rx::{Receiver, Refusal};
use super::tx::Sender;
use crate::error::Result;
use crate::mem::{Scatter, Target};
use crate::wire::frame::MAX_HEADER_SIZE;

/// From here, a second system call is cheaper than copying a payload out of the read-ahead.
pub const BULK: usize = 32 << 10;
/// The read-ahead after such a payload, or when memory is short.
pub const MIN_READ_AHEAD: usize = 1024;

/// What the payload that the stream is in belongs to.
#[derive(Clone, Copy)]
pub enum Payload {
    Message(IncomingKey),
    Response(RequestKey),
    Remote(RemoteKey),
    /// It is dropped, and afterwards its operation may be refused.
    Skipped(Option<Refusal>),
}

impl Payload {
    #[inline]
    fn target(self, pools: &mut Pools) -> Target<'_> {
        match self {
            Self::Message(key) => Receiver::target(key, &mut pools.rx),
            Self::Response(key) => Sender::result(key, &mut pools.tx),
            Self::Remote(key) => pools.rx.remotes[key].target(),
            Self::Skipped(_) => Target::Nowhere,
        }
    }
}

#[derive(Default)]
pub struct Parser {
    payload: Option<Payload>,
    /// The bytes of `payload` that have not been used.
    remaining: usize,
    /// Bytes that were read but could not be used yet.
    carry: BytesMut,
    /// The last payload was long, so the next is better not read ahead.
    is_bulk: bool,
    received: u64,
}

impl Parser {
    #[inline(always)]
    pub fn payload(&self) -> Option<Payload> {
        self.payload
    }

    /// Whether the last payload was long.
    pub fn is_bulk(&self) -> bool {
        self.is_bulk
    }

    /// The offset in the stream of the next byte to be read.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// How many of the bytes that have been read are not used yet.
    pub fn carried(&self) -> usize {
        self.carry.len()
    }

    /// Takes the next `count` bytes of the stream, however many are left over. `read` appends them.
    pub fn salvage(&mut self, count: usize, read: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let (mut bytes, kept) = (Vec::new(), self.carry.len());
        bytes.try_reserve_exact(kept + count)?;
        bytes.extend_from_slice(&self.carry);
        read(&mut bytes);
        self.received += (bytes.len() - kept) as u64;
        self.carry = Bytes::from(bytes).into();
        Ok(())
    }

    /// How much of the current payload has yet to be read from the stream.
    pub fn missing(&self) -> usize {
        self.remaining.saturating_sub(self.carry.len())
    }

    /// Whether the stream is in the payload of a write or an atomic.
    pub fn is_in_remote(&self) -> bool {
        matches!(self.payload, Some(Payload::Remote(_)))
    }

    /// Notes the length of a frame's payload.
    #[inline(always)]
    pub fn note_length(&mut self, len: usize) {
        if len > 0 {
            self.is_bulk = len >= BULK;
        }
    }

    /// The next `len` bytes of the stream belong to `payload`.
    #[inline(always)]
    pub fn expect(&mut self, payload: Payload, len: usize) {
        (self.payload, self.remaining) = (Some(payload), len);
    }

    /// Drops the rest of the current payload, and returns what that belonged to.
    pub fn skip(&mut self, refusal: Option<Refusal>) -> Option<Payload> {
        let payload = self.payload.as_mut()?;
        Some(std::mem::replace(payload, Payload::Skipped(refusal)))
    }

    /// Moves the front of `bytes` into the current payload, and returns that once it is whole.
    #[inline]
    pub fn fill(&mut self, bytes: &mut &[u8], pools: &mut Pools) -> Option<Payload> {
        let (part, rest) = bytes.split_at(bytes.len().min(self.remaining));
        self.payload?.target(pools).write(part);
        (*bytes, self.remaining) = (rest, self.remaining - part.len());
        self.payload.take_if(|_| self.remaining == 0)
    }

    /// Where the next read goes: the current payload in place, and then `ahead`, behind the part of
    /// a header that is left over. If memory `is_tight`, little is read ahead.
    #[inline]
    pub fn scatter<'a>(
        &self,
        ahead: &'a mut [u8],
        is_tight: bool,
        pools: &'a mut Pools,
    ) -> Scatter<'a> {
        let kept = self.carry.len();
        ahead[..kept].copy_from_slice(&self.carry);
        let target = self
            .payload
            .map_or(Target::Nowhere, |payload| payload.target(pools));
        let is_narrow = (self.is_bulk || is_tight) && target.room() >= self.remaining;
        let end = ahead.len().min(if is_narrow {
            MIN_READ_AHEAD
        } else {
            usize::MAX
        });
        Scatter::new(target, self.remaining, &mut ahead[kept..end])
    }

    /// Accounts for a read of `count` bytes, of which up to `direct` have gone to the payload.
    /// Returns how many bytes wait in the read-ahead.
    #[inline]
    pub fn on_read(&mut self, count: usize, direct: usize) -> usize {
        self.received += count as u64;
        self.remaining -= count.min(direct);
        self.carry.len() + count.saturating_sub(direct)
    }

    /// Takes the bytes that are left over, if there may be a use for them. Give them back with
    /// [`Self::restore_carry`].
    #[inline(always)]
    pub fn take_carry(&mut self) -> Option<BytesMut> {
        (self.payload.is_some() || !self.carry.is_empty()).then(|| std::mem::take(&mut self.carry))
    }

    pub fn restore_carry(&mut self, mut carry: BytesMut, used: usize) {
        carry.advance(used);
        self.carry = carry;
        self.trim_carry();
    }

    /// Keeps the unused end of a read.
    #[inline]
    pub fn set_carry(&mut self, bytes: &[u8]) {
        if !self.carry.is_empty() {
            self.carry.clear();
            self.trim_carry();
        }
        if !bytes.is_empty() {
            self.carry.extend_from_slice(bytes);
        }
    }

    /// Frees an empty buffer if it is large, or if it is used up: it then points past the end of its
    /// block, which a leak checker would report.
    fn trim_carry(&mut self) {
        if self.carry.is_empty()
            && (self.carry.capacity() == 0 || self.carry.try_reclaim(4 * MAX_HEADER_SIZE))
        {
            self.carry = BytesMut::new();
        }
    }
}
