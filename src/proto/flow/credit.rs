//! The sender's side of flow control: what the peer has allowed us.

use crate::wire::hello::{Extension, Features};

/// Where a request for more credit stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Ask {
    /// The peer lacks `Features::ASK`, and sends credit when it sees fit.
    #[default]
    Unsupported,
    Idle,
    /// An ask frame is in the send log.
    Logged,
    /// It has been written, so the peer's answer may come at any time.
    Sent,
}

#[derive(Debug, Default)]
pub struct Credit {
    bytes: u64,
    slots: u64,
    /// Below either of these it is time to ask, so that the answer comes before they run out.
    low_bytes: u64,
    low_slots: u64,
    ask: Ask,
}

impl Credit {
    /// What the peer's request or response grants.
    pub fn new(extension: Extension) -> Self {
        let mut credit = Self::default();
        if extension.features.contains(Features::ASK) {
            credit.ask = Ask::Idle;
        }
        credit.on_credit(extension.bytes.into(), extension.slots.into(), false);
        credit
    }

    pub fn slots(&self) -> u64 {
        self.slots
    }

    /// Takes a credit frame, which `answers` our ask or else has come with other frames.
    pub fn on_credit(&mut self, bytes: u64, slots: u64, answers: bool) {
        self.refund(bytes, slots);
        if answers && self.ask == Ask::Sent {
            self.ask = Ask::Idle;
        }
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
        (self.slots < self.low_slots || self.bytes < self.low_bytes) && self.ask == Ask::Idle
    }

    pub fn on_ask_logged(&mut self) {
        self.ask = Ask::Logged;
    }

    pub fn on_ask_sent(&mut self) {
        self.ask = Ask::Sent;
    }

    #[inline]
    pub fn expects_answer(&self) -> bool {
        self.ask == Ask::Sent
    }
}
