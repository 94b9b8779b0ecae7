//! The two sides of an endpoint.

use crate::error::{Errno, Result};
use crate::info::{RX_OP_FLAGS, TX_OP_FLAGS};
use crate::sys::*;

/// Arrays with an element for each side are in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Transmit,
    Receive,
}

impl Direction {
    /// The side that `flags` names. It must name exactly one.
    pub fn from_flags(flags: u64) -> Result<Self> {
        match flags & (FI_TRANSMIT | FI_RECV) {
            FI_TRANSMIT => Ok(Self::Transmit),
            FI_RECV => Ok(Self::Receive),
            _ => Err(Errno::INVAL),
        }
    }

    /// The default operation flags that this side's attributes may have.
    pub(super) fn attr_op_flags(self) -> u64 {
        match self {
            Self::Transmit => TX_OP_FLAGS,
            Self::Receive => RX_OP_FLAGS,
        }
    }

    /// The default operation flags that `FI_SETOPSFLAG` and `fi_ep_alias` accept.
    pub(super) fn settable_op_flags(self) -> u64 {
        match self {
            Self::Transmit => TX_OP_FLAGS | FI_TRIGGER | FI_FENCE,
            Self::Receive => RX_OP_FLAGS | FI_TRIGGER,
        }
    }
}
