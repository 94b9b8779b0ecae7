//! Connection management: the handshake, who a peer is, and the choice between two connections.

mod arbitrate;
mod handshake;
mod naming;
mod secret;

pub use self::arbitrate::{Claim, Existing, Verdict, arbitrate};
pub use self::handshake::{Credentials, Handshake, SharedKey};
pub use self::naming::Names;
pub use self::secret::{Identity, SessionKey, Side};
