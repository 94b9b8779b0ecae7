//! The memory for unexpected messages, and each peer's share of it.
//!
//! Bytes of credit are set aside when they are granted. Slots are not, since few peers ever use
//! theirs: granting stops an eighth short of the limit, and that headroom takes the messages for
//! which slots were already out.

use std::ops::{Add, Sub};

/// Payloads up to this size need a slot but no bytes of credit.
pub const SMALL: usize = 128;
/// The slots that a peer may always have, less its unexpected messages.
pub const MIN_SLOTS: usize = 256;
/// The most slots that a peer has at once.
pub const MAX_SLOTS: usize = 16384;
/// The most bytes of credit that a peer gets for being there, and again for being busy.
pub const MAX_SHARE: usize = 8 << 20;
/// What an unexpected message takes beside a payload above [`SMALL`].
const MESSAGE_COST: usize = 512;
/// A budget below this has room for [`MAX_SLOTS`] messages on top.
const SMALL_BUDGET: usize = 16 << 20;
/// The hash tables that each message's cost covers.
const TABLES: usize = 16;
/// An engine reports its use once that has moved by this part of the limit.
const DRIFT: usize = 256;

/// What counts against a budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    stored: usize,
    /// Bytes of credit that peers have not spent.
    promised: usize,
    /// What busy peers' windows have beyond their share.
    extra: usize,
    messages: usize,
    peers: usize,
}

impl Usage {
    #[inline(always)]
    fn combine(self, other: Self, operation: fn(usize, usize) -> usize) -> Self {
        Self {
            stored: operation(self.stored, other.stored),
            promised: operation(self.promised, other.promised),
            extra: operation(self.extra, other.extra),
            messages: operation(self.messages, other.messages),
            peers: operation(self.peers, other.peers),
        }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, usize::add)
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, usize::sub)
    }
}

#[derive(Debug)]
pub struct Budget {
    limit: usize,
    /// Messages that cost nothing.
    exempt: usize,
    /// Of all engines that share the limit.
    usage: Usage,
    /// The other engines' part of that, as far as it is known.
    elsewhere: Usage,
    /// How many more bytes may come and go before those should hear of it.
    slack: isize,
    /// When the backlog has fallen below this, its memory is given back to the system.
    shrink_below: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self {
            limit: limit.min(usize::MAX / 2),
            exempt: if limit < SMALL_BUDGET { MAX_SLOTS } else { 0 },
            usage: Usage::default(),
            elsewhere: Usage::default(),
            slack: 0,
            shrink_below: 0,
        }
    }

    pub fn is_unused(&self) -> bool {
        self.usage == self.elsewhere
    }

    /// Whether other engines use some of it.
    pub fn is_shared(&self) -> bool {
        self.elsewhere != Usage::default()
    }

    pub fn set_elsewhere(&mut self, elsewhere: Usage) {
        self.usage = self.usage - self.elsewhere + elsewhere;
        self.elsewhere = elsewhere;
    }

    /// Whether the last [`Self::report`] is out of date.
    #[inline(always)]
    pub fn has_drifted(&self) -> bool {
        self.slack < 0
    }

    /// This engine's own use.
    pub fn report(&mut self) -> Usage {
        self.slack = (self.limit / DRIFT) as isize;
        self.usage - self.elsewhere
    }

    #[inline(always)]
    fn drift(&mut self, bytes: usize) {
        self.slack = self.slack.saturating_sub_unsigned(bytes);
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    #[inline]
    pub fn used(&self) -> usize {
        self.usage.stored
            + self.usage.promised
            + self.usage.messages.saturating_sub(self.exempt) * MESSAGE_COST
    }

    fn soft_limit(&self) -> usize {
        self.limit - self.limit / 8
    }

    fn free(&self) -> usize {
        self.soft_limit().saturating_sub(self.used())
    }

    /// The highest [`Self::used`] at which a payload without credit is buffered, if it ever is.
    pub fn level_for_payload(&self, bytes: usize) -> Option<usize> {
        self.soft_limit().checked_sub(bytes)
    }

    /// The highest [`Self::used`] at which a peer with a `backlog` of messages may add one. Half of
    /// the headroom is kept for peers with few.
    pub fn level_for_message(&self, backlog: usize) -> usize {
        let hard = self.limit + self.exempt * MESSAGE_COST;
        match backlog > MIN_SLOTS {
            true => self.soft_limit().midpoint(hard),
            false => hard,
        }
    }

    pub fn spare_messages(&self) -> usize {
        match self.exempt {
            0 => self.free() / MESSAGE_COST,
            exempt => exempt.saturating_sub(self.usage.messages),
        }
    }

    /// How many keys the hash tables of unexpected messages may have together.
    pub fn index_limit(&self) -> usize {
        (self.limit / MESSAGE_COST + 2 * self.exempt) * TABLES
    }

    pub fn add_message(&mut self) {
        self.usage.messages += 1;
        self.drift(MESSAGE_COST);
    }

    pub fn remove_message(&mut self) {
        let backlog = self.backlog();
        if backlog > (self.limit / 8).clamp(2 << 20, 32 << 20) {
            self.shrink_below = self.shrink_below.max(backlog / 16);
        }
        self.usage.messages -= 1;
        self.drift(MESSAGE_COST);
    }

    pub fn charge(&mut self, bytes: usize) {
        self.usage.stored += bytes;
        self.drift(bytes);
    }

    pub fn refund(&mut self, bytes: usize) {
        self.usage.stored -= bytes;
        self.drift(bytes);
    }

    /// Payloads count for less, since the pool spares most programs their allocation.
    #[inline]
    fn backlog(&self) -> usize {
        let own = self.usage - self.elsewhere;
        own.stored / 4 + own.messages * MESSAGE_COST
    }

    /// Whether to give back the memory of a large backlog. One message can keep a whole table
    /// alive, so this returns true again each time that the backlog has fallen to a sixteenth.
    #[inline]
    pub fn has_drained(&mut self) -> bool {
        let drained = self.shrink_below > 0 && self.backlog() < self.shrink_below;
        if drained {
            self.shrink_below = self.backlog().div_ceil(16);
        }
        drained
    }

    pub fn add_peer(&mut self) {
        self.usage.peers += 1;
        self.drift(usize::MAX);
    }

    pub fn remove_peer(&mut self) {
        self.usage.peers -= 1;
        self.drift(usize::MAX);
    }

    /// How many slots a peer with a `backlog` of messages should have.
    pub fn slot_window(&self, backlog: usize) -> usize {
        let spare = self.spare_messages();
        let share = (spare / (8 * self.usage.peers)).max(spare.min(16));
        // One peer's slots must fit into the half of the headroom that is open to it.
        let most = (self.limit / 32 / MESSAGE_COST + self.exempt / 4).min(MAX_SLOTS);
        share.min(most).max(MIN_SLOTS.saturating_sub(backlog))
    }

    /// How many bytes of credit a peer should have that has shown a `demand`. `extra` is what it has
    /// of the quarter that busy peers share: at most one of the `parts` of what is left.
    ///
    /// Credit cannot be recalled, so the share falls with the number of peers: a thousand idle ones
    /// hold little more than a quarter of the budget. The first gets about what its socket buffers.
    pub fn byte_window(&mut self, demand: usize, parts: usize, extra: &mut usize) -> usize {
        let share = (self.limit / (32 * self.usage.peers)).max(self.limit / 8192);
        let share = share.min(MAX_SHARE);
        self.usage.extra -= *extra;
        let most = (self.limit / 4).saturating_sub(self.usage.extra) / parts;
        *extra = demand.saturating_sub(share).min(most).min(MAX_SHARE);
        self.usage.extra += *extra;
        share + *extra
    }

    /// Sets aside up to `wanted` bytes. A peer with no `backlog` gets a little even when others
    /// have filled the budget.
    pub fn promise(&mut self, wanted: usize, backlog: usize) -> usize {
        let unpromised = (self.limit / 2).saturating_sub(self.usage.promised);
        let mut most = self.free().min(unpromised) / 4;
        if backlog == 0 {
            most = most.max(self.limit.saturating_sub(self.used()) / 1024);
        }
        let bytes = wanted.min(most);
        self.usage.promised += bytes;
        self.drift(bytes);
        bytes
    }

    /// Stops setting bytes aside, because their credit has been spent or their peer has gone.
    pub fn redeem(&mut self, bytes: usize) {
        self.usage.promised -= bytes;
        self.drift(bytes);
    }
}
