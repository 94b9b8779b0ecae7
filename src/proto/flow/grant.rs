//! The receiver's side of flow control: what one peer may still send.
//!
//! Credit leaves with other frames or when the peer has asked, and never by itself. A byte that
//! reaches the socket of a process that has gone draws a reset, and its kernel then drops the
//! completed sends that it still holds.

use super::budget::{Budget, MAX_SHARE, MIN_SLOTS};
use crate::wire::Violation;
use crate::wire::frame::{Flags, Frame, Header};

/// Whether the peer waits for credit, and whether it can be given any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Question {
    #[default]
    None,
    Due,
    /// It has no slot, and none can be given until messages are received.
    Starved,
}

/// The default one grants nothing, for a peer without the extensions.
#[derive(Debug, Default)]
pub struct Grant {
    active: bool,
    /// The peer has `Features::ASK`. One without it asks by using its last slot.
    explicit: bool,
    question: Question,
    /// What the peer has not spent. Below either low mark, more goes out with other frames.
    bytes: usize,
    slots: usize,
    low_bytes: usize,
    low_slots: usize,
    /// The byte window that would have spared the peer a wait, and what it has above its share.
    demand: usize,
    extra: usize,
    /// The number of its unexpected messages.
    backlog: usize,
    /// The most that its slots and its backlog have come to.
    peak: usize,
}

impl Grant {
    pub fn new(budget: &mut Budget) -> Self {
        budget.add_peer();
        let mut grant = Self {
            active: true,
            ..Self::default()
        };
        grant.top_up(budget);
        grant
    }

    pub fn expect_asks(&mut self) {
        self.explicit = true;
    }

    /// The bytes and slots that a new peer starts with.
    pub fn opening(&self) -> (u32, u32) {
        (self.bytes as u32, self.slots as u32)
    }

    pub fn backlog(&self) -> usize {
        self.backlog
    }

    pub fn peak(&self) -> usize {
        self.peak
    }

    /// Gives back all that was set aside. The backlog stays.
    pub fn revoke(&mut self, budget: &mut Budget) {
        if self.active {
            budget.redeem(self.bytes);
            budget.byte_window(0, 1, &mut self.extra);
            budget.remove_peer();
        }
        *self = Self {
            backlog: self.backlog,
            ..Self::default()
        };
    }

    /// Whether the peer may send a message that takes `bytes` of credit.
    #[inline]
    pub fn check(&self, bytes: usize) -> Result<(), Violation> {
        match !self.active || (self.slots > 0 && bytes <= self.bytes) {
            true => Ok(()),
            false => Err(Violation("a message exceeds its sender's credit")),
        }
    }

    /// For a message that has passed [`Self::check`].
    #[inline]
    pub fn spend(&mut self, bytes: usize, budget: &mut Budget) {
        if self.active {
            self.slots -= 1;
            self.bytes -= bytes;
            budget.redeem(bytes);
            // A window that holds only one or two such messages costs a question for each.
            self.demand = self.demand.max(4 * bytes);
            if self.slots == 0 && !self.explicit {
                self.question = Question::Due;
            }
        }
    }

    pub fn on_ask(&mut self) -> Result<(), Violation> {
        if !self.explicit {
            return Err(Violation(
                "it asks for credit, and has not said that it would",
            ));
        }
        if self.question == Question::None {
            self.question = Question::Due;
            // It asks for bytes rather than slots, so a wider window saves questions.
            if self.bytes < self.low_bytes / 2 {
                self.demand = self.demand.max(2 * self.low_bytes);
            }
        }
        Ok(())
    }

    /// The peer has offered `len` bytes. If it lacked the credit, more goes out with the answer.
    pub fn widen(&mut self, len: usize) {
        if self.active && len > self.bytes {
            if len <= MAX_SHARE {
                self.demand = self.demand.max(4 * len);
            }
            self.low_bytes = self.low_bytes.max(self.bytes + 1);
        }
    }

    pub fn add_message(&mut self) {
        self.backlog += 1;
    }

    pub fn remove_message(&mut self) {
        self.backlog -= 1;
        if self.backlog < MIN_SLOTS {
            self.relieve();
        }
    }

    pub fn is_starved(&self) -> bool {
        self.question == Question::Starved
    }

    /// Lets a starved peer be answered at the next write, since there may be slots to give now.
    pub fn relieve(&mut self) {
        if self.is_starved() {
            self.question = Question::Due;
        }
    }

    /// Whether to call [`Self::renew`], given whether credit can `ride` with other frames.
    #[inline]
    pub fn is_due(&self, ride: bool) -> bool {
        self.question == Question::Due
            || (ride && (self.bytes < self.low_bytes || self.slots < self.low_slots))
    }

    /// Fills the peer's windows, and returns the bytes and slots that this has added.
    fn top_up(&mut self, budget: &mut Budget) -> (usize, usize) {
        // A peer without `Features::ASK` breaks order whenever it runs out of bytes, so it gets more.
        let parts = if self.explicit { 16 } else { 2 };
        let window = budget.byte_window(self.demand, parts, &mut self.extra);
        let bytes = budget.promise(window.saturating_sub(self.bytes), self.backlog);
        let slots = budget.slot_window(self.backlog).saturating_sub(self.slots);
        self.bytes += bytes;
        self.slots += slots;
        self.low_bytes = self.bytes - self.bytes / 8;
        self.low_slots = self.slots - self.slots / 8;
        self.peak = self.peak.max(self.slots + self.backlog);
        (bytes, slots)
    }

    /// The credit frame to send, if there is anything to say.
    pub fn renew(&mut self, budget: &mut Budget) -> Option<Header> {
        let (bytes, slots) = self.top_up(budget);
        let answers = self.question != Question::None && self.slots > 0;
        self.question = match self.question {
            Question::Due | Question::Starved if !answers => Question::Starved,
            _ => Question::None,
        };
        let mut header = Header::from(Frame::Credit {
            bytes: bytes as u64,
            slots: slots as u64,
        });
        header.flags.set(Flags::ACK, answers && self.explicit);
        (answers || bytes + slots > 0).then_some(header)
    }
}
