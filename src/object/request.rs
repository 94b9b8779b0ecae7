//! What `fi_info::handle` can name: connection requests, and the sockets of passive endpoints.
//!
//! A handle is looked up and never dereferenced, so a stale or made-up one does no harm.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, Weak};

use crate::engine::ConnRequest;
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::os::process::ProcessLocal;
use crate::os::socket::Tcp;
use crate::sys::FI_CLASS_CONNREQ;

/// This many finished handles stay allocated, so that a stale one does not soon name a new request.
const QUARANTINE: usize = 128;

/// Maps each handle to its table, since a program may accept a request through another fabric.
static OWNERS: ProcessLocal<Mutex<BTreeMap<usize, Weak<Requests>>>> = ProcessLocal::new();

enum State {
    Open(Box<ConnRequest>),
    /// An endpoint has been made from it.
    Claimed(Box<ConnRequest>),
    /// Its guard has been dropped. `ofi_rxm` rejects a request after closing its endpoint.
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

/// The maps are trees, which grow by small allocations however many requests peers make.
#[derive(Default)]
struct Table {
    entries: BTreeMap<usize, Entry>,
    finished: VecDeque<usize>,
    passive_sockets: BTreeMap<usize, Weak<Mutex<Option<Tcp>>>>,
}

impl Table {
    /// Takes out a request that is still unanswered, and leaves the state `end` in its place.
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

/// The connection requests and the passive endpoints of a fabric, by their handles.
pub(super) struct Requests {
    table: Mutex<Table>,
    /// The address of the operation table that the handles of requests point to.
    ops: usize,
}

/// Owns a request. Dropping it closes the request's connection, unless that has been answered.
pub(super) struct RequestGuard {
    requests: Option<Arc<Requests>>,
    handle: usize,
}

impl RequestGuard {
    pub fn handle(&self) -> usize {
        self.handle
    }

    /// Leaves the request to the fabric, once the application has its handle.
    pub fn release(mut self) {
        self.requests = None;
    }

    /// Returns `None` if the request has been rejected.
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

    /// Takes the request in order to accept it. Returns `None` if it has been rejected.
    pub fn take(mut self) -> Option<ConnRequest> {
        lock(&self.requests.take()?.table).finish(self.handle, State::Finished)
    }
}

impl Drop for RequestGuard {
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

    fn guard(self: &Arc<Self>, handle: usize) -> RequestGuard {
        let requests = Some(self.clone());
        RequestGuard { requests, handle }
    }

    pub fn add(self: &Arc<Self>, request: ConnRequest) -> RequestGuard {
        let fid = Box::new([FI_CLASS_CONNREQ, 0, self.ops].map(AtomicUsize::new));
        let handle = fid.as_ptr().expose_provenance();
        let state = State::Open(Box::new(request));
        let entry = Entry { fid, state };
        lock(&self.table).entries.insert(handle, entry);
        lock(OWNERS.get()).insert(handle, Arc::downgrade(self));
        self.guard(handle)
    }

    /// Reserves a request of any fabric for a new endpoint. That succeeds only once.
    pub fn claim(&self, handle: usize) -> Option<RequestGuard> {
        let owner = lock(OWNERS.get()).get(&handle)?.upgrade()?;
        let mut table = lock(&owner.table);
        let state = &mut table.entries.get_mut(&handle)?.state;
        let (next, claimed) = match std::mem::replace(state, State::Finished) {
            State::Open(request) => (State::Claimed(request), true),
            other => (other, false),
        };
        *state = next;
        claimed.then(|| owner.guard(handle))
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
    pub fn add_passive(&self, handle: usize, socket: &Arc<Mutex<Option<Tcp>>>) {
        let socket = Arc::downgrade(socket);
        lock(&self.table).passive_sockets.insert(handle, socket);
    }

    /// Does nothing if `handle` has been reused for a newer passive endpoint.
    pub fn remove_passive(&self, handle: usize, socket: &Arc<Mutex<Option<Tcp>>>) {
        let passive_sockets = &mut lock(&self.table).passive_sockets;
        if passive_sockets.get(&handle).map(Weak::as_ptr) == Some(Arc::as_ptr(socket)) {
            passive_sockets.remove(&handle);
        }
    }

    pub fn take_passive_socket(&self, handle: usize) -> Option<Tcp> {
        let socket = lock(&self.table).passive_sockets.get(&handle)?.upgrade()?;
        lock(&socket).take()
    }
}
