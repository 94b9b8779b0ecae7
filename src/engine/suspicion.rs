//! A connection whose packets go unanswered: either the host is out of reach, or only this flow is.

use std::time::Duration;

use super::log;
use super::reactor::Reactor;
use super::route::Route;
use crate::addr::Addr;
use crate::net::{Stream, Time};

/// After this long, TCP's own retries are seconds apart, and a new connection is the faster way.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Suspicion {
    since: Time,
    /// Another connection on each rail, which only shows whether the host takes one. The first is
    /// not given up before, since it may be the only way to the peer.
    scouts: Vec<(u8, Box<dyn Stream>)>,
    /// When to replace those.
    scout_at: Time,
    has_alerted: bool,
}

impl Suspicion {
    pub fn new(since: Time) -> Box<Self> {
        Box::new(Self {
            since,
            scouts: Vec::new(),
            scout_at: since,
            has_alerted: false,
        })
    }

    /// The host has not been heard from for `silence`, which may have begun with an idle time.
    /// Returns for how long packets have gone unanswered, if that is too long to wait for TCP.
    pub fn look(&mut self, peer: Addr, silence: Duration, now: Time) -> Option<Duration> {
        self.since = self.since.max(now - silence);
        let time = now - self.since;
        if time >= log::UNREACHABLE && !std::mem::replace(&mut self.has_alerted, true) {
            log::unreachable(peer, None);
        }
        (time >= PATIENCE).then_some(time)
    }

    /// Returns whether the host has taken another connection. Call it again until it has.
    pub fn scout(&mut self, route: &Route, reactor: &Reactor) -> bool {
        let now = reactor.now();
        let is_taken = self.open_rail().is_some();
        if !is_taken && (now >= self.scout_at || self.scouts.is_empty()) {
            let dial = |rail| Some((rail, route.dial(rail, reactor).ok()?));
            self.scouts = (0..route.rails()).filter_map(dial).collect();
            self.scout_at = now + PATIENCE;
        }
        is_taken
    }

    /// The first rail on which the host has taken a scout.
    pub fn open_rail(&self) -> Option<u8> {
        let taken = (self.scouts.iter()).find(|(_, scout)| scout.silence().is_some());
        taken.map(|&(rail, _)| rail)
    }
}
