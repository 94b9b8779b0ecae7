//! The TLS handshake, and then the proofs that the same two ends of it have the shared key.
//!
//! A proof covers a secret that TLS derives for the one connection. So a process in the middle, which
//! has two connections, cannot pass one on.

use std::io::IoSlice;

use arrayvec::ArrayVec;
use hmac::{Hmac, Mac};
use rustls::Connection;
use sha2::Sha256;

use super::records::{Records, Stop};
use crate::error::Errno;
use crate::mem::{Scatter, Target};
use crate::proto::{Fault, SharedKey};
use crate::wire::Violation;
use crate::wire::hello::{Features, Hello, TLS_HANDSHAKE};

const PROOF_SIZE: usize = 32;
/// The label of the channel binding in RFC 9266.
const EXPORTER: &[u8] = b"EXPORTER-Channel-Binding";
const CONNECTOR: &[u8] = b"libfabric-tcp TLS connector";
const ACCEPTOR: &[u8] = b"libfabric-tcp TLS acceptor";
const ANOTHER_KEY: Fault =
    Fault::Unauthenticated("the peer has another key, or a process in the middle has answered");

pub struct Handshake {
    key: SharedKey,
    /// The peer's first byte has arrived.
    has_heard: bool,
    /// The connector has sent its proof.
    has_proved: bool,
    /// The part of the peer's proof that has arrived.
    proof: ArrayVec<u8, PROOF_SIZE>,
}

impl Handshake {
    pub fn new(key: SharedKey) -> Self {
        Self {
            key,
            has_heard: false,
            has_proved: false,
            proof: ArrayVec::new(),
        }
    }

    pub fn has_heard(&self) -> bool {
        self.has_heard
    }

    /// Goes as far as it can, and returns whether the peer has proved the key. Whatever it returns,
    /// the caller then flushes the records, which may tell the peer the cause of a fault.
    pub fn advance(&mut self, records: &mut Records) -> Result<bool, Fault> {
        let is_connector = matches!(records.session(), Connection::Client(_));
        match self.read_proof(records, is_connector) {
            Ok(()) => {}
            Err(Stop::Blocked) => {
                if is_connector && !self.has_proved && !records.session().is_handshaking() {
                    self.has_proved = true;
                    self.prove(records, CONNECTOR)?;
                }
                return Ok(false);
            }
            Err(Stop::Ended) => return Err(self.explain(Fault::Closed, is_connector)),
            Err(Stop::Failed(fault)) => return Err(self.explain(fault, is_connector)),
            Err(Stop::Refused(error)) => {
                tracing::info!("a TLS handshake has failed: {error}");
                return Err(Fault::Unencrypted(
                    "the peer is another kind of TLS program, or the handshake has been changed on the way",
                ));
            }
        }
        let theirs = self.mac(records, if is_connector { ACCEPTOR } else { CONNECTOR })?;
        match (theirs.verify_slice(&self.proof).is_ok(), is_connector) {
            (true, true) => Ok(true),
            (true, false) => self.prove(records, ACCEPTOR).map(|()| true),
            (false, true) => Err(ANOTHER_KEY),
            // A true proof would let anybody who connects test guesses of the key.
            (false, false) => {
                records.seal(&[IoSlice::new(&[0; PROOF_SIZE])])?;
                Err(ANOTHER_KEY)
            }
        }
    }

    /// What it means to the connector that the connection has ended with `fault`.
    pub fn explain(&self, fault: Fault, is_connector: bool) -> Fault {
        match fault {
            _ if !is_connector || fault.errno() != Errno::CONNRESET => fault,
            _ if self.has_heard => Fault::Dropped,
            _ => Fault::Snubbed,
        }
    }

    fn read_proof(&mut self, records: &mut Records, is_connector: bool) -> Result<(), Stop> {
        if !self.has_heard {
            // Closing with a part of a message unread would reset the connection, and our answer.
            let is_whole =
                |bytes: &[u8]| Hello::size(bytes).ok().is_none_or(|it| it <= bytes.len());
            let verdict = Self::judge(records.peek(is_whole)?, is_connector);
            self.has_heard = true;
            if let (Err(Fault::Unencrypted(_)), false) = (verdict, is_connector) {
                records.write_clear(&Hello::dismissal(Features::AUTH | Features::TLS).encode());
            }
            verdict.map_err(Stop::Failed)?;
        }
        let mut buffer = [0; PROOF_SIZE];
        let missing = self.proof.remaining_capacity();
        let mut into = Scatter::new(Target::Nowhere, 0, &mut buffer[..missing]);
        let outcome = records.open(&mut into);
        let count = missing - into.capacity();
        self.proof.extend(buffer[..count].iter().copied());
        outcome
    }

    /// Looks at the `first` bytes from the peer. No answer in the clear can do more than end it.
    fn judge(first: &[u8], is_connector: bool) -> Result<(), Fault> {
        match first[0] {
            TLS_HANDSHAKE => Ok(()),
            _ if is_connector && Hello::decode(first).is_ok_and(|it| it.has(Features::RETRY)) => {
                Err(Fault::Dropped)
            }
            byte if is_connector || Hello::begins_with(byte) => {
                Err(Fault::Unencrypted("the peer does not encrypt"))
            }
            _ => Err(Violation("the handshake is not that of a tcp provider").into()),
        }
    }

    fn mac(&self, records: &Records, role: &[u8]) -> Result<Hmac<Sha256>, Fault> {
        let binding = (records.session()).export_keying_material([0; 32], EXPORTER, None);
        let binding =
            binding.map_err(|_| Violation("it has sent data before the end of TLS's handshake"))?;
        let mac = Hmac::new_from_slice(&self.key)
            .map_err(|_| Fault::Unauthenticated("the key is unusable"))?;
        Ok(Mac::chain_update(mac, role).chain_update(binding))
    }

    fn prove(&self, records: &mut Records, role: &[u8]) -> Result<(), Fault> {
        let proof = self.mac(records, role)?.finalize().into_bytes();
        records.seal(&[IoSlice::new(&proof)])?;
        Ok(())
    }
}
