//! The receiver's side of flow control.
//!
//! A Rust peer sends a payload eagerly only against credit, for which budget has been set aside, so
//! the receiver can always take it off the connection. Each message also takes a slot until it is
//! matched, which bounds the bookkeeping and the small payloads.

use crate::wire::Violation;
use crate::wire::frame::Frame;

/// Payloads up to this size need a slot but no credit.
pub const SMALL: usize = 128;
/// What a message from a peer without slots costs beyond its payload.
pub const ENVELOPE_COST: usize = 256;
const FIRST_WINDOW: usize = 128 << 10;
const MAX_WINDOW: usize = 16 << 20;
/// The slots of a new peer, and those that it gets if unexpected messages are at their limit.
const FIRST_SLOTS: usize = 4096;
const FEW_SLOTS: usize = 64;
/// Slots stop growing at one message for this many bytes of budget, but not below the minimum.
const BUDGET_PER_MESSAGE: usize = 512;
const MIN_MESSAGES: usize = 16384;

/// The memory for unexpected data.
#[derive(Debug)]
pub struct Budget {
    limit: usize,
    stored: usize,
    /// The sum of all windows.
    promised: usize,
    /// Unexpected messages of all peers.
    pub messages: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            stored: 0,
            promised: 0,
            messages: 0,
        }
    }

    pub fn is_unused(&self) -> bool {
        self.stored == 0 && self.promised == 0 && self.messages == 0
    }

    fn free(&self) -> usize {
        self.limit.saturating_sub(self.stored + self.promised)
    }

    fn message_limit(&self) -> usize {
        (self.limit / BUDGET_PER_MESSAGE).max(MIN_MESSAGES)
    }

    pub fn spare_messages(&self) -> usize {
        self.message_limit().saturating_sub(self.messages)
    }

    pub fn charge(&mut self, bytes: usize) -> bool {
        let fits = bytes <= self.free();
        self.stored += if fits { bytes } else { 0 };
        fits
    }

    pub fn refund(&mut self, bytes: usize) {
        self.stored -= bytes;
    }

    /// Sets aside up to `wanted` bytes. Windows get half the budget at most, and each request only
    /// one part in `share` of what is left of that.
    fn promise(&mut self, wanted: usize, share: usize) -> usize {
        let spare = self
            .free()
            .min((self.limit / 2).saturating_sub(self.promised));
        let bytes = wanted.min(spare / share);
        self.promised += bytes;
        bytes
    }
}

/// What one peer has been allowed.
#[derive(Debug, Default)]
pub struct Grant {
    window: usize,
    /// The part of the window that the peer has not used.
    bytes: usize,
    /// The most slots that it can have had at once.
    slot_count: usize,
    slots: usize,
    /// Slots that are free again, which the peer does not know yet.
    freed: usize,
}

impl Grant {
    pub fn new(budget: &mut Budget) -> Self {
        let window = budget.promise(FIRST_WINDOW, 64);
        let slots = budget.spare_messages().clamp(FEW_SLOTS, FIRST_SLOTS);
        Self {
            window,
            bytes: window,
            slot_count: slots,
            slots,
            freed: 0,
        }
    }

    /// The bytes and slots that a new peer starts with.
    pub fn opening(&self) -> (u32, u32) {
        (self.window as u32, self.slot_count as u32)
    }

    pub fn slot_count(&self) -> usize {
        self.slot_count
    }

    pub fn revoke(&mut self, budget: &mut Budget) {
        budget.promised -= std::mem::take(self).window;
    }

    #[inline]
    pub fn spend(&mut self, bytes: usize) -> Result<(), Violation> {
        let left = self.slots.checked_sub(1).zip(self.bytes.checked_sub(bytes));
        (self.slots, self.bytes) =
            left.ok_or(Violation("a message exceeds its sender's credit"))?;
        Ok(())
    }

    /// A message has found no receive and keeps its slot. Adds slots while the limit allows, and
    /// tells whether the peer is left without any.
    pub fn keep_slot(&mut self, budget: &Budget) -> bool {
        let open = self.slots + self.freed;
        if open < FIRST_SLOTS.min(self.slot_count) / 2 {
            let more = budget
                .spare_messages()
                .saturating_sub(open)
                .min(FIRST_SLOTS);
            self.slot_count = (self.slot_count + more).min(budget.message_limit() + FIRST_SLOTS);
            self.freed += more;
        }
        self.slot_count > 0 && self.slots + self.freed == 0
    }

    /// Slots that were added for a backlog go with it.
    pub fn free_slot(&mut self) {
        self.freed += usize::from(self.slot_count > 0 && self.slots + self.freed < FIRST_SLOTS);
    }

    /// Charges for a payload that was sent against credit. If the budget has nothing to spare, the
    /// window gives up what had been set aside.
    pub fn store(&mut self, bytes: usize, budget: &mut Budget) {
        if !budget.charge(bytes) {
            self.window -= bytes;
            budget.promised -= bytes;
            budget.stored += bytes;
        }
    }

    /// The peer had too little credit for `len` bytes.
    pub fn widen(&mut self, len: usize, budget: &mut Budget) {
        if len <= MAX_WINDOW / 2 {
            self.window += budget.promise((4 * len).min(MAX_WINDOW - self.window), 4);
        }
    }

    /// Whether to send credit now. It goes earlier if it can `ride` with other frames.
    #[inline]
    pub fn is_due(&self, ride: bool) -> bool {
        let part = if ride { 8 } else { 2 };
        self.window - self.bytes > self.window / part
            || self.freed > self.slots.min(FIRST_SLOTS / part)
    }

    pub fn renew(&mut self) -> Frame {
        let (bytes, slots) = (self.window - self.bytes, std::mem::take(&mut self.freed));
        self.bytes = self.window;
        self.slots += slots;
        Frame::Credit {
            bytes: bytes as u64,
            slots: slots as u64,
        }
    }
}
