//! The protocol. It only computes: it makes no system call, takes no lock and has no clock.
//!
//! An engine feeds bytes to an [`Association`], takes bytes from it, and gets its results through
//! [`Events`]. `docs/architecture.md` follows a message through these files.

mod association;
mod cm;
mod collective;
mod events;
mod fault;
mod flow;
mod index;
mod keys;
mod matching;
mod parser;
mod pools;
mod rx;
mod tx;

pub use self::association::Association;
pub use self::cm::{
    Claim, Credentials, Existing, Handshake, Identity, Names, SessionKey, SharedKey, Side, Verdict,
    arbitrate,
};
pub use self::collective::{
    COLLECTIVE_CONTEXT, Call, Collective, Finished, Group, Members, Place, Task, join_tag, plan,
};
pub use self::events::{ContextId, Cq, Diagnostic, Events};
pub use self::fault::Fault;
pub use self::flow::{Budget, Usage};
pub use self::keys::{AssociationKey, AssociationSlot, EndpointKey, RxQueueKey};
pub use self::matching::{Label, Pattern};
#[cfg(feature = "simulation")]
pub use self::matching::{Posted, Unexpected};
pub use self::parser::{BULK, MIN_READ_AHEAD};
pub use self::pools::Pools;
pub use self::rx::{
    Receive, Receiver, Receivers, RxQueueOptions, post_receive, recv_flags, rename_source,
};
pub use self::tx::{Body, INLINE_LIMIT, Operation, ReleaseCause, Replay, Transmit};
