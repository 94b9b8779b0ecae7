//! Where results end up. These are leaves: any thread may use them under an engine's lock.

mod binding;
mod counter;
mod cq;
mod due;
mod signal;
mod trigger;

pub use binding::{CqBinding, Part, Report, RxBinding, Style, TxBinding};
pub use counter::Counter;
pub use cq::{Completion, CompletionQueue, Failure};
pub use signal::{Epoch, Signal, Wakeups};
pub use trigger::{Triggers, Which, Work};
