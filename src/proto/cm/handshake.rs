//! Both sides of the handshake, up to the point where the acceptor decides.

use std::sync::Arc;

use hmac::{Hmac, Mac};
use sha2::Sha256;

use crate::proto::fault::Fault;
use crate::wire::Violation;
use crate::wire::hello::{Extension, Features, HEADER_SIZE, Hello, Kind, TLS_HANDSHAKE};

const NONCE_SIZE: usize = 32;
const CONNECTOR: &[u8] = b"libfabric-tcp connector";
const ACCEPTOR: &[u8] = b"libfabric-tcp acceptor";

/// The secret that both sides prove.
pub type SharedKey = Arc<[u8]>;

/// A key, with random bytes for one handshake.
pub struct Credentials {
    pub key: SharedKey,
    pub nonce: [u8; NONCE_SIZE],
}

/// What the proofs cover: the request, then the acceptor's and the connector's nonce.
struct Transcript {
    credentials: Credentials,
    bytes: Vec<u8>,
}

impl Transcript {
    fn new(credentials: Credentials, request: &Hello) -> Self {
        // Release 75d9e51 leaves out the features that it does not know, so proofs always do.
        let mut request = request.clone();
        request.extension.features -= Features::ASK | Features::TLS;
        let mut bytes = request.encode();
        // The byte order mark differs between the two sides' copies.
        bytes[HEADER_SIZE - 8..HEADER_SIZE].fill(0);
        Self { credentials, bytes }
    }

    fn add_own_nonce(&mut self) -> [u8; NONCE_SIZE] {
        self.bytes.extend(self.credentials.nonce);
        self.credentials.nonce
    }

    fn mac(&self, role: &[u8]) -> Result<Hmac<Sha256>, Fault> {
        let mac = Hmac::new_from_slice(&self.credentials.key)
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

/// The message that comes next, if all goes well.
enum Awaited {
    Request(Option<Credentials>),
    Challenge(Transcript),
    /// With the request that it will prove.
    ConnectorProof(Transcript, Hello),
    AcceptorProof(Transcript),
    Answer,
}

/// Send what [`Self::poll_transmit`] has, read at most [`Self::missing`] bytes, give them to
/// [`Self::handle_input`], and repeat. Reading no more leaves the first frames in the socket.
pub struct Handshake {
    /// `None` once it is over.
    awaited: Option<Awaited>,
    /// The part of the next message that has arrived.
    input: Vec<u8>,
    missing: usize,
    output: Option<Hello>,
}

impl Handshake {
    pub fn connector(mut request: Hello, credentials: Option<Credentials>) -> Self {
        request
            .extension
            .features
            .set(Features::AUTH, credentials.is_some());
        let awaited = match credentials {
            Some(credentials) => Awaited::Challenge(Transcript::new(credentials, &request)),
            None => Awaited::Answer,
        };
        Self::new(awaited, Some(request))
    }

    pub fn acceptor(credentials: Option<Credentials>) -> Self {
        Self::new(Awaited::Request(credentials), None)
    }

    fn new(awaited: Awaited, output: Option<Hello>) -> Self {
        Self {
            awaited: Some(awaited),
            input: Vec::new(),
            missing: HEADER_SIZE,
            output,
        }
    }

    /// The message to send. There may be one after a fault too, which tells the peer the cause.
    pub fn poll_transmit(&self) -> Option<&Hello> {
        self.output.as_ref()
    }

    pub fn handle_sent(&mut self) {
        self.output = None;
    }

    pub fn missing(&self) -> usize {
        self.missing
    }

    /// In the end, a connector gets the response or the rejection, and an acceptor gets the request
    /// of a peer that has proved what it must.
    pub fn handle_input(&mut self, bytes: &[u8]) -> Result<Option<Hello>, Fault> {
        self.input.extend_from_slice(bytes);
        if let (Some(Awaited::Request(_)), [TLS_HANDSHAKE, ..]) = (&self.awaited, &self.input[..]) {
            self.output = Some(Hello::dismissal(Features::AUTH | Features::TLS));
            return Err(Fault::Unencrypted("the peer encrypts and we do not"));
        }
        self.missing = Hello::size(&self.input)? - self.input.len();
        if self.missing > 0 {
            return Ok(None);
        }
        self.missing = HEADER_SIZE;
        let hello = Hello::decode(&std::mem::take(&mut self.input))?;
        match self.awaited.take() {
            Some(awaited @ (Awaited::Request(_) | Awaited::ConnectorProof(..))) => {
                let result = self.accept(awaited, hello);
                if let Err(Fault::Unauthenticated(_)) = result {
                    self.output = Some(Hello::dismissal(Features::AUTH));
                }
                result
            }
            Some(awaited) => self.connect(awaited, hello),
            None => Err(Violation("it has sent a handshake message out of turn").into()),
        }
    }

    fn connect(&mut self, awaited: Awaited, hello: Hello) -> Result<Option<Hello>, Fault> {
        self.awaited = Some(match (awaited, hello.kind) {
            (_, Kind::Reject) if hello.has(Features::TLS) => {
                return Err(Fault::Unencrypted("the peer encrypts and we do not"));
            }
            (_, Kind::Reject) if hello.has(Features::AUTH) => {
                return Err(Fault::Unauthenticated(
                    "the peer has another key, or only one side has one",
                ));
            }
            (_, Kind::Reject) if hello.has(Features::RETRY) => return Err(Fault::Dropped),
            (Awaited::Answer, Kind::Response | Kind::Reject) => return Ok(Some(hello)),
            (_, Kind::Response | Kind::Reject) => {
                return Err(Fault::Unauthenticated(
                    "the peer has proved no key, as the C provider cannot",
                ));
            }
            (Awaited::Challenge(mut transcript), Kind::Challenge)
                if hello.payload.len() == NONCE_SIZE =>
            {
                transcript.bytes.extend(&hello.payload);
                let nonce = transcript.add_own_nonce();
                self.output = Some(transcript.prove(CONNECTOR, &nonce)?);
                Awaited::AcceptorProof(transcript)
            }
            (Awaited::AcceptorProof(transcript), Kind::Proof) => {
                transcript.verify(ACCEPTOR, &hello.payload)?;
                Awaited::Answer
            }
            _ => return Err(Violation("it has answered our request with something else").into()),
        });
        Ok(None)
    }

    fn accept(&mut self, awaited: Awaited, hello: Hello) -> Result<Option<Hello>, Fault> {
        match (awaited, hello.kind) {
            (Awaited::Request(own), kind)
                if kind.is_request() && own.is_some() != hello.has(Features::AUTH) =>
            {
                Err(Fault::Unauthenticated("only one side has a key"))
            }
            (Awaited::Request(None), kind) if kind.is_request() => Ok(Some(hello)),
            (Awaited::Request(Some(credentials)), kind) if kind.is_request() => {
                let mut transcript = Transcript::new(credentials, &hello);
                let nonce = transcript.add_own_nonce();
                self.output = Some(Hello::new(Kind::Challenge, Extension::default(), &nonce));
                self.awaited = Some(Awaited::ConnectorProof(transcript, hello));
                Ok(None)
            }
            (Awaited::ConnectorProof(mut transcript, request), Kind::Proof) => {
                let (nonce, proof) = hello.payload.split_at(NONCE_SIZE.min(hello.payload.len()));
                transcript.bytes.extend(nonce);
                transcript.verify(CONNECTOR, proof)?;
                self.output = Some(transcript.prove(ACCEPTOR, &[])?);
                Ok(Some(request))
            }
            _ => Err(Violation("it has sent a handshake message out of turn").into()),
        }
    }
}
