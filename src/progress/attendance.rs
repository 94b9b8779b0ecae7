//! Who has driven an engine lately, for readers of other queues that could help it along.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use crate::os::process;

/// Only the holder of the engine's lock writes it.
#[derive(Default)]
pub(super) struct Attendance {
    turns: AtomicU32,
    /// The thread that has taken the last.
    thread: AtomicUsize,
}

/// The turns that readers of an engine's own queues have taken.
pub struct Visits {
    pub turns: u32,
    /// The last was taken by the thread that asks.
    pub is_last_ours: bool,
}

impl Attendance {
    #[inline(always)]
    pub fn note_turn(&self) {
        self.turns
            .store(self.turns.load(Relaxed).wrapping_add(1), Relaxed);
        self.thread.store(process::thread_id(), Relaxed);
    }

    pub fn visits(&self) -> Visits {
        Visits {
            turns: self.turns.load(Relaxed),
            is_last_ours: self.thread.load(Relaxed) == process::thread_id(),
        }
    }
}
