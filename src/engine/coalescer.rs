//! Holds the frames of a burst back, so that they leave in few writes.

use std::time::Duration;

use super::peer::Peer;
use super::peers::Peers;
use super::recorder::Buffers;
use super::resources::Resources;
use crate::net::Time;
use crate::proto::{AssociationKey, ContextId, EndpointKey};

/// After this long for each peer that is held, holding on would save little and keep receivers idle.
const RIPE: Duration = Duration::from_micros(30);

/// An application that has not called for this long may be on its way out.
const AWAY: Duration = Duration::from_micros(100);

#[derive(Default)]
pub struct Coalescer {
    /// The peers whose output waits for more.
    held: Vec<AssociationKey>,
    /// When the last hold began that found nothing else held.
    since: Time,
    /// When all that is held should leave, although the run goes on.
    ripe_at: Time,
    /// The peer whose last writes wait to be accounted for, and when they have ended.
    deferred: Option<(AssociationKey, Time)>,
    /// The endpoint that has posted last, if there has been no turn since.
    posting: Option<EndpointKey>,
    /// Somebody will flush what is held, even if the application never calls again.
    may_hold: bool,
}

impl Coalescer {
    #[inline(always)]
    pub fn set_may_hold(&mut self, may_hold: bool) {
        self.may_hold = may_hold;
    }

    /// When the oldest hold began, if there is one.
    #[inline(always)]
    pub fn holding_since(&self) -> Option<Time> {
        let deferred = self.deferred.map(|(_, since)| since);
        match self.held.is_empty() {
            true => deferred,
            false => Some(self.since.min(deferred.unwrap_or(Time::MAX))),
        }
    }

    /// Whether [`Self::end_run`] has nothing to do.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.posting.is_none() && self.held.is_empty() && self.deferred.is_none()
    }

    /// Comes before a post through `context` at `now`.
    #[inline(always)]
    pub fn begin_post(
        &mut self,
        context: ContextId,
        now: Time,
        peers: &mut Peers,
        res: &mut Resources,
    ) {
        let cq = res
            .endpoints
            .tx(context)
            .and_then(|binding| binding.queue.cq.as_ref());
        let drains = cq.map_or(0, |cq| cq.drains());
        let pace = res.endpoints[context.endpoint].pace();
        if pace.has_lapsed(drains, now) {
            pace.end_run(now);
            self.flush(Some(now), peers, res);
        }
    }

    /// A frame with `len` bytes has been added to a peer's output at `now`, perhaps with `FI_MORE`.
    #[inline(always)]
    pub fn send_or_hold(
        &mut self,
        peer: &mut Peer,
        (len, more): (usize, bool),
        now: Time,
        res: &mut Resources,
    ) {
        let Some(endpoint) = peer.endpoint().filter(|_| peer.is_writable()) else {
            peer.burst_mut().set_last_post(now);
            return peer.update_urgency(res);
        };
        self.posting = Some(endpoint);
        let burst = peer.burst_mut();
        let follows = burst.add((len, more), res.endpoints[endpoint].pace(), now) && self.may_hold;
        if follows && burst.held_bytes() < res.settings.staging_sbuf_size {
            if !burst.set_listed(true) {
                if self.held.is_empty() {
                    (self.since, self.ripe_at) = (now, now);
                }
                self.ripe_at += RIPE;
                self.held.push(peer.key());
            }
        } else {
            if self.held.pop_if(|key| *key == peer.key()).is_some() {
                peer.burst_mut().set_listed(false);
            }
            let is_free = self.deferred.is_none_or(|(key, _)| key == peer.key());
            peer.flush_now(
                follows && is_free && res.settings.staging_sbuf_size > 0,
                res,
            );
            if is_free {
                self.deferred = peer.has_deferred().then(|| (peer.key(), res.reactor.now()));
            }
            self.resume(res);
        }
    }

    /// Follows a system call within a post.
    pub fn resume(&mut self, res: &mut Resources) {
        if let Some(endpoint) = self.posting {
            res.endpoints[endpoint].pace().resume(res.reactor.now());
        }
    }

    /// Follows a post at `now`.
    #[inline(always)]
    pub fn flush_if_ripe(&mut self, now: Time, peers: &mut Peers, res: &mut Resources) {
        if !self.held.is_empty() && now >= self.ripe_at {
            self.flush(None, peers, res);
            self.resume(res);
        }
    }

    /// The application has stopped posting by `now`.
    #[inline(always)]
    pub fn end_run(&mut self, now: Time, peers: &mut Peers, res: &mut Resources) {
        if let Some(endpoint) = self.posting.take() {
            res.endpoints[endpoint].pace().end_run(now);
        }
        if !self.held.is_empty() || self.deferred.is_some() {
            self.flush(Some(now), peers, res);
        }
    }

    /// Accounts for the deferred writes, if there are any, and returns their peer.
    pub fn catch_up(
        &mut self,
        now: Time,
        peers: &mut Peers,
        res: &mut Resources,
    ) -> Option<AssociationKey> {
        let (key, since) = self.deferred.take()?;
        let buffers = if now < since + AWAY {
            Buffers::Lent
        } else {
            Buffers::InDoubt
        };
        peers.get_mut(key)?.catch_up(buffers, res);
        Some(key)
    }

    pub fn forget(&mut self, endpoint: EndpointKey) {
        self.posting.take_if(|posting| *posting == endpoint);
    }

    /// Writes what is held, oldest first. If the run has `ended`, the last holds were for nothing.
    fn flush(&mut self, ended: Option<Time>, peers: &mut Peers, res: &mut Resources) {
        // The write of what is held gives the deferred ones the time to be acknowledged.
        let is_fresh = |&(key, since): &(AssociationKey, Time)| {
            ended.is_none_or(|now| now < since + AWAY) && self.held.contains(&key)
        };
        if self
            .deferred
            .take_if(|deferred| is_fresh(deferred))
            .is_none()
            && let Some(key) = ended.and_then(|now| self.catch_up(now, peers, res))
        {
            peers.with(key, |peer| peer.flush(res));
        }
        for key in self.held.drain(..) {
            peers.with(key, |peer| {
                let (endpoint, burst) = (peer.endpoint(), peer.burst_mut());
                if let (Some(now), Some(place), Some(endpoint)) = (ended, burst.guess(), endpoint) {
                    let delay = now.saturating_sub(burst.last_post());
                    res.endpoints[endpoint].pace().on_wasted_hold(place, delay);
                }
                burst.set_listed(false);
                peer.flush(res);
            });
        }
    }
}
