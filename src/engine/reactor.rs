//! What there is to do in a turn: socket events, timers, and peers that are known to have work.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::keys::Token;
use super::predictor::Predictor;
use super::timer::{Timer, Timers};
use crate::net::{Event, Net, Registration, Time};
use crate::proto::{AssociationKey, Credentials, Fault, SharedKey};

/// How long the other sockets wait while a peer is read on a guess.
const POLL_INTERVAL: Duration = Duration::from_micros(10);
/// After this many empty polls in a row, they are spaced by a thousandth of the idle time, within
/// `IDLE_INTERVALS`. That leaves time for whatever else the application spins on, such as shared memory.
const IDLE_POLLS: u64 = 64;
const IDLE_INTERVALS: (Duration, Duration) = (Duration::from_micros(1), Duration::from_micros(4));
/// The most turns in a row that go without a poll, in case the clock is coarse.
const MAX_UNPOLLED: u64 = 128;
/// A transmit polls first if the last poll is older than this, so as not to write to a peer that has gone.
const STALE: Duration = Duration::from_millis(1);

/// What the caller of a turn knows about the poller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readiness {
    Unknown,
    Quiet,
    /// It probably has an event.
    Ready,
}

pub struct Reactor {
    net: Arc<dyn Net>,
    timers: Timers,
    /// Peers with work that their sockets will not announce again.
    ready: VecDeque<AssociationKey>,
    /// Peers that have been read to their end, and close after the next poll.
    ended: Vec<(AssociationKey, Fault)>,
    predictor: Predictor,
    /// The peer whose socket has left the poller, because every turn reads it anyway.
    detached: Option<AssociationKey>,
    /// The last turn that had input.
    input_turn: u64,
    /// When the last turn began that had an event.
    event_at: Time,
    empty_polls: u64,
    /// The number of peers that must make progress even if the application makes no call.
    urgent: usize,
    /// A session may have bytes that are not acknowledged.
    is_in_transit: bool,
    turns: u64,
    /// When the last turn began, and the last one that polled.
    turned: Time,
    polled: Time,
    polled_turn: u64,
}

impl Reactor {
    pub fn new(net: Arc<dyn Net>) -> Self {
        Self {
            timers: Timers::new(net.clone()),
            ready: VecDeque::new(),
            ended: Vec::new(),
            predictor: Predictor::default(),
            detached: None,
            input_turn: 0,
            event_at: Time::ZERO,
            empty_polls: 0,
            urgent: 0,
            is_in_transit: false,
            turns: 0,
            turned: Time::ZERO,
            polled: Time::ZERO,
            polled_turn: 0,
            net,
        }
    }

    pub fn net(&self) -> &dyn Net {
        &*self.net
    }

    #[inline(always)]
    pub fn now(&self) -> Time {
        self.net.now()
    }

    pub fn register(&self, socket: i32, token: Token) -> io::Result<Registration> {
        Registration::new(&self.net, socket, token.into())
    }

    /// Draws a nonce for a handshake, if it has a key to prove.
    pub fn credentials(&self, key: Option<SharedKey>) -> io::Result<Option<Credentials>> {
        let mut nonce = Default::default();
        let draw = |key| {
            self.net
                .random(AsMut::as_mut(&mut nonce))
                .map(|()| Credentials { key, nonce })
        };
        key.map(draw).transpose()
    }

    /// Moves the timer whose deadline its owner keeps in `slot`.
    pub fn set_timer(&mut self, slot: &mut Option<Time>, timer: Timer, time: Option<Time>) {
        self.timers.set(slot, timer, time);
    }

    /// The number of turns so far.
    #[inline(always)]
    pub fn turns(&self) -> u64 {
        self.turns
    }

    /// When the last turn began. It spares a look at the clock where precision does not matter.
    pub fn turned(&self) -> Time {
        self.turned
    }

    #[inline(always)]
    pub fn is_stale(&self, now: Time) -> bool {
        now > self.polled + STALE
    }

    /// Whether a turn has something to do although no event is pending.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        !self.ready.is_empty() || !self.ended.is_empty()
    }

    /// Whether any peer must make progress even if the application makes no call.
    #[inline(always)]
    pub fn has_urgent(&self) -> bool {
        self.urgent > 0
    }

    /// Sets a peer's `flag` for that.
    #[inline(always)]
    pub fn set_urgent(&mut self, flag: &mut bool, urgent: bool) {
        self.urgent =
            self.urgent + usize::from(urgent) - usize::from(std::mem::replace(flag, urgent));
    }

    #[inline(always)]
    pub fn is_in_transit(&self) -> bool {
        self.is_in_transit
    }

    pub fn set_in_transit(&mut self, is_in_transit: bool) {
        self.is_in_transit = is_in_transit;
    }

    pub fn wake_sleepers(&mut self) {
        self.timers.wake_at(self.turned);
    }

    pub fn is_empty(&self) -> bool {
        self.timers.is_empty() && !self.has_urgent()
    }

    pub fn push_ready(&mut self, key: AssociationKey) {
        self.ready.push_back(key);
    }

    pub fn ready_len(&self) -> usize {
        self.ready.len()
    }

    pub fn pop_ready(&mut self) -> Option<AssociationKey> {
        self.ready.pop_front()
    }

    pub fn close_after_poll(&mut self, key: AssociationKey, fault: Fault) {
        self.ended.push((key, fault));
    }

    pub fn take_ended(&mut self) -> Vec<(AssociationKey, Fault)> {
        std::mem::take(&mut self.ended)
    }

    #[inline(always)]
    pub fn note_input(&mut self, key: AssociationKey, is_bulk: bool) {
        self.predictor.note_input(key, is_bulk);
        self.input_turn = self.turns;
    }

    /// Whether the last turn has had input or an event.
    #[inline(always)]
    pub fn was_busy(&self) -> bool {
        self.input_turn == self.turns || self.event_at == self.turned
    }

    /// How many polls in a row have found nothing, and when the one before them began.
    #[inline(always)]
    pub fn empty_polls(&self) -> (u64, Time) {
        (self.empty_polls, self.event_at)
    }

    /// The peer that is expected to send next.
    #[inline(always)]
    pub fn hot(&self) -> Option<AssociationKey> {
        self.predictor.next()
    }

    #[inline(always)]
    pub fn detached(&self) -> Option<AssociationKey> {
        self.detached
    }

    /// The peer whose socket the caller takes out of the poller.
    #[inline(always)]
    pub fn detach(&mut self) -> Option<AssociationKey> {
        self.detached = self.hot();
        self.detached
    }

    #[inline(always)]
    pub fn should_detach(&self) -> bool {
        self.detached.is_none() && self.predictor.is_steady()
    }

    /// The peer whose socket the caller puts back.
    pub fn attach(&mut self) -> Option<AssociationKey> {
        self.predictor.unsteady();
        self.detached.take()
    }

    #[inline(always)]
    pub fn begin_turn(&mut self) -> Time {
        let now = self.net.now();
        if self.input_turn != self.turns {
            self.predictor.note_empty_turn(self.turned, now);
        }
        (self.turns, self.turned) = (self.turns + 1, now);
        now
    }

    /// Whether this turn should poll, if it `is_guessing` or not.
    #[inline(always)]
    pub fn should_poll(&mut self, is_guessing: bool, readiness: Readiness) -> bool {
        if readiness != Readiness::Unknown {
            (self.polled, self.polled_turn) = (self.turned, self.turns);
            return readiness == Readiness::Ready;
        }
        let interval = match is_guessing {
            true => POLL_INTERVAL,
            false if self.empty_polls >= IDLE_POLLS => {
                ((self.polled - self.event_at) / 1000).clamp(IDLE_INTERVALS.0, IDLE_INTERVALS.1)
            }
            false => return true,
        };
        self.turned >= self.polled + interval || self.turns > self.polled_turn + MAX_UNPOLLED
    }

    /// Returns whether there is an event, or a timer may be due.
    #[inline(always)]
    pub fn poll(&mut self, events: &mut Vec<Event>) -> bool {
        (self.polled, self.polled_turn) = (self.turned, self.turns);
        let has_rung = self.net.poll(events);
        if has_rung {
            self.timers.on_alarm();
        }
        let is_busy = has_rung || !events.is_empty();
        match is_busy {
            true => (self.empty_polls, self.event_at) = (0, self.turned),
            false => self.empty_polls += 1,
        }
        is_busy
    }

    pub fn pop_due(&mut self) -> Option<Timer> {
        self.timers.pop_due(self.turned)
    }
}
