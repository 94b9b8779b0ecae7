//! The associations that wait for the application's receives to make room.

use std::collections::BTreeSet;

use crate::proto::flow::Budget;
use crate::proto::keys::AssociationKey;

#[derive(Default)]
pub struct Waiters {
    /// They can read on, although their sockets will not say so.
    woken: Vec<AssociationKey>,
    /// They cannot read until the use of the budget has fallen to a level.
    stalled: BTreeSet<(usize, AssociationKey)>,
    /// Their peers have run out of slots.
    starved: BTreeSet<AssociationKey>,
}

impl Waiters {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.woken.is_empty() && self.stalled.is_empty() && self.starved.is_empty()
    }

    pub fn has_stalled(&self) -> bool {
        !self.stalled.is_empty()
    }

    pub fn wake(&mut self, key: AssociationKey) {
        self.woken.push(key);
    }

    /// Moves an association from the level in `slot` to another, or to none.
    pub fn set_stalled(
        &mut self,
        key: AssociationKey,
        slot: &mut Option<usize>,
        level: Option<usize>,
    ) {
        if let Some(old) = std::mem::replace(slot, level) {
            self.stalled.remove(&(old, key));
        }
        self.stalled.extend(level.map(|level| (level, key)));
    }

    pub fn set_starved(&mut self, key: AssociationKey, starved: bool) {
        match starved {
            true => self.starved.insert(key),
            false => self.starved.remove(&key),
        };
    }

    /// An association that can go on, and whether that is because there are slots for its peer.
    pub fn pop(&mut self, budget: &Budget) -> Option<(AssociationKey, bool)> {
        if let Some(key) = self.woken.pop() {
            Some((key, false))
        } else if self
            .stalled
            .last()
            .is_some_and(|&(level, _)| budget.used() <= level)
        {
            self.stalled.pop_last().map(|(_, key)| (key, false))
        } else if budget.spare_messages() > 0 {
            self.starved.pop_first().map(|key| (key, true))
        } else {
            None
        }
    }
}
