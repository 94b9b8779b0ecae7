//! TCP in memory, with a virtual clock. It announces as little as the `Net` contract allows, and
//! ends connections as Linux does: what has arrived before a reset can still be read.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tcp_fi::for_simulation::lock;
use tcp_fi::for_simulation::mem::{Gather, Scatter};
use tcp_fi::for_simulation::net::{Event, Listener, Net, Socket, Stream, Time, Transit, Tuning};
use tcp_fi::for_simulation::wire::hello::{Features, Hello, Kind, TLS_HANDSHAKE};

use super::dice::Dice;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
enum Phase {
    Listening,
    Connecting(SocketAddr),
    Connected(i32),
    /// With the error that the next call gives.
    Failed(Option<i32>),
}

/// One end of a connection, or a listener.
struct End {
    local: SocketAddr,
    remote: Option<IpAddr>,
    phase: Phase,
    backlog: VecDeque<(i32, SocketAddr)>,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    /// Bytes that have left `outgoing` without an acknowledgement: they have arrived, or have failed.
    unacked: usize,
    /// Its next write is a handshake message, which is never split.
    greeting: bool,
    /// How many more writes belong to a handshake under TLS.
    flights: u8,
    /// It acknowledges nothing more.
    frozen: bool,
    accepted: bool,
    /// What it has begun its handshake with, in the clear.
    request: Option<Kind>,
    /// The end of the stream follows `outgoing`.
    finishing: bool,
    /// The peer's end of the stream has arrived.
    finished: bool,
    closed: bool,
    /// A write has been refused, so room will be announced.
    blocked: bool,
    /// Since when nothing gets through.
    cut: Option<Time>,
    keepalive: Option<Duration>,
    probing: bool,
    token: Option<u32>,
    edge: bool,
}

impl End {
    fn fail(&mut self, error: i32) {
        if !matches!(self.phase, Phase::Failed(_)) {
            let is_late = self.finished && error == libc::ECONNRESET;
            let error = if is_late { libc::EPIPE } else { error };
            (self.phase, self.edge) = (Phase::Failed(Some(error)), true);
            self.unacked += std::mem::take(&mut self.outgoing).len();
        }
    }

    /// When keepalive probes give up. They cover only a connection with nothing in transit.
    fn expiry(&self) -> Option<Time> {
        let idle = matches!(self.phase, Phase::Connected(_)) && self.outgoing.is_empty();
        Some(self.cut? + self.keepalive.filter(|_| idle)?)
    }

    fn event(&self, socket: i32, capacity: usize) -> Option<Event> {
        let failed = matches!(self.phase, Phase::Failed(_));
        let hangup = failed || self.finished;
        let connected = matches!(self.phase, Phase::Connected(_));
        let event = Event {
            token: self.token.filter(|_| self.edge)?,
            socket,
            readable: hangup || !self.incoming.is_empty() || !self.backlog.is_empty(),
            writable: failed || (connected && !self.blocked && self.outgoing.len() < capacity),
            hangup,
        };
        (event.readable || event.writable).then_some(event)
    }
}

struct State {
    dice: Dice,
    now: Time,
    /// The size of each send and each receive buffer.
    capacity: usize,
    ends: BTreeMap<i32, End>,
    last: i32,
    alarms: BTreeMap<IpAddr, Time>,
    /// The address from which all connections seem to come.
    nat: Option<IpAddr>,
    /// Nothing gets through between second cards.
    has_dead_rail: bool,
    resumptions: usize,
    joins: usize,
}

/// A host has the addresses 10.0.CARD.HOST.
fn split(ip: IpAddr) -> (u8, u8) {
    match ip {
        IpAddr::V4(ip) => (ip.octets()[2], ip.octets()[3]),
        IpAddr::V6(_) => unreachable!("the network has only IPv4"),
    }
}

impl State {
    fn add(&mut self, local: SocketAddr, remote: Option<IpAddr>, phase: Phase) -> i32 {
        self.last += 1;
        let end = End {
            local,
            remote,
            phase,
            backlog: VecDeque::new(),
            outgoing: Vec::new(),
            incoming: Vec::new(),
            unacked: 0,
            greeting: true,
            flights: 0,
            frozen: false,
            accepted: matches!(phase, Phase::Connected(_)),
            request: None,
            finishing: false,
            finished: false,
            closed: false,
            blocked: false,
            cut: None,
            keepalive: None,
            probing: false,
            token: None,
            edge: false,
        };
        self.ends.insert(self.last, end);
        self.last
    }

    fn end(&mut self, id: i32) -> &mut End {
        self.ends.get_mut(&id).expect("an open socket")
    }

    /// Calls take time, so a deadline can pass in the middle of a turn.
    fn tick(&mut self) {
        self.now += Duration::from_nanos(self.dice.size(20_000) as u64 + 1);
    }

    fn establish(&mut self, id: i32, to: SocketAddr) {
        let listens = |end: &End| end.phase == Phase::Listening && end.local == to;
        let Some((&listener, _)) = self.ends.iter().find(|(_, end)| listens(end)) else {
            return self.end(id).fail(libc::ECONNREFUSED);
        };
        let from = self.end(id).local;
        let peer = self.add(to, Some(from.ip()), Phase::Connected(id));
        let from = SocketAddr::new(self.nat.unwrap_or(from.ip()), from.port());
        let end = self.end(id);
        (end.phase, end.edge, end.blocked) = (Phase::Connected(peer), true, false);
        let listener = self.end(listener);
        listener.edge |= listener.backlog.is_empty();
        listener.backlog.push_back((peer, from));
    }

    /// Moves what one socket has to send, up to `limit` bytes, and tells whether anything changed.
    fn carry(&mut self, id: i32, limit: usize) -> bool {
        let (now, capacity) = (self.now, self.capacity);
        let Some(mut end) = self.ends.remove(&id) else {
            return false;
        };
        let before = (end.phase, end.outgoing.len(), end.blocked);
        let mut changed = false;
        match end.phase {
            _ if end.expiry().is_some_and(|time| time <= now) => end.fail(libc::ETIMEDOUT),
            Phase::Connecting(to) if end.cut.is_none() => {
                self.ends.insert(id, end);
                self.establish(id, to);
                return true;
            }
            Phase::Connected(peer) => {
                let peer = self.ends.get_mut(&peer);
                match peer.filter(|peer| matches!(peer.phase, Phase::Connected(_))) {
                    Some(peer) if end.cut.is_some() || peer.frozen => {}
                    // A host that has lost the connection says so only when it is spoken to.
                    None if end.cut.is_some()
                        && ((end.outgoing.is_empty() && !end.probing) || id % 2 == 0) => {}
                    None => end.fail(libc::ECONNRESET),
                    Some(peer) if peer.closed && !end.outgoing.is_empty() => {
                        peer.fail(libc::ECONNRESET);
                        changed = true;
                    }
                    Some(peer) => {
                        let room = capacity.saturating_sub(peer.incoming.len());
                        let count = end.outgoing.len().min(room).min(limit);
                        peer.edge |= count > 0 && peer.incoming.is_empty();
                        peer.incoming.extend_from_slice(&end.outgoing[..count]);
                        end.outgoing.drain(..count);
                        // Acknowledgements are a step behind, unless the end of the stream brings them.
                        end.unacked = if peer.finishing { 0 } else { count };
                        if end.finishing && end.outgoing.is_empty() && !peer.finished && count == 0
                        {
                            (peer.finished, peer.edge, changed) = (true, true, true);
                            peer.unacked = 0;
                        }
                    }
                }
                if end.blocked && end.outgoing.len() < capacity {
                    (end.blocked, end.edge) = (false, true);
                }
            }
            _ => {}
        }
        changed |= before != (end.phase, end.outgoing.len(), end.blocked);
        let is_over = match end.phase {
            Phase::Connected(peer) => self.ends.get(&peer).is_some_and(|peer| {
                peer.closed && peer.finished && end.finished && end.outgoing.is_empty()
            }),
            _ => true,
        };
        if !(end.closed && is_over) {
            self.ends.insert(id, end);
        }
        changed
    }

    fn close(&mut self, id: i32) {
        let Some(end) = self.ends.get_mut(&id) else {
            return;
        };
        assert!(end.token.is_none(), "a socket was closed while watched");
        (end.closed, end.finishing) = (true, true);
        if !end.incoming.is_empty() || !matches!(end.phase, Phase::Connected(_)) {
            for (waiting, _) in self
                .ends
                .remove(&id)
                .into_iter()
                .flat_map(|end| end.backlog)
            {
                self.ends.remove(&waiting);
            }
        }
    }

    fn cut(&mut self, id: i32) {
        let now = self.now;
        if let Phase::Connected(peer) = self.end(id).phase
            && let Some(peer) = self.ends.get_mut(&peer)
        {
            peer.cut.get_or_insert(now);
        }
        self.end(id).cut.get_or_insert(now);
    }

    fn any_stream(&mut self) -> Option<i32> {
        let streams = self.ends.iter();
        let streams = streams.filter(|(_, end)| end.phase != Phase::Listening);
        self.dice.any(streams.map(|(&id, _)| id))
    }
}

#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

impl Network {
    pub fn new(seed: u64, capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(State {
            dice: Dice::Seeded(seed),
            now: Time::ZERO,
            capacity,
            ends: BTreeMap::new(),
            last: 0,
            alarms: BTreeMap::new(),
            nat: None,
            has_dead_rail: false,
            resumptions: 0,
            joins: 0,
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    pub fn host(&self, ip: IpAddr) -> Arc<Host> {
        Arc::new(Host(self.clone(), ip))
    }

    pub fn listen(&self, addr: SocketAddr) -> Box<dyn Listener> {
        let id = self.state().add(addr, None, Phase::Listening);
        Box::new(Handle(self.clone(), id))
    }

    /// A connection between two hosts, which is past any handshake.
    pub fn pair(&self, hosts: &[Arc<Host>; 2]) -> [Box<dyn Stream>; 2] {
        let mut state = self.state();
        let first = state.last + 1;
        [0, 1].map(|side| {
            let (local, remote) = ((hosts[side].1, 1).into(), hosts[1 - side].1);
            let id = state.add(
                local,
                Some(remote),
                Phase::Connected(first + 1 - side as i32),
            );
            state.end(id).greeting = false;
            Box::new(Handle(self.clone(), id)) as Box<dyn Stream>
        })
    }

    pub fn masquerade(&self) {
        self.state().nat = Some([192, 0, 2, 1].into());
    }

    pub fn has_nat(&self) -> bool {
        self.state().nat.is_some()
    }

    /// How many requests to resume have been accepted since the last call.
    pub fn take_resumptions(&self) -> usize {
        std::mem::take(&mut self.state().resumptions)
    }

    /// The same for requests to join.
    pub fn take_joins(&self) -> usize {
        std::mem::take(&mut self.state().joins)
    }

    pub fn kill_second_rail(&self) {
        self.state().has_dead_rail = true;
    }

    /// Moves a few bytes of one socket.
    pub fn trickle(&self) {
        let state = &mut *self.state();
        if let Some(id) = state.any_stream() {
            let limit = state.dice.size(state.capacity);
            state.carry(id, limit);
        }
    }

    /// Gives every socket a go, and tells whether anything changed.
    pub fn flow(&self) -> bool {
        let state = &mut *self.state();
        let mut changed = false;
        for id in state.ends.keys().copied().collect::<Vec<_>>() {
            let limit = 1 + state.dice.size(16 * state.capacity);
            changed |= state.carry(id, limit);
        }
        changed
    }

    pub fn holds_unsent(&self) -> bool {
        self.state()
            .ends
            .values()
            .any(|end| !end.outgoing.is_empty())
    }

    pub fn now(&self) -> Time {
        self.state().now
    }

    pub fn wait(&self, time: Duration) {
        self.state().now += time;
    }

    /// Lets time pass until something is due, and returns whether anything ever will be. A `thread`
    /// may be due too.
    pub fn wait_for_timer(&self, thread: Option<Time>) -> bool {
        let state = &mut *self.state();
        let expiries = state.ends.values().filter_map(End::expiry);
        // An alarm that is past has woken nobody.
        let alarms = state
            .alarms
            .values()
            .copied()
            .filter(|&time| time > state.now);
        let next = expiries.chain(alarms).chain(thread).min();
        state.now = state.now.max(next.unwrap_or_default());
        next.is_some()
    }

    pub fn describe(&self) {
        for (id, end) in &self.state().ends {
            let End {
                local,
                phase,
                finishing,
                finished,
                closed,
                cut,
                ..
            } = end;
            let (outgoing, incoming) = (end.outgoing.len(), end.incoming.len());
            eprintln!(
                "socket {id} at {local}: {phase:?}, {outgoing} out, {incoming} in, \
                 finishing: {finishing}, finished: {finished}, closed: {closed}, cut: {cut:?}"
            );
        }
    }

    pub fn reset_any(&self) {
        let state = &mut *self.state();
        if let Some(id) = state.any_stream() {
            state.end(id).fail(libc::ECONNRESET);
        }
    }

    /// Resets all of a host's connections that neither side has begun to close, as `ss -K` can.
    pub fn reset_all(&self, host: &Host) {
        for end in self.state().ends.values_mut().filter(|end| host.has(end)) {
            if matches!(end.phase, Phase::Connected(_)) && !end.finishing && !end.finished {
                end.fail(libc::ECONNRESET);
            }
        }
    }

    /// Makes one connection lose all packets from now on.
    pub fn cut_any(&self) {
        let state = &mut *self.state();
        if let Some(id) = state.any_stream() {
            state.cut(id);
        }
    }

    /// Queues bytes whatever the room, as a peer with a large buffer would.
    pub fn force(&self, socket: &dyn Stream, bytes: &[u8]) {
        let mut state = self.state();
        let end = state.end(socket.descriptor());
        if !matches!(end.phase, Phase::Failed(_)) && !end.finishing {
            end.outgoing.extend_from_slice(bytes);
        }
    }

    /// Takes all that has arrived at a socket.
    pub fn take(&self, socket: &dyn Stream) -> Vec<u8> {
        std::mem::take(&mut self.state().end(socket.descriptor()).incoming)
    }
}

/// The network as one engine sees it.
pub struct Host(Network, IpAddr);

impl Host {
    fn has(&self, end: &End) -> bool {
        split(end.local.ip()).1 == split(self.1).1
    }

    /// Whether a thread that sleeps on it would wake up.
    pub fn is_ready(&self) -> bool {
        let state = self.0.state();
        let mut own = state.ends.values().filter(|end| self.has(end));
        own.any(|end| end.event(0, state.capacity).is_some())
            || state.alarms.get(&self.1).is_some_and(|&at| at <= state.now)
    }

    /// The hosts at the other end of the connections that it has not closed.
    pub fn peers(&self) -> Vec<IpAddr> {
        let state = self.0.state();
        let own = state.ends.values().filter(|end| self.has(end));
        own.filter_map(|end| end.remote.filter(|_| !end.closed))
            .collect()
    }

    /// Loses power: no peer hears that its connections are gone.
    pub fn vanish(&self) {
        let state = &mut *self.0.state();
        let own = state.ends.iter().filter(|(_, end)| self.has(end));
        let own: Vec<i32> = own.map(|(&id, _)| id).collect();
        own.iter().for_each(|&id| state.cut(id));
        state.ends.retain(|id, _| !own.contains(id));
    }
}

impl Net for Host {
    fn now(&self) -> Time {
        self.0.now()
    }

    fn dial(
        &self,
        from: Option<SocketAddr>,
        to: SocketAddr,
        _: Option<u8>,
    ) -> io::Result<Box<dyn Stream>> {
        let mut state = self.0.state();
        let from = from.map_or(self.1, |from| from.ip());
        let from = SocketAddr::new(from, 0x8000 | state.last as u16);
        let id = state.add(from, Some(to.ip()), Phase::Connecting(to));
        if state.has_dead_rail && split(to.ip()).0 > 0 {
            state.cut(id);
        }
        Ok(Box::new(Handle(self.0.clone(), id)))
    }

    fn watch(&self, socket: i32, token: u32) -> io::Result<()> {
        let mut state = self.0.state();
        let end = state.end(socket);
        assert!(end.token.replace(token).is_none(), "it is watched already");
        end.edge = true;
        Ok(())
    }

    fn unwatch(&self, socket: i32) {
        if let Some(end) = self.0.state().ends.get_mut(&socket) {
            end.token = None;
        }
    }

    fn poll(&self, events: &mut Vec<Event>) -> bool {
        let state = &mut *self.0.state();
        state.tick();
        for (&id, end) in &mut state.ends {
            if self.has(end) {
                events.extend(end.event(id, state.capacity));
                end.edge = false;
            }
        }
        // The alarm is edge-triggered too.
        let has_rung = state.alarms.get(&self.1).is_some_and(|&at| at <= state.now);
        has_rung && state.alarms.remove(&self.1).is_some()
    }

    fn wake_at(&self, time: Time) {
        self.0.state().alarms.insert(self.1, time);
    }

    fn can_spare(&self, socket: i32) -> bool {
        socket % 16 != 0
    }

    fn random(&self, bytes: &mut [u8]) -> io::Result<()> {
        bytes.copy_from_slice(&self.0.state().dice.bytes(bytes.len()));
        Ok(())
    }
}

struct Handle(Network, i32);

fn refuse<T>(error: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(error))
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.state().close(self.1);
    }
}

impl Socket for Handle {
    fn descriptor(&self) -> i32 {
        self.1
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.0.state().end(self.1).local)
    }
}

impl Listener for Handle {
    fn accept(&mut self) -> io::Result<(Box<dyn Stream>, SocketAddr)> {
        match self.0.state().end(self.1).backlog.pop_front() {
            Some((id, peer)) => Ok((Box::new(Handle(self.0.clone(), id)), peer)),
            None => refuse(libc::EAGAIN),
        }
    }
}

impl Stream for Handle {
    fn send(&mut self, from: &Gather<'_>) -> io::Result<usize> {
        let state = &mut *self.0.state();
        state.tick();
        assert!(!from.is_empty(), "an empty write");
        if !state.ends.contains_key(&self.1) {
            // Its host has vanished, and its process is being taken apart.
            return refuse(libc::EPIPE);
        }
        let limit = match state.dice.below(8) {
            0 => state.dice.size(from.len()),
            _ => usize::MAX,
        };
        let capacity = state.capacity;
        let end = state.end(self.1);
        let limit = limit.min(capacity.saturating_sub(end.outgoing.len()));
        match &mut end.phase {
            Phase::Failed(error) => refuse(error.take().unwrap_or(libc::EPIPE)),
            Phase::Connecting(_) => refuse(libc::EAGAIN),
            _ if end.finishing => refuse(libc::EPIPE),
            _ if end.greeting => {
                let start = end.outgoing.len();
                from.append_to(0..from.len(), &mut end.outgoing);
                if end.flights > 0 || end.outgoing[start] == TLS_HANDSHAKE {
                    end.flights = end.flights.checked_sub(1).unwrap_or(2);
                    end.greeting = end.flights > 0;
                    return Ok(from.len());
                }
                let hello = Hello::decode(&end.outgoing[start..]).expect("one handshake message");
                end.greeting = match hello.kind {
                    kind if kind.is_request() => hello.has(Features::AUTH),
                    kind => end.accepted && kind != Kind::Response,
                };
                if hello.kind.is_request() {
                    end.request = Some(hello.kind);
                } else if let (Kind::Response, Phase::Connected(peer)) = (hello.kind, end.phase) {
                    let request = state.ends.get(&peer).and_then(|peer| peer.request);
                    state.resumptions += usize::from(request == Some(Kind::Resume));
                    state.joins += usize::from(request == Some(Kind::Join));
                }
                Ok(from.len())
            }
            _ if limit == 0 || end.blocked => {
                end.blocked = true;
                refuse(libc::EAGAIN)
            }
            _ => {
                from.append_to(0..limit.min(from.len()), &mut end.outgoing);
                Ok(limit.min(from.len()))
            }
        }
    }

    fn recv(&mut self, mut into: Scatter<'_>) -> io::Result<usize> {
        let mut state = self.0.state();
        state.tick();
        assert!(
            into.capacity() > 0,
            "a read without room looks like the end"
        );
        let end = state.end(self.1);
        match &mut end.phase {
            _ if !end.incoming.is_empty() => {
                let count = into.write(&end.incoming);
                end.incoming.drain(..count);
                Ok(count)
            }
            _ if end.finished => Ok(0),
            Phase::Failed(error) => error.take().map_or(Ok(0), refuse),
            _ => refuse(libc::EAGAIN),
        }
    }

    fn tune(&self, tuning: Tuning) {
        self.0.state().end(self.1).keepalive = tuning.keepalive;
    }

    fn set_probing(&mut self, probing: bool) {
        self.0.state().end(self.1).probing = probing;
    }

    /// Some kernels refuse, so nothing may depend on it.
    fn ignore_input(&mut self) {}

    fn freeze(&mut self) {
        self.0.state().end(self.1).frozen = true;
    }

    fn limit_unsent(&mut self, _: usize) {}

    fn has_room(&self) -> bool {
        let mut state = self.0.state();
        let (capacity, end) = (state.capacity, state.end(self.1));
        end.blocked |= end.outgoing.len() >= capacity;
        !end.blocked || matches!(end.phase, Phase::Failed(_))
    }

    fn discard_input(&mut self) {
        self.0.state().end(self.1).incoming.clear();
    }

    fn unsent(&self) -> usize {
        self.0.state().end(self.1).outgoing.len()
    }

    fn unacked(&self) -> usize {
        let mut state = self.0.state();
        let end = state.end(self.1);
        end.outgoing.len() + end.unacked
    }

    fn silence(&self) -> Option<Duration> {
        let mut state = self.0.state();
        let (now, end) = (state.now, state.end(self.1));
        matches!(end.phase, Phase::Connected(_)).then(|| now - end.cut.unwrap_or(now))
    }

    fn take_error(&mut self) -> Option<io::Error> {
        match &mut self.0.state().end(self.1).phase {
            Phase::Failed(error) => error.take().map(io::Error::from_raw_os_error),
            _ => None,
        }
    }

    fn reset(&mut self) {
        let mut state = self.0.state();
        let end = state.end(self.1);
        end.incoming.clear();
        end.fail(libc::ECONNRESET);
    }

    fn finish(&mut self) {
        self.0.state().end(self.1).finishing = true;
    }

    fn unread(&self) -> usize {
        self.0.state().end(self.1).incoming.len()
    }

    fn transit(&self) -> Transit {
        let mut state = self.0.state();
        let now = state.now;
        let end = state.end(self.1);
        match end.cut {
            _ if end.unacked > 0 && matches!(end.phase, Phase::Failed(_)) => Transit::Moving,
            _ if end.outgoing.is_empty() => Transit::Delivered,
            Some(since) => Transit::Unanswered(now - since),
            None => Transit::Moving,
        }
    }
}
