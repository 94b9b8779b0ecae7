//! Passive endpoints.

use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex};

use super::endpoint::own_address;
use super::lane::Lane;
use super::{Eq, Event, Fabric, RequestInfo};
use crate::engine::{ConnRequest, ListenerKey};
use crate::error::{Errno, Result};
use crate::info::{self, AuthKey, Info};
use crate::lock::lock;
use crate::net::Socket;
use crate::os::socket::Tcp;
use crate::sys::{FI_CONNREQ, FI_EP_MSG};

struct State {
    fid: usize,
    name: SocketAddr,
    backlog: Option<i32>,
    eq: Option<Arc<Eq>>,
    listener: Option<(Arc<Lane>, ListenerKey, RawFd)>,
}

pub struct Pep {
    info: Info,
    key: Option<AuthKey>,
    /// Until it listens, or an endpoint takes the socket.
    socket: Arc<Mutex<Option<Tcp>>>,
    state: Mutex<State>,
    fabric: Arc<Fabric>,
}

impl Pep {
    pub fn open(fabric: Arc<Fabric>, info: &Info) -> Result<Self> {
        let info = info::check(info, &fabric.settings)?;
        if info.ep.r#type != FI_EP_MSG {
            return Err(Errno::INVAL);
        }
        let key = AuthKey::choose(&info, None, &fabric.settings)?;
        let socket = Tcp::named(own_address(&info), fabric.settings.port_range.as_ref())?;
        Ok(Self {
            state: Mutex::new(State {
                fid: 0,
                name: socket.local_addr()?,
                backlog: None,
                eq: None,
                listener: None,
            }),
            socket: Arc::new(Mutex::new(Some(socket))),
            info,
            key,
            fabric,
        })
    }

    /// Tells it the address of its handle.
    pub fn set_fid(&self, fid: usize) {
        lock(&self.state).fid = fid;
        self.fabric.requests.add_donor(fid, &self.socket);
    }

    pub fn bind(&self, eq: Arc<Eq>) -> Result<()> {
        let mut state = lock(&self.state);
        let same = state.eq.as_ref().is_some_and(|old| Arc::ptr_eq(old, &eq));
        if state.listener.is_some() && !same {
            return Err(Errno::INVAL);
        }
        state.eq = Some(eq);
        Ok(())
    }

    pub fn name(&self) -> SocketAddr {
        lock(&self.state).name
    }

    pub fn set_name(&self, name: SocketAddr) -> Result<()> {
        let mut state = lock(&self.state);
        if state.listener.is_some() {
            return Err(Errno::OPBADSTATE);
        }
        let socket = Tcp::named(name, self.fabric.settings.port_range.as_ref())?;
        state.name = socket.local_addr()?;
        *lock(&self.socket) = Some(socket);
        Ok(())
    }

    /// Gives the socket if it is listening already, and so has to be told.
    pub fn set_backlog(&self, backlog: i32) -> Result<Option<RawFd>> {
        if backlog < 0 {
            return Err(Errno::INVAL);
        }
        let mut state = lock(&self.state);
        state.backlog = Some(backlog);
        Ok(state.listener.as_ref().map(|&(_, _, fd)| fd))
    }

    pub fn listen(&self) -> Result<()> {
        let mut state = lock(&self.state);
        let eq = state.eq.as_ref().ok_or(Errno::NOEQ)?;
        if state.listener.is_some() {
            return Ok(());
        }
        let lane = eq.listener_lane()?;
        let socket = lock(&self.socket)
            .take()
            .map_or_else(|| Tcp::named(state.name, None), Ok)?;
        socket.listen(state.backlog)?;
        let (events, requests) = (eq.events.clone(), self.fabric.requests.clone());
        let (fid, mut template) = (state.fid, self.info.clone());
        template.src_addr = Some(state.name);
        let announce = move |request: ConnRequest| {
            let (mut info, data) = (template.clone(), request.data().to_vec());
            info.dest_addr = Some(request.peer());
            let ticket = requests.add(request);
            info.handle = ticket.handle();
            events.push(
                Event::Cm {
                    kind: FI_CONNREQ,
                    fid,
                    info: Some(Box::new(RequestInfo { info, shown: None })),
                    data,
                },
                Some(ticket),
            );
        };
        let (key, fd) = (self.key.as_deref().map(Arc::from), socket.descriptor());
        let id = lane
            .engine()
            .with(|core| core.cm().listen(Box::new(socket), key, announce))?;
        state.listener = Some((lane, id, fd));
        Ok(())
    }

    pub fn reject(&self, handle: usize, data: &[u8]) -> Result<()> {
        self.fabric.requests.reject(handle, data)
    }
}

impl Drop for Pep {
    fn drop(&mut self) {
        let mut state = lock(&self.state);
        self.fabric.requests.remove_donor(state.fid, &self.socket);
        if let Some((lane, id, _)) = state.listener.take() {
            // An engine that has panicked takes no more turns.
            let _ = lane.engine().enter(|core| core.cm().close_listener(id));
        }
        if let Some(eq) = &state.eq {
            eq.events.purge(state.fid);
        }
    }
}
