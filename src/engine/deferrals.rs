//! The peers whose writes wait to be accounted for.
//!
//! Nobody sees a completion before reading a queue, and that takes a turn. By then most writes have
//! been acknowledged and need no copy, and the others are copied while the application waits anyway.

use std::time::Duration;

use smallvec::SmallVec;

use super::peer::Peer;
use super::peers::Peers;
use super::recorder::Buffers;
use super::resources::Resources;
use crate::net::Time;
use crate::proto::AssociationKey;

/// An application that has not written for this long may be on its way out.
const AWAY: Duration = Duration::from_micros(100);
/// From here, a read that finds nothing costs little beside the copy that one could save.
const READ_FIRST: usize = 64 << 10;
/// With this many, all are accounted for, which bounds the memory that their frames take.
const MAX_PEERS: usize = 64;

#[derive(Default)]
pub struct Deferrals {
    /// Oldest first. A peer may have caught up by itself, and so may appear again.
    peers: SmallVec<[AssociationKey; MAX_PEERS]>,
    /// When the last of their writes ended.
    written: Time,
}

impl Deferrals {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.peers.is_empty()
    }

    /// When the last write ended, if any waits.
    #[inline(always)]
    pub fn written(&self) -> Option<Time> {
        (!self.is_empty()).then_some(self.written)
    }

    /// Whether they should be accounted for before anything else is written at `now`.
    #[inline(always)]
    pub fn is_overdue(&self, now: Time) -> bool {
        !self.is_empty() && (now >= self.written + AWAY || self.peers.len() >= MAX_PEERS)
    }

    /// Writes what `peer` has, which it `may_defer`. Returns when that has ended.
    #[inline(always)]
    pub fn write(&mut self, peer: &mut Peer, may_defer: bool, res: &mut Resources) -> Time {
        let is_listed = peer.has_deferred();
        peer.flush_now(may_defer, res);
        let now = res.reactor.now();
        if peer.has_deferred() {
            self.written = now;
            if !is_listed {
                self.peers.push(peer.key());
            }
        }
        now
    }

    /// Like [`Self::catch_up`], within a turn. Two peers that write to each other at once acknowledge
    /// nothing until they read, so the newest is read before its writes would be copied.
    pub fn catch_up_reading(&mut self, now: Time, peers: &mut Peers, res: &mut Resources) {
        let is_worth_it = |key: &AssociationKey| {
            let sender = peers.get(*key).map(|peer| peer.association().sender());
            sender.is_some_and(|sender| {
                sender.log().deferred_bytes() >= READ_FIRST && sender.may_read_first(&res.pools.tx)
            }) && now < self.written + AWAY
        };
        let newest = self.peers.last().copied().filter(is_worth_it);
        self.peers
            .truncate(self.peers.len() - usize::from(newest.is_some()));
        self.catch_up(now, peers, res);
        if let Some(key) = newest {
            peers.with(key, |peer| peer.read_on_guess(res));
        }
    }

    /// Accounts for all their writes.
    pub fn catch_up(&mut self, now: Time, peers: &mut Peers, res: &mut Resources) {
        let buffers = match now < self.written + AWAY {
            true => Buffers::Lent,
            false => Buffers::InDoubt,
        };
        for key in self.peers.drain(..) {
            peers.with(key, |peer| {
                if peer.has_deferred() {
                    peer.catch_up(buffers, res);
                    peer.flush(res);
                }
            });
        }
    }
}
