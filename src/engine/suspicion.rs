//! A connection whose packets go unanswered: either the host is out of reach, or only this flow is.

use std::time::Duration;

use super::dialer::Route;
use super::log;
use super::reactor::Reactor;
use crate::addr::Addr;
use crate::net::{Stream, Time};

/// After this long, TCP's own retries are seconds apart, and a new connection is the faster way.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Suspicion {
    since: Time,
    /// A second connection, dialled at this time, which only shows whether the host takes one. The
    /// first is not given up before, since it may be the only way to the peer.
    scout: Option<(Box<dyn Stream>, Time)>,
    has_alerted: bool,
}

impl Suspicion {
    pub fn new(since: Time) -> Box<Self> {
        Box::new(Self {
            since,
            scout: None,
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
        match &self.scout {
            Some((scout, _)) if scout.silence().is_some() => return true,
            Some((_, since)) if now < *since + PATIENCE => {}
            _ => self.scout = route.dial(reactor).ok().map(|scout| (scout, now)),
        }
        false
    }
}
