//! How a further connection joins a session, on both sides.

use std::sync::Arc;

use super::connection::Connection;
use super::keys::Token;
use super::request::ConnRequest;
use super::resources::Resources;
use super::session::Session;
use super::trust::Trust;
use crate::error::Errno;
use crate::net::{Event, Time};
use crate::proto::Fault;
use crate::transport::{Lane, Role};
use crate::wire::hello::{Extension, Hello, Kind};
use crate::wire::session::Resumption;

/// Beyond the lanes that settings ask for, an engine has at most this many.
const ENGINE_LANES: usize = 64;

/// Whether the engine can afford a lane that only speed asks for.
pub fn is_affordable(res: &Resources) -> bool {
    Arc::strong_count(&res.lanes) <= ENGINE_LANES.max(2 * usize::from(res.settings.streams))
}

/// A connection that we have dialled, until its request has been answered.
pub struct Join {
    connection: Connection,
    rail: u8,
    serial: u64,
    since: Time,
    census: Arc<()>,
}

impl Join {
    pub fn start(
        session: &Session,
        rail: u8,
        token: Token,
        res: &mut Resources,
    ) -> Result<Self, Fault> {
        let (route, serial) = (session.route(), res.next_serial());
        let stream = route.dial(rail, &res.reactor)?;
        if !res.reactor.net().can_spare(stream.descriptor()) {
            return Err(Errno(libc::EMFILE).into());
        }
        let data = session.key().sign(serial, 0, Resumption::JOIN).encode();
        let request = Hello::new(Kind::Join, Extension::default(), &data);
        let trust = Trust::of(&route.options);
        let mut connection = Connection::dialled(stream, request, trust, &res.reactor)?;
        connection.register(token, &res.reactor)?;
        Ok(Self {
            connection,
            rail,
            serial,
            since: res.reactor.now(),
            census: res.lanes.clone(),
        })
    }

    pub fn rail(&self) -> u8 {
        self.rail
    }

    pub fn since(&self) -> Time {
        self.since
    }

    /// Whether the peer's host has taken the connection.
    pub fn is_taken(&self) -> bool {
        !self.connection.is_connecting()
    }

    pub fn is_for(&self, event: &Event) -> bool {
        self.connection.is_for(event)
    }

    /// Takes the handshake as far as it can go, and returns whether the peer has accepted.
    pub fn advance(&mut self, session: &Session, res: &Resources) -> Result<bool, Fault> {
        match self.connection.handshake(&res.reactor)? {
            None => Ok(false),
            Some(response) if response.kind == Kind::Response => {
                (session.key()).verify(&Resumption::decode(&response.payload)?, self.serial)?;
                (self.connection.stream()).tune(session.route().options.tuning);
                Ok(true)
            }
            Some(_) => Err(Errno::CONNREFUSED.into()),
        }
    }

    pub fn into_lane(self) -> Option<Lane> {
        (self.connection).into_lane(Role::Dialler, self.rail, self.census)
    }
}

/// Checks that a request to join has proved the session's secret.
pub fn verify(session: &Session, theirs: &Resumption) -> Result<(), Fault> {
    Ok(session.key().verify(theirs, Resumption::JOIN)?)
}

/// Answers such a request, which has this `serial`, if the peer has dialled the `connection` too.
pub fn answer(
    (request, serial): (ConnRequest, u64),
    (connection, session): (&Connection, &Session),
    token: Token,
    res: &mut Resources,
) -> Option<Lane> {
    // One of them may be the first connection, which is about to close.
    let others = connection.streams().saturating_sub(1);
    let asked_for = usize::from(res.settings.min_streams.max(session.route().rails()));
    if session.dialled().is_some()
        || session.streams() == 1
        || others > usize::from(session.streams())
        || (others >= asked_for && !is_affordable(res))
        || !res.reactor.net().can_spare(request.stream().descriptor())
    {
        request.reject(&[]);
        return None;
    }
    let data = session.key().sign(res.next_serial(), 0, serial).encode();
    let response = Hello::new(Kind::Response, Extension::default(), &data);
    request.stream().tune(session.route().options.tuning);
    let (joined, _) = Connection::answer(request, &response, token, &res.reactor).ok()?;
    joined.into_lane(Role::Acceptor, 0, res.lanes.clone())
}
