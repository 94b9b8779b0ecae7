//! Makes the connections that have joined a session into lanes of its present one.

use super::connection::Connection;
use super::join;
use super::keys::Token;
use super::request::ConnRequest;
use super::resources::Resources;
use super::session::Session;
use super::striping::{Offsets, Striped, Striping};
use crate::net::Time;
use crate::proto::Association;
use crate::transport::{Bundle, Lane};

/// Further connections are considered once long payloads have come to this many bytes.
const STRIPE_FROM: u32 = 1 << 20;

/// Whether the traffic of a `connection` that we have dialled may be worth more.
#[inline(always)]
pub fn deserve_a_look(connection: &Connection, session: &Session, res: &Resources) -> bool {
    session.streams() > 1
        && session.dialled().is_some()
        && (connection.bulk() >= STRIPE_FROM || res.settings.min_streams > 1)
}

/// Borrows the parts of a link whose connection may get another lane.
pub struct Lanes<'a> {
    at: Striped<'a>,
    striping: &'a mut Option<Box<Striping>>,
    association: &'a Association,
}

impl<'a> Lanes<'a> {
    pub fn new(
        (connection, session, token): (&'a mut Connection, &'a Session, Token),
        striping: &'a mut Option<Box<Striping>>,
        association: &'a Association,
    ) -> Option<Self> {
        (connection.is_up() && session.is_resumable()).then_some(Self {
            at: Striped {
                connection,
                session,
                token,
            },
            striping,
            association,
        })
    }

    /// How much of each direction the present connection and those before it have had.
    fn offsets(&self) -> (u64, u64) {
        let log = self.association.sender().log();
        let unwritten = self.at.session.replay().pending() as u64;
        let written = log.written() + log.deferred_bytes() as u64 - unwritten;
        (written, self.association.parser().received())
    }

    /// Opens and closes lanes as the traffic asks, and returns when to look again.
    pub fn look(mut self, res: &mut Resources) -> Option<Time> {
        let (written, received) = self.offsets();
        let offsets = Offsets {
            written,
            acked: written.saturating_sub(self.at.connection.stream().unacked() as u64),
            received,
        };
        let striping = (self.striping).get_or_insert_with(|| Striping::new(self.at.session));
        striping.look(&mut self.at, offsets, res)
    }

    /// Goes on with the connections that we have dialled.
    pub fn advance(mut self, res: &mut Resources) {
        let joined = (self.striping.as_mut()).map(|it| it.advance(self.at.session, res));
        (joined.into_iter().flatten()).for_each(|lane| self.add(lane, res));
        if let Some(striping) = self.striping {
            striping.balance(&mut self.at, res);
        }
    }

    /// Answers a request to join, which has proved the session's secret and has this `serial`.
    pub fn accept(mut self, request: ConnRequest, serial: u64, res: &mut Resources) {
        let at = (&*self.at.connection, self.at.session);
        if let Some(lane) = join::answer((request, serial), at, self.at.token, res) {
            self.add(lane, res);
        }
    }

    fn add(&mut self, lane: Lane, res: &Resources) {
        let new = Bundle::new(lane.role(), self.offsets(), res.settings.stripe_size);
        let rail = self.at.session.dialled().unwrap_or(0);
        // It may have been taken out of the poller.
        if (self.at.connection.register(self.at.token, &res.reactor)).is_ok() {
            self.at.connection.add_lane(lane, (new, rail));
        }
    }
}
