//! Holds the frames of a burst back, so that they leave in few writes.

use super::peer::Peer;
use super::peers::Peers;
use super::resources::Resources;
use crate::net::Time;
use crate::proto::AssociationKey;

#[derive(Default)]
pub struct Coalescer {
    /// The peers whose output waits for more.
    held: Vec<AssociationKey>,
    /// When the last hold began that found nothing else held.
    since: Time,
    /// Somebody will flush what is held, even if the application never calls again.
    may_hold: bool,
}

impl Coalescer {
    #[inline(always)]
    pub fn set_may_hold(&mut self, may_hold: bool) {
        self.may_hold = may_hold;
    }

    #[inline(always)]
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn since(&self) -> Time {
        self.since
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
        if !peer.is_writable() {
            peer.burst_mut().set_last_post(now);
            return peer.update_urgency(res);
        }
        let burst = peer.burst_mut();
        if burst.add(len, more, res.reactor.turns(), now)
            && burst.held_bytes() < res.settings.staging_sbuf_size
            && self.may_hold
        {
            if !burst.set_listed(true) {
                if self.held.is_empty() {
                    self.since = now;
                }
                self.held.push(peer.key());
            }
        } else {
            peer.flush(res);
            // The time in the system call is no pause of the application's.
            peer.burst_mut().set_last_post(res.reactor.now());
        }
    }

    #[inline]
    pub fn flush(&mut self, peers: &mut Peers, res: &mut Resources) {
        while let Some(key) = self.held.pop() {
            peers.with(key, |peer| {
                peer.burst_mut().set_listed(false);
                peer.flush(res);
            });
        }
    }
}
