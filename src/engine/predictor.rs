//! Guesses which peer sends next, so that it can be read without asking the poller.
//!
//! The guess is whoever followed the last sender the time before. That covers one busy peer, and
//! several that take turns.

use std::time::Duration;

use crate::net::Time;
use crate::proto::AssociationKey;
use crate::slab::Key;

/// Peers beyond this many share their entries.
const ENTRIES: usize = 128;
/// A right guess saves one system call. A wrong one delays a message by about this many.
const MISS: i8 = 12;
/// How far the past counts.
const SCORES: (i8, i8) = (-2 * MISS, 3 * MISS);
/// Guessing ends after this many empty turns, since an empty poll costs less than an empty read.
const PATIENCE: u8 = 64;
/// An application whose empty turns are further apart than this does other things between them, and
/// gains little from a guess. Each such turn uses up `SLOW_TURN` of the patience.
const SPINNING: Duration = Duration::from_micros(3);
const SLOW_TURN: u8 = PATIENCE / 3 + 1;
/// After this many reads in a row from one peer, it is likely to stay the only one.
const STEADY: u8 = 16;

pub struct Predictor {
    successors: [Option<AssociationKey>; ENTRIES],
    /// The entry of the last sender.
    last: usize,
    score: i8,
    /// How often in a row that peer has sent, with short payloads.
    streak: u8,
    /// What is left of `PATIENCE`.
    patience: u8,
}

impl Default for Predictor {
    fn default() -> Self {
        Self {
            successors: [None; ENTRIES],
            last: 0,
            score: 0,
            streak: 0,
            patience: 0,
        }
    }
}

impl Predictor {
    /// The next sender, while guessing pays.
    #[inline(always)]
    pub fn next(&self) -> Option<AssociationKey> {
        self.successors[self.last % ENTRIES].filter(|_| self.score > 0 && self.patience > 0)
    }

    #[inline(always)]
    pub fn is_steady(&self) -> bool {
        self.streak >= STEADY && self.patience > 0
    }

    pub fn unsteady(&mut self) {
        self.streak = 0;
    }

    /// The turn at `start` has had no input, and the next one begins `now`.
    #[inline(always)]
    pub fn note_empty_turn(&mut self, start: Time, now: Time) {
        let cost = if now > start + SPINNING { SLOW_TURN } else { 1 };
        self.patience = self.patience.saturating_sub(cost);
    }

    /// Reading on the off chance takes the socket's lock from the data that is arriving, so no guess
    /// follows input that `is_bulk`.
    #[inline]
    pub fn note_input(&mut self, key: AssociationKey, is_bulk: bool) {
        let change = match self.successors[self.last % ENTRIES].replace(key) {
            Some(guess) if guess == key => 1,
            Some(_) => -MISS,
            None => 0,
        };
        let most = if is_bulk { 0 } else { SCORES.1 };
        self.score = (self.score + change).clamp(SCORES.0, most);
        self.streak = match self.last == key.slot.index() && self.next().is_some() {
            true => self.streak.saturating_add(1),
            false => 0,
        };
        (self.last, self.patience) = (key.slot.index(), PATIENCE);
    }
}
