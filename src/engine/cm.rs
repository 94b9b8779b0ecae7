//! Connection management: how endpoints come to have peers.
//!
//! A MSG endpoint connects or accepts once. An RDM endpoint listens, dials on the first transmit to
//! an address, and settles crossed connections and restarts by itself.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::acceptor::Acceptor;
use super::connection::Connection;
use super::dialer::Purpose;
use super::endpoint::{CmEvent, Endpoint, EndpointBindings, Options, Role};
use super::endpoints::GroupEvent;
use super::keys::ListenerKey;
use super::listeners::{Listeners, Owner};
use super::peer::Close;
use super::peer_table::PeerTable;
use super::peers::Peers;
use super::rdm::Rdm;
use super::request::ConnRequest;
use super::resources::{Resources, Task};
use super::route::{Reach, Route};
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::net::{Listener, Stream};
use crate::proto::{AssociationKey, EndpointKey, Identity, ReleaseCause, SharedKey};
use crate::table::av::AvTable;
use crate::wire::session::Token;

/// The most connections that one listener accepts before others get a turn.
const ACCEPT_BATCH: usize = 256;

/// Borrows the parts of an engine that it needs.
pub struct ConnectionManager<'a> {
    peers: &'a mut Peers,
    listeners: &'a mut Listeners,
    res: &'a mut Resources,
}

/// What both kinds of endpoint need.
impl<'a> ConnectionManager<'a> {
    pub(super) fn new(
        peers: &'a mut Peers,
        listeners: &'a mut Listeners,
        res: &'a mut Resources,
    ) -> Self {
        Self {
            peers,
            listeners,
            res,
        }
    }

    pub(super) fn accept_all(&mut self, listener: ListenerKey) {
        for _ in 0..ACCEPT_BATCH {
            let has_more = self
                .listeners
                .accept(listener, self.peers.reserve(), self.res);
            self.run_tasks();
            if !has_more {
                return;
            }
        }
        self.listeners.accept_after(
            listener,
            Some(Duration::from_nanos(1)),
            &mut self.res.reactor,
        );
    }

    /// Does the tasks that wait in the engine, and those that they cause.
    pub(super) fn run_tasks(&mut self) {
        while !self.res.tasks.is_empty() {
            for task in std::mem::take(&mut self.res.tasks) {
                match task {
                    Task::Answer(endpoint, request) => {
                        Acceptor::new(self.peers, self.res, endpoint).answer(request)
                    }
                    Task::Mourn(endpoint, addr, error) => {
                        Rdm::new(self.peers, self.res).mourn(endpoint, addr, error)
                    }
                    Task::Succeed(key) => _ = Rdm::new(self.peers, self.res).succeed(key),
                    Task::Recognise(key) => _ = Rdm::new(self.peers, self.res).recognise(key),
                }
            }
        }
    }
}

/// Passive and MSG endpoints. Their callbacks run under the engine's lock.
impl<'a> ConnectionManager<'a> {
    pub fn listen(
        &mut self,
        socket: Box<dyn Listener>,
        key: Option<SharedKey>,
        take: impl FnMut(ConnRequest) + Send + 'static,
    ) -> Result<ListenerKey> {
        self.listeners.add(
            socket,
            key,
            Owner::Passive(Box::new(take)),
            &self.res.reactor,
        )
    }

    pub fn close_listener(&mut self, listener: ListenerKey) {
        self.listeners.close(listener, &mut self.res.reactor);
    }

    pub fn open_msg(
        &mut self,
        bindings: EndpointBindings,
        options: Options,
        notify: impl FnMut(CmEvent<'_>) + Send + 'static,
    ) -> EndpointKey {
        let role = Role::Msg {
            peer: None,
            notify: Box::new(notify),
        };
        self.res
            .endpoints
            .insert(Endpoint::new(bindings, options, role))
    }

    /// `stream` is the first attempt. Any later one comes from `from`.
    pub fn connect(
        &mut self,
        endpoint: EndpointKey,
        stream: io::Result<Box<dyn Stream>>,
        from: Option<SocketAddr>,
        to: SocketAddr,
        data: &[u8],
    ) {
        let options = self.res.endpoints[endpoint].options().clone();
        let route = Route::new(from, to, options, Reach::Sure);
        let purpose = (Purpose::Connect, self.res.settings.connect_timeout);
        match (self.peers).add_dialling(endpoint, (route, data), purpose, self.res) {
            Ok(key) => {
                _ = self
                    .peers
                    .with(key, |peer| peer.dial(Some(stream), self.res))
            }
            Err(error) => self.res.endpoints[endpoint].notify(CmEvent::Failed(error, &[])),
        }
    }

    /// If the peer has gone meanwhile, that comes as an event too.
    pub fn accept(&mut self, endpoint: EndpointKey, request: ConnRequest, data: &[u8]) {
        let key = match self.peers.add(endpoint, request.peer().into(), self.res) {
            Ok(key) => key,
            Err(error) => return self.res.endpoints[endpoint].notify(CmEvent::Failed(error, &[])),
        };
        self.peers.with(key, |peer| {
            peer.activate(self.res);
            let accepted = peer.accept(request, (data, None), self.res);
            self.res.endpoints[endpoint].notify(CmEvent::Connected(&[]));
            match accepted {
                Ok((hello, proved)) => peer.open(&hello, None, proved, self.res),
                Err(error) => peer.close(Close::Fault(error.into()), self.res),
            }
        });
    }

    /// The socket of a MSG endpoint.
    pub fn stream(self, endpoint: EndpointKey) -> Option<&'a dyn Stream> {
        let key = self.msg_peer(endpoint)?;
        self.peers.get(key)?.connection().map(Connection::stream)
    }

    pub fn shutdown(&mut self, endpoint: EndpointKey) {
        if let Some(key) = self.msg_peer(endpoint) {
            self.peers.with(key, |peer| {
                peer.close(Close::Released(ReleaseCause::Close), self.res)
            });
            self.res.disconnect(endpoint, CmEvent::Shutdown);
        }
    }

    fn msg_peer(&self, endpoint: EndpointKey) -> Option<AssociationKey> {
        let endpoint = &self.res.endpoints[endpoint];
        (!endpoint.is_rdm()).then(|| endpoint.peers().pop())?
    }
}

/// RDM endpoints.
impl ConnectionManager<'_> {
    /// `socket` gives it its name, and the `further` ones are on its other cards. If it fails, the
    /// receive queues are still the caller's to close.
    pub fn open_rdm(
        &mut self,
        bindings: EndpointBindings,
        options: Options,
        av: Arc<AvTable>,
        (socket, further): (Box<dyn Listener>, Vec<Box<dyn Listener>>),
    ) -> Result<EndpointKey> {
        let mut random = [Token::default(); 2];
        let drawn = self.res.reactor.net().random(random.as_flattened_mut());
        let identity = drawn.ok().map(|()| Identity::new(random));
        // It only has to differ from the last one at this address, which a process id need not.
        let incarnation = identity
            .map_or(std::process::id(), |own| {
                u128::from_be_bytes(own.id()) as u32
            })
            .max(1);
        let identity = (
            incarnation,
            identity.filter(|_| self.res.settings.extensions),
        );
        let (name, endpoint) = (socket.local_addr()?, self.res.endpoints.reserve(0)?);
        let mut listeners = Vec::new();
        for socket in [socket].into_iter().chain(further) {
            let (key, reactor) = (options.key.clone(), &mut self.res.reactor);
            match self
                .listeners
                .add(socket, key, Owner::Rdm(endpoint), reactor)
            {
                Ok(listener) => listeners.push(listener),
                Err(error) => {
                    (listeners.into_iter()).for_each(|it| self.listeners.close(it, reactor));
                    return Err(error);
                }
            }
        }
        let role = Role::Rdm(Box::new(PeerTable::new(listeners, name, identity, av)));
        Ok(self
            .res
            .endpoints
            .insert(Endpoint::new(bindings, options, role)))
    }

    /// Finds or adds the peer for a transmit to `dest`. A new one has not started to dial.
    #[cold]
    pub(super) fn resolve(&mut self, endpoint: EndpointKey, dest: u64) -> Result<AssociationKey> {
        match self.msg_peer(endpoint) {
            Some(key) => Ok(key),
            None => Rdm::new(self.peers, self.res).resolve(endpoint, dest),
        }
    }

    /// `addr` has left `av`. With `cleanup` its connections close, once they have delivered.
    pub fn forget(&mut self, av: &Arc<AvTable>, addr: Addr, cleanup: bool) {
        let tables = self.res.endpoints.iter_mut().filter_map(Endpoint::table);
        let mut keys = Vec::new();
        for table in tables.filter(|table| Arc::ptr_eq(table.av(), av)) {
            table.forget_losses(addr);
            keys.extend(table.active(addr).filter(|_| cleanup));
        }
        // Its index may soon lead to another peer, which a collective group must not take for its member.
        let endpoints = &mut self.res.endpoints;
        if endpoints.have_collectives() {
            for key in endpoints.keys() {
                if (endpoints[key].table()).is_some_and(|table| Arc::ptr_eq(table.av(), av)) {
                    endpoints.push_group_event(GroupEvent::Lost(key, addr, Errno::ADDRNOTAVAIL));
                }
            }
        }
        for key in keys {
            self.peers
                .with(key, |peer| peer.close(Close::AddressRemoved, self.res));
        }
    }
}
