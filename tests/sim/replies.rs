//! The order and the content of answers that wait for room in the socket.

use std::net::SocketAddr;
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

static MEMORY: [AtomicU8; LONG] = [const { AtomicU8::new(0) }; LONG];

/// An RDM endpoint with a region, and a peer that reads from its socket only at the end.
struct Target {
    network: Network,
    engine: Engine,
    endpoint: EndpointKey,
    regions: Arc<MrTable>,
    region: Arc<Region>,
    peer: Box<dyn Stream>,
}

impl Target {
    fn new() -> Self {
        let (network, regions) = (Network::new(0, 4096), Arc::new(MrTable::default()));
        let region = Arc::new(Region::new(
            Memory::of_cells(&MEMORY),
            FI_REMOTE_READ,
            false,
        ));
        regions.insert(KEY, region.clone()).unwrap();
        let [own, theirs] = [1, 2].map(|host| SocketAddr::from(([10, 0, 0, host], 1000)));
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
                av,
                (network.listen(own), vec![]),
            )
            .unwrap();
        let peer = network
            .host(theirs.ip())
            .dial(None, own, Default::default())
            .unwrap();
        let mut target = Self {
            network,
            engine,
            endpoint,
            regions,
            region,
            peer,
        };
        let credit = Extension {
            features: Features::FRAMES,
            bytes: 1 << 20,
            slots: 100,
        };
        let name = RdmData {
            version: RdmData::VERSION,
            firewalled: false,
            port: theirs.port(),
            incarnation: 1,
        };
        target.hear(&Hello::new(Kind::Request, credit, &name.encode()).encode());
        assert_eq!(
            Hello::decode(&target.network.take(&*target.peer))
                .unwrap()
                .kind,
            Kind::Response
        );
        target
    }

    fn hear(&mut self, bytes: &[u8]) {
        self.network.force(&*self.peer, bytes);
        while self.network.flow() {
            self.engine.full_turn();
        }
    }

    fn hear_read(&mut self) {
        let segment = Segment {
            addr: 0,
            len: LONG as u64,
            key: KEY,
        };
        self.hear(&encode(
            &Frame::Read([segment].into_iter().collect()).into(),
            DIALECT,
            0,
        ));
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
