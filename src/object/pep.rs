//! Passive endpoints.

use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex};

use super::endpoint::requested_addr;
use super::eq::Eq;
use super::event::{Event, RequestInfo};
use super::fabric::Fabric;
use super::group::ProgressGroup;
use crate::engine::{ConnRequest, ListenerKey};
use crate::error::{Errno, Result};
use crate::info::{self, AuthKey, Info};
use crate::lock::lock;
use crate::net::Socket;
use crate::os::socket::Tcp;
use crate::sys::{FI_CONNREQ, FI_EP_MSG};

struct Listening {
    group: Arc<ProgressGroup>,
    id: ListenerKey,
    fd: RawFd,
}

struct State {
    /// The address of the handle.
    fid: usize,
    name: SocketAddr,
    backlog: Option<i32>,
    eq: Option<Arc<Eq>>,
    listener: Option<Listening>,
}

pub struct Pep {
    info: Info,
    key: Option<AuthKey>,
    /// Empty once it listens, or once an active endpoint has taken the socket.
    socket: Arc<Mutex<Option<Tcp>>>,
    state: Mutex<State>,
    fabric: Arc<Fabric>,
}

impl Pep {
    pub fn open(fabric: Arc<Fabric>, info: &Info) -> Result<Self> {
        let info = info::check(info, fabric.settings())?;
        if info.ep.r#type != FI_EP_MSG {
            return Err(Errno::INVAL);
        }
        let key = AuthKey::choose(&info, None, fabric.settings())?;
        AuthKey::require(key.as_ref(), fabric.settings())?;
        let socket = Tcp::named(requested_addr(&info), fabric.settings().port_range.as_ref())?;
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

    /// Records the address of its handle.
    pub fn set_fid(&self, fid: usize) {
        lock(&self.state).fid = fid;
        self.fabric.requests().add_passive(fid, &self.socket);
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
        let socket = Tcp::named(name, self.fabric.settings().port_range.as_ref())?;
        state.name = socket.local_addr()?;
        *lock(&self.socket) = Some(socket);
        Ok(())
    }

    /// Returns the socket if it is already listening. The caller must then apply the backlog to it.
    pub fn set_backlog(&self, backlog: i32) -> Result<Option<RawFd>> {
        if backlog < 0 {
            return Err(Errno::INVAL);
        }
        let mut state = lock(&self.state);
        state.backlog = Some(backlog);
        Ok(state.listener.as_ref().map(|listener| listener.fd))
    }

    pub fn listen(&self) -> Result<()> {
        let mut state = lock(&self.state);
        let eq = state.eq.as_ref().ok_or(Errno::NOEQ)?;
        if state.listener.is_some() {
            return Ok(());
        }
        let group = eq.listener_group()?;
        let socket = lock(&self.socket)
            .take()
            .map_or_else(|| Tcp::named(state.name, None), Ok)?;
        socket.listen(state.backlog)?;
        let (events, requests) = (eq.events().clone(), self.fabric.requests().clone());
        let (fid, mut template) = (state.fid, self.info.clone());
        template.src_addr = Some(state.name);
        let announce = move |request: ConnRequest| {
            let (mut info, data) = (template.clone(), request.data().to_vec());
            info.dest_addr = Some(request.peer());
            let guard = requests.add(request);
            info.handle = guard.handle();
            events.push(
                Event::Cm {
                    kind: FI_CONNREQ,
                    fid,
                    info: Some(Box::new(RequestInfo { info, peeked: None })),
                    data,
                },
                Some(guard),
            );
        };
        let (key, fd) = (self.key.as_deref().map(Arc::from), socket.descriptor());
        let id = group
            .driver()
            .with(|engine| engine.cm().listen(Box::new(socket), key, announce))?;
        state.listener = Some(Listening { group, id, fd });
        Ok(())
    }

    pub fn reject(&self, handle: usize, data: &[u8]) -> Result<()> {
        self.fabric.requests().reject(handle, data)
    }
}

impl Drop for Pep {
    fn drop(&mut self) {
        let mut state = lock(&self.state);
        self.fabric
            .requests()
            .remove_passive(state.fid, &self.socket);
        if let Some(Listening { group, id, .. }) = state.listener.take() {
            // This fails only if the engine has panicked, and then it accepts nothing more.
            let _ = group
                .driver()
                .enter(|engine| engine.cm().close_listener(id));
        }
        if let Some(eq) = &state.eq {
            eq.events().purge(state.fid);
        }
    }
}
