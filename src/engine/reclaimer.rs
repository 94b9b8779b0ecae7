//! Takes back the copies of long writes from peers that nothing more is written to.
//!
//! A peer frees its copies at its next write, or after half a second. A sender that goes from peer
//! to peer would so hold a set of buffers for each, and always copy into cold ones.

use smallvec::SmallVec;

use crate::proto::AssociationSlot;

/// Copies of fewer bytes are not worth a question to the kernel.
pub const LONG: usize = 32 << 10;
/// So many of the newest peers are left alone, since their acknowledgements are on the way.
const FRESH: usize = 2;
const MAX_PEERS: usize = 64;

#[derive(Default)]
pub struct Reclaimer {
    /// Oldest first. A slot may have gone to another peer, which a question does not harm.
    peers: SmallVec<[AssociationSlot; MAX_PEERS]>,
}

impl Reclaimer {
    /// A peer has copies of so many `bytes`.
    #[inline(always)]
    pub fn add(&mut self, peer: AssociationSlot, bytes: usize) {
        if bytes >= LONG && self.peers.len() < MAX_PEERS && !self.peers.contains(&peer) {
            self.peers.push(peer);
        }
    }

    #[inline(always)]
    pub fn has_next(&self) -> bool {
        self.peers.len() > FRESH
    }

    /// Takes the next peer to ask.
    pub fn next(&mut self) -> Option<AssociationSlot> {
        self.has_next().then(|| self.peers.remove(0))
    }
}
