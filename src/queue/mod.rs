//! Where results end up. These are leaves: any thread may use them under an engine's lock.

mod counter;
mod cq;
mod signal;
mod trigger;

pub use counter::Counter;
pub use cq::{Completion, CompletionQueue, Failure};
pub use signal::{Bell, Epoch, Signal, Wakeups};
pub use trigger::{Triggers, Which, Work};
