//! Finds how many streams a peer is worth, by trying twice or half as many and comparing the rates.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::net::Time;

/// A rate is measured over at least this time and these bytes.
const WINDOW: (Duration, u64) = (Duration::from_millis(95), 1 << 20);
/// More streams stay if they give this multiple of the rate, and fewer if they keep that one.
const GAIN: f64 = 1.12;
const KEEP: f64 = 0.95;
/// The pause after a trial that has changed nothing doubles from the first to the last of these.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(32));

#[derive(Clone, Copy)]
struct Trial {
    streams: usize,
    /// The rate that it is up against.
    rival: f64,
}

pub struct Ramp {
    /// The number that has been best so far.
    kept: usize,
    trial: Option<Trial>,
    /// When the present measurement began, and how much had been moved by then.
    start: Option<(Time, u64)>,
    /// The next trial: when it may begin, whether it has fewer streams, and the pause after it.
    next: Time,
    goes_down: bool,
    pause: Duration,
    /// The last trial has added streams, which luck may have favoured.
    has_grown: bool,
}

impl Default for Ramp {
    fn default() -> Self {
        Self {
            kept: 1,
            trial: None,
            start: None,
            next: Time::ZERO,
            goes_down: false,
            pause: PAUSES.0,
            has_grown: false,
        }
    }
}

impl Ramp {
    /// How many streams there should be.
    pub fn target(&self) -> usize {
        self.trial.map_or(self.kept, |trial| trial.streams)
    }

    /// What has been measured so far says nothing: the traffic has paused, or the streams have changed.
    pub fn restart(&mut self) {
        self.start = None;
    }

    /// The traffic has stopped.
    pub fn abandon(&mut self, now: Time) {
        self.restart();
        if self.trial.take().is_some() {
            self.back_off(now);
        }
    }

    /// By `now` so much has been `moved`, and there are this many `streams`, of those `allowed`.
    pub fn look(
        &mut self,
        (now, moved): (Time, u64),
        streams: usize,
        allowed: RangeInclusive<usize>,
    ) {
        let clamp = |streams: usize| streams.clamp(*allowed.start(), *allowed.end());
        self.kept = clamp(self.kept);
        let (since, before) = *self.start.get_or_insert((now, moved));
        let (time, bytes) = (now - since, moved.saturating_sub(before));
        if time < WINDOW.0 || bytes < WINDOW.1 {
            return;
        }
        self.start = Some((now, moved));
        let rate = bytes as f64 / time.as_secs_f64();
        if let Some(trial) = self.trial.take() {
            // It may have got fewer than it asked for.
            let is_better = match self.goes_down {
                true => rate >= trial.rival * KEEP,
                false => rate >= trial.rival * GAIN && streams > self.kept,
            };
            if !is_better {
                return self.back_off(now);
            }
            (self.kept, self.has_grown) = (clamp(trial.streams.min(streams)), !self.goes_down);
        }
        if now >= self.next {
            self.goes_down &= self.kept > *allowed.start();
            match clamp(if self.goes_down {
                self.kept / 2
            } else {
                self.kept * 2
            }) {
                streams if streams == self.kept => self.back_off(now),
                streams => {
                    self.trial = Some(Trial {
                        streams,
                        rival: rate,
                    })
                }
            }
        }
    }

    fn back_off(&mut self, now: Time) {
        self.goes_down = !self.goes_down;
        match std::mem::take(&mut self.has_grown) {
            true => self.next = now + PAUSES.0,
            false => (self.next, self.pause) = (now + self.pause, (self.pause * 2).min(PAUSES.1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The target at each look of 100 s, on a network that gives this `rate` in MB/s at each time.
    fn run(limit: usize, rate: impl Fn(usize, u64) -> u64) -> Vec<usize> {
        let (mut ramp, mut moved) = (Ramp::default(), 0);
        let look = |step: u64| {
            let streams = ramp.target();
            moved += rate(streams, step) * 50_000;
            ramp.look(
                (Time::from_nanos(step * 50_000_000), moved),
                streams,
                1..=limit,
            );
            if ramp.target() != streams {
                ramp.restart();
            }
            ramp.target()
        };
        (0..2000).map(look).collect()
    }

    fn share(targets: &[usize], streams: usize) -> f64 {
        targets.iter().filter(|&&it| it == streams).count() as f64 / targets.len() as f64
    }

    #[test]
    fn it_fills_a_link_that_caps_each_flow_within_half_a_second() {
        let targets = run(16, |streams, _| (50 * streams as u64).min(250));
        assert_eq!(targets[9], 8);
        assert!(share(&targets, 8) > 0.97);
        assert_eq!(
            run(3, |streams, _| 50 * streams as u64)[10..40]
                .iter()
                .max(),
            Some(&3)
        );
    }

    #[test]
    fn it_keeps_to_one_stream_where_more_do_not_help() {
        assert!(share(&run(16, |_, _| 250), 1) > 0.98);
    }

    #[test]
    fn it_gives_up_streams_that_luck_has_favoured() {
        // The rate triples for another reason in the middle of the first trial.
        let targets = run(16, |_, step| if step < 3 { 100 } else { 300 });
        assert!(targets[..10].contains(&4));
        assert!(share(&targets[40..], 1) > 0.98);
    }
}
