//! Named deadlines, and the alarm that wakes sleepers for the earliest.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::keys::{AcceptedKey, ListenerKey};
use crate::net::{Net, Time};
use crate::proto::AssociationSlot;

/// What a link can wait for. Each has its own deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkTimer {
    /// The next attempt to connect.
    Redial,
    /// A look at an attempt that the peer's host has not taken.
    Connect,
    /// A look at what the peer's host has acknowledged, and whether it still answers.
    Liveness,
    /// The end of fast keepalive probes.
    Probe,
    /// A look at how many connections the session should have.
    Stripe,
}

impl LinkTimer {
    pub const ALL: [Self; 5] = [
        Self::Redial,
        Self::Connect,
        Self::Liveness,
        Self::Probe,
        Self::Stripe,
    ];
}

/// What a peer can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PeerTimer {
    Link(LinkTimer),
    /// The end of the linger time.
    Linger,
    /// A look at what nothing announces: sent or acknowledged bytes, free memory, room in a CQ.
    Recheck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Peer(AssociationSlot, PeerTimer),
    /// The next try of a listener that has stopped before its backlog was empty.
    Accept(ListenerKey),
    /// The end of the time that an accepted connection has for its request.
    Handshake(AcceptedKey),
    /// A look at whether other engines have made room in the budget.
    Budget,
    /// A look at whether the program makes progress. It runs for as long as the engine does.
    Stall,
}

pub struct Timers {
    net: Arc<dyn Net>,
    all: BTreeSet<(Time, Timer)>,
    /// When the network will wake sleepers. It may be too early, but never too late.
    alarm: Option<Time>,
}

impl Timers {
    pub fn new(net: Arc<dyn Net>) -> Self {
        Self {
            net,
            all: BTreeSet::new(),
            alarm: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.iter().all(|&(_, timer)| timer == Timer::Stall)
    }

    /// Moves the timer whose deadline its owner keeps in `slot`.
    pub fn set(&mut self, slot: &mut Option<Time>, timer: Timer, time: Option<Time>) {
        if let Some(old) = std::mem::replace(slot, time) {
            self.all.remove(&(old, timer));
        }
        if let Some(time) = time {
            self.all.insert((time, timer));
            self.wake_by(time);
        }
    }

    fn wake_by(&mut self, time: Time) {
        if self.alarm.is_none_or(|alarm| time < alarm) {
            self.wake_at(time);
        }
    }

    pub fn wake_at(&mut self, time: Time) {
        self.alarm = Some(time);
        self.net.wake_at(time);
    }

    /// A poll has taken the alarm, which may have rung after the turn began.
    pub fn on_alarm(&mut self) {
        self.alarm = None;
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Timer> {
        self.alarm = self.alarm.filter(|&alarm| alarm > now);
        let &(time, _) = self.all.first()?;
        if time > now {
            self.wake_by(time);
            return None;
        }
        self.all.pop_first().map(|(_, timer)| timer)
    }
}
