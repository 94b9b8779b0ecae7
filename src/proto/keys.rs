//! The keys of the slabs that the associations of an engine share.

use crate::slab::keys;

keys! {
    pub EndpointKey;
    pub RxQueueKey;
    /// The place of an association, which a later one may take.
    pub AssociationSlot;
    /// A transmit that has not completed.
    pub RequestKey;
    /// A receive that waits for a message.
    pub PostedKey;
    /// A message that waits for a receive.
    pub MessageKey;
    /// A message whose payload has not all arrived.
    pub IncomingKey;
    /// Something to report at the receiver.
    pub OutcomeKey;
    pub MultiRecvKey;
    pub ReplyKey;
    /// A peer's write or atomic whose payload has not all arrived.
    pub RemoteKey;
}

/// Names an association for as long as it lives, and nothing afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AssociationKey {
    pub slot: AssociationSlot,
    pub generation: u32,
}
