//! TLS against a process in the middle, which mostly ends it on both sides and passes the plain text on.

#[path = "../../src/transport/tls/config.rs"]
mod config;

use std::io::{ErrorKind, Read, Write};
use std::sync::Arc;

use hmac::{Hmac, Mac};
use rustls::Connection;
use sha2::Sha256;
use tcp_fi::for_simulation::Errno;
use tcp_fi::for_simulation::mem::{Gather, Scatter, Target};
use tcp_fi::for_simulation::net::{Net, Registration, Socket, Stream};
use tcp_fi::for_simulation::proto::Fault;
use tcp_fi::for_simulation::transport::{Bundle, Lane, Role, Tls};

use crate::harness::net::Network;

const KEY: &[u8] = b"the shared key";
const REQUEST: &[u8] = b"the request, with the secret of the session";

/// One of the middle's two connections.
struct Half {
    session: Connection,
    socket: Box<dyn Stream>,
    heard: Vec<u8>,
}

impl Half {
    fn pump(&mut self, network: &Network) {
        let bytes = network.take(&*self.socket);
        if !bytes.is_empty() {
            self.session.read_tls(&mut &bytes[..]).unwrap();
            self.session.process_new_packets().unwrap();
            let _ = self.session.reader().read_to_end(&mut self.heard);
        }
        let mut records = Vec::new();
        self.session.write_tls(&mut records).unwrap();
        network.force(&*self.socket, &records);
    }

    /// As `docs/wire.md` defines it.
    fn proof(&self, role: &str) -> Vec<u8> {
        let binding =
            (self.session).export_keying_material([0; 32], b"EXPORTER-Channel-Binding", None);
        let mut mac = Hmac::<Sha256>::new_from_slice(KEY).unwrap();
        mac.update(format!("libfabric-tcp TLS {role}").as_bytes());
        mac.update(&binding.unwrap());
        mac.finalize().into_bytes().to_vec()
    }
}

struct Outcome {
    /// What the connector and the acceptor have got.
    ends: [Result<Vec<u8>, Errno>; 2],
    /// What the connector has told the middle.
    heard: Vec<u8>,
}

/// `forward` gives what the middle sends on for a proof in this role, which has come over the first
/// half and goes over the second.
fn intercept(forward: impl Fn(&str, &Half, &Half) -> Vec<u8>) -> Outcome {
    let network = Network::new(1, 1 << 16);
    let hosts = [1, 2].map(|host| network.host([10, 0, 0, host].into()));
    let ([near, first], [second, far]) = (network.pair(&hosts), network.pair(&hosts));
    let mut ends =
        [Tls::connect(near, KEY.into()), Tls::accept(far, KEY.into())].map(Result::unwrap);
    let half = |session: Result<_, _>, socket| Half {
        session: session.unwrap(),
        socket,
        heard: Vec::new(),
    };
    let mut halves = [
        half(config::acceptor(), first),
        half(config::connector(), second),
    ];
    let mut gather = Gather::default();
    gather.push_bytes(REQUEST);
    while ends[0].send(&gather).is_err() {
        network.flow();
    }
    let (mut got, mut passed) = ([Ok(Vec::new()), Ok(Vec::new())], [0, 0]);
    for _ in 0..400 {
        network.flow();
        for (end, got) in ends.iter_mut().zip(&mut got) {
            let mut buffer = [0; 100];
            match (
                end.recv(Scatter::new(Target::Nowhere, 0, &mut buffer)),
                &mut *got,
            ) {
                (Ok(count), Ok(bytes)) => bytes.extend(&buffer[..count]),
                (Err(error), _) if error.kind() != ErrorKind::WouldBlock => {
                    *got = Err(Fault::from(error).errno())
                }
                _ => {}
            }
        }
        for (from, role) in [(0, "connector"), (1, "acceptor")] {
            halves[from].pump(&network);
            let (heard, to) = (&halves[from].heard, 1 - from);
            if heard.len() >= 32 && !halves[to].session.is_handshaking() {
                let bytes = [&forward(role, &halves[from], &halves[to]), &heard[32..]].concat();
                halves[to]
                    .session
                    .writer()
                    .write_all(&bytes[passed[from]..])
                    .unwrap();
                passed[from] = bytes.len();
            }
        }
    }
    let [Half { heard, .. }, _] = halves;
    Outcome { ends: got, heard }
}

#[test]
fn with_the_key_it_gets_through() {
    let outcome = intercept(|role, from, to| {
        assert_eq!(from.heard[..32], from.proof(role));
        to.proof(role)
    });
    assert_eq!(outcome.ends, [Ok(Vec::new()), Ok(REQUEST.into())]);
}

#[test]
fn passing_the_proofs_on_gets_it_nowhere() {
    let outcome = intercept(|_, from, _| from.heard[..32].into());
    assert_eq!(outcome.ends, [Err(Errno::ACCES), Err(Errno::ACCES)]);
    assert_eq!(outcome.heard.len(), 32, "it has heard more than the proof");
}

#[test]
fn nor_does_giving_the_connector_its_own_proof_back() {
    let outcome = intercept(|role, from, to| match role {
        "acceptor" => to.heard[..32].into(),
        _ => from.heard[..32].into(),
    });
    assert_eq!(outcome.ends[0], Err(Errno::ACCES));
    assert_eq!(outcome.heard.len(), 32);
}

/// The peer closes behind its alert, so the kernel has an error of its own to tell first.
#[test]
fn a_bundle_reports_the_alert_and_not_the_broken_pipe() {
    let network = Network::new(1, 1 << 16);
    let hosts = [1, 2].map(|host| network.host([10, 0, 0, host].into()));
    let [near, far] = network.pair(&hosts);
    let mut near = Tls::connect(near, KEY.into()).unwrap();
    let mut far = Tls::accept(far, KEY.into()).unwrap();
    let read = |stream: &mut dyn Stream| stream.recv(Scatter::new(Target::Nowhere, 0, &mut [0; 9]));
    let flow = || (0..200).for_each(|_| _ = network.flow());
    while near.cipher().is_none() {
        flow();
        let _ = (read(&mut near), read(&mut far));
    }
    network.force(&near, b"\x17\x03\x03\x00\x14 not what TLS wrote.");
    flow();
    assert_eq!(read(&mut far).map_err(Fault::from), Err(Fault::Corrupt));
    far.finish();
    flow();
    far.reset();
    flow();

    let net: Arc<dyn Net> = hosts[0].clone();
    let registration = Registration::new(&net, near.descriptor(), 0).unwrap();
    let mut bundle = Bundle::new(Role::Dialler, (0, 0), 64);
    bundle.start(Lane::new(
        (Box::new(near), registration),
        Role::Dialler,
        0,
        None,
    ));
    let mut events = Vec::new();
    net.poll(&mut events);
    assert!(events.iter().any(|event| bundle.note(event)));
    assert_eq!(
        read(&mut bundle).map_err(Fault::from),
        Err(Fault::CorruptAtPeer)
    );
}
