//! Learns when holding an endpoint's frames back pays.
//!
//! A *run* is a series of posts with no pause and no poll between them. Holding a frame saves a
//! write if the run has another for the same peer. Otherwise it only delays the frame, by as long as
//! the application stays away. Programs repeat themselves, so each position in a run keeps the
//! balance of what holding there has cost and saved, or would have, in units of one write.

use std::time::Duration;

use crate::net::Time;

/// A sender that stays away for longer than this computes, and a write would not have held it up.
const PAUSE: Duration = Duration::from_micros(3);
/// The least that a write costs, in microseconds.
const WRITE_MICROS: u128 = 2;
/// After a frame has been held for this long, nothing is held for as many frames as the delay has cost.
const MISS: Duration = Duration::from_micros(50);
const POSITIONS: usize = 1 << u8::BITS;

/// A frame's place among its endpoint's posts. Long runs go round the positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    run: u32,
    position: u8,
}

pub struct Pace {
    /// Of the last post.
    place: Place,
    /// When the application got control back from the last post. `None` once the run is over.
    returned: Option<Time>,
    /// How often the transmit CQ had been read empty at the last post.
    drains: usize,
    /// How many frames must leave at once, because of a miss.
    suspension: u8,
    /// A frame is held only at a position that owes nothing.
    debts: [u8; POSITIONS],
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            place: Place {
                run: 0,
                position: 0,
            },
            returned: None,
            drains: 0,
            suspension: 0,
            // Nothing is held until a run has shown that it would have paid.
            debts: [1; POSITIONS],
        }
    }
}

/// What a delay costs. A hold that has saved nothing is never free.
fn cost(delay: Duration) -> u8 {
    u8::try_from(1 + delay.as_micros() / WRITE_MICROS).unwrap_or(u8::MAX)
}

impl Pace {
    /// Returns whether a read has taken the transmit CQ's last entry since the last post. There have
    /// been `drains` such reads.
    #[inline(always)]
    pub fn note_drains(&mut self, drains: usize) -> bool {
        std::mem::replace(&mut self.drains, drains) != drains
    }

    /// Whether a post at `now` finds that a run has ended without a turn: by a pause, or by such a read.
    #[inline(always)]
    pub fn has_lapsed(&self, is_drained: bool, now: Time) -> bool {
        (self.returned).is_some_and(|returned| is_drained || now > returned + PAUSE)
    }

    /// Adds a frame for a peer whose last one is at `previous`, which this moves. Returns whether
    /// the frame had better wait for more. The first of a run never does.
    #[inline(always)]
    pub fn add(&mut self, previous: &mut Option<Place>, now: Time) -> bool {
        let is_first = self.returned.replace(now).is_none();
        let Place { run, position } = self.place;
        self.place = match is_first {
            true => Place {
                run: run.wrapping_add(1),
                position: 0,
            },
            false => Place {
                run,
                position: position.wrapping_add(1),
            },
        };
        if let Some(joined) = previous.replace(self.place)
            && joined.run == self.place.run
        {
            let debt = self.debt(joined);
            *debt = debt.saturating_sub(1);
        }
        let may_hold = !is_first && self.suspension == 0 && *self.debt(self.place) == 0;
        self.suspension = self.suspension.saturating_sub(1);
        may_hold
    }

    /// The post has been in a system call until `now`, which is no pause of the application's.
    #[inline(always)]
    pub fn resume(&mut self, now: Time) {
        self.returned = self.returned.and(Some(now));
    }

    /// Charges the last position with what holding its frame until `now` would have cost.
    #[inline]
    pub fn end_run(&mut self, now: Time) {
        if let Some(returned) = self.returned.take() {
            self.charge(self.place, now - returned);
        }
    }

    /// The frame at `place` has been held for `delay`, and no other has joined it.
    pub fn on_wasted_hold(&mut self, place: Place, delay: Duration) {
        self.charge(place, delay);
        if delay >= MISS {
            self.suspension = self.suspension.max(cost(delay));
        }
    }

    fn charge(&mut self, place: Place, delay: Duration) {
        let debt = self.debt(place);
        *debt = debt.saturating_add(cost(delay));
    }

    #[inline(always)]
    fn debt(&mut self, place: Place) -> &mut u8 {
        &mut self.debts[usize::from(place.position)]
    }
}
