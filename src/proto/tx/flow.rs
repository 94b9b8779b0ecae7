//! How a message may be sent: the differences between the base and the extended protocol.

use super::request::Request;
use crate::proto::flow::{Credit, MIN_SLOTS, SMALL};
use crate::proto::keys::RequestKey;
use crate::slab::Key;
use crate::wire::frame::{Dialect, Flags, Frame, Header, MAX_HEADER_SIZE};

/// The ids of the base protocol's rendezvous, which has one byte for them, as a set of bits.
#[derive(Default, PartialEq)]
pub struct RendezvousIds([u64; 4]);

impl RendezvousIds {
    fn first_free(&self) -> Option<u64> {
        (1..=254).find(|&id| self.0[id as usize / 64] & 1 << (id % 64) == 0)
    }

    fn toggle(&mut self, id: u64) {
        self.0[id as usize / 64] ^= 1 << (id % 64);
    }
}

pub enum Flow {
    /// The handshake is not over. With `extensions` we have offered them.
    Opening { extensions: bool },
    /// The C provider's protocol, in which only TCP holds a sender back. It has the ids in use if
    /// the peer knows rendezvous.
    Base(Option<RendezvousIds>),
    /// The extended protocol.
    Credited(Credit),
    /// Nothing more can be sent, so no answer is expected either.
    Stopped,
}

#[derive(Clone, Copy)]
pub enum Protocol {
    /// The payload follows the header. With `credited`, the receiver has set room aside for it.
    Eager {
        credited: bool,
    },
    Rendezvous {
        id: u64,
    },
}

/// What decides the protocol of a message, beside its header.
pub struct Conditions {
    pub key: RequestKey,
    /// Somebody will still be there when the receiver answers, so a rendezvous is possible.
    pub may_wait: bool,
    /// An earlier rendezvous is undecided, so only another one may follow.
    pub follows_rts: bool,
    /// Longer payloads should wait for their receives.
    pub threshold: usize,
}

impl Flow {
    /// How many messages the receiver takes, or is sure to grant slots for.
    #[inline(always)]
    pub fn slots(&self) -> u64 {
        match self {
            Self::Credited(credit) => credit.slots(),
            Self::Opening { extensions: true } => MIN_SLOTS as u64,
            _ => u64::MAX,
        }
    }

    /// Whether the peer, as far as it is known, can take a frame.
    #[inline(always)]
    pub fn can_carry(&self, header: &Header) -> bool {
        !matches!(self, Self::Base(_))
            || (header.context == 0 && !matches!(header.frame, Frame::Atomic(..)))
    }

    /// How to send a frame now, or `None` if it has to wait.
    #[inline(always)]
    pub fn choose(&self, header: &Header, conditions: Conditions) -> Option<Protocol> {
        let (len, on_match) = (header.payload, header.flags.contains(Flags::ON_MATCH));
        let plain = Protocol::Eager { credited: false };
        match (self, &header.frame) {
            (Self::Opening { .. } | Self::Stopped, _) => None,
            (Self::Credited(credit), Frame::Message { .. }) => {
                let credited = len > SMALL && len <= conditions.threshold && credit.covers(len);
                if credit.slots() == 0 {
                    None
                } else if on_match || (len > SMALL && !credited && conditions.may_wait) {
                    Some(Protocol::Rendezvous {
                        id: conditions.key.index() as u64,
                    })
                } else {
                    (!conditions.follows_rts).then_some(Protocol::Eager { credited })
                }
            }
            (Self::Base(Some(ids)), Frame::Message { tag: Some(_) }) => {
                // The C provider counts the header. So do we, where that keeps a rendezvous ahead.
                let size = match *ids == RendezvousIds::default() {
                    true => len,
                    false => len + header.encode(Dialect::default(), 0, &mut [0; MAX_HEADER_SIZE]),
                };
                match on_match || (size > conditions.threshold && conditions.may_wait) {
                    true => ids.first_free().map(|id| Protocol::Rendezvous { id }),
                    false => Some(plain),
                }
            }
            _ => (!conditions.follows_rts).then_some(plain),
        }
    }

    /// Pays for what [`Self::choose`] has chosen, and makes the header say so.
    #[inline(always)]
    pub fn spend(&mut self, protocol: Protocol, header: &mut Header, request: &mut Request) {
        let Frame::Message { tag } = header.frame else {
            return;
        };
        let len = header.payload;
        match (self, protocol) {
            (Self::Credited(credit), Protocol::Eager { credited: true }) => {
                credit.spend(len);
                header.flags |= Flags::CREDITED;
                request.credited = true;
            }
            (Self::Credited(credit), _) => credit.spend(0),
            (flow, _) => {
                header.flags -= Flags::ON_MATCH;
                if let Protocol::Rendezvous { id } = protocol {
                    flow.toggle_id(id);
                }
            }
        }
        if let Protocol::Rendezvous { id } = protocol {
            (header.frame, header.payload) = (Frame::Rts { id, tag, len }, 0);
        }
    }

    /// Undoes [`Self::spend`] for a message that has not started.
    pub fn refund(&mut self, request: &Request) {
        if let Self::Credited(credit) = self {
            credit.refund(
                if request.credited {
                    request.len as u64
                } else {
                    0
                },
                1,
            );
        }
        if let Some(Frame::Rts { id, .. }) = request.draft.as_ref().map(|draft| &draft.header.frame)
        {
            self.toggle_id(*id);
        }
    }

    /// Takes a free id, or frees a taken one. The extended protocol uses the request's key instead.
    pub fn toggle_id(&mut self, id: u64) {
        if let Self::Base(Some(ids)) = self {
            ids.toggle(id);
        }
    }

    #[inline(always)]
    pub fn credit(&self) -> Option<&Credit> {
        match self {
            Self::Credited(credit) => Some(credit),
            _ => None,
        }
    }

    pub fn credit_mut(&mut self) -> Option<&mut Credit> {
        match self {
            Self::Credited(credit) => Some(credit),
            _ => None,
        }
    }
}
