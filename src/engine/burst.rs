//! What has been posted to one peer since its last write.

use std::mem::replace;

use super::pace::{Pace, Place};
use crate::net::Time;

const HEADER_ESTIMATE: usize = 32;

#[derive(Default)]
pub struct Burst {
    last_post: Time,
    /// Of the last frame, unless the application's hint has decided on that.
    place: Option<Place>,
    held_bytes: usize,
    /// The last frame had `FI_MORE`.
    is_hinted: bool,
    /// The peer is on the list of those whose output is held.
    is_listed: bool,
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

    /// The place of the last frame, if that is held on a guess.
    pub fn guess(&self) -> Option<Place> {
        self.place.filter(|_| self.held_bytes > 0)
    }

    pub fn on_flush(&mut self) {
        self.held_bytes = 0;
    }

    /// Returns whether it was listed before.
    #[inline(always)]
    pub fn set_listed(&mut self, is_listed: bool) -> bool {
        replace(&mut self.is_listed, is_listed)
    }

    /// Adds a frame, and returns whether it had better wait for more.
    #[inline(always)]
    pub fn add(&mut self, (len, more): (usize, bool), pace: &mut Pace, now: Time) -> bool {
        self.last_post = now;
        self.held_bytes = self.held_bytes.saturating_add(len + HEADER_ESTIMATE);
        if replace(&mut self.is_hinted, more) || more {
            self.place = None;
            return more;
        }
        pace.add(&mut self.place, now)
    }
}
