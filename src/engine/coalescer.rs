//! Holds the frames of a burst back, so that they leave in few writes.

use std::time::Duration;

use super::deferrals::Deferrals;
use super::peer::Peer;
use super::peers::Peers;
use super::resources::Resources;
use crate::net::Time;
use crate::proto::{AssociationKey, ContextId, EndpointKey};

/// After this long for each peer that is held, holding on would save little and keep receivers idle.
const RIPE: Duration = Duration::from_micros(30);

/// The first write after a poll is deferred only from this size. If the application reads its
/// completion next, that takes a turn which it would not have needed.
const LONE_WRITE: usize = 32 << 10;

/// Who may need what a call leaves undone, before the application's next turn.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Leeway {
    /// Nobody would do it if the application never called again.
    #[default]
    None,
    /// The thread does it soon. Sleepers or triggers may be waiting for completions.
    UntilAlarm,
    /// The same, but only a turn can show a completion.
    UntilTurn,
}

/// A frame that has been added to a peer's output.
#[derive(Clone, Copy, Default)]
pub struct Post {
    pub len: usize,
    /// It has `FI_MORE`.
    pub more: bool,
    /// Its payload is lent, and another operation's entry will say that it is free.
    pub is_unreported: bool,
}

#[derive(Default)]
pub struct Coalescer {
    /// The peers whose output waits for more.
    held: Vec<AssociationKey>,
    /// When the last hold began that found nothing else held.
    since: Time,
    /// When all that is held should leave, although the run goes on.
    ripe_at: Time,
    deferrals: Deferrals,
    /// Somebody may be waiting for the deferred writes.
    is_awaited: bool,
    /// A post since the last turn [is unreported](Post::is_unreported).
    has_unreported: bool,
    /// The application has not looked for completions between the last two posts.
    is_ahead: bool,
    /// The endpoint that has posted last, if there has been no turn since.
    posting: Option<EndpointKey>,
    leeway: Leeway,
}

impl Coalescer {
    #[inline(always)]
    pub fn set_leeway(&mut self, leeway: Leeway) {
        self.leeway = leeway;
    }

    /// When the oldest hold began that the thread has to end, if there is one.
    #[inline(always)]
    pub fn holding_since(&self) -> Option<Time> {
        let deferred = self.deferred_since().filter(|_| self.is_awaited);
        match self.held.is_empty() {
            true => deferred,
            false => Some(self.since.min(deferred.unwrap_or(Time::MAX))),
        }
    }

    /// When the last write ended that has yet to be accounted for.
    #[inline(always)]
    pub fn deferred_since(&self) -> Option<Time> {
        self.deferrals.written()
    }

    /// Whether [`Self::end_run`] has nothing to do.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.posting.is_none() && self.held.is_empty() && self.deferrals.is_empty()
    }

    /// Whether completions can wait for the next turn, however far off that is.
    #[inline(always)]
    fn can_wait(&self) -> bool {
        self.leeway == Leeway::UntilTurn && !self.has_unreported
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
        let is_drained = pace.note_drains(drains);
        self.is_ahead = self.posting.is_some() && !is_drained;
        if pace.has_lapsed(is_drained, now) {
            pace.end_run(now);
            self.flush(Some(now), self.can_wait(), peers, res);
        } else if self.deferrals.is_overdue(now) {
            self.catch_up(now, peers, res);
        }
    }

    #[inline(always)]
    pub fn send_or_hold(&mut self, peer: &mut Peer, post: Post, now: Time, res: &mut Resources) {
        self.has_unreported |= post.is_unreported;
        let Some(endpoint) = peer.endpoint().filter(|_| peer.is_writable()) else {
            peer.burst_mut().set_last_post(now);
            return peer.update_urgency(res);
        };
        self.posting = Some(endpoint);
        let burst = peer.burst_mut();
        let (pace, limit) = (
            res.endpoints[endpoint].pace(),
            res.settings.staging_sbuf_size,
        );
        let follows = burst.add((post.len, post.more), pace, now) && self.leeway != Leeway::None;
        if follows && burst.held_bytes() < limit {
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
            let can_wait = self.can_wait();
            let may_defer = follows || (can_wait && (self.is_ahead || post.len >= LONE_WRITE));
            let now = self.deferrals.write(peer, may_defer && limit > 0, res);
            self.is_awaited |= !can_wait && peer.has_deferred();
            res.endpoints[endpoint].pace().resume(now);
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
            self.flush(None, self.can_wait(), peers, res);
            self.resume(res);
        }
    }

    /// The application takes a turn at `now`.
    #[inline(always)]
    pub fn begin_turn(&mut self, now: Time, peers: &mut Peers, res: &mut Resources) {
        if !self.deferrals.is_empty() && self.held.is_empty() {
            self.deferrals.catch_up_reading(now, peers, res);
        }
        self.end_run(now, peers, res);
    }

    /// The application has stopped posting by `now`.
    #[inline(always)]
    pub fn end_run(&mut self, now: Time, peers: &mut Peers, res: &mut Resources) {
        if let Some(endpoint) = self.posting.take() {
            res.endpoints[endpoint].pace().end_run(now);
        }
        if !self.held.is_empty() || !self.deferrals.is_empty() {
            self.flush(Some(now), false, peers, res);
        }
        (self.has_unreported, self.is_awaited) = (false, false);
    }

    /// Accounts for the deferred writes.
    pub fn catch_up(&mut self, now: Time, peers: &mut Peers, res: &mut Resources) {
        self.deferrals.catch_up(now, peers, res);
        self.is_awaited = false;
    }

    pub fn forget(&mut self, endpoint: EndpointKey) {
        self.posting.take_if(|posting| *posting == endpoint);
    }

    /// Writes what is held, oldest first, and accounts for all writes unless that `can_wait`. If the
    /// run has `ended`, the last holds were for nothing.
    fn flush(
        &mut self,
        ended: Option<Time>,
        can_wait: bool,
        peers: &mut Peers,
        res: &mut Resources,
    ) {
        if let Some(now) = ended.filter(|&now| self.deferrals.is_overdue(now)) {
            self.catch_up(now, peers, res);
        }
        // Each write gives those before it the time to be acknowledged.
        let may_defer = can_wait || self.held.len() > 1 || !self.deferrals.is_empty();
        for key in self.held.drain(..) {
            peers.with(key, |peer| {
                let (endpoint, burst) = (peer.endpoint(), peer.burst_mut());
                if let (Some(now), Some(place), Some(endpoint)) = (ended, burst.guess(), endpoint) {
                    let delay = now - burst.last_post();
                    res.endpoints[endpoint].pace().on_wasted_hold(place, delay);
                }
                burst.set_listed(false);
                match may_defer {
                    true => _ = self.deferrals.write(peer, true, res),
                    false => peer.flush(res),
                }
            });
        }
        if let Some(written) = self.deferred_since().filter(|_| !can_wait) {
            self.catch_up(written, peers, res);
        }
    }
}
