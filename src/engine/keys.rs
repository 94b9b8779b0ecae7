//! The keys of an engine's slabs, and the tokens that name their sockets.

use crate::proto::AssociationSlot;
use crate::slab::{Key, keys};

keys! {
    pub ListenerKey;
    /// An accepted connection whose request has not all arrived.
    pub AcceptedKey;
}

/// Whose socket an event is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Peer(AssociationSlot),
    Listener(ListenerKey),
    Accepted(AcceptedKey),
}

impl From<Token> for u32 {
    fn from(token: Token) -> Self {
        let (index, kind) = match token {
            Token::Peer(slot) => (slot.index(), 0),
            Token::Listener(key) => (key.index(), 1),
            Token::Accepted(key) => (key.index(), 2),
        };
        (index as u32) << 2 | kind
    }
}

impl From<u32> for Token {
    fn from(bits: u32) -> Self {
        let index = (bits >> 2) as usize;
        match bits & 3 {
            0 => Self::Peer(Key::from_index(index)),
            1 => Self::Listener(Key::from_index(index)),
            _ => Self::Accepted(Key::from_index(index)),
        }
    }
}
