//! The send log: the frames that an association writes next, encoded and in order.
//!
//! Headers and short payloads lie together in one buffer, so a burst of short messages is one piece
//! of one write. Long payloads stay where they are. The log holds about one write's worth, which
//! keeps it cheap to cut a frame out or to move replies ahead.

use std::collections::VecDeque;

use super::body::Body;
use crate::error::Errno;
use crate::mem::{Gather, Pool, heap};
use crate::proto::flow::MAX_IN_FLIGHT;
use crate::proto::keys::RequestKey;
use crate::table::mr::RegionId;
use crate::wire::frame::{Dialect, Frame, Header, MAX_HEADER_SIZE};

/// Up to here a payload is copied. The kernel then has one piece to walk, and a session can keep the
/// log's buffer in place of a copy of its own.
pub const INLINE_LIMIT: usize = (4 << 10) - 1;
/// The log takes no more requests once it has this many bytes, and no more replies either.
const WRITE_BYTES: usize = 128 << 10;
/// The kernel copies up to twice as fast if a payload lies at the same offset from a multiple of
/// this in the stream as in memory. So the header of a long one is padded.
const ALIGNMENT: usize = 32;
const ALIGNED_FROM: usize = 8 << 10;
/// How many empty logs are kept for reuse, and how much memory they may hold.
const MAX_IDLE_LOGS: usize = 256;
const MAX_IDLE_BYTES: usize = 16 << 20;

/// What a frame is for, and so who has to hear that it has been written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Request {
        key: RequestKey,
        is_owed: bool,
    },
    Ask,
    Reply,
    /// A reply that counts as a remote read of `len` bytes at this receive context.
    Response {
        context: u8,
        len: usize,
    },
}

impl Owner {
    fn is_reply(self) -> bool {
        matches!(self, Self::Reply | Self::Response { .. })
    }

    pub fn request(self) -> Option<RequestKey> {
        match self {
            Self::Request { key, .. } => Some(key),
            _ => None,
        }
    }
}

/// A frame that answers the peer.
pub struct Reply {
    pub header: Header,
    pub body: Body,
    pub owner: Owner,
}

struct Entry {
    owner: Owner,
    /// Its unwritten bytes in the log's buffer.
    inline: u32,
    /// It has a payload outside that buffer.
    is_long: bool,
}

/// The memory of a log, which it has only while it has frames.
#[derive(Default)]
struct Frames {
    entries: VecDeque<Entry>,
    bytes: Vec<u8>,
    /// The payloads of the entries that are long, in their order and with their owners.
    payloads: VecDeque<(Owner, Body)>,
    /// The front of `bytes` that the current write has taken.
    consumed: usize,
    /// All unwritten bytes.
    len: usize,
    /// A part of the first frame has been written.
    started: bool,
    replies: usize,
}

impl Frames {
    /// It has room for two frames. Otherwise a log that is seldom used would grow long after the others.
    #[cold]
    fn with_room() -> Box<Self> {
        let mut frames = Box::<Self>::default();
        frames.grow(2);
        frames
    }

    /// The offsets in `bytes` and in `payloads` at which an entry begins.
    fn locate(&self, index: usize) -> (usize, usize) {
        let add = |(bytes, payloads), entry: &Entry| {
            (
                bytes + entry.inline as usize,
                payloads + usize::from(entry.is_long),
            )
        };
        self.entries.range(..index).fold((0, 0), add)
    }

    /// Makes room for any one frame.
    #[inline(always)]
    fn reserve(&mut self) -> bool {
        (self.bytes.capacity() - self.bytes.len() >= MAX_HEADER_SIZE + INLINE_LIMIT
            && self.entries.len() < self.entries.capacity()
            && self.payloads.len() < self.payloads.capacity())
            || self.grow(1)
    }

    #[cold]
    fn grow(&mut self, count: usize) -> bool {
        // The buffer may end up in the pool, which keeps only its own sizes.
        let needed = self.bytes.len() + count * (MAX_HEADER_SIZE + INLINE_LIMIT);
        let bytes = match needed > self.bytes.capacity() {
            true => Pool::capacity_for(needed.max(2 * self.bytes.capacity())) - self.bytes.len(),
            false => 0,
        };
        let has_grown = heap::check().is_ok()
            && self.bytes.try_reserve_exact(bytes).is_ok()
            && self.entries.try_reserve(count).is_ok()
            && self.payloads.try_reserve(count).is_ok();
        // An empty log takes a frame even without memory, from the allocator's reserve, so sending never stops.
        has_grown || self.entries.is_empty()
    }

    /// Numbers the frames that have not started, of which the one after the last gets `next`.
    fn renumber(&mut self, next: u8) {
        let (mut end, mut serial) = (self.bytes.len(), next);
        for entry in self.entries.range(usize::from(self.started)..).rev() {
            (end, serial) = (end - entry.inline as usize, serial.wrapping_sub(1));
            Header::renumber(&mut self.bytes[end..], serial);
        }
    }
}

/// The memory of logs that have become empty.
#[derive(Default)]
pub struct IdleLogs {
    #[expect(clippy::vec_box, reason = "logs own their memory by pointer")]
    idle: Vec<Box<Frames>>,
    bytes: usize,
}

impl IdleLogs {
    #[inline(always)]
    fn take(&mut self) -> Box<Frames> {
        let frames = self.idle.pop();
        self.bytes -= frames.as_ref().map_or(0, |frames| frames.bytes.capacity());
        frames.unwrap_or_else(Frames::with_room)
    }

    #[inline(always)]
    fn give(&mut self, mut frames: Box<Frames>) {
        if self.idle.len() < MAX_IDLE_LOGS
            && self.bytes < MAX_IDLE_BYTES
            && !heap::is_reserve(frames.bytes.as_ptr())
        {
            frames.bytes.clear();
            self.bytes += frames.bytes.capacity();
            self.idle.push(frames);
        }
    }
}

#[derive(Default)]
pub struct SendLog {
    frames: Option<Box<Frames>>,
    /// The frames of the writes that have not been accounted for, oldest first.
    deferred: Vec<Option<Box<Frames>>>,
    dialect: Dialect,
    /// The serial of the next frame to be appended.
    serial: u8,
    /// The offset in the stream of the next byte to be written.
    written: u64,
    /// It takes no requests, since no connection carries it.
    is_suspended: bool,
}

impl SendLog {
    pub fn set_dialect(&mut self, dialect: Dialect) {
        self.dialect = dialect;
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    pub fn set_suspended(&mut self, is_suspended: bool) {
        self.is_suspended = is_suspended;
    }

    pub fn is_suspended(&self) -> bool {
        self.is_suspended
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.frames.is_none()
    }

    pub fn replies(&self) -> usize {
        self.frames.as_ref().map_or(0, |frames| frames.replies)
    }

    /// Makes room for one frame, and returns false if there is no memory for it.
    pub fn reserve(&mut self) -> bool {
        self.frames.as_mut().is_none_or(|frames| frames.reserve())
    }

    /// Whether a request may be appended.
    #[inline(always)]
    pub fn has_room(&mut self) -> bool {
        match &mut self.frames {
            _ if self.is_suspended => false,
            None => true,
            Some(frames) => frames.len < WRITE_BYTES && frames.reserve(),
        }
    }

    /// Appends a frame. It takes the payload out of `body`, or copies it if it is short.
    #[inline(always)]
    pub fn append(&mut self, header: &Header, body: &mut Body, owner: Owner, idle: &mut IdleLogs) {
        let frames = self.frames.get_or_insert_with(|| idle.take());
        let (start, is_long) = (frames.bytes.len(), header.payload > INLINE_LIMIT);
        frames.bytes.extend_from_slice(&[0; MAX_HEADER_SIZE]);
        let mut size = 0;
        if let Some(out) = frames.bytes.last_chunk_mut() {
            size = header.encode(self.dialect, self.serial, out);
            if header.payload >= ALIGNED_FROM
                && self.dialect.extended
                && let Some(address) = body.address()
            {
                size = header.pad(
                    self.dialect,
                    size + address.wrapping_sub(size) % ALIGNMENT,
                    out,
                );
            }
        }
        frames.bytes.truncate(start + size);
        if is_long {
            frames.payloads.push_back((owner, std::mem::take(body)));
        } else if header.payload > 0 {
            body.append_to(&mut frames.bytes);
        }
        let inline = (frames.bytes.len() - start) as u32;
        frames.entries.push_back(Entry {
            owner,
            inline,
            is_long,
        });
        frames.len += size + header.payload;
        self.serial = self.serial.wrapping_add(1);
    }

    /// Takes a write's worth of replies from `next`, and puts them ahead of all frames that have not
    /// started. It takes none while it has some, so that replies keep their order.
    pub fn insert_replies(
        &mut self,
        mut next: impl FnMut() -> Option<Reply>,
        idle: &mut IdleLogs,
        buffers: &mut Pool,
    ) {
        if self.replies() > 0 {
            return;
        }
        let before = self.frames.as_ref().map(|frames| {
            (
                frames.entries.len(),
                frames.bytes.len(),
                frames.payloads.len(),
            )
        });
        let (mut count, mut len) = (0, 0);
        while count < MAX_IN_FLIGHT
            && len < WRITE_BYTES
            && self.reserve()
            && let Some(reply) = &mut next()
        {
            self.append(&reply.header, &mut reply.body, reply.owner, idle);
            reply.body.recycle(buffers);
            (count, len) = (count + 1, len + reply.header.payload);
        }
        let Some(frames) = self.frames.as_deref_mut() else {
            return;
        };
        frames.replies = count;
        let first = usize::from(frames.started);
        if let Some((_, bytes_end, payloads_end)) =
            before.filter(|before| before.0 > first && count > 0)
        {
            let (bytes, payloads) = frames.locate(first);
            frames.bytes[bytes..].rotate_left(bytes_end - bytes);
            frames.payloads.make_contiguous()[payloads..].rotate_left(payloads_end - payloads);
            frames.entries.make_contiguous()[first..].rotate_right(count);
            frames.renumber(self.serial);
        }
    }

    /// Adds what the next write should send. If `more_replies` wait for the log, that ends after the
    /// replies in it, so that no request passes them.
    #[inline(always)]
    pub fn gather<'a>(&'a self, more_replies: bool, into: &mut Gather<'a>) {
        let Some(frames) = self.frames.as_deref() else {
            return;
        };
        let more_replies = more_replies && frames.replies > 0;
        if frames.payloads.is_empty() && !more_replies {
            return into.push_bytes(&frames.bytes);
        }
        let (mut start, mut end, mut has_owed) = (0, 0, false);
        let mut payloads = frames.payloads.iter().map(|(_, body)| body);
        for (index, entry) in frames.entries.iter().enumerate() {
            if more_replies && index > 0 && !entry.owner.is_reply() {
                break;
            }
            has_owed |= matches!(entry.owner, Owner::Request { is_owed: true, .. });
            let payload = entry.is_long.then(|| payloads.next()).flatten();
            // An exiting program may have unmapped a lent payload, which fails the whole write.
            if payload.is_some_and(|body| !into.has_room() || (has_owed && body.is_borrowed())) {
                break;
            }
            end += entry.inline as usize;
            if let Some(body) = payload {
                into.push_bytes(&frames.bytes[start..end]);
                body.gather(into);
                start = end;
            }
        }
        into.push_bytes(&frames.bytes[start..end]);
    }

    /// Whether its buffer is all of a write of `count` bytes, and so full that it is worth keeping.
    #[inline(always)]
    pub fn is_filled_with(&self, count: usize) -> bool {
        self.frames.as_deref().is_some_and(|frames| {
            count >= frames.bytes.capacity() / 4
                && frames.len == count
                && frames.payloads.is_empty()
        })
    }

    /// Swaps that buffer for an empty one. Only [`Self::pop_written`] and [`Self::compact`] may follow.
    pub fn take_buffer(&mut self, pool: &mut Pool) -> Option<Vec<u8>> {
        let bytes = &mut self.frames.as_deref_mut()?.bytes;
        // A fault in the middle of a burst would look like a pause of the application's.
        let spare = pool.take_resident(bytes.capacity()).ok()?;
        Some(std::mem::replace(bytes, spare))
    }

    /// Sets the frames aside if a write of `count` bytes has taken them all, and they have long
    /// payloads. None may be from a region, which could be closed meanwhile.
    pub fn defer(&mut self, count: usize) -> bool {
        let is_whole = self.frames.as_ref().is_some_and(|all| {
            all.len == count
                && !all.payloads.is_empty()
                && all.payloads.iter().all(|(owner, _)| !owner.is_reply())
        });
        if is_whole {
            self.deferred.push(self.frames.take());
        }
        is_whole
    }

    /// How many writes have been set aside.
    #[inline(always)]
    pub fn deferred(&self) -> usize {
        self.deferred.len()
    }

    pub fn deferred_owners(&self) -> impl Iterator<Item = Owner> {
        let entries = self.deferred.iter().flatten().flat_map(|all| &all.entries);
        entries.map(|entry| entry.owner)
    }

    pub fn deferred_bytes(&self) -> usize {
        self.deferred
            .iter()
            .flatten()
            .map(|frames| frames.len)
            .sum()
    }

    /// Puts the oldest of those in the place of its frames, and returns its length. Once some of
    /// that has been accounted for, [`Self::end_deferred`] brings them back.
    pub fn begin_deferred(&mut self) -> usize {
        std::mem::swap(&mut self.frames, &mut self.deferred[0]);
        self.frames.as_ref().map_or(0, |frames| frames.len)
    }

    pub fn end_deferred(&mut self) {
        std::mem::swap(&mut self.frames, &mut self.deferred[0]);
        if self.deferred[0].is_none() {
            self.deferred.remove(0);
        }
    }

    /// Whether a payload is in the application's memory.
    pub fn is_lent(&self) -> bool {
        let mut payloads = self.frames.iter().flat_map(|frames| &frames.payloads);
        payloads.any(|(_, body)| body.is_borrowed())
    }

    /// Whether at least `len` bytes of one payload are left to write.
    pub fn has_payload_of(&self, len: usize) -> bool {
        let mut payloads = self.frames.iter().flat_map(|frames| &frames.payloads);
        payloads.any(|(_, body)| body.len() >= len)
    }

    /// Calls `visit` with the header of each frame that a write of `count` bytes has started.
    pub fn trace(&self, count: usize, mut visit: impl FnMut(&Header)) {
        let Some(frames) = self.frames.as_deref() else {
            return;
        };
        let (mut offset, mut long) = (0, 0);
        let mut payloads = frames.payloads.iter().map(|(_, body)| body.len());
        for (index, entry) in frames.entries.iter().enumerate() {
            if offset + long < count
                && index >= usize::from(frames.started)
                && let Ok(Some((header, _))) = Header::decode(&frames.bytes[offset..], self.dialect)
            {
                visit(&header);
            }
            offset += entry.inline as usize;
            long += entry
                .is_long
                .then(|| payloads.next())
                .flatten()
                .unwrap_or(0);
        }
    }

    /// Takes the first frame's share of the `count` bytes that were written, and returns its owner
    /// if that completes it. Call it until it returns `None`, and then call [`Self::compact`].
    #[inline(always)]
    pub fn pop_written(&mut self, count: &mut usize, buffers: &mut Pool) -> Option<Owner> {
        let frames = self.frames.as_deref_mut()?;
        let entry = frames.entries.front_mut()?;
        let mut taken = (entry.inline as usize).min(*count);
        entry.inline -= taken as u32;
        frames.consumed += taken;
        let (owner, mut is_done) = (entry.owner, entry.inline == 0);
        if entry.is_long
            && let Some((_, body)) = frames.payloads.front_mut()
        {
            let step = body.len().min(*count - taken);
            body.advance(step);
            (taken, is_done) = (taken + step, body.is_empty());
            if is_done {
                body.recycle(buffers);
                frames.payloads.pop_front();
            }
        }
        *count -= taken;
        frames.len -= taken;
        self.written += taken as u64;
        frames.started = !is_done && (frames.started || taken > 0);
        if !is_done {
            return None;
        }
        frames.entries.pop_front();
        frames.replies -= usize::from(owner.is_reply());
        Some(owner)
    }

    /// Drops the bytes that have been written, and gives the log's memory back if it is empty.
    #[inline(always)]
    pub fn compact(&mut self, idle: &mut IdleLogs) {
        let Some(frames) = self.frames.as_deref_mut() else {
            return;
        };
        let consumed = std::mem::take(&mut frames.consumed);
        if !frames.entries.is_empty() {
            frames.bytes.drain(..consumed);
        } else if let Some(frames) = self.frames.take() {
            idle.give(frames);
        }
    }

    /// Whose frame the stream is in the middle of.
    pub fn started(&self) -> Option<Owner> {
        let frames = self.frames.as_deref().filter(|frames| frames.started)?;
        frames.entries.front().map(|entry| entry.owner)
    }

    /// The long payloads.
    pub fn payloads_mut(&mut self) -> impl Iterator<Item = &mut Body> {
        self.frames
            .iter_mut()
            .flat_map(|frames| &mut frames.payloads)
            .map(|(_, body)| body)
    }

    pub fn payload_of(&mut self, key: RequestKey) -> Option<&mut Body> {
        let frames = self.frames.as_deref_mut()?;
        let found = frames
            .payloads
            .iter_mut()
            .find(|(owner, _)| owner.request() == Some(key));
        found.map(|(_, body)| body)
    }

    /// Notes that a request, which may be in the log, has become owed.
    pub fn set_owed(&mut self, key: RequestKey) {
        let mut entries = self
            .frames
            .iter_mut()
            .flat_map(|frames| &mut frames.entries);
        if let Some(entry) = entries.find(|entry| entry.owner.request() == Some(key)) {
            entry.owner = Owner::Request { key, is_owed: true };
        }
    }

    /// Removes the frames that have not started and that `keep` refuses. It sees each frame in
    /// order, with its payload if that is long.
    pub fn retain(
        &mut self,
        mut keep: impl FnMut(Owner, Option<&Body>) -> bool,
        idle: &mut IdleLogs,
    ) {
        let Some(frames) = self.frames.as_deref_mut() else {
            return;
        };
        let (mut from, mut to, mut long, mut is_started) = (0, 0, 0, frames.started);
        frames.entries.retain(|entry| {
            let inline = from..from + entry.inline as usize;
            from = inline.end;
            let body = entry.is_long.then(|| &frames.payloads[long].1);
            if std::mem::take(&mut is_started) || keep(entry.owner, body) {
                frames.bytes.copy_within(inline.clone(), to);
                (to, long) = (to + inline.len(), long + usize::from(entry.is_long));
                return true;
            }
            frames.len -= inline.len() + body.map_or(0, Body::len);
            frames.replies -= usize::from(entry.owner.is_reply());
            if entry.is_long {
                frames.payloads.remove(long);
            }
            self.serial = self.serial.wrapping_sub(1);
            false
        });
        frames.bytes.truncate(to);
        frames.renumber(self.serial);
        self.compact(idle);
    }

    /// Removes the first response from a region that has not started, and the replies behind it,
    /// since answers may have no gaps. Returns whether there was such a response.
    pub fn cut_region_responses(&mut self, idle: &mut IdleLogs) -> bool {
        let mut is_gap = false;
        let keep = |owner: Owner, body: Option<&Body>| {
            is_gap |= body.is_some_and(Body::is_in_region);
            !(is_gap && owner.is_reply())
        };
        self.retain(keep, idle);
        is_gap
    }

    /// Turns the responses from `region` that have not started into naks, and returns whether there
    /// were any.
    pub fn refuse_region(&mut self, region: RegionId) -> bool {
        let Some(frames) = self.frames.as_deref_mut() else {
            return false;
        };
        let mut nak = [0; MAX_HEADER_SIZE];
        let size = Header::from(Frame::Nak(Errno::ACCES)).encode(self.dialect, 0, &mut nak);
        let (first, before) = (usize::from(frames.started), frames.payloads.len());
        let (mut start, mut long) = frames.locate(first);
        for entry in frames.entries.range_mut(first..) {
            if entry.is_long && frames.payloads[long].1.uses(region) {
                let payload = frames
                    .payloads
                    .remove(long)
                    .map_or(0, |(_, body)| body.len());
                let header = start..start + entry.inline as usize;
                frames.len = frames.len + size - header.len() - payload;
                frames.bytes.splice(header, nak[..size].iter().copied());
                *entry = Entry {
                    owner: Owner::Reply,
                    inline: size as u32,
                    is_long: false,
                };
            }
            (start, long) = (
                start + entry.inline as usize,
                long + usize::from(entry.is_long),
            );
        }
        frames.renumber(self.serial);
        frames.payloads.len() < before
    }

    /// Drops all frames, even one that has started. Nothing can be sent afterwards.
    pub fn clear(&mut self) {
        self.frames = None;
    }
}

#[cfg(test)]
mod tests;
