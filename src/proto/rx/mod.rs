//! The receiving half of an association, and the receive queues that associations feed.

mod envelope;
mod incoming;
mod matcher;
mod outcome;
mod outcomes;
mod pool;
mod post;
mod queue;
mod receiver;
mod replies;
mod rma;
mod store;
mod waiters;

pub use self::envelope::{Receive, recv_flags};
pub use self::pool::RxPool;
pub use self::post::{Receivers, post_receive, rename_source};
pub use self::queue::RxQueueOptions;
pub use self::receiver::{Arrival, Receiver};
pub use self::replies::Refusal;
pub use self::rma::Responder;
pub use self::store::{MIN_IDLE, Store};
