//! The endpoints that claim the name of a peer while that is being probed.

use std::time::Duration;

use smallvec::SmallVec;

use crate::net::Time;

const MAX_CLAIMANTS: usize = 8;

/// The incarnation of each, and when it first asked. Only an answer from after that shows that the
/// peer is another endpoint: it may have died since an earlier one.
#[derive(Default)]
pub struct Contest(SmallVec<[(u32, Time); MAX_CLAIMANTS]>);

impl Contest {
    /// For how long this claimant has asked. One too many has to wait for the next probe.
    pub fn asked(&mut self, incarnation: u32, now: Time) -> Option<Duration> {
        let known = self.0.iter().find(|(other, _)| *other == incarnation);
        if let Some(&(_, since)) = known {
            return Some(now - since);
        }
        (self.0.len() < MAX_CLAIMANTS).then(|| {
            self.0.push((incarnation, now));
            Duration::ZERO
        })
    }
}
