//! The size of chunks. A lane queues at most two, so that each takes them at its own speed. Short
//! ones share a message out more evenly, and long ones cost fewer system calls.

use std::time::Duration;

use crate::net::Time;

/// A chunk is about what a lane sends in this time.
const CHUNK_TIME: Duration = Duration::from_micros(600);
/// The rate is measured over this long.
const WINDOW: Duration = Duration::from_millis(20);
/// The longest chunk is this many times the shortest.
const RANGE: usize = 8;

pub struct Stripe {
    size: usize,
    max: usize,
    /// When the window began, and how much had been written by then.
    start: Option<(Time, u64)>,
}

impl Stripe {
    pub fn new(max: usize) -> Self {
        Self {
            size: max.div_ceil(RANGE),
            max,
            start: None,
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// By `now` so much has been `written` to this many `lanes`. Returns whether the size has changed.
    pub fn adapt(&mut self, (now, written): (Time, u64), lanes: usize) -> bool {
        let (since, before) = *self.start.get_or_insert((now, written));
        if now < since + WINDOW {
            return false;
        }
        self.start = Some((now, written));
        let chunk =
            (written - before) as f64 / lanes as f64 * CHUNK_TIME.div_duration_f64(now - since);
        // A pause of the application's says little about the network.
        let size = (1usize << (chunk as usize).max(1).ilog2()).max(self.size / 2);
        let size = size.clamp(self.max.div_ceil(RANGE), self.max);
        std::mem::replace(&mut self.size, size) != size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_rate_of_a_lane_up_at_once_and_down_by_halves() {
        let (mut stripe, mut written) = (Stripe::new(256 << 10), 0);
        let megabits = [0, 400, 2000, 25_000, 400, 400, 400, 400];
        let sizes = (0..).zip(megabits).map(|(step, rate)| {
            written += 4 * rate * 2500;
            stripe.adapt((Time::ZERO + WINDOW * step, written), 4);
            stripe.size() >> 10
        });
        assert_eq!(Vec::from_iter(sizes), [32, 32, 128, 256, 128, 64, 32, 32]);
    }
}
