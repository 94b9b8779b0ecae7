//! The bytes of `docs/wire.md`. Peers that have been released depend on them, so a change that
//! needs an edit here breaks compatibility.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use hmac::{Hmac, Mac};
use sha2::Sha256;
use tcp_fi::for_simulation::Errno;
use tcp_fi::for_simulation::engine::{EndpointBindings, Engine, Options, RxContext};
use tcp_fi::for_simulation::mem::Memory;
use tcp_fi::for_simulation::mem::atomic::Atomic;
use tcp_fi::for_simulation::net::{Net, Stream};
use tcp_fi::for_simulation::proto::{SessionKey, Side};
use tcp_fi::for_simulation::sys::{FI_CSWAP, FI_REMOTE_READ, FI_REMOTE_WRITE, FI_UINT32};
use tcp_fi::for_simulation::table::mr::{MrTable, Region};
use tcp_fi::for_simulation::wire::frame::{
    Dialect, Flags, Frame, Header, MAX_HEADER_SIZE, Segment, Segments,
};
use tcp_fi::for_simulation::wire::hello::{Extension, Features, Hello, Kind, RdmData};
use tcp_fi::for_simulation::wire::session::{Introduction, Paths, Previous, Resumption};
use tcp_fi::for_simulation::wire::stripe;

use crate::harness::net::Network;
use crate::harness::parsers::encode;

const BASE: bool = false;
const EXTENDED: bool = true;
const NONE: Flags = Flags::empty();

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

fn header(frame: Frame, flags: Flags, context: u8, data: u64, payload: usize) -> Header {
    Header {
        frame,
        flags,
        context,
        origin: None,
        data,
        payload,
    }
}

fn segments() -> Segments {
    let (addr, len, key) = (0x1000, 8, 0x77);
    [Segment { addr, len, key }].into_iter().collect()
}

#[test]
fn frames() {
    let (id, tag, len) = (0x107, Some(0x7a6), 0x10000);
    let swap = Atomic::new(FI_UINT32, FI_CSWAP).unwrap();
    let records = [
        (
            BASE,
            header(Frame::Message { tag: None }, NONE, 0, 0, 5),
            "0300000000001009 1500000000000000",
            "0300000000001009 0000000000000015",
        ),
        (
            BASE,
            header(Frame::Ack, NONE, 0, 0, 0),
            "0300000002001009 1000000000000000",
            "0300000002001009 0000000000000010",
        ),
        (
            BASE,
            header(
                Frame::Message { tag },
                Flags::CQ_DATA | Flags::ACK,
                0,
                0xda7a,
                300,
            ),
            "0301050000002009 4c01000000000000 7ada000000000000 a607000000000000",
            "0301000500002009 000000000000014c 000000000000da7a 00000000000007a6",
        ),
        (
            BASE,
            header(Frame::Read(segments()), NONE, 0, 0, 0),
            "0302000000012809 2800000000000000 0010000000000000 0800000000000000 \
             7700000000000000",
            "0302000000012809 0000000000000028 0000000000001000 0000000000000008 \
             0000000000000077",
        ),
        (
            BASE,
            header(Frame::Response, NONE, 0, 0, 8),
            "0303000000001009 1800000000000000",
            "0303000000001009 0000000000000018",
        ),
        (
            BASE,
            header(
                Frame::Write(segments()),
                Flags::CQ_DATA | Flags::COMMIT,
                0,
                0xda7a,
                8,
            ),
            "0304090000013009 3800000000000000 7ada000000000000 0010000000000000 \
             0800000000000000 7700000000000000",
            "0304000900013009 0000000000000038 000000000000da7a 0000000000001000 \
             0000000000000008 0000000000000077",
        ),
        (
            BASE,
            header(Frame::Rts { id: 7, tag, len }, NONE, 0, 0, 0),
            "0305000007002009 2000000000000000 a607000000000000 0000010000000000",
            "0305000007002009 0000000000000020 00000000000007a6 0000000000010000",
        ),
        (
            BASE,
            header(Frame::Cts { id: 7 }, NONE, 0, 0, 0),
            "0306000007001009 1000000000000000",
            "0306000007001009 0000000000000010",
        ),
        (
            BASE,
            header(Frame::Data { id: 7 }, Flags::CQ_DATA, 0, 0, len),
            "0307010007001009 1000010000000000",
            "0307000107001009 0000000000010010",
        ),
        (
            EXTENDED,
            header(Frame::Message { tag }, Flags::CREDITED, 3, 0, 300),
            "0301100300001809 4401000000000000 a607000000000000",
            "0301031000001809 0000000000000144 00000000000007a6",
        ),
        (
            EXTENDED,
            header(
                Frame::Rts { id, tag: None, len },
                Flags::ON_MATCH | Flags::ACK,
                0,
                0,
                0,
            ),
            "0305640007002809 2800000000000000 0000000000000000 0000010000000000 \
             0701000000000000",
            "0305006407002809 0000000000000028 0000000000000000 0000000000010000 \
             0000000000000107",
        ),
        (
            EXTENDED,
            header(Frame::Cts { id }, NONE, 0, 0, 0),
            "0306000007001809 1800000000000000 0701000000000000",
            "0306000007001809 0000000000000018 0000000000000107",
        ),
        (
            EXTENDED,
            header(Frame::Data { id }, NONE, 0, 0, len),
            "0307000007001809 1800010000000000 0701000000000000",
            "0307000007001809 0000000000010018 0000000000000107",
        ),
        (
            EXTENDED,
            header(Frame::Atomic(swap, segments()), Flags::FETCH, 0, 0, 16),
            "0340020000013009 4000000000000000 0c00000005000000 0010000000000000 \
             0800000000000000 7700000000000000",
            "0340000200013009 0000000000000040 000000050000000c 0000000000001000 \
             0000000000000008 0000000000000077",
        ),
        (
            EXTENDED,
            header(
                Frame::Credit {
                    bytes: 0x2000,
                    slots: 16,
                },
                NONE,
                0,
                0,
                0,
            ),
            "0341000000002009 2000000000000000 0020000000000000 1000000000000000",
            "0341000000002009 0000000000000020 0000000000002000 0000000000000010",
        ),
        (
            EXTENDED,
            header(Frame::Park { id }, NONE, 0, 0, 0),
            "0342000007001809 1800000000000000 0701000000000000",
            "0342000007001809 0000000000000018 0000000000000107",
        ),
        (
            EXTENDED,
            header(Frame::Nak(Errno::ACCES), NONE, 0, 0, 0),
            "0343000000001809 1800000000000000 0d00000000000000",
            "0343000000001809 0000000000000018 000000000000000d",
        ),
        (
            EXTENDED,
            header(Frame::Notice(Errno::INVAL), NONE, 0, 0, 0),
            "0344000000001809 1800000000000000 1600000000000000",
            "0344000000001809 0000000000000018 0000000000000016",
        ),
        (
            EXTENDED,
            Header {
                origin: Some(5),
                ..Frame::Notice(Errno::INVAL).into()
            },
            "0344800005001809 1800000000000000 1600000000000000",
            "0344008005001809 0000000000000018 0000000000000016",
        ),
        (
            EXTENDED,
            Header {
                origin: Some(5),
                ..header(Frame::Write(segments()), NONE, 0, 0, 8)
            },
            "0304800005012809 3000000000000000 0010000000000000 0800000000000000 \
             7700000000000000",
            "0304008005012809 0000000000000030 0000000000001000 0000000000000008 \
             0000000000000077",
        ),
        (
            EXTENDED,
            header(Frame::Ask, NONE, 0, 0, 0),
            "0345000000001009 1000000000000000",
            "0345000000001009 0000000000000010",
        ),
        (
            EXTENDED,
            header(Frame::Credit { bytes: 0, slots: 1 }, Flags::ACK, 0, 0, 0),
            "0341040000002009 2000000000000000 0000000000000000 0100000000000000",
            "0341000400002009 0000000000000020 0000000000000000 0000000000000001",
        ),
    ];
    for (extended, header, little, big) in records {
        for (big_endian, bytes) in [(false, hex(little)), (true, hex(big))] {
            let dialect = Dialect {
                big_endian,
                extended,
            };
            assert_eq!(encode(&header, dialect, 9), bytes, "{header:?}");
            let expected = Some((header.clone(), bytes.len()));
            assert_eq!(Header::decode(&bytes, dialect), Ok(expected));
        }
    }
}

#[test]
fn a_padded_header() {
    let header = header(Frame::Message { tag: Some(0x7a6) }, NONE, 0, 0, 0x2000);
    let dialect = Dialect {
        big_endian: false,
        extended: EXTENDED,
    };
    let record = hex("0301000000001b09 1b20000000000000 a607000000000000 000000");
    let mut bytes = [0; MAX_HEADER_SIZE];
    header.encode(dialect, 9, &mut bytes);
    assert_eq!(header.pad(dialect, MAX_HEADER_SIZE + 1, &mut bytes), 24);
    let size = header.pad(dialect, 27, &mut bytes);
    assert_eq!(bytes[..size], record);
    assert_eq!(Header::decode(&record, dialect), Ok(Some((header, 27))));
}

/// Handshakes show the byte order of their host.
#[cfg(target_endian = "little")]
mod little_endian {
    use super::*;

    const RDM_REQUEST: &str = "0300000874637058 0001000000020000 0000100000000000 0100000000000000 \
                               010003e800000007";

    #[test]
    fn handshake_messages() {
        let extension = |features, bytes, slots| Extension {
            features,
            bytes,
            slots,
        };
        let rdm = RdmData {
            version: 1,
            firewalled: false,
            port: 1000,
            incarnation: 7,
        };
        let records = [
            (
                Hello::new(
                    Kind::Request,
                    extension(Features::FRAMES, 0x20000, 0x1000),
                    &rdm.encode(),
                ),
                RDM_REQUEST,
            ),
            (
                Hello::new(
                    Kind::Response,
                    Extension::default(),
                    &rdm.response(9).encode(),
                ),
                "0301000800000000 0000000000000000 0000000000000000 0100000000000000 810003e800000009",
            ),
            (
                Hello::new(Kind::Reject, Extension::default(), b"no"),
                "0306000200000000 0000000000000000 0000000000000000 0000000000000000 6e6f",
            ),
            (
                Hello::new(Kind::Reject, extension(Features::AUTH, 0, 0), &[]),
                "0306000074637058 0002000000000000 0000000000000000 0000000000000000",
            ),
            (
                Hello::new(Kind::Reject, extension(Features::RETRY, 0, 0), &[]),
                "0306000074637058 0004000000000000 0000000000000000 0000000000000000",
            ),
            (
                Hello::new(
                    Kind::Request,
                    extension(Features::FRAMES | Features::ASK, 0, 1),
                    &[],
                ),
                "0300000074637058 0009000000000000 0000000100000000 0100000000000000",
            ),
        ];
        for (mut hello, bytes) in records {
            assert_eq!(hello.encode(), hex(bytes), "{hello:?}");
            hello.foreign = hello.kind == Kind::Reject;
            assert_eq!(Hello::decode(&hex(bytes)), Ok(hello));
        }
    }

    /// An RDM endpoint with a region of 8 bytes, and a connection to it.
    struct Conversation(Network, Engine, Box<dyn Stream>);

    impl Conversation {
        fn new(key: Option<&[u8]>) -> Self {
            static MEMORY: [AtomicU8; 8] = [const { AtomicU8::new(0) }; 8];
            let (network, regions) = (Network::new(0, 1 << 16), Arc::new(MrTable::default()));
            let region = Region::new(
                Memory::of_cells(&MEMORY),
                FI_REMOTE_READ | FI_REMOTE_WRITE,
                false,
            );
            regions.insert(0x77, Arc::new(region)).unwrap();
            let addr = SocketAddr::from(([10, 0, 0, 1], 1000));
            let mut engine = Engine::new(network.host(addr.ip()), Arc::default(), regions);
            let queue = engine.open_rx_queue(Default::default(), Default::default());
            let bindings = EndpointBindings {
                tx: vec![Default::default()],
                rx: vec![RxContext {
                    queue,
                    binding: Default::default(),
                }],
                ..Default::default()
            };
            let options = Options {
                key: key.map(Into::into),
                ..Options::default()
            };
            engine
                .cm()
                .open_rdm(
                    bindings,
                    options,
                    Arc::default(),
                    (network.listen(addr), vec![]),
                )
                .unwrap();
            let stream = network
                .host([10, 0, 0, 2].into())
                .dial(None, addr, Default::default())
                .unwrap();
            Self(network, engine, stream)
        }

        /// Gives the answer.
        fn say(&mut self, bytes: &[u8]) -> Vec<u8> {
            let Self(network, engine, stream) = self;
            network.force(&**stream, bytes);
            while network.flow() {
                engine.full_turn();
            }
            network.take(&**stream)
        }
    }

    /// How much credit it grants is the acceptor's choice, and its incarnation is random.
    fn check_response(response: &[u8]) {
        assert_eq!(response.len(), 40);
        assert_eq!(response[..12], hex("0301000874637058 00010000"));
        assert_eq!(response[20..36], hex("00000000 0100000000000000 810003e8"));
    }

    #[test]
    fn a_conversation() {
        let mut conversation = Conversation::new(None);
        check_response(&conversation.say(&hex(RDM_REQUEST)));
        let records = [
            // A write with an ack.
            (
                "0304040000012800 3000000000000000 0000000000000000 0800000000000000 \
             7700000000000000 0102030405060708",
                "0300000002001000 1000000000000000",
            ),
            // A fetching sum of bytes.
            (
                "0340020000013001 3800000000000000 0200000001000000 0000000000000000 \
             0800000000000000 7700000000000000 1010101010101010",
                "0303000000001001 1800000000000000 0102030405060708",
            ),
            // A read.
            (
                "0302000000012802 2800000000000000 0000000000000000 0800000000000000 \
             7700000000000000",
                "0303000000001002 1800000000000000 1112131415161718",
            ),
            // A read beyond the region.
            (
                "0302000000012803 2800000000000000 0100000000000000 0800000000000000 \
             7700000000000000",
                "0343000000001803 1800000000000000 0d00000000000000",
            ),
            // A message without an ack for a context that does not exist.
            (
                "0300000100001004 1000000000000000",
                "0344000000001804 1800000000000000 1600000000000000",
            ),
            // An RTS that must wait for its receive.
            (
                "0305440001002805 2800000000000000 a607000000000000 0800000000000000 \
             0100000000000000",
                "0342000001001805 1800000000000000 0100000000000000",
            ),
            // An RTS that need not.
            (
                "0305040002002806 2800000000000000 a607000000000000 0800000000000000 \
             0200000000000000",
                "0306000002001806 1800000000000000 0200000000000000",
            ),
            // Its payload.
            (
                "0307040002001807 2000000000000000 0200000000000000 eeeeeeeeeeeeeeee",
                "0300000002001007 1000000000000000",
            ),
        ];
        for (question, answer) in records {
            assert_eq!(conversation.say(&hex(question)), hex(answer), "{question}");
        }
    }

    #[test]
    fn an_authentication() {
        let key = b"the key of both sides";
        let mut conversation = Conversation::new(Some(key));
        let mut request = hex(RDM_REQUEST);
        request[9] = 0x03;
        let challenge = conversation.say(&request);
        let (header, theirs) = challenge.split_at(32);
        let rest = "0000000000000000 0000000000000000 0100000000000000";
        assert_eq!(header, hex(&format!("0340002000000000 {rest}")));

        request[24] = 0;
        let ours = [0xc0; 32];
        let mac = |role: &str| {
            let mut mac = Hmac::<Sha256>::new_from_slice(key).unwrap();
            mac.update(&[b"libfabric-tcp ", role.as_bytes(), &request, theirs, &ours].concat());
            mac.finalize().into_bytes().to_vec()
        };
        let header = hex(&format!("0341004000000000 {rest}"));
        let answer = conversation.say(&[header, ours.into(), mac("connector")].concat());
        let header = hex(&format!("0341002000000000 {rest}"));
        assert_eq!(answer[..64], [header, mac("acceptor")].concat());
        check_response(&answer[64..]);
    }
}

#[test]
fn an_introduction() {
    let introduction = Introduction {
        id: [0x1d; 16],
        name: "10.1.2.3:7000".parse().unwrap(),
        ticket: [0x71; 16],
        secret: [0x5e; 16],
        serial: 9,
        previous: Previous {
            tag: 0x7a6,
            received: 300,
        },
    };
    let recorded = hex(
        "1d1d1d1d1d1d1d1d1d1d1d1d1d1d1d1d 00000000000000000000ffff0a010203 1b58 \
         71717171717171717171717171717171 5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e \
         0000000000000009 00000000000007a6 000000000000012c",
    );
    let mut bytes = Vec::new();
    introduction.encode(&mut bytes);
    assert_eq!(bytes, recorded);
    assert_eq!(Introduction::decode(&recorded), Some(introduction));
}

/// Python's `hmac` has computed these from `docs/wire.md`.
#[test]
fn a_resumption() {
    let [opener, acceptor] =
        [Side::Opener, Side::Acceptor].map(|side| SessionKey::new([0x5e; 16], side));
    assert_eq!(
        opener.sign(9, 300, 0).encode(),
        hex(
            "f1c68780f98a67b3d51716bd1c5bb08e 0000000000000009 000000000000012c \
             4ba876260cef003598cce10cf87710a2"
        )
    );
    assert_eq!(
        acceptor.sign(4, 20, 9).encode(),
        hex(
            "f1c68780f98a67b3d51716bd1c5bb08f 0000000000000004 0000000000000014 \
             316da006c2bdf63b688c272a45d79faa"
        )
    );
}

/// Likewise.
#[test]
fn a_request_to_join() {
    let data = SessionKey::new([0x5e; 16], Side::Opener).sign(9, 0, Resumption::JOIN);
    let recorded = hex(
        "f1c68780f98a67b3d51716bd1c5bb08e 0000000000000009 0000000000000000 \
         44cf83389cda554ef555ae99db10d7c4",
    );
    assert_eq!(data.encode(), recorded);
    assert_eq!(
        Hello::new(Kind::Join, Extension::default(), &recorded).encode()[..4],
        [3, 67, 0, 48]
    );
}

#[test]
fn paths() {
    let cards = ["10.1.2.3:7000", "[fd00::1]:80"].map(|card| card.parse().unwrap());
    let mut paths = Paths {
        streams: 16,
        cards: cards.into(),
    };
    let recorded = hex("10 1a 04 0a010203 1b58 10 fd000000000000000000000000000001 0050");
    let mut bytes = Vec::new();
    paths.encode(&mut bytes);
    assert_eq!(bytes, recorded);
    assert_eq!(Paths::decode(&recorded), paths);
    assert_eq!(
        Paths::decode(&[]),
        Paths {
            streams: 1,
            cards: Vec::new()
        }
    );

    // A request to resume has room for these behind all that it repeats.
    paths.cards = vec![cards[0]; 20];
    bytes.clear();
    paths.encode(&mut bytes);
    assert_eq!(Paths::decode(&bytes).cards.len(), 15);
    assert!(48 + 8 + 90 + bytes.len() <= 256);
}

#[test]
fn chunks() {
    for (chunk, recorded) in [
        (300..556, "000000000000012c 00000100"),
        (7..u64::MAX, "0000000000000007 ffffffff"),
    ] {
        assert_eq!(stripe::encode(&chunk)[..], hex(recorded));
        assert_eq!(stripe::decode(&stripe::encode(&chunk)), chunk);
    }
    assert_eq!(stripe::GREETING, 0x4c);
}
