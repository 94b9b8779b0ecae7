//! Who drives an engine, and when: the application's calls, the progress thread and the exit.
//!
//! [`Scheduler`] and [`linger`] decide, on any network, and the simulation runs them. The other
//! files give them a lock, a thread and the real network.

mod attendance;
mod doorbell;
mod driver;
mod exit;
mod handle;
mod linger;
mod scheduler;
mod thread;

pub use self::driver::{Driver, Shared, Sleeper};
pub use self::exit::finish_at_exit;
pub use self::handle::{DriverHandle, finish};
#[cfg(feature = "simulation")]
pub use self::{
    linger::linger,
    scheduler::{Scheduler, Threads},
};
