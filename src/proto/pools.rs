//! All that the associations of an engine share.

use std::sync::Arc;

use super::rx::{MIN_IDLE, RxPool, Store};
use super::tx::TxPool;
use crate::mem::Pool;
use crate::settings::Settings;

/// The most bytes of free buffers that the receivers keep for reuse. The senders keep a quarter of that.
const IDLE_BYTES: usize = 32 << 20;

pub struct Pools {
    pub tx: TxPool,
    pub rx: RxPool,
}

impl Pools {
    pub fn new(settings: &Arc<Settings>) -> Self {
        let idle = (settings.unexpected_bytes / 4).clamp(MIN_IDLE, IDLE_BYTES);
        let tx = TxPool {
            settings: settings.clone(),
            requests: Default::default(),
            logs: Default::default(),
            buffers: Pool::new(idle / 4),
            copied: 0,
            is_unattended: false,
        };
        let rx = RxPool {
            settings: settings.clone(),
            matcher: Default::default(),
            store: Store::new(settings.unexpected_bytes, idle),
            waiters: Default::default(),
            incoming: Default::default(),
            outcomes: Default::default(),
            replies: Default::default(),
            remotes: Default::default(),
        };
        Self { tx, rx }
    }

    /// Frees what a large backlog of unexpected messages has left, and returns whether there was one.
    #[inline(always)]
    pub fn shrink_if_drained(&mut self) -> bool {
        let has_drained = self.rx.store.budget_mut().has_drained();
        if has_drained {
            self.rx.shrink();
            self.tx.buffers.clear();
            self.tx.requests.free_idle();
            self.tx.logs = Default::default();
        }
        has_drained
    }

    /// Whether everything has been given back. Slabs would hide a lost entry from a leak checker.
    pub fn is_empty(&self) -> bool {
        let Self { tx, rx } = self;
        tx.requests.arena().slab().is_empty()
            && tx.copied == 0
            && rx.matcher.is_empty()
            && rx.store.budget().is_unused()
            && !rx.waiters.has_stalled()
            && rx.incoming.slab().is_empty()
            && rx.outcomes.slab().is_empty()
            && rx.replies.slab().is_empty()
            && rx.remotes.is_empty()
    }
}
