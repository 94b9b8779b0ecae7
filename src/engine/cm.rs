//! Connection management: how endpoints come to have peers.
//!
//! A MSG endpoint connects or accepts once. An RDM endpoint listens, dials on the first transmit to
//! an address, and settles crossed connections and restarts by itself.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::connection::{ConnRequest, Connection};
use super::dialer::Dialer;
use super::endpoint::{CmEvent, Endpoint, EndpointBindings, Options, Role};
use super::keys::ListenerKey;
use super::listeners::{Listeners, Owner};
use super::log;
use super::peer::Close;
use super::peer_table::PeerTable;
use super::peers::Peers;
use super::resources::Resources;
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::net::{Listener, Stream};
use crate::proto::{
    AssociationKey, EndpointKey, Existing, Fault, ReleaseCause, SharedKey, Verdict, arbitrate,
};
use crate::table::av::AvTable;
use crate::wire::hello::{Features, Hello, Kind, RdmData};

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
            self.answer_requests();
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

    /// Adds an active peer that will dial with `data` in its request, without starting an attempt.
    fn add_dialling(
        &mut self,
        endpoint: EndpointKey,
        path: (Option<SocketAddr>, SocketAddr),
        data: &[u8],
    ) -> Result<AssociationKey> {
        let key = self.peers.add(endpoint, path.1.into(), self.res)?;
        if let Some(peer) = self.peers.get_mut(key) {
            let request = Hello::new(
                Kind::Request,
                peer.association().offer(Features::all()),
                data,
            );
            let deadline = self.res.reactor.now() + self.res.settings.connect_timeout;
            let owner = &self.res.endpoints[endpoint];
            peer.prepare_dial(Dialer::new(
                path,
                request,
                owner.options().clone(),
                owner.is_rdm(),
                deadline,
            ));
            peer.activate(self.res);
        }
        Ok(key)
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
        match self.add_dialling(endpoint, (from, to), data) {
            Ok(key) => _ = self.peers.with(key, |peer| peer.attempt(stream, self.res)),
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
            let accepted = peer.accept(request, data, self.res);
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
    /// If it fails, the receive queues are still the caller's to close.
    pub fn open_rdm(
        &mut self,
        bindings: EndpointBindings,
        options: Options,
        av: Arc<AvTable>,
        socket: Box<dyn Listener>,
    ) -> Result<EndpointKey> {
        // It only has to differ from the last one at this address, which a process id need not.
        let mut random = [0; 4];
        let drawn = self.res.reactor.net().random(&mut random);
        let incarnation = drawn
            .map_or(std::process::id(), |()| u32::from_ne_bytes(random))
            .max(1);
        let (name, owner) = (
            socket.local_addr()?,
            Owner::Rdm(self.res.endpoints.reserve(0)?),
        );
        let listener = self
            .listeners
            .add(socket, options.key.clone(), owner, &self.res.reactor)?;
        let role = Role::Rdm(Box::new(PeerTable::new(listener, name, incarnation, av)));
        Ok(self
            .res
            .endpoints
            .insert(Endpoint::new(bindings, options, role)))
    }

    fn table(&mut self, endpoint: EndpointKey) -> Result<&mut PeerTable> {
        self.res.endpoints[endpoint].table().ok_or(Errno::NOTCONN)
    }

    /// Finds or adds the peer for a transmit to `dest`. A new one has not started to dial.
    #[cold]
    pub(super) fn resolve(&mut self, endpoint: EndpointKey, dest: u64) -> Result<AssociationKey> {
        if let Some(key) = self.msg_peer(endpoint) {
            return Ok(key);
        }
        let firewalled = self.res.settings.firewall_addr;
        let table = self.table(endpoint)?;
        let generation = table.av().generation();
        let entry = table.av().get(dest).ok_or(Errno::INVAL)?;
        let key = match table.active(entry.addr.into()) {
            Some(key) => key,
            None if entry.firewalled => return Err(Errno::FIREWALLADDR),
            None => {
                let (from, data) = (table.source(), table.request_data(firewalled));
                self.add_dialling(endpoint, (from, entry.addr), &data.encode())?
            }
        };
        self.table(endpoint)?.add_route(dest, generation, key);
        Ok(key)
    }

    /// `addr` has left `av`. With `cleanup` its connections close, once they have delivered.
    pub fn forget(&mut self, av: &Arc<AvTable>, addr: Addr, cleanup: bool) {
        let tables = self.res.endpoints.iter_mut().filter_map(Endpoint::table);
        let mut keys = Vec::new();
        for table in tables.filter(|table| Arc::ptr_eq(table.av(), av)) {
            table.forget_losses(addr);
            keys.extend(table.active(addr).filter(|_| cleanup));
        }
        for key in keys {
            self.peers
                .with(key, |peer| peer.close(Close::AddressRemoved, self.res));
        }
    }

    /// Gives the requests that wait in the engine their verdicts.
    pub(super) fn answer_requests(&mut self) {
        while !self.res.conn_requests.is_empty() {
            for (endpoint, request) in std::mem::take(&mut self.res.conn_requests) {
                let addr = request.peer();
                if let Err(fault) = self.answer(endpoint, request) {
                    log::handshake_failed(addr, fault);
                }
            }
        }
    }

    fn answer(
        &mut self,
        endpoint: EndpointKey,
        request: ConnRequest,
    ) -> std::result::Result<(), Fault> {
        let theirs = RdmData::decode(request.data())?;
        let mut listener = request.peer();
        listener.set_port(theirs.port);
        let addr = Addr::from(listener);
        let table = self.table(endpoint)?;
        let ours = table.request_data(false);
        let is_self = (theirs.incarnation, theirs.port) == (ours.incarnation, ours.port);
        if theirs.firewalled && !is_self {
            table.av().mark_firewalled(addr);
        }
        let verdict = match is_self || table.active(addr).is_none() {
            true => None,
            false => self.judge(
                endpoint,
                (addr, theirs.incarnation),
                request.stream().local_addr()?.into(),
            )?,
        };
        let key = match verdict {
            Some((key, Verdict::Reject)) => {
                self.peers.with(key, |peer| peer.probe(self.res));
                request.reject(&theirs.encode());
                return Ok(());
            }
            Some((key, Verdict::Adopt)) => key,
            Some((key, Verdict::Replace)) => {
                tracing::info!("{addr} has restarted");
                self.peers
                    .with(key, |peer| peer.close(Close::PeerGone, self.res));
                self.peers.add(endpoint, addr, self.res)?
            }
            Some((_, Verdict::InboundOnly)) | None => self.peers.add(endpoint, addr, self.res)?,
        };
        let is_inbound_only = is_self || matches!(verdict, Some((_, Verdict::InboundOnly)));
        let response = theirs.response(ours.incarnation);
        let answered = self.peers.with(key, |peer| {
            // A C peer that read our response and our abandoned request together could take the
            // request for a restart, and drop the new connection. So it has to reject that first.
            if peer
                .connection()
                .and_then(Connection::handshaking_since)
                .is_some()
                && !request.hello().has(Features::FRAMES)
            {
                peer.defer(request, self.res);
                return Ok(());
            }
            match peer.accept(request, &response.encode(), self.res) {
                Ok((hello, proved)) => {
                    if !is_inbound_only {
                        peer.activate(self.res);
                    }
                    let identity = RdmData {
                        version: response.version,
                        ..theirs
                    };
                    peer.open(&hello, Some(identity), proved, self.res);
                }
                // Our own attempt goes on.
                Err(error) if peer.dialer().is_some() => return Err(error.into()),
                Err(error) => peer.close(Close::Fault(error.into()), self.res),
            }
            Ok(())
        });
        answered.unwrap_or(Ok(()))
    }

    /// The active peer with the connector's address, if there is one, and the verdict on a request
    /// that has come to our address `own`.
    fn judge(
        &mut self,
        endpoint: EndpointKey,
        connector: (Addr, u32),
        own: Addr,
    ) -> Result<Option<(AssociationKey, Verdict)>> {
        // It may have ended, or been answered, without our having looked.
        if let Some(key) = self.table(endpoint)?.active(connector.0) {
            self.peers.with(key, |peer| peer.read_now(self.res));
            self.answer_requests();
        }
        let active = self.table(endpoint)?.active(connector.0);
        Ok(active.and_then(|key| self.peers.get(key)).map(|peer| {
            let connection = peer.connection();
            let existing = match (
                peer.identity(),
                connection.and_then(Connection::handshaking_since),
            ) {
                (Some(identity), _) => Existing::Established(identity.incarnation),
                (None, Some(_)) => Existing::Handshaking,
                (None, None) => Existing::Connecting,
            };
            let local = connection.and_then(|connection| connection.stream().local_addr().ok());
            let is_alias = local.is_some_and(|local| Addr::from(local).ip() != own.ip());
            (peer.key(), arbitrate(existing, connector, own, is_alias))
        }))
    }
}
