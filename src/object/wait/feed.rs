//! How an engine's descriptor reaches those that `FI_GETWAIT` hands out.
//!
//! Each of those is an epoll set with the engine's set in it. But Linux allows only 100 paths from a
//! socket through three nested sets, and 50 through four. So only the first few contain the engine's.
//! For all others a thread watches it, and rings their bells.

use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;

use foldhash::HashMap;

use crate::error::Result;
use crate::lock::lock;
use crate::os::process;
use crate::os::wait::{self, EventFd, Union};
use crate::progress::Driver;
use crate::queue::Signal;

/// Leaves room for each to be in two sets of the application, or in one that is nested itself.
const MOST_NESTED: usize = 48;

/// An engine, as wait objects know it.
pub struct Feed {
    pub engine: Arc<Driver>,
    /// How many epoll sets contain the engine's.
    nested: AtomicUsize,
    relay: Mutex<Weak<Relay>>,
}

impl Feed {
    pub fn new(engine: Arc<Driver>) -> Arc<Self> {
        Arc::new(Self {
            engine,
            nested: AtomicUsize::new(0),
            relay: Mutex::default(),
        })
    }

    pub(super) fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Makes `union`, which has the application's bell of `signal`, readable when the engine has work.
    pub(super) fn export(
        self: &Arc<Self>,
        union: &Union,
        signal: &Arc<Signal>,
        may_spawn: bool,
    ) -> Result<Export> {
        let mut known = lock(&self.relay);
        let mut relay = None;
        if may_spawn && self.nested.load(Ordering::Relaxed) >= MOST_NESTED {
            // Without a thread there is still nesting, as far as the kernel allows.
            relay = known.upgrade().or_else(|| Relay::start(&self.engine).ok());
        }
        if let Some(relay) = &relay {
            *known = Arc::downgrade(relay);
        } else {
            union.add(self.engine.as_raw_fd())?;
            self.nested.fetch_add(1, Ordering::Relaxed);
        }
        self.engine.export();
        Ok(Export {
            feed: self.clone(),
            signal: signal.clone(),
            relay,
        })
    }
}

/// The path from one engine to one descriptor.
pub(super) struct Export {
    feed: Arc<Feed>,
    signal: Arc<Signal>,
    relay: Option<Arc<Relay>>,
}

impl Export {
    /// Call it whenever the application's bell has been armed.
    pub fn arm(&self) -> Result<()> {
        if let Some(Relay { watch, .. }) = self.relay.as_deref() {
            let mut armed = lock(&watch.armed);
            let was_idle = armed.is_empty();
            armed.try_reserve(1)?;
            armed.insert(Arc::as_ptr(&self.signal).addr(), self.signal.clone());
            drop(armed);
            if was_idle {
                watch.bell.raise();
            }
        }
        Ok(())
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        if let Some(relay) = &self.relay {
            lock(&relay.watch.armed).remove(&Arc::as_ptr(&self.signal).addr());
        } else {
            self.feed.nested.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

/// The thread. It never enters the engine, and ends with the last descriptor that needs it.
struct Relay {
    watch: Arc<Watch>,
    thread: Option<JoinHandle<()>>,
}

struct Watch {
    /// Who has gone to sleep since the engine last had work.
    armed: Mutex<HashMap<usize, Arc<Signal>>>,
    stop: AtomicBool,
    bell: EventFd,
}

impl Relay {
    fn start(engine: &Arc<Driver>) -> Result<Arc<Self>> {
        let watch = Arc::new(Watch {
            armed: Mutex::default(),
            stop: AtomicBool::new(false),
            bell: EventFd::new()?,
        });
        let (engine, own) = (engine.clone(), watch.clone());
        let thread = Some(process::spawn("fi_tcp_relay", move || own.run(&engine))?);
        Ok(Arc::new(Self { watch, thread }))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.watch.stop.store(true, Ordering::SeqCst);
        self.watch.bell.raise();
        // The panic hook has logged any failure.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Watch {
    fn run(&self, engine: &Driver) {
        while !self.stop.load(Ordering::SeqCst) {
            let is_idle = lock(&self.armed).is_empty();
            let engine = if is_idle { -1 } else { engine.as_raw_fd() };
            let mut fds = [self.bell.as_raw_fd(), engine].map(wait::readable);
            wait::sleep(&mut fds, None);
            if fds[0].revents != 0 {
                self.bell.lower();
            }
            if fds[1].revents != 0 {
                for (_, signal) in lock(&self.armed).drain() {
                    signal.notify();
                }
            }
        }
    }
}
