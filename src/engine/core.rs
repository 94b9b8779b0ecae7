//! One turn of the engine: events, ready connections and timers.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use super::conn::Conns;
use super::endpoint::Endpoint;
use super::listen::{Greeting, Listening};
use super::timer::{Timer, Timers};
use crate::mem::heap;
use crate::net::{Event, Net, Time};
use crate::proto::list::{Arena, List};
use crate::proto::{Fault, LinkId, Shared};
use crate::settings::Settings;
use crate::slab::Slab;
use crate::table::mr::MrTable;

/// After this many reads in a row from one connection, it is read without asking the poller.
const HOT_STREAK: u32 = 2;
/// How long the other sockets wait meanwhile, if that connection is idle or busy.
const POLL_WHEN_IDLE: Duration = Duration::from_micros(10);
const POLL_WHEN_BUSY: Duration = Duration::from_micros(100);

/// Whose socket it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token {
    Conn(usize),
    Listener(usize),
    Greeting(usize),
}

impl From<Token> for u64 {
    fn from(token: Token) -> Self {
        match token {
            Token::Conn(key) => (key as u64) << 2,
            Token::Listener(key) => (key as u64) << 2 | 1,
            Token::Greeting(key) => (key as u64) << 2 | 2,
        }
    }
}

impl From<u64> for Token {
    fn from(bits: u64) -> Self {
        let key = (bits >> 2) as usize;
        match bits & 3 {
            0 => Self::Conn(key),
            1 => Self::Listener(key),
            _ => Self::Greeting(key),
        }
    }
}

pub struct Core {
    pub(super) net: Arc<dyn Net>,
    pub(super) shared: Shared,
    pub(super) conns: Conns,
    pub(super) endpoints: Slab<Endpoint>,
    pub(super) listeners: Slab<Listening>,
    /// Accepted connections in their handshake, oldest first.
    pub(super) greetings: Arena<Greeting>,
    pub(super) greeting_order: List,
    pub(super) timers: Timers,
    /// Connections with work that their sockets will not announce again.
    pub(super) ready: VecDeque<LinkId>,
    /// Connections that have been read to their end.
    pub(super) ended: Vec<(LinkId, Fault)>,
    /// Connections whose output waits for more, and since when the first one has.
    pub(super) held: Vec<LinkId>,
    pub(super) held_since: Time,
    /// The time of the last transmit, if it had `FI_MORE`.
    pub(super) hinted: Option<Time>,
    /// Somebody will flush what is held, even if the application never calls again.
    pub may_hold: bool,
    /// Connections that must make progress even if the application makes no call.
    pub(super) unattended: usize,
    /// The connection that was read last, and how often in a row with short payloads.
    pub(super) hot: Option<(LinkId, u32)>,
    pub(super) turns: u64,
    /// When the last turn began.
    pub(super) turned: Time,
    pub(super) polled: Time,
    pub(super) senders: Vec<LinkId>,
    events: Vec<Event>,
}

impl Core {
    pub fn new(net: Arc<dyn Net>, settings: Arc<Settings>, regions: Arc<MrTable>) -> Self {
        Self {
            shared: Shared::new(settings, regions),
            conns: Conns::default(),
            endpoints: Slab::default(),
            listeners: Slab::default(),
            greetings: Arena::default(),
            greeting_order: List::default(),
            timers: Timers::new(net.clone()),
            ready: VecDeque::new(),
            ended: Vec::new(),
            held: Vec::new(),
            held_since: Time::ZERO,
            hinted: None,
            may_hold: false,
            unattended: 0,
            hot: None,
            turns: 0,
            turned: Time::ZERO,
            polled: Time::ZERO,
            // Its first use may come long after everything else is warm.
            senders: Vec::with_capacity(4),
            events: Vec::new(),
            net,
        }
    }

    /// Makes progress with as few system calls as it can.
    pub fn turn(&mut self) {
        self.begin_turn();
        let mut patience = Duration::ZERO;
        if let Some((id, streak)) = self.hot.filter(|&(_, streak)| streak >= HOT_STREAK) {
            self.read_now(id);
            patience = if self.hot == Some((id, streak)) {
                POLL_WHEN_IDLE
            } else {
                POLL_WHEN_BUSY
            };
        }
        let poll = self.turned >= self.polled + patience;
        if poll || self.has_work() {
            self.end_turn(poll);
        }
        self.resume_woken();
    }

    /// Makes progress on everything that is ready.
    pub fn full_turn(&mut self) {
        self.begin_turn();
        self.end_turn(true);
        self.resume_woken();
    }

    fn begin_turn(&mut self) {
        self.turns += 1;
        self.hinted = None;
        self.turned = self.net.now();
        self.flush_held();
    }

    fn end_turn(&mut self, poll: bool) {
        let (mut events, ended) = (take(&mut self.events), take(&mut self.ended));
        let poll = poll || !ended.is_empty();
        if poll {
            self.polled = self.turned;
            self.net.poll(&mut events);
            self.timers.polled();
        }
        // Nothing closes until all events are noted, so each token still means what it meant.
        for event in &events {
            if let Token::Conn(key) = event.token.into() {
                self.note(key, event);
            }
        }
        for _ in 0..self.ready.len() {
            if let Some(id) = self.ready.pop_front()
                && let Some(conn) = self.conns.get_mut(id)
            {
                conn.is_ready = false;
                self.service(id);
            }
        }
        for (id, fault) in ended {
            self.close_conn(id, fault);
        }
        for event in events.drain(..) {
            match event.token.into() {
                Token::Conn(_) => {}
                Token::Listener(key) => self.accept_all(key),
                Token::Greeting(key) => self.greet(key),
            }
        }
        self.events = events;
        // Timers come last: what has arrived while nobody looked is not late.
        while poll && let Some(timer) = self.timers.pop_due(self.turned) {
            match timer {
                Timer::Conn(key, timer) => self.conn_timer(key, timer),
                Timer::Accept(key) => self.accept_all(key),
                Timer::Handshake(key) => self.expire_greeting(key),
            }
        }
    }

    /// Passes on the memory that the last call has freed: to links that were stalled or starved,
    /// and after a large backlog to the system.
    #[inline(always)]
    pub fn resume_woken(&mut self) {
        if self.shared.may_resume() {
            self.resume();
        }
        if self.shared.shrink_if_drained() {
            heap::trim();
        }
    }

    fn resume(&mut self) {
        while let Some(id) = self.shared.next_woken(&mut self.conns) {
            self.service(id);
        }
    }

    /// Whether a turn has something to do although no event is pending.
    pub fn has_work(&self) -> bool {
        !self.ready.is_empty() || !self.ended.is_empty()
    }

    pub(super) fn wake_sleepers(&mut self) {
        self.timers.wake_at(self.turned);
    }

    pub fn has_conns(&self) -> bool {
        !self.conns.is_empty()
    }

    /// Whether connections are all that is left.
    pub fn is_lingering(&self) -> bool {
        self.endpoints.is_empty() && self.has_conns()
    }

    /// Whether everything has been given back.
    pub fn is_empty(&self) -> bool {
        self.conns.is_empty()
            && self.endpoints.is_empty()
            && self.listeners.is_empty()
            && self.greetings.items.is_empty()
            && self.timers.is_empty()
            && self.unattended == 0
            && self.shared.is_empty()
    }
}
