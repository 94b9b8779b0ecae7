//! Endpoints in an engine, and the life of a MSG endpoint's one connection.

use std::net::SocketAddr;
use std::sync::Arc;

use super::conn::token;
use super::core::Core;
use super::listen::ConnRequest;
use super::rdm::Rdm;
use crate::error::{Errno, Result};
use crate::net::{Stream, Tuning, Watched};
use crate::proto::handshake::{self, Key};
use crate::proto::{Inbox, LinkId, Parting, Port};
use crate::table::mr::Region;
use crate::wire::hello::{Hello, Kind};

#[derive(Clone, Copy, Debug)]
pub struct EndpointId(pub(super) usize);

#[derive(Clone, Default)]
pub struct Options {
    pub tuning: Tuning,
    pub key: Option<Key>,
    /// The size of the transmit queue to each peer.
    pub tx_size: usize,
}

/// What happens to a MSG endpoint's connection, with the peer's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CmEvent<'a> {
    Connected(&'a [u8]),
    Failed(Errno, &'a [u8]),
    Shutdown,
}

pub(super) enum Role {
    Rdm(Box<Rdm>),
    Msg {
        conn: Option<LinkId>,
        notify: Box<dyn FnMut(CmEvent<'_>) + Send>,
    },
}

pub(super) struct Endpoint {
    pub port: usize,
    pub options: Options,
    pub role: Role,
}

impl Endpoint {
    pub fn is_rdm(&self) -> bool {
        matches!(self.role, Role::Rdm(_))
    }

    pub fn rdm(&mut self) -> Option<&mut Rdm> {
        match &mut self.role {
            Role::Rdm(rdm) => Some(rdm),
            Role::Msg { .. } => None,
        }
    }

    pub fn notify(&mut self, event: CmEvent<'_>) {
        if let Role::Msg { notify, .. } = &mut self.role {
            notify(event);
        }
    }
}

impl Core {
    /// Makes room for an endpoint with this many inboxes.
    pub fn reserve_endpoint(&mut self, inboxes: usize) -> Result<()> {
        self.endpoints.reserve(1)?;
        self.shared.ports.reserve(1)?;
        self.shared.inboxes.reserve(inboxes)
    }

    pub fn open_inbox(&mut self, inbox: Inbox) -> usize {
        self.shared.inboxes.insert(inbox)
    }

    pub fn inbox(&mut self, inbox: usize) -> &mut Inbox {
        &mut self.shared.inboxes[inbox]
    }

    /// For an inbox that no endpoint uses. An endpoint closes those that are not shared itself.
    pub fn close_inbox(&mut self, inbox: usize) {
        self.shared.remove_inbox(inbox);
    }

    pub fn port(&mut self, endpoint: EndpointId) -> &mut Port {
        &mut self.shared.ports[self.endpoints[endpoint.0].port]
    }

    pub(super) fn add_endpoint(&mut self, port: Port, options: Options, role: Role) -> EndpointId {
        let port = self.shared.ports.insert(port);
        EndpointId(self.endpoints.insert(Endpoint {
            port,
            options,
            role,
        }))
    }

    /// `notify` is called under the engine's lock.
    pub fn open_msg(
        &mut self,
        port: Port,
        options: Options,
        notify: impl FnMut(CmEvent<'_>) + Send + 'static,
    ) -> EndpointId {
        let notify = Box::new(notify);
        self.add_endpoint(port, options, Role::Msg { conn: None, notify })
    }

    /// Without memory for it, the application hears that connecting has failed.
    fn add_msg_conn(
        &mut self,
        EndpointId(endpoint): EndpointId,
        peer: SocketAddr,
    ) -> Option<LinkId> {
        let added = self.add_conn(endpoint, peer.into());
        match (added, &mut self.endpoints[endpoint].role) {
            (Ok(id), Role::Msg { conn, .. }) => *conn = Some(id),
            (Err(error), Role::Msg { notify, .. }) => notify(CmEvent::Failed(error, &[])),
            (_, Role::Rdm(_)) => {}
        }
        added.ok()
    }

    /// `stream` is the first attempt. Any later one comes from `from`.
    pub fn connect(
        &mut self,
        endpoint: EndpointId,
        stream: std::io::Result<Box<dyn Stream>>,
        from: Option<SocketAddr>,
        to: SocketAddr,
        data: &[u8],
    ) {
        if let Some(id) = self.add_msg_conn(endpoint, to) {
            self.prepare_dial(id, from, to, data);
            self.attempt(id, stream);
        }
    }

    /// If the peer has gone meanwhile, that comes as an event too.
    pub fn accept(&mut self, endpoint: EndpointId, request: ConnRequest, data: &[u8]) {
        let Some(id) = self.add_msg_conn(endpoint, request.peer) else {
            return;
        };
        let responded = self.respond(id, request.stream, &request.hello, data);
        self.endpoints[endpoint.0].notify(CmEvent::Connected(&[]));
        match responded {
            Ok(()) => self.open(id, &request.hello, false, request.key),
            Err(error) => self.close_conn(id, error.into()),
        }
    }

    /// Accepts `request`, and makes `stream` the connection's.
    pub(super) fn respond(
        &mut self,
        id: LinkId,
        stream: Box<dyn Stream>,
        request: &Hello,
        data: &[u8],
    ) -> std::io::Result<()> {
        if let Some(conn) = self.conns.get_mut(id)
            && let Some(endpoint) = conn.endpoint
        {
            let offer = conn.link.offer(request.extension.features);
            let mut stream = Watched::new(stream, &self.net, token(id).into())?;
            stream.tune(self.endpoints[endpoint].options.tuning);
            handshake::send(&mut *stream, &Hello::new(Kind::Response, offer, data))?;
            conn.set_stream(Some(stream));
        }
        Ok(())
    }

    /// The socket of a MSG endpoint.
    pub fn stream(&mut self, endpoint: EndpointId) -> Option<&dyn Stream> {
        let Role::Msg { conn, .. } = self.endpoints[endpoint.0].role else {
            return None;
        };
        self.conns.get_mut(conn?)?.stream.as_deref()
    }

    pub fn shutdown(&mut self, endpoint: EndpointId) {
        if let Role::Msg { conn: Some(id), .. } = self.endpoints[endpoint.0].role {
            self.orphan(id, Parting::Close);
            self.disconnected(endpoint.0, None, &[]);
        }
    }

    /// A MSG endpoint has lost its connection, or with a `failure` has never had it.
    pub(super) fn disconnected(&mut self, endpoint: usize, failure: Option<Errno>, data: &[u8]) {
        let endpoint = &mut self.endpoints[endpoint];
        if let Role::Msg { conn, notify } = &mut endpoint.role
            && conn.take().is_some()
        {
            let inbox = self.shared.ports[endpoint.port].rx[0].inbox;
            if !self.shared.inboxes[inbox].shared {
                self.shared.end_inbox(inbox);
            }
            notify(failure.map_or(CmEvent::Shutdown, |error| CmEvent::Failed(error, data)));
        }
    }

    pub(super) fn conns_of(&self, endpoint: EndpointId) -> Vec<LinkId> {
        match &self.endpoints[endpoint.0].role {
            Role::Msg { conn, .. } => conn.iter().copied().collect(),
            Role::Rdm(rdm) => rdm.conns.iter().copied().collect(),
        }
    }

    /// Drops the endpoint's operations silently. A shared context still hears of its receives.
    pub fn close_endpoint(&mut self, endpoint: EndpointId) {
        let (port, conns) = (self.endpoints[endpoint.0].port, self.conns_of(endpoint));
        self.shared.ports[port].tx.fill(Default::default());
        for index in 0..self.shared.ports[port].rx.len() {
            let inbox = self.shared.ports[port].rx[index].inbox;
            let only = self.shared.inboxes[inbox].shared.then_some(port);
            self.shared.abandon_receives(inbox, only);
        }
        if let Role::Rdm(rdm) = &self.endpoints[endpoint.0].role {
            self.close_listener(rdm.listener);
        }
        conns
            .into_iter()
            .for_each(|id| self.orphan(id, Parting::Close));
        self.endpoints.remove(endpoint.0);
        self.shared.remove_port(port);
    }

    /// Closes one transmit context of a scalable endpoint.
    pub fn close_tx(&mut self, endpoint: EndpointId, index: u8) {
        self.port(endpoint).tx[usize::from(index)] = Default::default();
        for id in self.conns_of(endpoint) {
            self.flush(id);
            if let Some(Err(error)) = self
                .conns
                .get_mut(id)
                .map(|conn| conn.link.abandon(index, &mut self.shared))
            {
                self.close_conn(id, error.into());
            }
            self.flush(id);
        }
    }

    /// Closes one receive context of a scalable endpoint. Messages still collect in its inbox.
    pub fn close_rx(&mut self, endpoint: EndpointId, index: u8) {
        let rx = &mut self.port(endpoint).rx[usize::from(index)];
        rx.binding = Default::default();
        let inbox = rx.inbox;
        self.shared.abandon_receives(inbox, None);
    }

    /// Cancels a transmit that has not started, and tells whether there was one.
    pub fn cancel_transmit(&mut self, endpoint: EndpointId, index: u8, context: usize) -> bool {
        // Only what is held can be in a batch.
        for &id in &self.held {
            if let Some(conn) = self.conns.get_mut(id) {
                conn.link.unbatch(&mut self.shared);
            }
        }
        let is_own = |id| {
            self.conns
                .get(id)
                .is_some_and(|conn| conn.endpoint == Some(endpoint.0))
        };
        let Some((id, key)) = self.shared.find_unstarted((index, context), is_own) else {
            return false;
        };
        if let Some(conn) = self.conns.get_mut(id) {
            conn.link.cancel(key, &mut self.shared);
        }
        // It may have been in the way of others.
        self.flush(id);
        true
    }

    pub fn cancel_receive(&mut self, inbox: usize, context: usize) -> bool {
        self.shared.cancel_receive(inbox, context)
    }

    /// Ends all use of a region that has left the table.
    pub fn release_region(&mut self, region: &Arc<Region>) {
        for id in self.conns.select(|_| true) {
            let conn = self.conns.get_mut(id);
            if let Some(Err(fault)) =
                conn.map(|conn| conn.link.release_region(region, &mut self.shared))
            {
                self.close_conn(id, fault);
            }
        }
    }
}
