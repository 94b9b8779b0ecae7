//! Spares an application that spins on an idle engine its system calls.
//!
//! The progress thread has a [`Ring`] watch the engine's descriptor. Until that rings, a turn has
//! nothing to do. Arming it costs a wake-up of the thread, so a busy engine never does.

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crate::engine::Readiness;
use crate::net::Time;
use crate::os::ring::{self, Ring};

/// It is armed after this many polls in a row have found nothing.
const EMPTY_POLLS: u64 = 256;
/// They must also have taken some time. That doubles, within these, while it rings too soon to pay.
const PATIENCE: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(64));
/// One in this many quiet turns is taken all the same, so that the engine knows the time.
const TURN_EVERY: u32 = 32;
/// One in this many asks the poller, since a preloaded socket library may have events that the ring
/// cannot see.
const POLL_EVERY: u32 = 1024;
/// The most doorbells in a process. Each takes a thread and two descriptors.
const MAX_DOORBELLS: usize = 8;

static DOORBELLS: AtomicUsize = AtomicUsize::new(0);

/// Counts a doorbell towards that limit.
struct Permit;

impl Permit {
    fn take() -> Option<Self> {
        let add = |count| (count < MAX_DOORBELLS).then_some(count + 1);
        DOORBELLS
            .fetch_update(Relaxed, Relaxed, add)
            .ok()
            .map(|_| Self)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        DOORBELLS.fetch_sub(1, Relaxed);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Off,
    /// The thread has been asked to arm it.
    Wanted,
    Armed,
    /// It has rung, and the next turn will tell when.
    Rung,
    Unavailable,
}

pub struct Doorbell {
    state: State,
    ring: Option<Ring>,
    permit: Option<Permit>,
    /// `FI_TCP_IO_URING=1`.
    is_forced: bool,
    wanted_at: Time,
    patience: Duration,
    quiet_turns: u32,
}

impl Doorbell {
    pub fn new(setting: Option<bool>) -> Self {
        Self {
            state: match setting {
                Some(false) => State::Unavailable,
                _ => State::Off,
            },
            ring: None,
            permit: None,
            is_forced: setting == Some(true),
            wanted_at: Time::ZERO,
            patience: PATIENCE.0,
            quiet_turns: 0,
        }
    }

    /// What the next turn can know. `None` means that an engine which `is_idle` needs no turn.
    #[inline(always)]
    pub fn listen(&mut self, is_idle: impl FnOnce() -> bool) -> Option<Readiness> {
        if self.state != State::Armed {
            return Some(Readiness::Unknown);
        } else if !self.ring.as_mut().is_some_and(Ring::is_quiet) {
            self.state = State::Rung;
            return Some(Readiness::Ready);
        }
        self.quiet_turns = self.quiet_turns.wrapping_add(1);
        match self.quiet_turns {
            count if !count.is_multiple_of(TURN_EVERY) && is_idle() => None,
            count if !count.is_multiple_of(POLL_EVERY) => Some(Readiness::Quiet),
            _ => Some(Readiness::Ready),
        }
    }

    /// Follows the turn at `now`, with the number of empty polls since the last event. `summon` makes
    /// the thread look in, and returns whether there is one.
    #[inline(always)]
    pub fn note_turn(
        &mut self,
        (empty_polls, event_at): (u64, Time),
        now: Time,
        summon: impl FnOnce() -> bool,
    ) {
        match self.state {
            State::Armed if empty_polls == 0 => self.state = State::Rung,
            State::Rung => {
                let patience = match now < self.wanted_at + self.patience {
                    true => self.patience * 2,
                    false => self.patience / 2,
                };
                (self.state, self.patience) = (State::Off, patience.clamp(PATIENCE.0, PATIENCE.1));
            }
            State::Off
                if empty_polls >= EMPTY_POLLS
                    && now >= event_at.max(self.wanted_at) + self.patience =>
            {
                self.wanted_at = now;
                self.permit = self.permit.take().or_else(Permit::take);
                if self.permit.is_some() {
                    match self.is_allowed() && summon() {
                        true => self.state = State::Wanted,
                        false => self.disable(),
                    }
                }
            }
            _ => {}
        }
    }

    /// For an engine that has no thread, or no longer has: the ring watches only while that lives.
    pub fn disable(&mut self) {
        (self.state, self.permit) = (State::Unavailable, None);
    }

    fn is_allowed(&self) -> bool {
        self.is_forced || !ring::is_filtered()
    }

    /// For the progress thread, with the engine's descriptor.
    pub fn arm_if_wanted(&mut self, fd: RawFd) {
        if self.state != State::Wanted {
            return;
        }
        // Filters belong to threads, and this one may have another than the application's.
        if self.is_allowed() {
            let ring = self.ring.take().map_or_else(Ring::new, Ok);
            match ring.and_then(|mut ring| ring.watch(fd).map(|()| ring)) {
                Ok(ring) => return (self.state, self.ring) = (State::Armed, Some(ring)),
                Err(error) => tracing::info!("idle polls go on without io_uring: {error}"),
            }
        }
        self.disable();
    }
}
