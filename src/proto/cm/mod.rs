//! Connection management: the handshake, and the choice between two connections with one peer.

mod arbitrate;
mod handshake;

pub use self::arbitrate::{Existing, Verdict, arbitrate};
pub use self::handshake::{Credentials, Handshake, SharedKey};
