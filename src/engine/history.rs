//! How the last association with each peer has ended, to tell at the next whether there is a gap.
//!
//! A stream that ends in good order is no error: the peer has usually closed for good. But a proxy
//! ends one in the same way, and may have swallowed its last bytes.

use foldhash::HashMap;

use crate::addr::Addr;
use crate::table::av::AvTable;
use crate::wire::session::Previous;

/// About how many peers are remembered that are not in the address vector.
const STRANGERS: usize = 256;

#[derive(Clone, Copy)]
pub struct Ending {
    /// How much of the peer's stream has arrived. A peer without sessions has no tag.
    pub previous: Previous,
    /// How much of ours the peer must have, or else a completed operation of this context is lost.
    pub needed: u64,
    pub context: u8,
}

#[derive(Default)]
pub struct History {
    endings: HashMap<Addr, Ending>,
    /// How many were left when the strangers were last forgotten.
    known: usize,
}

impl History {
    pub fn add(&mut self, peer: Addr, ending: Ending, av: &AvTable) {
        if self.endings.len() >= 2 * self.known + STRANGERS {
            self.forget_strangers(av);
        }
        if self.endings.try_reserve(1).is_ok() {
            self.endings.insert(peer, ending);
        }
    }

    /// It refills the table, since `retain` would leave tombstones that in time make it double.
    fn forget_strangers(&mut self, av: &AvTable) {
        let mut known = Vec::new();
        if known.try_reserve_exact(self.endings.len()).is_ok() {
            known.extend((self.endings.drain()).filter(|&(peer, _)| av.find(peer).is_some()));
            self.known = known.len();
            self.endings.extend(known);
        }
    }

    /// What to tell the peer.
    pub fn previous(&self, peer: Addr) -> Previous {
        let ending = self.endings.get(&peer);
        ending.map(|ending| ending.previous).unwrap_or_default()
    }

    /// A new association opens, and the peer has told `theirs`. Returns the transmit context that
    /// has lost an operation, if one has.
    pub fn find_gap(&mut self, peer: Addr, theirs: Previous) -> Option<u8> {
        let ending = self.endings.remove(&peer)?;
        let received = match ending.previous.tag {
            0 => 0,
            tag if tag == theirs.tag => theirs.received,
            _ => return None,
        };
        (received < ending.needed).then_some(ending.context)
    }

    /// The application has no more use for the peer. It may still ask what has arrived.
    pub fn forgive(&mut self, peer: Addr) {
        if let Some(ending) = self.endings.get_mut(&peer) {
            ending.needed = 0;
        }
    }
}
