//! Completes the writes of a session, once what the peer's host has not acknowledged is copied.
//!
//! A write is mostly acknowledged by the end of the next, and then needs no copy. So writes
//! of long payloads are *deferred*, and several share one question to the kernel.

use crate::mem::Gather;
use crate::net::Stream;
use crate::proto::{Association, Events, Pools, Replay};

/// The most writes that wait. The last two then go on waiting for their acknowledgements.
const MAX_DEFERRED: usize = 8;

/// What is known about the application's buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Buffers {
    Lent,
    /// It has been away, perhaps to free everything before it exits.
    InDoubt,
    /// It exits.
    Gone,
}

/// It lasts for no longer than until the next write.
pub struct Recorder<'a> {
    stream: &'a dyn Stream,
    replay: &'a mut Replay,
    /// The kernel's answer, once it has been asked.
    unacked: Option<usize>,
}

impl<'a> Recorder<'a> {
    #[inline(always)]
    pub fn new(stream: &'a dyn Stream, replay: &'a mut Replay) -> Self {
        Self {
            stream,
            replay,
            unacked: None,
        }
    }

    /// A write has taken `count` bytes, and perhaps it `may_defer` them.
    #[inline(always)]
    pub fn on_write(
        mut self,
        association: &mut Association,
        (count, may_defer): (usize, bool),
        pools: &mut Pools,
        events: &mut impl Events,
    ) {
        let is_deferred = may_defer && association.sender_mut().defer(count);
        let deferred = association.sender().log().deferred();
        if !is_deferred {
            if deferred > 0 {
                self.record_oldest(association, (deferred, count, Buffers::Lent), pools, events);
            }
            self.record(association, (count, 0, Buffers::Lent), pools, events);
        } else if deferred == MAX_DEFERRED {
            self.record_oldest(association, (deferred - 2, 0, Buffers::Lent), pools, events);
        }
    }

    /// Completes all deferred writes.
    pub fn catch_up(
        mut self,
        association: &mut Association,
        buffers: Buffers,
        pools: &mut Pools,
        events: &mut impl Events,
    ) {
        let deferred = association.sender().log().deferred();
        self.record_oldest(association, (deferred, 0, buffers), pools, events);
    }

    /// Completes as much of them as the peer's host has acknowledged.
    #[cold]
    pub fn complete_acked(
        mut self,
        association: &mut Association,
        pools: &mut Pools,
        events: &mut impl Events,
    ) {
        let unacked = *self.unacked.insert(self.stream.unacked());
        let mut left = association.sender().log().deferred_bytes();
        while left > unacked {
            let count = (association.sender_mut().begin_deferred()).min(left - unacked);
            left -= count;
            self.record(association, (count, left, Buffers::Lent), pools, events);
            association.sender_mut().end_deferred();
        }
    }

    /// Completes so many deferred `writes`. Behind the newest of all, `later` bytes have been written.
    fn record_oldest(
        &mut self,
        association: &mut Association,
        (writes, mut later, buffers): (usize, usize, Buffers),
        pools: &mut Pools,
        events: &mut impl Events,
    ) {
        later += association.sender().log().deferred_bytes();
        for _ in 0..writes {
            let count = association.sender_mut().begin_deferred();
            later -= count;
            self.record(association, (count, later, buffers), pools, events);
            association.sender_mut().end_deferred();
        }
    }

    /// Completes the first `count` bytes of the send log.
    #[inline(always)]
    fn record(
        &mut self,
        association: &mut Association,
        (count, later, buffers): (usize, usize, Buffers),
        pools: &mut Pools,
        events: &mut impl Events,
    ) {
        let mut ask = || *self.unacked.get_or_insert_with(|| self.stream.unacked());
        // A trace is read from the log's buffer.
        let is_adoptable =
            association.sender().log().is_filled_with(count) && !pools.tx.settings.trace_msg;
        let (unacked, pool) = (|| ask().saturating_sub(later), &mut pools.tx.buffers);
        let part = self.replay.on_write((count, !is_adoptable), unacked, pool);
        if is_adoptable
            && part.len() == count
            && let Some(bytes) = association.sender_mut().take_buffer(pool)
        {
            self.replay.adopt(bytes, pool);
        } else if !part.is_empty() {
            let log = association.sender().log();
            let mut gather = Gather::default();
            log.gather(false, &mut gather);
            let is_racing = pools.tx.is_unattended && log.is_lent();
            let may_read = buffers == Buffers::Lent
                || !log.is_lent()
                || (buffers == Buffers::InDoubt && (is_racing || gather.is_mapped()));
            match may_read {
                true => self.replay.keep(&gather, part, is_racing, pool),
                false => self.replay.skip(part.len(), pool),
            }
        }
        association.handle_sent(count, pools, events);
    }
}
