//! Why a connection ends.

use std::io;

use crate::error::Errno;
use crate::wire::Violation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the peer has closed the connection")]
    Closed,
    #[error(transparent)]
    Failed(#[from] Errno),
    #[error(transparent)]
    Violation(#[from] Violation),
    #[error(
        "the peer has dropped our handshake for being slow; its FI_TCP_HANDSHAKE_TIMEOUT sets the limit"
    )]
    Dropped,
    #[error("the peer has restarted, or has given the connection up")]
    Forgotten,
    #[error("the peer lacks bytes that were acknowledged, as by a proxy, or that found no memory")]
    Gap,
    #[error("the last connection with it has ended in a way that cannot be resumed")]
    Unresumed,
    /// The base protocol cannot refuse one operation, so a bad one ends the connection.
    #[error("its remote access has a bad key, range or right")]
    Denied,
    #[error(
        "authentication has failed: {0}; both sides need the same auth_key or FI_TCP_AUTH_KEY_FILE"
    )]
    Unauthenticated(&'static str),
    #[error("{0}; both sides need FI_TCP_ENCRYPT=1 and the same key")]
    Unencrypted(&'static str),
    /// It may be starting or ending, or may never do otherwise.
    #[error("the peer has closed the connection in answer to TLS")]
    Snubbed,
    #[error("its encrypted data have been changed on the way")]
    Corrupt,
    #[error("it reports that our encrypted data have been changed on the way")]
    CorruptAtPeer,
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        let inner = error.get_ref().and_then(|inner| inner.downcast_ref());
        inner.copied().unwrap_or_else(|| Self::Failed(error.into()))
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Failed(error) => Self::from_raw_os_error(error.0),
            _ => Self::other(fault),
        }
    }
}

impl Fault {
    /// Whether it is a reset that no end of the stream has come before.
    pub fn is_reset(self) -> bool {
        matches!(self, Self::Failed(Errno::CONNRESET | Errno::CONNABORTED))
    }

    /// Whether the peer's host has not answered.
    pub fn is_silence(self) -> bool {
        matches!(
            self,
            Self::Failed(Errno::TIMEDOUT | Errno::HOSTUNREACH | Errno::NETUNREACH)
        )
    }

    /// The one to report if a `later` fault follows. What the peer has sent explains an error of the socket.
    pub fn then(self, later: Self) -> Self {
        match (self, later) {
            (Self::Failed(_), Self::Failed(_)) => self,
            (Self::Failed(_), _) => later,
            _ => self,
        }
    }

    /// Whether the two sides do not trust each other, which no other attempt changes.
    pub fn is_distrust(self) -> bool {
        matches!(self, Self::Unauthenticated(_) | Self::Unencrypted(_))
    }

    /// What the operations on the connection fail with.
    pub fn errno(self) -> Errno {
        match self {
            Self::Closed
            | Self::Dropped
            | Self::Snubbed
            | Self::Forgotten
            | Self::Gap
            | Self::Unresumed
            | Self::Failed(Errno::PIPE) => Errno::CONNRESET,
            Self::Failed(error) => error,
            Self::Violation(_) | Self::Denied | Self::Corrupt | Self::CorruptAtPeer => {
                Errno::CONNABORTED
            }
            Self::Unauthenticated(_) | Self::Unencrypted(_) => Errno::ACCES,
        }
    }
}
