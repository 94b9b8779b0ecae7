//! Who has used an engine lately, for readers of other queues that could help it along.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use crate::os::process;

/// Only the holder of the engine's lock writes it.
#[derive(Default)]
pub(super) struct Attendance {
    calls: AtomicU32,
    turns: AtomicU32,
    /// The thread that has made the last call.
    thread: AtomicUsize,
}

/// The application's calls into an engine, without those that only helped.
#[derive(Clone, Copy, Default)]
pub struct Visits {
    pub calls: u32,
    /// The calls that have made progress.
    pub turns: u32,
    /// The last call came from the thread that asks.
    pub is_last_ours: bool,
}

fn bump(count: &AtomicU32) {
    count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
}

impl Attendance {
    #[inline(always)]
    pub fn note_call(&self) {
        bump(&self.calls);
        self.thread.store(process::thread_id(), Relaxed);
    }

    #[inline(always)]
    pub fn note_turn(&self) {
        self.note_call();
        bump(&self.turns);
    }

    pub fn visits(&self) -> Visits {
        Visits {
            calls: self.calls.load(Relaxed),
            turns: self.turns.load(Relaxed),
            is_last_ours: self.thread.load(Relaxed) == process::thread_id(),
        }
    }
}
