//! Both sides of the handshake, up to the point where the acceptor decides.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use hmac::{Hmac, Mac};
use sha2::Sha256;

use super::Fault;
use crate::mem::{Gather, Scatter, Target};
use crate::net::{Net, Stream};
use crate::wire::Violation;
use crate::wire::hello::{Extension, Features, HEADER_SIZE, Hello, Kind, MAX_PAYLOAD};

const NONCE_SIZE: usize = 32;
const CONNECTOR: &[u8] = b"libfabric-tcp connector";
const ACCEPTOR: &[u8] = b"libfabric-tcp acceptor";

/// The secret that both sides prove.
pub type Key = Arc<[u8]>;

/// Sends a message in one write, as C peers require. A new connection always has room for it.
pub fn send(stream: &mut dyn Stream, hello: &Hello) -> io::Result<()> {
    let (bytes, mut scratch) = (hello.encode(), Vec::new());
    let mut gather = Gather::new(&mut scratch);
    gather.copy(&bytes);
    match stream.send(&mut gather)? == bytes.len() {
        true => Ok(()),
        false => Err(io::Error::from_raw_os_error(libc::ENOBUFS)),
    }
}

/// Tells a connector why it is about to be dropped.
pub fn dismiss(stream: &mut dyn Stream, features: Features) {
    let extension = Extension {
        features,
        ..Extension::default()
    };
    // It is dropped whether or not it hears.
    let _ = send(stream, &Hello::new(Kind::Reject, extension, &[]));
}

/// Reads into `buffer`, and gives `None` if nothing has arrived.
fn recv(stream: &mut dyn Stream, buffer: &mut [u8]) -> Result<Option<usize>, Fault> {
    match stream.recv(Scatter::new(Target::Nowhere, 0, buffer)) {
        Ok(0) => Err(Fault::Closed),
        Ok(count) => Ok(Some(count)),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Fails if the peer has gone, or has spoken out of turn.
fn expect_silence(stream: &mut dyn Stream) -> Result<(), Fault> {
    match recv(stream, &mut [0])? {
        Some(_) => Err(Violation("it has sent data in the middle of the handshake").into()),
        None => Ok(()),
    }
}

/// Collects one message at a time, and leaves the frames behind it in the socket.
#[derive(Default)]
struct Reader(Vec<u8>);

impl Reader {
    fn next(&mut self, stream: &mut dyn Stream) -> Result<Option<Hello>, Fault> {
        let mut buffer = [0; HEADER_SIZE + MAX_PAYLOAD];
        loop {
            let missing = Hello::size(&self.0)? - self.0.len();
            if missing == 0 {
                return Ok(Some(Hello::decode(&std::mem::take(&mut self.0))?));
            }
            let Some(count) = recv(stream, &mut buffer[..missing])? else {
                return Ok(None);
            };
            self.0.extend_from_slice(&buffer[..count]);
        }
    }
}

/// What the proofs cover: the request, then the acceptor's and the connector's nonce.
struct Transcript {
    key: Key,
    bytes: Vec<u8>,
}

impl Transcript {
    fn new(key: Key, request: &Hello) -> Self {
        // The first release leaves out the features that it does not know, so proofs always do.
        let mut request = request.clone();
        request.extension.features -= Features::ASK;
        let mut bytes = request.encode();
        // The order probe differs between the two sides' copies.
        bytes[HEADER_SIZE - 8..HEADER_SIZE].fill(0);
        Self { key, bytes }
    }

    fn add_nonce(&mut self, net: &dyn Net) -> io::Result<[u8; NONCE_SIZE]> {
        let mut nonce = [0; NONCE_SIZE];
        net.random(&mut nonce)?;
        self.bytes.extend(nonce);
        Ok(nonce)
    }

    fn mac(&self, role: &[u8]) -> Result<Hmac<Sha256>, Fault> {
        let mac = Hmac::new_from_slice(&self.key)
            .map_err(|_| Fault::Unauthenticated("the key is unusable"))?;
        Ok(Mac::chain_update(mac, role).chain_update(&self.bytes))
    }

    fn prove(&self, role: &[u8], prefix: &[u8]) -> Result<Hello, Fault> {
        let payload = [prefix, &self.mac(role)?.finalize().into_bytes()].concat();
        Ok(Hello::new(Kind::Proof, Extension::default(), &payload))
    }

    fn verify(&self, role: &[u8], proof: &[u8]) -> Result<(), Fault> {
        self.mac(role)?
            .verify_slice(proof)
            .map_err(|_| Fault::Unauthenticated("the peer has another key"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    Connection,
    Challenge,
    Proof,
    Answer,
}

pub struct Connector {
    request: Hello,
    reader: Reader,
    transcript: Option<Transcript>,
    awaited: Awaited,
}

impl Connector {
    pub fn new(mut request: Hello, key: Option<Key>) -> Self {
        request
            .extension
            .features
            .set(Features::AUTH, key.is_some());
        Self {
            transcript: key.map(|key| Transcript::new(key, &request)),
            request,
            reader: Reader::default(),
            awaited: Awaited::Connection,
        }
    }

    /// Whether the peer's host has taken the connection.
    pub fn is_connected(&self) -> bool {
        self.awaited != Awaited::Connection
    }

    /// Goes as far as it can, and at last gives the response or the rejection.
    pub fn advance(
        &mut self,
        stream: &mut dyn Stream,
        net: &dyn Net,
    ) -> Result<Option<Hello>, Fault> {
        if self.awaited == Awaited::Connection {
            match send(stream, &self.request) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                result => result?,
            }
            self.awaited = if self.transcript.is_some() {
                Awaited::Challenge
            } else {
                Awaited::Answer
            };
        }
        while let Some(hello) = self.reader.next(stream)? {
            match (self.awaited, hello.kind, &mut self.transcript) {
                (_, Kind::Reject, _) if hello.has(Features::AUTH) => {
                    return Err(Fault::Unauthenticated(
                        "the peer has another key, or only one side has one",
                    ));
                }
                (_, Kind::Reject, _) if hello.has(Features::RETRY) => return Err(Fault::Dropped),
                (Awaited::Answer, Kind::Response | Kind::Reject, _) => return Ok(Some(hello)),
                (Awaited::Challenge, Kind::Challenge, Some(transcript))
                    if hello.payload.len() == NONCE_SIZE =>
                {
                    transcript.bytes.extend(&hello.payload);
                    let nonce = transcript.add_nonce(net)?;
                    send(stream, &transcript.prove(CONNECTOR, &nonce)?)?;
                    self.awaited = Awaited::Proof;
                }
                (Awaited::Proof, Kind::Proof, Some(transcript)) => {
                    transcript.verify(ACCEPTOR, &hello.payload)?;
                    self.awaited = Awaited::Answer;
                }
                (Awaited::Challenge | Awaited::Proof, Kind::Response | Kind::Reject, _) => {
                    return Err(Fault::Unauthenticated(
                        "the peer has proved no key, as the C provider cannot",
                    ));
                }
                _ => {
                    return Err(Violation("it has answered our request with something else").into());
                }
            }
        }
        Ok(None)
    }
}

pub struct Acceptor {
    reader: Reader,
    key: Option<Key>,
    challenged: Option<(Hello, Transcript)>,
}

impl Acceptor {
    pub fn new(key: Option<Key>) -> Self {
        Self {
            reader: Reader::default(),
            key,
            challenged: None,
        }
    }

    /// Goes as far as it can, and at last gives the request of a peer that has proved what it must.
    pub fn advance(
        &mut self,
        stream: &mut dyn Stream,
        net: &dyn Net,
    ) -> Result<Option<Hello>, Fault> {
        let result = self.exchange(stream, net);
        if let Err(Fault::Unauthenticated(_)) = result {
            dismiss(stream, Features::AUTH);
        }
        result
    }

    fn exchange(&mut self, stream: &mut dyn Stream, net: &dyn Net) -> Result<Option<Hello>, Fault> {
        while let Some(hello) = self.reader.next(stream)? {
            let request = match (hello.kind, self.challenged.take(), &self.key) {
                (Kind::Request, None, key) if key.is_some() != hello.has(Features::AUTH) => {
                    return Err(Fault::Unauthenticated("only one side has a key"));
                }
                (Kind::Request, None, None) => hello,
                (Kind::Request, None, Some(key)) => {
                    let mut transcript = Transcript::new(key.clone(), &hello);
                    let nonce = transcript.add_nonce(net)?;
                    send(
                        stream,
                        &Hello::new(Kind::Challenge, Extension::default(), &nonce),
                    )?;
                    self.challenged = Some((hello, transcript));
                    continue;
                }
                (Kind::Proof, Some((request, mut transcript)), _) => {
                    let (nonce, proof) =
                        hello.payload.split_at(NONCE_SIZE.min(hello.payload.len()));
                    transcript.bytes.extend(nonce);
                    transcript.verify(CONNECTOR, proof)?;
                    send(stream, &transcript.prove(ACCEPTOR, &[])?)?;
                    request
                }
                _ => return Err(Violation("it has sent a handshake message out of turn").into()),
            };
            // A request whose sender has given up must not displace a connection.
            return expect_silence(stream).map(|()| Some(request));
        }
        Ok(None)
    }
}
