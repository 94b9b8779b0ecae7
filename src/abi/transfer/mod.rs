//! Transfers. Every form of a call becomes its `msg` form, with an `OpFlags` for its flags.
//!
//! The functions here lend the application's buffers to the provider. That is sound because the
//! application leaves them alone until the operation's completion or the endpoint's close, and the
//! provider has dropped them by then. No `desc` is ever read.

mod atomic;
mod collective;
mod deferred;
mod message;
mod post;
mod rma;

pub use self::atomic::{ATOMIC_OPS, Family};
pub use self::collective::{COLLECTIVE_OPS, query_collective};
pub use self::deferred::{cancel_work, flush_work, queue_work};
pub use self::message::{MSG_OPS, TAGGED_OPS};
pub use self::rma::RMA_OPS;
