//! How an RDM endpoint answers a request: who has sent it, and what becomes of an earlier association.

use std::net::SocketAddr;

use super::peer::{Close, Peer};
use super::peer_table::PeerTable;
use super::peers::Peers;
use super::rdm::Rdm;
use super::request::ConnRequest;
use super::resources::{Resources, Task};
use super::route::{Reach, Route};
use super::session::Session;
use super::{join, log};
use crate::addr::Addr;
use crate::error::Errno;
use crate::proto::{
    AssociationKey, Claim, EndpointKey, Fault, Names, SessionKey, Side, Verdict, arbitrate,
};
use crate::wire::hello::{Features, Kind, RdmData};
use crate::wire::session::{Introduction, Resumption, Token};

/// What a request leads to.
enum Place {
    /// The peer that has been dialling.
    Adopted(AssociationKey),
    /// A new peer with this name, which may carry the requester's operations only.
    New(Addr, bool),
    Nowhere,
    /// A task has come up that goes first.
    Later,
}

/// Borrows the parts of an engine that it needs.
pub struct Acceptor<'a> {
    peers: &'a mut Peers,
    res: &'a mut Resources,
    endpoint: EndpointKey,
}

impl<'a> Acceptor<'a> {
    pub fn new(peers: &'a mut Peers, res: &'a mut Resources, endpoint: EndpointKey) -> Self {
        Self {
            peers,
            res,
            endpoint,
        }
    }

    fn table(&mut self) -> Result<&mut PeerTable, Errno> {
        (self.res.endpoints[self.endpoint].table()).ok_or(Errno::NOTCONN)
    }

    pub fn answer(mut self, request: ConnRequest) {
        let addr = request.peer();
        let answered = match request.hello().kind {
            Kind::Resume | Kind::Join => self.resume_or_join(request),
            _ => self.open(request),
        };
        if let Err(fault) = answered {
            log::handshake_failed(addr, fault);
        }
    }

    fn resume_or_join(&mut self, request: ConnRequest) -> Result<(), Fault> {
        let theirs = Resumption::decode(request.data())?;
        let key = self.table()?.find_token(&theirs.handle);
        let peer = key.and_then(|key| self.peers.get(key));
        let Some((key, session)) = key.zip(peer.and_then(|peer| peer.link().session())) else {
            request.reject(&[]);
            return Ok(());
        };
        if request.hello().kind == Kind::Join {
            join::verify(session, &theirs)?;
            (self.peers).with(key, |peer| peer.join(request, theirs.serial, self.res));
            return Ok(());
        }
        session.key().verify(&theirs, 0)?;
        let claim = (theirs.serial, theirs.received);
        // Our own attempt may have been answered, and have bytes that our kernel has acknowledged.
        (self.peers).with(key, |peer| peer.read_now(self.res));
        (self.peers).with(key, |peer| peer.resume(request, claim, self.res));
        Ok(())
    }

    fn open(&mut self, request: ConnRequest) -> Result<(), Fault> {
        let theirs = RdmData::decode(request.data())?;
        let table = self.table()?;
        let (ours, identity) = (table.request_data(false), table.identity());
        let introduction = identity.and(request.hello().introduction());
        let session = introduction.map(|peer| (SessionKey::new(peer.secret, Side::Acceptor), peer));
        // Our response has been lost with its connection, so this request is the same one again.
        if let Some((session, peer)) = &session
            && let Some(key) = table.find_token(&session.handle())
        {
            let claim = (peer.serial, 0);
            (self.peers).with(key, |peer| peer.resume(request, claim, self.res));
            return Ok(());
        }
        let is_self = (theirs.incarnation, theirs.port) == (ours.incarnation, ours.port);
        let claim = Claim {
            names: self.names(&request, (theirs.port, introduction), is_self)?,
            incarnation: theirs.incarnation,
            introduced: introduction.as_ref().zip(identity.map(|own| own.id())),
        };
        let place = match is_self {
            true => Place::New(claim.names.claimed, true),
            false => self.place(claim, &request)?,
        };
        let (key, is_inbound_only) = match place {
            Place::Adopted(key) => (key, false),
            Place::New(name, is_inbound_only) => {
                let key = self.peers.add(self.endpoint, name, self.res)?;
                (key, is_inbound_only)
            }
            Place::Later => {
                self.res.tasks.push(Task::Answer(self.endpoint, request));
                return Ok(());
            }
            Place::Nowhere => {
                request.reject(&theirs.encode());
                return Ok(());
            }
        };
        let name = self.peers.get(key).ok_or(Fault::Closed)?.addr();
        if theirs.firewalled && !is_self {
            self.table()?.av().mark_firewalled(name);
        }
        let is_from_card = |card: &SocketAddr| card.ip() == claim.names.source.ip();
        let is_direct =
            claim.names.is_direct() || request.hello().paths().cards.iter().any(is_from_card);
        let reach = match claim.names.claimed == name && !is_direct {
            _ if theirs.firewalled => Reach::Never,
            false if name != claim.names.source || is_direct => Reach::Sure,
            _ => Reach::Unsure,
        };
        let session = session.and_then(|(key, _)| self.session(key, (name, reach), claim.names));
        self.accept(key, request, (theirs, session), is_inbound_only)?;
        if let Some(peer) = introduction.filter(|_| !claim.names.is_direct() && !is_inbound_only) {
            self.remember_names(key, (name, claim.names), &peer)?;
        }
        Ok(())
    }

    /// A peer without an introduction is known by its packets.
    fn names(
        &mut self,
        request: &ConnRequest,
        (port, introduction): (u16, Option<Introduction>),
        is_self: bool,
    ) -> Result<Names, Fault> {
        let (source, mut own) = (request.peer(), self.table()?.name());
        let mut claim = introduction.map_or(source, |peer| peer.name);
        claim.set_port(port);
        if port == own.port() && own.ip().is_unspecified() {
            own = request.stream().local_addr()?;
        }
        Ok(Names::new(claim, source, (!is_self).then_some(own.into())))
    }

    /// Takes the first of the requester's names that no other endpoint has.
    fn place(&mut self, claim: Claim<'_>, request: &ConnRequest) -> Result<Place, Fault> {
        let av = self.table()?.av().clone();
        let candidates = claim.names.candidates(|name| av.find(name).is_some());
        let names = [self.dialled_as(claim)?].into_iter().chain(candidates);
        for name in names.flatten() {
            // What it has sent before we removed its address must arrive first.
            if let Some(key) = self.table()?.draining(name)
                && let verdict = self.judge(key, claim, request)?
                && let Some(link) = self.peers.get_mut(key).map(Peer::link_mut)
                && (link.identity()).map_or(verdict == Verdict::Reject, |known| {
                    known.incarnation == claim.incarnation
                })
            {
                link.probe(self.res);
                break;
            }
            // Its holder may have ended, or been answered, without our having looked.
            if let Some(key) = self.table()?.active(name) {
                let tasks = self.res.tasks.len();
                self.peers.with(key, |peer| peer.read_now(self.res));
                if self.res.tasks.len() > tasks {
                    return Ok(Place::Later);
                }
            }
            let Some(key) = self.table()?.active(name) else {
                return Ok(Place::New(name, false));
            };
            let verdict = self.judge(key, claim, request)?;
            let Some(link) = self.peers.get_mut(key).map(Peer::link_mut) else {
                break;
            };
            let is_alive = match verdict {
                Verdict::Adopt => return Ok(Place::Adopted(key)),
                Verdict::InboundOnly => return Ok(Place::New(name, true)),
                Verdict::Reject => {
                    link.probe(self.res);
                    None
                }
                Verdict::Contest => {
                    link.is_alive(claim.incarnation, claim.names.source.ip(), self.res)
                }
                Verdict::Taken => Some(true),
                Verdict::Replace => Some(false),
            };
            if is_alive == Some(false) {
                tracing::info!("{name} has restarted");
                Rdm::new(self.peers, self.res).succeed(key);
                let heir = self.table()?.active(name);
                return Ok(heir.map_or(Place::New(name, false), Place::Adopted));
            } else if is_alive.is_none() {
                break;
            }
        }
        Ok(Place::Nowhere)
    }

    /// The name under which we have reached the same endpoint, on the host that it now comes from.
    fn dialled_as(&mut self, claim: Claim<'_>) -> Result<Option<Addr>, Errno> {
        let Some((theirs, _)) = claim.introduced.filter(|_| !claim.names.is_direct()) else {
            return Ok(None);
        };
        let key = self.table()?.find_token(&theirs.id);
        let peer = key.and_then(|key| self.peers.get(key)).filter(|peer| {
            let host = peer.link().session().map(Session::host);
            peer.is_active() && host == Some(claim.names.source.ip())
        });
        Ok(peer.map(Peer::addr))
    }

    /// The verdict on a request for the name of the peer `key`.
    fn judge(
        &self,
        key: AssociationKey,
        claim: Claim<'_>,
        request: &ConnRequest,
    ) -> Result<Verdict, Fault> {
        let peer = self.peers.get(key).ok_or(Fault::Closed)?;
        let own = Addr::from(request.stream().local_addr()?);
        let local = (peer.connection()).and_then(|all| all.stream().local_addr().ok());
        let is_alias = local.is_some_and(|local| Addr::from(local).ip() != own.ip());
        let existing = peer.link().existing(self.res.reactor.now());
        Ok(arbitrate(existing, claim, own, is_alias))
    }

    fn session(
        &mut self,
        key: SessionKey,
        (name, reach): (Addr, Reach),
        names: Names,
    ) -> Option<Box<Session>> {
        let options = self.res.endpoints[self.endpoint].options().clone();
        let table = self.table().ok()?;
        let route = Route::new(table.source(), name.into(), options, reach);
        let mut own = table.introduction(name)?;
        // With the ticket, whoever merely claims the name could pose as us to its real holder.
        if name.ip() != names.source.ip() {
            own.ticket = Token::default();
        }
        Some(Session::new(key, own, route, names.source.ip()))
    }

    fn accept(
        &mut self,
        key: AssociationKey,
        request: ConnRequest,
        (theirs, session): (RdmData, Option<Box<Session>>),
        is_inbound_only: bool,
    ) -> Result<(), Fault> {
        let response = self.table()?.response_data(theirs);
        let answered = self.peers.with(key, |peer| {
            // A C peer that read our response and our abandoned request together could take the
            // request for a restart, and drop the new connection. So it has to reject that first.
            if peer.link().handshaking_since().is_some() && !request.hello().has(Features::FRAMES) {
                peer.link_mut().defer(request, self.res);
                return Ok(());
            }
            match peer.accept(request, (&response.encode(), session), self.res) {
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
                // It has never been the peer, so no receive may fail with it.
                Err(_) => peer.close(Close::Fault(Errno::CANCELED.into()), self.res),
            }
            Ok(())
        });
        answered.unwrap_or(Ok(()))
    }

    /// Lets a peer behind NAT be renamed, once it is clear how the application knows it.
    fn remember_names(
        &mut self,
        key: AssociationKey,
        (name, names): (Addr, Names),
        peer: &Introduction,
    ) -> Result<(), Errno> {
        if self.peers.get(key).is_none() {
            return Ok(());
        }
        let table = self.table()?;
        table.add_token(peer.id, key);
        if table.av().find(name).is_none() {
            let is_claimed = name == names.claimed;
            table.add_unsettled(
                key,
                if is_claimed {
                    names.observed
                } else {
                    names.claimed
                },
            );
            if !self.res.unsettled.contains(&self.endpoint) {
                self.res.unsettled.push(self.endpoint);
            }
        }
        Ok(())
    }
}
