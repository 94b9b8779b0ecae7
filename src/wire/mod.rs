//! The bytes on a connection. `docs/wire.md` is the specification.

pub mod frame;
pub mod hello;
pub mod session;
pub mod stripe;

/// Something that a peer must not send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Violation(pub &'static str);

/// The version byte of handshake messages and frames.
const VERSION: u8 = 3;
