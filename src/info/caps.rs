//! Groups of capability bits and operation flags.

use crate::sys::*;

/// The flags that may be defaults of a transmit context.
pub const TX_OP_FLAGS: u64 = FI_COMPLETION
    | FI_INJECT
    | FI_INJECT_COMPLETE
    | FI_TRANSMIT_COMPLETE
    | FI_DELIVERY_COMPLETE
    | FI_MATCH_COMPLETE
    | FI_COMMIT_COMPLETE;
/// The flags that may be defaults of a receive context.
pub const RX_OP_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV;

pub const MSG_DIRECTIONS: u64 = FI_SEND | FI_RECV;
pub const RMA_DIRECTIONS: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
pub const COMM_CAPS: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
/// Before libfabric 2, these bits meant other things.
pub const VERSION_2_CAPS: u64 =
    FI_TAGGED_DIRECTED_RECV | FI_EXACT_DIRECTED_RECV | FI_TAGGED_MULTI_RECV;
const BOTH_SIDES: u64 =
    FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE | FI_TRIGGER | FI_RMA_PMEM;
/// The capabilities that apply to a transmit context.
pub const TX_CAPS: u64 = BOTH_SIDES | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_NAMED_RX_CTX;
/// The capabilities that apply to a receive context.
pub const RX_CAPS: u64 = BOTH_SIDES
    | FI_RECV
    | FI_REMOTE_READ
    | FI_REMOTE_WRITE
    | FI_DIRECTED_RECV
    | FI_MULTI_RECV
    | VERSION_2_CAPS
    | FI_RMA_EVENT
    | FI_SOURCE
    | FI_SOURCE_ERR;
