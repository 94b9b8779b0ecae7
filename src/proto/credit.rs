//! The sender's side of flow control: what the peer has allowed us.

use crate::wire::hello::{Extension, Features};

/// The default one has nothing, and never asks.
#[derive(Debug, Default)]
pub struct Credit {
    bytes: u64,
    slots: u64,
    /// Below either of these it is time to ask, so that the answer comes before they run out.
    low_bytes: u64,
    low_slots: u64,
    /// The peer waits to be asked. Any other sends credit when it sees fit.
    may_ask: bool,
    asking: bool,
}

impl Credit {
    /// What the peer's request or response grants.
    pub fn new(extension: Extension) -> Self {
        let mut credit = Self {
            may_ask: extension.features.contains(Features::ASK),
            ..Self::default()
        };
        credit.on_credit(extension.bytes.into(), extension.slots.into(), false);
        credit
    }

    pub fn slots(&self) -> u64 {
        self.slots
    }

    pub fn on_credit(&mut self, bytes: u64, slots: u64, answers: bool) {
        self.refund(bytes, slots);
        self.asking &= !answers;
        (self.low_bytes, self.low_slots) = (self.bytes / 4, (self.slots / 4).max(1));
    }

    pub fn refund(&mut self, bytes: u64, slots: u64) {
        self.bytes = self.bytes.saturating_add(bytes);
        self.slots = self.slots.saturating_add(slots);
    }

    pub fn covers(&self, len: usize) -> bool {
        len as u64 <= self.bytes
    }

    /// Pays for one message. There must be a slot, and the bytes must be covered.
    #[inline]
    pub fn spend(&mut self, bytes: usize) {
        self.slots -= 1;
        self.bytes -= bytes as u64;
    }

    #[inline]
    pub fn should_ask(&self) -> bool {
        (self.slots < self.low_slots || self.bytes < self.low_bytes) && self.may_ask && !self.asking
    }

    /// An ask frame has been queued.
    pub fn ask(&mut self) {
        self.asking = true;
    }

    #[inline]
    pub fn is_asking(&self) -> bool {
        self.asking
    }
}
