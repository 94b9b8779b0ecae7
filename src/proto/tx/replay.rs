//! What has been written to a connection and may have to be written to the next.
//!
//! TCP's own acknowledgements say what can be forgotten: the peer can read all that its kernel has
//! acknowledged, even after a reset. So nothing is sent to confirm a byte.

use std::collections::VecDeque;
use std::ops::Range;

use crate::error::Result;
use crate::mem::{Gather, Pool};

/// Asking the kernel what is acknowledged costs about as much as copying this many bytes.
const ASK_EVERY: usize = 4 << 10;
/// Memory that is kept without a copy counts for this much less.
const ADOPTED_SHARE: usize = 8;
/// The sizes of chunks. A peer with little in transit holds little memory.
const SMALL: usize = 128;
const LARGE: usize = 16 << 10;

/// Offsets are those of the stream, which begins after the first handshake.
#[derive(Default)]
pub struct Replay {
    chunks: VecDeque<Vec<u8>>,
    /// The offsets of the first byte that is kept, and behind the last.
    start: u64,
    end: u64,
    /// How many of the last bytes the present connection has yet to take.
    pending: usize,
    /// What has been kept since the kernel was last asked.
    unasked: usize,
}

impl Replay {
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    #[inline(always)]
    pub fn pending(&self) -> usize {
        self.pending
    }

    /// The peer has the stream up to here, if `unacked` bytes of the present connection are not.
    pub fn acked(&self, unacked: usize) -> u64 {
        (self.end - self.pending as u64).saturating_sub(unacked as u64)
    }

    /// A write has taken `count` bytes, and keeping them perhaps `needs_copy`. Returns the part that may
    /// not be acknowledged yet, which the caller must [keep](Self::keep), [adopt](Self::adopt) or [skip](Self::skip).
    #[inline(always)]
    pub fn on_write(
        &mut self,
        (count, needs_copy): (usize, bool),
        unacked: impl FnOnce() -> usize,
        pool: &mut Pool,
    ) -> Range<usize> {
        self.unasked += if needs_copy {
            count
        } else {
            count.div_ceil(ADOPTED_SHARE)
        };
        if self.unasked < ASK_EVERY {
            return 0..count;
        }
        let acked = (self.end + count as u64).saturating_sub(unacked() as u64);
        let from = acked.saturating_sub(self.end);
        self.end += from;
        self.release(acked, pool);
        from as usize..count
    }

    /// If it `is_racing` with the application, that may unmap the bytes at any moment.
    #[inline(always)]
    pub fn keep(
        &mut self,
        gather: &Gather<'_>,
        part: Range<usize>,
        is_racing: bool,
        pool: &mut Pool,
    ) {
        let (mut from, count) = (part.start, part.end);
        while from < count {
            let has_room = |chunk: &&mut Vec<u8>| chunk.len() < chunk.capacity();
            if let Some(chunk) = self.chunks.back_mut().filter(has_room) {
                let len = (count - from).min(chunk.capacity() - chunk.len());
                if !is_racing {
                    gather.append_to(from..from + len, chunk);
                } else if !gather.try_append_to(from..from + len, chunk) {
                    return self.skip(count - from, pool);
                }
                (from, self.end) = (from + len, self.end + len as u64);
            } else if self.grow(count - from, pool).is_err() {
                return self.skip(count - from, pool);
            }
        }
    }

    /// Keeps all of a write in the buffer that it was made from.
    pub fn adopt(&mut self, bytes: Vec<u8>, pool: &mut Pool) {
        if self.chunks.try_reserve(1).is_err() {
            return self.skip(bytes.len(), pool);
        }
        self.end += bytes.len() as u64;
        self.unasked += (bytes.capacity() - bytes.len()) / ADOPTED_SHARE;
        self.chunks.push_back(bytes);
    }

    /// Adds room for some of `len` more bytes.
    fn grow(&mut self, len: usize, pool: &mut Pool) -> Result<()> {
        let is_little = self.len() + len <= 8 * SMALL;
        match self.chunks.capacity() {
            0 => self.chunks.try_reserve_exact(1)?,
            _ => self.chunks.try_reserve(1)?,
        }
        let chunk = pool.take(if is_little { SMALL } else { LARGE })?;
        self.chunks.push_back(chunk);
        Ok(())
    }

    /// Does without `len` bytes, and all before. Only a resumption that needs them fails.
    pub fn skip(&mut self, len: usize, pool: &mut Pool) {
        self.end += len as u64;
        self.release(self.end, pool);
    }

    /// The peer has the stream up to `acked`.
    pub fn release(&mut self, acked: u64, pool: &mut Pool) {
        while let Some(len) = self.chunks.front().map(|chunk| chunk.len() as u64)
            && self.start + len <= acked
        {
            self.start += len;
            pool.give(self.chunks.pop_front().unwrap_or_default());
        }
        if self.chunks.is_empty() {
            self.start = self.end;
        }
        self.unasked = 0;
    }

    /// Begins a connection on which the peer expects the stream from `received`. Returns false if
    /// those bytes are not here.
    pub fn rewind(&mut self, received: u64, pool: &mut Pool) -> bool {
        let has_all = (self.start..=self.end).contains(&received);
        if has_all {
            self.release(received, pool);
            self.pending = (self.end - received) as usize;
        }
        has_all
    }

    /// Nothing will be repeated.
    pub fn clear(&mut self, pool: &mut Pool) {
        self.release(self.end, pool);
        self.pending = 0;
    }

    /// Adds the next write of what is pending.
    pub fn gather<'a>(&'a self, into: &mut Gather<'a>) {
        let mut skip = self.len() - self.pending;
        for chunk in &self.chunks {
            if into.has_room() {
                into.push_bytes(&chunk[skip.min(chunk.len())..]);
            }
            skip = skip.saturating_sub(chunk.len());
        }
    }

    /// The first `count` bytes of that write have been sent.
    pub fn handle_sent(&mut self, count: usize) {
        self.pending -= count;
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;

    use super::*;

    proptest::proptest! {
        #[test]
        fn it_repeats_all_that_is_unacknowledged_and_keeps_little_more(
            writes in vec((1..200_000usize, 0..300_000usize, 0..12u32, proptest::bool::ANY), 1..20),
            limit in 1..100_000usize,
            is_racing in proptest::bool::ANY,
        ) {
            let (mut replay, mut pool) = (Replay::default(), Pool::new(1 << 20));
            let (mut stream, mut acked, mut largest) = (Vec::new(), 0, LARGE);
            for (len, lag, shift, is_owned) in writes {
                let (start, len) = (stream.len(), len.div_ceil(1 << shift));
                stream.extend((start..start + len).map(|at| (at % 251) as u8));
                acked = acked.max(stream.len().saturating_sub(lag >> shift));
                let (mut gather, (front, back)) = (Gather::default(), stream[start..].split_at(len / 3));
                for piece in [front, back, b"not written"] {
                    gather.push_bytes(piece);
                }
                let part = replay.on_write((len, !is_owned), || stream.len() - acked, &mut pool);
                if is_owned && part.len() == len {
                    let mut bytes = pool.take(2 * len).unwrap();
                    bytes.extend_from_slice(&stream[start..]);
                    largest = largest.max(bytes.capacity());
                    replay.adopt(bytes, &mut pool);
                } else {
                    replay.keep(&gather, part, is_racing, &mut pool);
                }
                let kept: usize = replay.chunks.iter().map(Vec::len).sum();
                assert!(replay.unasked > 0 || kept <= stream.len() - acked + largest);
            }
            assert!(replay.rewind(acked as u64, &mut pool));
            let mut again = Vec::new();
            while replay.pending() > 0 {
                let mut gather = Gather::default();
                replay.gather(&mut gather);
                let count = gather.len().min(limit);
                gather.append_to(0..count, &mut again);
                drop(gather);
                replay.handle_sent(count);
            }
            assert!(again == stream[acked..]);
            assert!(!replay.rewind(stream.len() as u64 + 1, &mut pool));
        }
    }
}
