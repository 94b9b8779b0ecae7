//! RDM endpoints: one connection to each peer, made by whichever side sends first.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::HashMap;

use super::core::Core;
use super::endpoint::{EndpointId, Options, Role};
use super::listen::{ConnRequest, Host, ListenerId, log_failure};
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::net::Listener;
use crate::proto::{Fault, LinkId, Port};
use crate::table::av::AvTable;
use crate::wire::hello::{Features, RdmData};

pub(super) struct Rdm {
    pub listener: ListenerId,
    name: SocketAddr,
    incarnation: u32,
    av: Arc<AvTable>,
    peers: HashMap<Addr, LinkId>,
    /// Also those that are closing, or that carry the peer's operations only.
    pub conns: BTreeSet<LinkId>,
    /// Connections by index in the address vector, each with the generation in which that was so.
    routes: HashMap<u64, (u64, LinkId)>,
    /// The last of those that was used: its index, its generation and its connection.
    last_route: Option<(u64, u64, LinkId)>,
    /// How often each peer in the address vector has been lost, and how the last time.
    pub losses: HashMap<Addr, (u64, Errno)>,
}

impl Rdm {
    /// Makes room for the connection to be attached, too.
    pub fn add_conn(&mut self, id: LinkId) -> Result<()> {
        self.peers.try_reserve(1)?;
        self.conns.insert(id);
        Ok(())
    }
}

/// What to do with a request.
enum Verdict {
    /// It becomes the connection to the peer, and takes over the queue of our own attempt.
    Accept(Option<LinkId>),
    /// It carries the peer's operations only.
    AcceptAside,
    Reject,
}

impl Core {
    /// If it fails, the port's inboxes are still the caller's to close.
    pub fn open_rdm(
        &mut self,
        port: Port,
        options: Options,
        av: Arc<AvTable>,
        socket: Box<dyn Listener>,
    ) -> Result<EndpointId> {
        let mut random = [0; 4];
        // It only has to differ from the last one at this address, which a process id need not.
        let incarnation = self
            .net
            .random(&mut random)
            .map_or(std::process::id(), |()| u32::from_ne_bytes(random));
        let rdm = Rdm {
            name: socket.local_addr()?,
            listener: self.add_listener(
                socket,
                options.key.clone(),
                Host::Rdm(self.endpoints.vacant_key()),
            )?,
            incarnation: incarnation.max(1),
            av,
            peers: HashMap::default(),
            conns: BTreeSet::new(),
            routes: HashMap::default(),
            last_route: None,
            losses: HashMap::default(),
        };
        Ok(self.add_endpoint(port, options, Role::Rdm(Box::new(rdm))))
    }

    fn rdm(&mut self, endpoint: usize) -> Option<&mut Rdm> {
        self.endpoints[endpoint].rdm()
    }

    /// The connection for a transmit to `dest`. A new one has not started to dial.
    #[inline(always)]
    pub(super) fn route(&mut self, endpoint: usize, dest: u64) -> Result<LinkId> {
        let rdm = match &mut self.endpoints[endpoint].role {
            Role::Rdm(rdm) => rdm,
            Role::Msg { conn, .. } => return conn.ok_or(Errno::NOTCONN),
        };
        let generation = rdm.av.generation();
        if rdm.last_route.is_none_or(|(index, ..)| index != dest) {
            rdm.last_route = rdm.routes.get(&dest).map(|&(then, id)| (dest, then, id));
        }
        match rdm.last_route {
            Some((_, then, id))
                if then == generation && self.conns.get(id).is_some_and(|conn| conn.attached) =>
            {
                Ok(id)
            }
            _ => self.find_route(endpoint, dest, generation),
        }
    }

    #[cold]
    fn find_route(&mut self, endpoint: usize, dest: u64, generation: u64) -> Result<LinkId> {
        let firewalled = self.shared.settings.firewall_addr;
        let rdm = self.rdm(endpoint).ok_or(Errno::INVAL)?;
        let entry = rdm.av.get(dest).ok_or(Errno::INVAL)?;
        let id = match rdm.peers.get(&entry.addr.into()) {
            Some(&id) => id,
            None if entry.firewalled => return Err(Errno::FIREWALLADDR),
            None => {
                let data = RdmData {
                    version: RdmData::VERSION,
                    firewalled,
                    port: rdm.name.port(),
                    incarnation: rdm.incarnation,
                };
                // The peer knows us by the address that we connect from.
                let mut from = rdm.name;
                from.set_port(0);
                let id = self.add_conn(endpoint, entry.addr.into())?;
                self.prepare_dial(
                    id,
                    (!from.ip().is_unspecified()).then_some(from),
                    entry.addr,
                    &data.encode(),
                );
                self.attach(endpoint, id);
                id
            }
        };
        let rdm = self.rdm(endpoint).ok_or(Errno::INVAL)?;
        rdm.last_route = Some((dest, generation, id));
        if rdm.routes.try_reserve(1).is_ok() {
            rdm.routes.insert(dest, (generation, id));
        }
        Ok(id)
    }

    fn attach(&mut self, endpoint: usize, id: LinkId) {
        if let (Some(conn), Role::Rdm(rdm)) =
            (self.conns.get_mut(id), &mut self.endpoints[endpoint].role)
        {
            conn.attached = true;
            rdm.peers.insert(conn.link.peer(), id);
        }
    }

    /// Makes the next transmit to the peer dial afresh.
    pub(super) fn detach(&mut self, id: LinkId, loss: Option<Errno>) {
        if let Some(conn) = self.conns.get_mut(id)
            && std::mem::take(&mut conn.attached)
            && let Some(Role::Rdm(rdm)) = conn.endpoint.map(|key| &mut self.endpoints[key].role)
        {
            let peer = conn.link.peer();
            rdm.peers.remove(&peer);
            if conn.firewalled {
                // It may have been inserted since it connected.
                rdm.av.mark_firewalled(peer);
            }
            if let Some(error) = loss.filter(|_| rdm.av.find(peer).is_some())
                && rdm.losses.try_reserve(1).is_ok()
            {
                let record = rdm.losses.entry(peer).or_insert((0, error));
                *record = (record.0 + 1, error);
            }
        }
    }

    /// `peer` has left `av`. With `cleanup` its connections close, once they have delivered.
    pub fn forget(&mut self, av: &Arc<AvTable>, peer: Addr, cleanup: bool) {
        let mut conns = Vec::new();
        for endpoint in self.endpoints.values_mut() {
            if let Role::Rdm(rdm) = &mut endpoint.role
                && Arc::ptr_eq(&rdm.av, av)
            {
                rdm.losses.remove(&peer);
                conns.extend(rdm.peers.get(&peer).filter(|_| cleanup));
            }
        }
        conns.into_iter().for_each(|id| self.end(id));
    }

    pub(super) fn on_rdm_request(&mut self, endpoint: usize, request: ConnRequest) {
        let source = request.peer;
        if let Err(fault) = self.answer(endpoint, request) {
            log_failure(source, fault);
        }
    }

    fn answer(&mut self, endpoint: usize, request: ConnRequest) -> std::result::Result<(), Fault> {
        let data = RdmData::decode(request.data())?;
        let peer = Addr::from(SocketAddr::new(request.peer.ip(), data.port));
        let rdm = self.rdm(endpoint).ok_or(Errno::INVAL)?;
        let response = data.response(rdm.incarnation);
        let is_self = data.incarnation == rdm.incarnation && data.port == rdm.name.port();
        if data.firewalled && !is_self {
            rdm.av.mark_firewalled(peer);
        }
        let verdict = match is_self {
            true => Verdict::AcceptAside,
            false => self.judge(
                endpoint,
                peer,
                request.stream.local_addr()?.into(),
                data.incarnation,
            ),
        };
        let id = match verdict {
            Verdict::Reject => {
                request.reject(&data.encode());
                return Ok(());
            }
            Verdict::Accept(Some(id)) => id,
            Verdict::Accept(None) | Verdict::AcceptAside => self.add_conn(endpoint, peer)?,
        };
        // A C peer that read our response and our abandoned request together could take the request
        // for a restart, and drop the new connection. So it has to reject that first.
        if let Some(dial) = self.conns.get_mut(id).and_then(|conn| conn.dial.as_mut())
            && dial.is_connected()
            && !request.hello.has(Features::FRAMES)
        {
            dial.rival = Some(request);
            self.probe(id);
            return Ok(());
        }
        let responded = self.respond(id, request.stream, &request.hello, &response.encode());
        match (responded, verdict) {
            // Our own attempt goes on.
            (Err(error), Verdict::Accept(Some(_))) => return Err(error.into()),
            (Err(error), _) => self.close_conn(id, error.into()),
            (Ok(()), Verdict::Accept(None)) => self.attach(endpoint, id),
            (Ok(()), _) => {}
        }
        if let Some(conn) = self.conns.get_mut(id) {
            (conn.incarnation, conn.firewalled) = (data.incarnation, data.firewalled);
        }
        self.open(
            id,
            &request.hello,
            response.version == RdmData::NEGOTIATED,
            request.key,
        );
        Ok(())
    }

    /// Both sides come to the same verdict: of crossed connections, the higher address's survives.
    fn judge(&mut self, endpoint: usize, peer: Addr, own: Addr, incarnation: u32) -> Verdict {
        let existing = |core: &mut Self| core.rdm(endpoint)?.peers.get(&peer).copied();
        // It may have ended, or been answered, without our having looked.
        if let Some(id) = existing(self) {
            self.read_now(id);
        }
        let Some((id, conn)) = existing(self).and_then(|id| Some((id, self.conns.get_mut(id)?)))
        else {
            return Verdict::Accept(None);
        };
        // On a wildcard listener, the peer may know us by two addresses and take them for two peers.
        let local = conn
            .stream
            .as_ref()
            .and_then(|stream| stream.local_addr().ok());
        let alias = local.is_some_and(|local| Addr::from(local).ip() != own.ip());
        match &conn.dial {
            Some(dial) if !dial.is_connected() => Verdict::Accept(Some(id)),
            None if conn.incarnation != incarnation && conn.incarnation != 0 => {
                tracing::info!("{peer} has restarted");
                self.retire(id);
                Verdict::Accept(None)
            }
            _ if alias => Verdict::AcceptAside,
            Some(_) if peer > own => Verdict::Accept(Some(id)),
            _ => {
                self.probe(id);
                Verdict::Reject
            }
        }
    }
}
