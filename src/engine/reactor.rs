//! What there is to do in a turn: socket events, timers, and peers that are known to have work.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::keys::Token;
use super::timer::{Timer, Timers};
use crate::net::{Event, Net, Registration, Time};
use crate::proto::{AssociationKey, Credentials, Fault, SharedKey};

/// After this many reads in a row from one peer, it is read without asking the poller.
const HOT_STREAK: u32 = 2;
/// How long the other sockets wait meanwhile, if that peer is idle or busy.
const POLL_WHEN_IDLE: Duration = Duration::from_micros(10);
const POLL_WHEN_BUSY: Duration = Duration::from_micros(100);
/// A transmit polls first if the last poll is older than this, so as not to write to a peer that has gone.
const STALE: Duration = Duration::from_millis(1);

pub struct Reactor {
    net: Arc<dyn Net>,
    timers: Timers,
    /// Peers with work that their sockets will not announce again.
    ready: VecDeque<AssociationKey>,
    /// Peers that have been read to their end, and close after the next poll.
    ended: Vec<(AssociationKey, Fault)>,
    /// The peer that was read last, and how often in a row with short payloads.
    hot: Option<(AssociationKey, u32)>,
    /// The number of peers that must make progress even if the application makes no call.
    urgent: usize,
    turns: u64,
    /// When the last turn began, and the last one that polled.
    turned: Time,
    polled: Time,
}

impl Reactor {
    pub fn new(net: Arc<dyn Net>) -> Self {
        Self {
            timers: Timers::new(net.clone()),
            ready: VecDeque::new(),
            ended: Vec::new(),
            hot: None,
            urgent: 0,
            turns: 0,
            turned: Time::ZERO,
            polled: Time::ZERO,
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

    /// Notes that a peer has had input. Reading on the off chance takes the socket's lock from the
    /// data that is arriving, so a peer whose payloads are long does not become hot.
    #[inline]
    pub fn note_input(&mut self, key: AssociationKey, is_bulk: bool) {
        let streak = self.hot.filter(|&(hot, _)| hot == key && !is_bulk);
        self.hot = Some((key, streak.map_or(1, |(_, streak)| streak.wrapping_add(1))));
    }

    pub fn forget(&mut self, key: AssociationKey) {
        self.hot.take_if(|(hot, _)| *hot == key);
    }

    /// The peer to read without asking the poller, and its streak.
    #[inline(always)]
    pub fn hot(&self) -> Option<(AssociationKey, u32)> {
        self.hot.filter(|&(_, streak)| streak >= HOT_STREAK)
    }

    #[inline(always)]
    pub fn begin_turn(&mut self) {
        self.turns += 1;
        self.turned = self.net.now();
    }

    /// Whether this turn should poll, given what [`Self::hot`] was before that peer was read.
    #[inline(always)]
    pub fn should_poll(&self, was_hot: Option<(AssociationKey, u32)>) -> bool {
        let interval = match was_hot {
            None => Duration::ZERO,
            Some(_) if self.hot == was_hot => POLL_WHEN_IDLE,
            Some(_) => POLL_WHEN_BUSY,
        };
        self.turned >= self.polled + interval
    }

    pub fn poll(&mut self, events: &mut Vec<Event>) {
        self.polled = self.turned;
        self.net.poll(events);
        self.timers.polled();
    }

    pub fn pop_due(&mut self) -> Option<Timer> {
        self.timers.pop_due(self.turned)
    }
}
