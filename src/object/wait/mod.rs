//! Waiting: which engines a queue or counter drives, and how a thread sleeps until it has a result.

mod blocking;
mod object;
mod relay;
mod set;
mod sibling;
mod source;
mod waitable;

pub(super) use blocking::{BlockingCall, CallKind};
pub(super) use object::Tie;
pub use object::WaitObject;
pub use set::WaitSet;
pub(super) use source::WaitSource;
pub use waitable::{WaitAttr, Waitable};
