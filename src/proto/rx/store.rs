//! Buffers for payloads that cannot go to their receives yet, within the budget.

use crate::error::Result;
use crate::mem::Pool;
use crate::proto::flow::Budget;

/// The pool may keep this much for reuse even when the budget is used up.
pub const MIN_IDLE: usize = 1 << 20;

/// A payload, and what the budget has been charged for it.
pub struct Stored {
    bytes: Vec<u8>,
    charge: usize,
}

impl Stored {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// It has room for the rest of the payload.
    pub fn bytes_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}

pub struct Store {
    budget: Budget,
    buffers: Pool,
}

impl Store {
    pub fn new(limit: usize, idle_limit: usize) -> Self {
        Self {
            budget: Budget::new(limit),
            buffers: Pool::new(idle_limit),
        }
    }

    #[inline(always)]
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    #[inline(always)]
    pub fn budget_mut(&mut self) -> &mut Budget {
        &mut self.budget
    }

    /// An empty buffer for `len` bytes. The caller has checked that the budget allows the `charge`.
    pub fn take(&mut self, len: usize, charge: usize) -> Result<Stored> {
        let bytes = self.buffers.take(len)?;
        self.budget.charge(charge);
        let free = self.budget.limit().saturating_sub(self.budget.used());
        if self.buffers.idle() > free.max(MIN_IDLE) {
            self.buffers.clear();
        }
        Ok(Stored { bytes, charge })
    }

    pub fn release(&mut self, stored: Stored) {
        self.budget.refund(stored.charge);
        self.buffers.give(stored.bytes);
    }

    pub fn free_idle(&mut self) {
        self.buffers.clear();
    }
}
