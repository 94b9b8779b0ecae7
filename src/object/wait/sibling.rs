//! Progress on the engines that feed other queues of the same domain.
//!
//! Programs may rely on any read driving the whole domain, as it does in the C provider. But an engine
//! that somebody else looks after is best left alone, so a reader helps only those that are neglected.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::error::Result;
use crate::net::Time;
use crate::progress::Driver;

/// How long a neglected engine waits for help, for each engine of the domain.
const INTERVAL: Duration = Duration::from_micros(5);
/// How long an engine is left to another thread that has driven it.
const DEFERENCE: Duration = Duration::from_micros(200);
/// An engine that has needed help gets it at every read for this long.
const EAGER: Duration = Duration::from_millis(1);

/// What one wait object knows of an engine that it does not drive at every read.
#[derive(Default)]
pub(super) struct Sibling(Mutex<Watch>);

#[derive(Default)]
struct Watch {
    /// When to look at it again.
    due: Time,
    eager_until: Time,
    /// The engine's count of turns at the last look.
    turns: u32,
}

impl Sibling {
    /// Takes a turn in the engine if it is neglected. The domain has this many `engines`. Returns
    /// when to call again.
    pub fn help(&self, driver: &Arc<Driver>, engines: u32, now: Time) -> Result<Time> {
        let Ok(mut watch) = self.0.try_lock() else {
            return Ok(now);
        };
        if now >= watch.due {
            let visits = driver.visits();
            let is_attended = std::mem::replace(&mut watch.turns, visits.turns) != visits.turns;
            if !is_attended && driver.help()? {
                watch.eager_until = now + EAGER;
            }
            watch.due = match is_attended && !visits.is_last_ours {
                true => now + DEFERENCE,
                false if now < watch.eager_until => now,
                false => now + INTERVAL * engines,
            };
        }
        Ok(watch.due)
    }
}
