//! What is written can be read, in both byte orders and both dialects.

use std::path::Path;

use proptest::prelude::*;
use tcp_fi::for_simulation::wire::frame::Header;
use tcp_fi::for_simulation::wire::hello::{HEADER_SIZE, Hello, Kind, MAX_PAYLOAD, RdmData};

use crate::harness::dice::Dice;
use crate::harness::parsers::{self, dialects, encode};
use crate::harness::{frames, stranger};

fn bytes(limit: usize) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>(), 0..=limit)
}

fn kind() -> impl Strategy<Value = Kind> {
    use Kind::*;
    prop::sample::select(&[Request, Response, Reject, Challenge, Proof, Resume][..])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_frame_comes_back(script in bytes(120), serial: u8) {
        for dialect in dialects() {
            let header = frames::header(&mut Dice::scripted(&script), dialect);
            let bytes = encode(&header, dialect, serial);
            prop_assert_eq!(Header::decode(&bytes, dialect), Ok(Some((header, bytes.len()))));
        }
    }

    #[test]
    fn a_damaged_frame_is_read_or_refused(script in bytes(120), at: usize, byte: u8, dialect in 0..4usize) {
        let dialect = dialects()[dialect];
        let mut bytes = encode(&frames::header(&mut Dice::scripted(&script), dialect), dialect, 0);
        let at = at % bytes.len();
        bytes[at] = byte;
        bytes.extend(script);
        parsers::frame(&bytes);
    }

    #[test]
    fn a_handshake_message_comes_back(seed: u64, kind in kind(), payload in bytes(MAX_PAYLOAD), foreign: bool) {
        let mut hello = frames::hello(&mut Dice::Seeded(seed), kind, &payload);
        let mut bytes = hello.encode();
        if foreign {
            bytes[HEADER_SIZE - 8..HEADER_SIZE].reverse();
        }
        // A rejection has no order probe.
        hello.foreign = foreign || kind == Kind::Reject;
        prop_assert_eq!(Hello::decode(&bytes), Ok(hello));
        parsers::handshake(&[&[seed as u8], &bytes[..]].concat());
    }

    #[test]
    fn rdm_data_comes_back(version: u8, firewalled: bool, port: u16, incarnation: u32) {
        let data = RdmData { version, firewalled, port, incarnation };
        prop_assert_eq!(RdmData::decode(&data.encode()), Ok(data));
    }
}

#[test]
fn inputs_that_once_failed_pass() {
    type Target = fn(&[u8]);
    let targets: [(_, Target); 3] = [
        ("connection", stranger::run),
        ("frame", parsers::frame),
        ("handshake", parsers::handshake),
    ];
    let inputs = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/inputs");
    for directory in inputs
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let (_, run) = targets
            .iter()
            .find(|(name, _)| directory.ends_with(name))
            .unwrap();
        for file in directory
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            eprintln!("{}", file.display());
            run(&std::fs::read(file).unwrap());
        }
    }
}
