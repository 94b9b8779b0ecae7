//! The sending half of an association.
//!
//! A [`Transmit`] becomes a request. Once order, fences and flow control admit it, its frame is
//! encoded into the send log, from which it is written.

mod body;
mod flow;
mod loans;
mod log;
mod pool;
mod queues;
mod release;
mod replay;
mod request;
mod sender;
mod table;
mod transmit;

pub use self::body::Body;
pub use self::log::{INLINE_LIMIT, Owner, Reply};
pub use self::pool::TxPool;
pub use self::release::{ReleaseCause, keep_owed, release_context};
pub use self::replay::Replay;
pub use self::sender::Sender;
pub use self::transmit::{Operation, Transmit};
