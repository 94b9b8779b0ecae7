//! The order and the content of an engine's answers to a peer that a test plays.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use tcp_fi::for_simulation::Errno;
use tcp_fi::for_simulation::engine::{EndpointBindings, Engine, Options, RxContext};
use tcp_fi::for_simulation::mem::Memory;
use tcp_fi::for_simulation::net::{Net, Stream};
use tcp_fi::for_simulation::proto::{Body, EndpointKey, Operation, Transmit};
use tcp_fi::for_simulation::queue::{Report, Style};
use tcp_fi::for_simulation::sys::FI_REMOTE_READ;
use tcp_fi::for_simulation::table::av::AvTable;
use tcp_fi::for_simulation::table::mr::{MrTable, Region};
use tcp_fi::for_simulation::wire::frame::{Dialect, Frame, Header, Segment};
use tcp_fi::for_simulation::wire::hello::{Extension, Features, Hello, Kind, RdmData};

use crate::harness::net::Network;
use crate::harness::parsers::encode;

/// More than the sockets hold, and more than one write's worth.
const LONG: usize = 200 << 10;
const KEY: u64 = 7;
const DIALECT: Dialect = Dialect {
    big_endian: cfg!(target_endian = "big"),
    extended: true,
};

/// Of two connections that cross, the engine's survives.
const OWN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 2)), 1000);
const THEIRS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1)), 1000);

static MEMORY: [AtomicU8; LONG] = [const { AtomicU8::new(0) }; LONG];

fn read(len: usize) -> Vec<u8> {
    let (addr, len, key) = (0, len as u64, KEY);
    let segments = [Segment { addr, len, key }].into_iter().collect();
    encode(&Frame::Read(segments).into(), DIALECT, 0)
}

/// Enough to make credit worth sending with other frames.
fn messages() -> Vec<u8> {
    encode(&Frame::Message { tag: None }.into(), DIALECT, 0).repeat(4000)
}

/// An RDM endpoint with a region, and a peer that reads from its socket only at the end.
struct Target {
    network: Network,
    engine: Engine,
    endpoint: EndpointKey,
    av: Arc<AvTable>,
    regions: Arc<MrTable>,
    region: Arc<Region>,
    peer: Box<dyn Stream>,
}

impl Target {
    fn new() -> Self {
        let mut target = Self::dialled();
        assert_eq!(target.hear_request(), Kind::Response);
        target
    }

    /// The peer has not sent its request yet.
    fn dialled() -> Self {
        let (network, regions) = (Network::new(0, 4096), Arc::new(MrTable::default()));
        let region = Arc::new(Region::new(
            Memory::of_cells(&MEMORY),
            FI_REMOTE_READ,
            false,
        ));
        regions.insert(KEY, region.clone()).unwrap();
        let [own, theirs] = [OWN, THEIRS];
        let mut engine = Engine::new(network.host(own.ip()), Arc::default(), regions.clone());
        let (queue, binding) = (
            engine.open_rx_queue(Default::default(), Default::default()),
            Default::default(),
        );
        let bindings = EndpointBindings {
            tx: vec![Default::default()],
            rx: vec![RxContext { queue, binding }],
            ..Default::default()
        };
        let av = Arc::new(AvTable::new());
        av.insert(theirs, Default::default()).unwrap();
        let endpoint = engine
            .cm()
            .open_rdm(
                bindings,
                Options::default(),
                av.clone(),
                (network.listen(own), vec![]),
            )
            .unwrap();
        let peer = network
            .host(theirs.ip())
            .dial(None, own, Default::default())
            .unwrap();
        Self {
            network,
            engine,
            endpoint,
            av,
            regions,
            region,
            peer,
        }
    }

    fn hear_request(&mut self) -> Kind {
        let credit = Extension {
            features: Features::FRAMES,
            bytes: 1 << 20,
            slots: 100,
        };
        let name = RdmData {
            version: RdmData::VERSION,
            firewalled: false,
            port: THEIRS.port(),
            incarnation: 1,
        };
        self.hear(&Hello::new(Kind::Request, credit, &name.encode()).encode());
        Hello::decode(&self.network.take(&*self.peer)).unwrap().kind
    }

    fn hear(&mut self, bytes: &[u8]) {
        self.network.force(&*self.peer, bytes);
        while self.network.flow() {
            self.engine.full_turn();
        }
    }

    fn hear_read(&mut self) {
        self.hear(&read(LONG));
    }

    fn send(&mut self, len: usize) {
        let transmit = &mut Transmit {
            operation: Operation::Send { tag: None },
            body: Body::Lent(MEMORY[..len].into()),
            data: None,
            report: Report {
                context: 1,
                flags: 0,
                style: Style::Plain,
            },
            tx_context: 0,
            rx_context: 0,
        };
        self.engine
            .transmit(self.endpoint, 0, transmit, false)
            .unwrap();
        self.hear(&[]);
    }

    /// All frames that it sends, of which the peer has already read `bytes`. Their serials must count up.
    fn frames(mut self, mut bytes: Vec<u8>) -> Vec<Frame> {
        while let part = self.network.take(&*self.peer)
            && !part.is_empty()
        {
            bytes.extend(part);
            self.hear(&[]);
        }
        let (mut rest, mut frames) = (&bytes[..], Vec::new());
        while let Some((header, size)) = Header::decode(rest, DIALECT).unwrap() {
            assert_eq!(usize::from(rest[7]), frames.len());
            rest = &rest[size + header.payload..];
            frames.push(header.frame);
        }
        assert!(rest.is_empty());
        frames
    }
}

/// The peer may stop reading at a message until its reads have completed.
#[test]
fn a_message_does_not_pass_earlier_responses() {
    let mut target = Target::new();
    (0..3).for_each(|_| target.hear_read());
    target.send(8);
    let mut expected = vec![Frame::Response; 3];
    expected.push(Frame::Message { tag: None });
    assert_eq!(target.frames(Vec::new()), expected);
}

#[test]
fn closing_a_region_refuses_the_responses_that_have_not_begun() {
    let mut target = Target::new();
    target.send(20 << 10);
    target.send(8);
    (0..2).for_each(|_| target.hear_read());
    // A write, which moves the first response into the send log.
    let taken = target.network.take(&*target.peer);
    target.hear(&[]);
    target.regions.remove(KEY);
    target.engine.release_region(target.region.id());
    assert_eq!(Arc::strong_count(&target.region), 1);
    let (message, nak) = (Frame::Message { tag: None }, Frame::Nak(Errno::ACCES));
    assert_eq!(
        target.frames(taken),
        [message.clone(), nak.clone(), nak, message]
    );
}

/// The peer may exit once it has the answer, and a later byte would reset its connection.
#[test]
fn credit_leaves_ahead_of_an_answer() {
    let mut target = Target::new();
    target.hear(&[messages(), read(8)].concat());
    let frames = target.frames(Vec::new());
    assert!(
        matches!(frames[..], [Frame::Credit { .. }, Frame::Response]),
        "{frames:?}"
    );
}

#[test]
fn credit_does_not_follow_an_answer_that_has_begun() {
    let mut target = Target::new();
    target.hear_read();
    target.hear(&messages());
    assert_eq!(target.frames(Vec::new()), [Frame::Response]);
}

/// The peer gives its own connection up for ours, so whatever we wrote to that would be lost.
#[test]
fn a_request_loses_to_a_crossed_one_whose_address_has_been_removed() {
    let mut target = Target::dialled();
    let _listener = target.network.listen(THEIRS);
    target.send(8);
    target.av.remove(0).unwrap();
    (target.engine.cm()).forget(&target.av, THEIRS.into(), true);
    assert_eq!(target.hear_request(), Kind::Reject);
}
