//! What lets the stream of an association outlive its connections, if both ends have the extensions.

use std::net::{IpAddr, SocketAddr};

use super::route::Route;
use crate::mem::Pool;
use crate::net::{Stream, Time};
use crate::proto::{Replay, SessionKey, Side};
use crate::wire::Violation;
use crate::wire::hello::{Extension, Hello, Kind, RdmData};
use crate::wire::session::{Introduction, Paths, Resumption};

pub struct Session {
    key: SessionKey,
    route: Route,
    /// What we say about ourselves, with the serial of our last message.
    own: Introduction,
    /// The same for the peer, once the first handshake is over.
    peer: Option<Introduction>,
    /// Where its packets come from.
    host: IpAddr,
    /// What our first response has said, if we have accepted. It may be lost, and is then repeated.
    response: Option<(Extension, RdmData)>,
    replay: Replay,
    /// How much of our stream the peer had when the last connection ended or began.
    acked: u64,
    /// Since when that has not grown although there was more.
    stuck_since: Option<Time>,
    /// The most connections that both sides take.
    streams: u8,
    /// The rail of the present connection, if we have dialled that.
    dialled: Option<u8>,
    /// The peer lacks nothing that cannot be sent again.
    is_whole: bool,
    is_over: bool,
    /// The application has been told that completed operations are lost.
    has_reported: bool,
}

impl Session {
    /// The name in our `own` introduction may be a wildcard.
    pub fn new(key: SessionKey, own: Introduction, route: Route, host: IpAddr) -> Box<Self> {
        Box::new(Self {
            key,
            route,
            own,
            peer: None,
            host,
            response: None,
            replay: Replay::default(),
            acked: 0,
            stuck_since: None,
            streams: 1,
            dialled: None,
            is_whole: true,
            is_over: false,
            has_reported: false,
        })
    }

    pub fn key(&self) -> &SessionKey {
        &self.key
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    /// The application knows the peer by this address.
    pub fn reroute(&mut self, to: SocketAddr) {
        self.route.to = to;
    }

    pub fn peer(&self) -> Option<&Introduction> {
        self.peer.as_ref()
    }

    pub fn host(&self) -> IpAddr {
        self.host
    }

    #[inline(always)]
    pub fn streams(&self) -> u8 {
        self.streams
    }

    #[inline(always)]
    pub fn dialled(&self) -> Option<u8> {
        self.dialled
    }

    pub fn set_dialled(&mut self, rail: Option<u8>) {
        self.dialled = rail;
    }

    pub fn acked(&self) -> u64 {
        self.acked
    }

    #[inline(always)]
    pub fn replay(&self) -> &Replay {
        &self.replay
    }

    #[inline(always)]
    pub fn replay_mut(&mut self) -> &mut Replay {
        &mut self.replay
    }

    pub fn is_resumable(&self) -> bool {
        self.peer.is_some() && !self.is_over
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn has_reported(&self) -> bool {
        self.has_reported
    }

    pub fn set_reported(&mut self) {
        self.has_reported = true;
    }

    /// It will not be resumed.
    pub fn end(&mut self, pool: &mut Pool) {
        self.replay.clear(pool);
        self.is_over = true;
    }

    /// Our `first` request with our introduction, or one to resume after we have `received` so much.
    pub fn request(
        &mut self,
        first: &Hello,
        serial: u64,
        received: u64,
        stream: &dyn Stream,
    ) -> Hello {
        self.own.serial = serial;
        if self.peer.is_none() {
            return self.introduce(
                Kind::Request,
                first.extension,
                first.payload.to_vec(),
                stream,
            );
        }
        let data = self.key.sign(serial, received, 0).encode();
        match self.response {
            Some((terms, own)) => {
                self.introduce(Kind::Resume, terms, [data, own.encode()].concat(), stream)
            }
            None => Hello::new(Kind::Resume, Extension::default(), &data),
        }
    }

    /// Sets what our first response says.
    pub fn set_response(&mut self, terms: Extension, own: RdmData) {
        self.response = Some((terms, own));
    }

    /// That response, as often as it is asked for.
    pub fn first_response(&mut self, serial: u64, stream: &dyn Stream) -> Option<Hello> {
        self.own.serial = serial;
        let (terms, own) = self.response?;
        Some(self.introduce(Kind::Response, terms, own.encode(), stream))
    }

    /// The response that `answers` a request to resume.
    pub fn response(&mut self, serial: u64, received: u64, answers: u64) -> Hello {
        self.own.serial = serial;
        let data = self.key.sign(serial, received, answers).encode();
        Hello::new(Kind::Response, Extension::default(), &data)
    }

    /// A message that will leave over `stream`, with our introduction behind its `data`.
    fn introduce(
        &self,
        kind: Kind,
        terms: Extension,
        mut data: Vec<u8>,
        stream: &dyn Stream,
    ) -> Hello {
        let mut own = self.own;
        if own.name.ip().is_unspecified()
            && let Ok(local) = stream.local_addr()
        {
            own.name.set_ip(local.ip());
        }
        if self.key.side() == Side::Opener {
            own.secret = self.key.secret();
        }
        own.encode(&mut data);
        let options = &self.route.options;
        let cards = options.cards().map(|card| card.name);
        let paths = Paths {
            streams: options.streams,
            cards: (cards.filter(|card| card.ip() != own.name.ip().to_canonical())).collect(),
        };
        paths.encode(&mut data);
        Hello::new(kind, terms, &data)
    }

    /// The first handshake is over, on a connection with this `local` address. Within one host,
    /// further ones only serve those who `insist`.
    pub fn open(&mut self, (peer, paths): (Introduction, Paths), local: IpAddr, insist: bool) {
        self.peer = Some(peer);
        let is_local = self.route.is_local(local);
        if !is_local {
            self.route.pair(local, &paths.cards);
        }
        if !is_local || insist {
            self.streams = paths.streams.min(self.route.options.streams);
        }
    }

    /// Checks the response to our last request, and returns how much of our stream the peer has.
    pub fn check_response(&mut self, data: &[u8]) -> Result<u64, Violation> {
        let response = Resumption::decode(data)?;
        self.key.verify(&response, self.own.serial)?;
        self.note_serial(response.serial);
        Ok(response.received)
    }

    /// Returns false for a message that a later one has overtaken, or that somebody repeats.
    pub fn note_serial(&mut self, serial: u64) -> bool {
        let Some(peer) = &mut self.peer else {
            return true;
        };
        let is_newer = serial > peer.serial;
        peer.serial = peer.serial.max(serial);
        is_newer
    }

    /// A connection has ended with `unacked` bytes, and had moved nothing `since` some time. Returns
    /// since when the session has been stuck, if that began with an earlier connection.
    pub fn break_off(&mut self, unacked: usize, since: Time) -> Option<Time> {
        let acked = self.replay.acked(unacked);
        let earlier = self.stuck_since.filter(|_| acked <= self.acked);
        (self.acked, self.stuck_since) = (self.acked.max(acked), earlier.or(Some(since)));
        earlier
    }

    /// A connection begins, after an outage that counts from `since`, and the peer has `received`
    /// this much. Returns false if what it lacks is not here.
    pub fn resume(&mut self, received: u64, since: Time, pool: &mut Pool) -> bool {
        self.is_whole = self.replay.rewind(received, pool);
        let is_stuck = received <= self.acked && self.replay.pending() > 0;
        (self.acked, self.stuck_since) = (received, is_stuck.then_some(since));
        self.is_whole
    }
}
