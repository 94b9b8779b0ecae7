//! Waiting: which engines a queue or counter drives, and how a thread sleeps until it has a result.

mod blocking;
mod object;
mod relay;
mod set;
mod source;
mod waitable;

pub(super) use blocking::{BlockingCall, CallKind};
pub use object::WaitObject;
pub use set::WaitSet;
pub(super) use source::WaitSource;
pub use waitable::{WaitAttr, Waitable};
