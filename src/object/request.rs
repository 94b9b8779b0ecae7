//! What `fi_info::handle` can name: connection requests, and the sockets of passive endpoints.
//!
//! A handle is looked up and never followed, so a stale or made-up one does no harm.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, Weak};

use crate::engine::ConnRequest;
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::os::process::ProcessLocal;
use crate::os::socket::Tcp;
use crate::sys::FI_CLASS_CONNREQ;

/// This many finished handles keep their addresses, so that none names a new request too soon.
const QUARANTINE: usize = 128;

/// The table of each request, since a program may accept one through another fabric.
static OWNERS: ProcessLocal<Mutex<BTreeMap<usize, Weak<Requests>>>> = ProcessLocal::new();

enum State {
    Open(Box<ConnRequest>),
    /// An endpoint has been made from it.
    Claimed(Box<ConnRequest>),
    /// Its endpoint has closed without accepting. `ofi_rxm` still rejects it.
    Abandoned,
    Finished,
}

struct Entry {
    /// A `struct fid`, which the application may read and write.
    fid: Box<[AtomicUsize; 3]>,
    state: State,
}

impl Drop for Entry {
    fn drop(&mut self) {
        lock(OWNERS.get()).remove(&self.fid.as_ptr().addr());
    }
}

/// Trees, since they grow by small allocations however many requests peers make.
#[derive(Default)]
struct Table {
    entries: BTreeMap<usize, Entry>,
    finished: VecDeque<usize>,
    donors: BTreeMap<usize, Weak<Mutex<Option<Tcp>>>>,
}

impl Table {
    /// Moves a request that is still unanswered to `end`.
    fn finish(&mut self, handle: usize, end: State) -> Option<ConnRequest> {
        let state = &mut self.entries.get_mut(&handle)?.state;
        match std::mem::replace(state, end) {
            State::Open(request) | State::Claimed(request) => {
                self.finished.push_back(handle);
                if self.finished.len() > QUARANTINE {
                    self.finished
                        .pop_front()
                        .map(|oldest| self.entries.remove(&oldest));
                }
                Some(*request)
            }
            old => {
                *state = old;
                None
            }
        }
    }
}

pub(super) struct Requests {
    table: Mutex<Table>,
    ops: usize,
}

/// Hangs up on a request when it is dropped, unless the request has been answered or released.
pub(super) struct Ticket {
    requests: Option<Arc<Requests>>,
    handle: usize,
}

impl Ticket {
    pub fn handle(&self) -> usize {
        self.handle
    }

    /// The application has the handle now. The fabric keeps the request for it.
    pub fn release(&mut self) {
        self.requests = None;
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&ConnRequest) -> T) -> Option<T> {
        match &lock(&self.requests.as_ref()?.table)
            .entries
            .get(&self.handle)?
            .state
        {
            State::Open(request) | State::Claimed(request) => Some(look(request)),
            _ => None,
        }
    }

    /// `None` if it has been rejected.
    pub fn redeem(mut self) -> Option<ConnRequest> {
        lock(&self.requests.take()?.table).finish(self.handle, State::Finished)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(requests) = &self.requests {
            lock(&requests.table).finish(self.handle, State::Abandoned);
        }
    }
}

impl Requests {
    pub fn new(ops: usize) -> Self {
        let table = Mutex::default();
        Self { table, ops }
    }

    fn ticket(self: &Arc<Self>, handle: usize) -> Ticket {
        let requests = Some(self.clone());
        Ticket { requests, handle }
    }

    pub fn add(self: &Arc<Self>, request: ConnRequest) -> Ticket {
        let fid = Box::new([FI_CLASS_CONNREQ, 0, self.ops].map(AtomicUsize::new));
        let handle = fid.as_ptr().expose_provenance();
        let state = State::Open(Box::new(request));
        let entry = Entry { fid, state };
        lock(&self.table).entries.insert(handle, entry);
        lock(OWNERS.get()).insert(handle, Arc::downgrade(self));
        self.ticket(handle)
    }

    pub fn claim(&self, handle: usize) -> Option<Ticket> {
        let owner = lock(OWNERS.get()).get(&handle)?.upgrade()?;
        let mut table = lock(&owner.table);
        let state = &mut table.entries.get_mut(&handle)?.state;
        let (next, claimed) = match std::mem::replace(state, State::Finished) {
            State::Open(request) => (State::Claimed(request), true),
            other => (other, false),
        };
        *state = next;
        claimed.then(|| owner.ticket(handle))
    }

    pub fn reject(&self, handle: usize, data: &[u8]) -> Result<()> {
        let mut table = lock(&self.table);
        if let Some(request) = table.finish(handle, State::Finished) {
            request.reject(data);
            return Ok(());
        }
        let state = &mut table.entries.get_mut(&handle).ok_or(Errno::INVAL)?.state;
        match std::mem::replace(state, State::Finished) {
            State::Abandoned => Ok(()),
            _ => Err(Errno::INVAL),
        }
    }

    /// Lets an endpoint that is opened with `handle` take a passive endpoint's socket.
    pub fn add_donor(&self, handle: usize, socket: &Arc<Mutex<Option<Tcp>>>) {
        let socket = Arc::downgrade(socket);
        lock(&self.table).donors.insert(handle, socket);
    }

    /// `handle` may name a newer passive endpoint by now, whose socket stays.
    pub fn remove_donor(&self, handle: usize, socket: &Arc<Mutex<Option<Tcp>>>) {
        let donors = &mut lock(&self.table).donors;
        if donors.get(&handle).map(Weak::as_ptr) == Some(Arc::as_ptr(socket)) {
            donors.remove(&handle);
        }
    }

    pub fn take_donation(&self, handle: usize) -> Option<Tcp> {
        let socket = lock(&self.table).donors.get(&handle)?.upgrade()?;
        lock(&socket).take()
    }
}
