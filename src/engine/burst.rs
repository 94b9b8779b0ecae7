//! Guesses whether more frames to the same peer are about to be posted.

use std::mem::{replace, take};
use std::time::Duration;

use crate::net::Time;

/// Frames further apart than this are not a burst.
const BURST_GAP: Duration = Duration::from_micros(50);
/// This many frames leave at once, so that short exchanges lose nothing.
const PROMPT_FRAMES: u32 = 3;
/// After a burst of more than this, only the first frame of the next one does.
const LONG_BURST: u32 = 8;
const HEADER_ESTIMATE: usize = 32;

/// The frames that were posted to one peer since the last turn.
#[derive(Default)]
pub struct Burst {
    turn: u64,
    last_post: Time,
    frames: u32,
    /// The length of the burst before this one.
    frames_before: u32,
    held_bytes: usize,
    /// The last frame had `FI_MORE`.
    is_hinted: bool,
    /// The peer is on the list of those whose output is held.
    is_listed: bool,
    /// How often the transmit CQ had been read empty at the last post.
    drains: usize,
}

impl Burst {
    pub fn last_post(&self) -> Time {
        self.last_post
    }

    pub fn set_last_post(&mut self, time: Time) {
        self.last_post = time;
    }

    /// The time of the last post, if that is held and had `FI_MORE`. The next post needs no better
    /// one, and reading the clock would be a good part of its cost.
    #[inline(always)]
    pub fn hinted_time(&self) -> Option<Time> {
        (self.is_hinted && self.is_listed).then_some(self.last_post)
    }

    #[inline(always)]
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn on_flush(&mut self) {
        self.held_bytes = 0;
    }

    /// Returns whether it was listed before.
    #[inline(always)]
    pub fn set_listed(&mut self, is_listed: bool) -> bool {
        replace(&mut self.is_listed, is_listed)
    }

    /// A CQ read that finds entries takes no turn. If it has left none, the burst is over all the same.
    #[inline(always)]
    pub fn end_if_drained(&mut self, drains: usize) {
        if replace(&mut self.drains, drains) != drains && self.frames > 0 {
            self.frames_before = take(&mut self.frames);
        }
    }

    /// Adds a frame, and returns whether it had better wait for more.
    #[inline(always)]
    pub fn add(&mut self, len: usize, more: bool, turn: u64, now: Time) -> bool {
        let is_over = self.turn != turn || (!self.is_hinted && now > self.last_post + BURST_GAP);
        if is_over && self.frames > 0 {
            self.frames_before = take(&mut self.frames);
        }
        (self.turn, self.last_post, self.frames) = (turn, now, self.frames.saturating_add(1));
        self.held_bytes = self.held_bytes.saturating_add(len + HEADER_ESTIMATE);
        let prompt = if self.frames_before > LONG_BURST {
            1
        } else {
            PROMPT_FRAMES
        };
        let ends_hinted = replace(&mut self.is_hinted, more);
        more || (self.frames > prompt && !ends_hinted)
    }
}
