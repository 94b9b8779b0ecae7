//! Hosts, what their applications remember, and the passing of time.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use tcp_fi::for_simulation::Errno;
use tcp_fi::for_simulation::Settings;
use tcp_fi::for_simulation::engine::{Card, ConnRequest, Engine, ListenerKey};
use tcp_fi::for_simulation::proto::{EndpointKey, RxQueueKey, SharedKey};
use tcp_fi::for_simulation::queue::{CompletionQueue, Counter};
use tcp_fi::for_simulation::table::av::AvTable;
use tcp_fi::for_simulation::table::mr::{MrTable, Region};

use super::dice::Dice;
use super::memory::{Arena, Buffer};
use super::net::{Host, Network};
use super::post::{Posted, Sent};
use super::process::{Mode, Process};

/// What may happen in a round. Each kind includes those before it, and promises less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weather {
    /// Every operation succeeds, unless it is wrong or cancelled.
    Calm,
    /// Endpoints close. Injects still arrive, and order holds.
    Closing,
    /// Endpoints come back, addresses are removed, and processes exit. What has succeeded arrives.
    Churn,
    /// Connections and hosts fail. What has been acknowledged arrives.
    Lossy,
    /// The peer sends anything. Operations still end once, and stay within their buffers.
    Hostile,
}

/// A process with one domain, on a host of its own.
pub struct Node {
    pub host: Arc<Host>,
    pub process: Process,
    pub settings: Arc<Settings>,
    pub regions: Arc<MrTable>,
    pub cq: Arc<CompletionQueue>,
    pub key: Option<SharedKey>,
    /// The receive context that its endpoints share, if they do.
    pub shared: Option<usize>,
}

impl Node {
    pub fn call<T>(&mut self, work: impl FnOnce(&mut Engine) -> T) -> T {
        self.process.call(work)
    }

    pub fn trusts(&self, other: &Self) -> bool {
        (&self.key, self.settings.encrypt) == (&other.key, other.settings.encrypt)
    }

    /// Starts a new process, and returns the old one.
    pub fn start(&mut self, mode: Mode) -> Process {
        let engine = Engine::new(
            self.host.clone(),
            self.settings.clone(),
            self.regions.clone(),
        );
        std::mem::replace(
            &mut self.process,
            Process::start(self.host.clone(), engine, mode),
        )
    }
}

/// An address that is listened on. Its index is the same in every address vector.
pub struct Place {
    pub addr: SocketAddr,
    /// `None` for the stranger's.
    pub node: Option<usize>,
    pub contexts: usize,
    pub rdm: Option<usize>,
    pub passive: Option<(ListenerKey, Receiver<ConnRequest>)>,
}

#[derive(Debug, PartialEq)]
pub enum CmNews {
    Connected(Vec<u8>),
    Failed(Errno, Vec<u8>),
    Shutdown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Connecting,
    Up,
    /// Its peer has gone, or was never there.
    Down,
    ShutDown,
    Closed,
}

pub struct Endpoint {
    pub node: usize,
    pub id: EndpointKey,
    pub stage: Stage,
    /// Where an RDM endpoint is, or what a MSG endpoint has connected to or was accepted at.
    pub place: usize,
    pub av: Arc<AvTable>,
    pub news: Receiver<CmNews>,
    pub peer: Option<usize>,
    pub rejected: bool,
    /// Which transmit contexts are open.
    pub tx: Vec<bool>,
    pub rx: Vec<usize>,
    /// Of all transmits, and what it should come to.
    pub counter: Arc<Counter>,
    pub due: u64,
}

pub struct Context {
    pub node: usize,
    pub queue: RxQueueKey,
    pub open: bool,
    /// A receive has been taken back in this round.
    pub has_swallowed: bool,
}

pub struct Exposed {
    pub node: usize,
    pub buffer: Buffer,
    /// `None` once it is closed.
    pub region: Option<Arc<Region>>,
}

/// How often the interesting things have happened, so that a test can tell that they do.
pub type Tally = BTreeMap<String, usize>;

pub struct World {
    pub dice: Dice,
    pub network: Network,
    pub weather: Weather,
    /// Of all rounds so far.
    pub worst: Weather,
    pub rdm: bool,
    pub max_len: usize,
    /// Fences and long injects, behind which other operations may have to wait.
    pub obstacles: bool,
    /// Only the first node transmits, to others, and nothing that it posts is answered.
    pub one_way: bool,
    /// Connections are reset in any weather, which takes nothing from its promises.
    pub resets: bool,
    /// Each host has two cards.
    pub has_cards: bool,
    pub nodes: Vec<Node>,
    pub places: Vec<Place>,
    pub endpoints: Vec<Endpoint>,
    pub contexts: Vec<Context>,
    pub tally: Tally,
    /// Orders the events that the applications see.
    pub clock: usize,

    // These last for one round. A region's key is its index.
    pub arena: Arena,
    pub sent: Vec<Sent>,
    pub posted: Vec<Posted>,
    pub exposed: Vec<Exposed>,
    /// Senders that still had a connection to the predecessor of an endpoint when that opened.
    pub stale: Vec<(usize, usize)>,
    /// Endpoints for which a late connection of their predecessor may be taken.
    pub shadowed: Vec<usize>,
    /// The nodes that have been told of a gap, once for each.
    pub gaps: Vec<usize>,
    /// An address has been removed together with its connection.
    pub has_drained: bool,
}

fn settings(dice: &mut Dice, rdm: bool, (stripes, encrypt): (bool, bool)) -> Settings {
    Settings {
        encrypt,
        streams: dice.pick(&[16, 16, 16, 2]),
        min_streams: if stripes { dice.pick(&[2, 3, 4]) } else { 1 },
        stripe_size: dice.pick(&[128 << 10, 1000, 64, 5]),
        extensions: !dice.one_in(4),
        unexpected_bytes: dice.pick(&[256 << 20, 1 << 20, 64 << 10, 4096, 300, 0]),
        max_saved_size: dice.pick(&[usize::MAX, usize::MAX, 16 << 10, 512]),
        max_inject: dice.pick(&[128, 128, 0, 512]),
        staging_sbuf_size: dice.pick(&[64 << 10, 300, 0]),
        prefetch_rbuf_size: dice.pick(&[16 << 10, 1500, 0]),
        // A MSG endpoint takes a dropped handshake for a refusal.
        max_handshakes: if rdm && dice.one_in(4) { 1 } else { 1024 },
        connect_timeout: Duration::from_secs(10),
        keepalive_timeout: Some(Duration::from_secs(20)),
        linger: Duration::from_secs(30),
        ..Settings::default()
    }
}

pub fn address(host: usize, port: usize) -> SocketAddr {
    SocketAddr::from(([10, 0, 0, 1 + host as u8], 1000 + port as u16))
}

/// The same endpoint on one of its host's cards.
pub fn on_card(addr: SocketAddr, card: u8) -> Card {
    let SocketAddr::V4(addr) = addr else {
        unreachable!("the network has only IPv4")
    };
    let name = SocketAddr::from(([10, 0, card, addr.ip().octets()[3]], addr.port()));
    let subnet = format!("10.0.{card}.0/24").parse().unwrap();
    Card { name, subnet }
}

impl World {
    /// `stranger` adds a last place, whose address may be above or below the others.
    pub fn new(mut dice: Dice, nodes: usize, stranger: bool) -> Self {
        let (capacity, max_len) = dice.pick(&[
            (1 << 16, 2000),
            (1 << 16, 50_000),
            (4096, 10_000),
            (300, 2000),
            (40, 600),
            (7, 150),
        ]);
        let mut world = Self {
            network: Network::new(dice.below(1 << 16) as u64, capacity),
            weather: Weather::Calm,
            worst: Weather::Calm,
            rdm: !dice.one_in(3),
            max_len,
            obstacles: dice.one_in(2),
            one_way: false,
            resets: false,
            has_cards: false,
            nodes: Vec::new(),
            places: Vec::new(),
            endpoints: Vec::new(),
            contexts: Vec::new(),
            tally: Tally::new(),
            clock: 0,
            arena: Arena::default(),
            sent: Vec::new(),
            posted: Vec::new(),
            exposed: Vec::new(),
            stale: Vec::new(),
            shadowed: Vec::new(),
            gaps: Vec::new(),
            has_drained: false,
            dice,
        };
        let keyed = !stranger && world.dice.one_in(3);
        let (stripes, encrypts) = (world.dice.one_in(2), keyed && world.dice.one_in(2));
        world.has_cards = stripes && world.dice.one_in(2);
        if world.has_cards && world.dice.one_in(4) {
            world.network.kill_second_rail();
        }
        for node in 0..nodes {
            let encrypts = encrypts && !world.dice.one_in(12);
            world.add_node(keyed, (stripes, encrypts));
            for port in 0..1 + usize::from(world.dice.one_in(3)) {
                let scalable = world.rdm && world.nodes[node].shared.is_none();
                let contexts = 1 + usize::from(scalable && world.dice.one_in(3));
                world.add_place(address(node + 1, port), Some(node), contexts);
            }
        }
        if stranger {
            let host = world.dice.pick(&[0, nodes + 1]);
            world.add_place(address(host, 0), None, 1);
        }
        world
    }

    /// Puts a firewall or NAT between endpoints that should not notice.
    pub fn add_middleboxes(&mut self) {
        if self.rdm && self.nodes.iter().all(|node| node.settings.extensions) {
            self.resets = self.dice.one_in(2);
            if self.dice.one_in(3) {
                self.network.masquerade();
                self.note("a network with NAT");
            }
        }
    }

    fn add_node(&mut self, keyed: bool, (stripes, encrypts): (bool, bool)) {
        let node = self.nodes.len();
        let host = self.network.host(address(node + 1, 0).ip());
        let settings = Arc::new(settings(&mut self.dice, self.rdm, (stripes, encrypts)));
        let regions = Arc::new(MrTable::default());
        let key = match self.dice.below(12) {
            _ if !keyed => None,
            0 if !encrypts => None,
            1 => Some(SharedKey::from(&b"another key"[..])),
            _ => Some(SharedKey::from(&b"the usual key"[..])),
        };
        self.nodes.push(Node {
            process: Process::start(
                host.clone(),
                Engine::new(host.clone(), settings.clone(), regions.clone()),
                Mode::NoThread,
            ),
            cq: Arc::new(CompletionQueue::new(Arc::default())),
            shared: None,
            host,
            settings,
            regions,
            key,
        });
        self.start_process(node, None);
        if self.dice.one_in(4) {
            self.nodes[node].shared = Some(self.open_context(node, true));
        }
    }

    /// Replaces a node's process with a new one, which has nothing open.
    pub fn start_process(&mut self, node: usize, mode: Option<Mode>) {
        let mode = mode.unwrap_or_else(|| Mode::any(&mut self.dice));
        self.nodes[node].start(mode);
        if mode == Mode::Auto && self.dice.one_in(2) {
            self.nodes[node].process.leave();
            self.note("a process that leaves progress to its thread");
        }
    }

    fn add_place(&mut self, addr: SocketAddr, node: Option<usize>, contexts: usize) {
        self.places.push(Place {
            addr,
            node,
            contexts,
            rdm: None,
            passive: None,
        });
    }

    pub fn note(&mut self, what: impl Into<String>) {
        *self.tally.entry(what.into()).or_default() += 1;
    }

    pub fn tick(&mut self) -> usize {
        self.clock += 1;
        self.clock
    }

    pub fn are_extended(&self, nodes: [usize; 2]) -> bool {
        nodes
            .iter()
            .all(|&node| self.nodes[node].settings.extensions)
    }

    /// One step of the network and of each thread that would wake from a sleep.
    pub fn pump(&mut self) -> bool {
        let mut busy = false;
        for node in &mut self.nodes {
            busy |= node.process.run();
        }
        self.reap();
        self.network.flow() || busy
    }

    /// Runs until nothing will ever happen again. `help` acts whenever only timers are left, and
    /// tells whether it has. No engine gets a turn that it has not asked for, so a lost wake-up
    /// leaves operations unfinished.
    pub fn rest(&mut self, mut help: impl FnMut(&mut Self) -> bool) {
        let deadline = self.network.now() + Duration::from_secs(600);
        while self.step(&mut help) {
            assert!(self.network.now() < deadline, "it never comes to rest");
        }
    }

    /// One step towards [`Self::rest`]. Returns false if nothing will ever happen again.
    pub fn step(&mut self, help: impl FnOnce(&mut Self) -> bool) -> bool {
        self.pump() || help(self) || {
            let threads = self.nodes.iter().filter_map(|node| node.process.wakes_at());
            self.network.wait_for_timer(threads.min())
        }
    }

    /// Answers a connection request or posts receives, and returns whether there was a need.
    pub fn serve(&mut self) -> bool {
        self.answer_request() | self.sweep()
    }

    /// Posts receives until all is done.
    pub fn drain(&mut self) {
        self.close_unreachable();
        self.rest(Self::serve);
    }

    /// Closes the endpoints that have a closed receive context, since sends to one wait for ever.
    pub fn close_unreachable(&mut self) {
        for endpoint in 0..self.endpoints.len() {
            let mut contexts = self.endpoints[endpoint].rx.iter();
            if contexts.any(|&context| !self.contexts[context].open) {
                self.close_endpoint(endpoint);
            }
        }
    }

    pub fn finish_round(&mut self) {
        self.drain();
        for id in 0..self.posted.len() {
            self.cancel_receive(id);
        }
        self.check_round();
        for _ in 0..self.network.take_resumptions() {
            self.note(format!("a resumption in {:?} weather", self.weather));
        }
        for _ in 0..self.network.take_joins() {
            self.note(format!("a further stream in {:?} weather", self.weather));
        }
        self.sent.iter().for_each(Sent::end_loans);
        for key in 0..self.exposed.len() {
            self.close_region(key);
        }
        let arena = std::mem::take(&mut self.arena);
        assert!(arena.is_clean(), "a buffer was written outside its loan");
        for context in &mut self.contexts {
            context.has_swallowed = false;
        }
        (self.sent, self.posted, self.exposed) = Default::default();
        (self.stale, self.shadowed, self.gaps, self.has_drained) = Default::default();
    }

    pub fn set_weather(&mut self, weather: Weather) {
        (self.weather, self.worst) = (weather, self.worst.max(weather));
    }

    /// Closes everything, and checks that nothing is left.
    pub fn tear_down(&mut self) {
        self.set_weather(self.weather.max(Weather::Closing));
        for node in 0..self.nodes.len() {
            self.close_all(node);
        }
        self.rest(|_| false);
        for node in &mut self.nodes {
            assert!(
                node.process.stop().is_empty(),
                "an engine has lost track of an entry"
            );
            assert!(node.host.peers().is_empty(), "a socket is left open");
        }
    }
}
