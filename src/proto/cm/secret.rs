//! The secrets of RDM endpoints and of their sessions, and what is derived from them.

use hmac::{Hmac, Mac};
use sha2::Sha256;

use crate::addr::Addr;
use crate::wire::Violation;
use crate::wire::session::{Resumption, Token};

fn mac(secret: &Token, parts: &[&[u8]]) -> Hmac<Sha256> {
    // HMAC pads a short key with zeros to the size of a block.
    let mut key = [0; 64];
    key[..secret.len()].copy_from_slice(secret);
    let mac = <Hmac<Sha256> as Mac>::new(&key.into());
    parts.iter().fold(mac, |mac, part| mac.chain_update(part))
}

fn derive(secret: &Token, parts: &[&[u8]]) -> Token {
    let mut token = Token::default();
    token.copy_from_slice(&mac(secret, parts).finalize().into_bytes()[..size_of::<Token>()]);
    token
}

/// Who an RDM endpoint is, for as long as it is open.
#[derive(Clone, Copy)]
pub struct Identity {
    id: Token,
    secret: Token,
}

impl Identity {
    pub fn new([id, secret]: [Token; 2]) -> Self {
        Self { id, secret }
    }

    pub fn id(&self) -> Token {
        self.id
    }

    /// What the endpoint shows to whoever it knows as `peer`.
    pub fn ticket(&self, peer: Addr) -> Token {
        derive(&self.secret, &[b"ticket", peer.to_string().as_bytes()])
    }

    /// The secret for a session that it opens. It must use each `serial` once.
    pub fn new_secret(&self, serial: u64) -> Token {
        derive(&self.secret, &[b"session", &serial.to_be_bytes()])
    }
}

/// Which side has opened a session, whoever dials later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Opener = 0,
    Acceptor = 1,
}

/// What one side needs to resume a session, and to let only the other side do so.
#[derive(Clone, Copy)]
pub struct SessionKey {
    secret: Token,
    side: Side,
    /// What the peer names the session by.
    handle: Token,
}

impl SessionKey {
    pub fn new(secret: Token, side: Side) -> Self {
        // The two sides have different handles, since they may be the same endpoint.
        let mut handle = derive(&secret, &[b"handle"]);
        handle[15] ^= side as u8;
        Self {
            secret,
            side,
            handle,
        }
    }

    pub fn secret(&self) -> Token {
        self.secret
    }

    pub fn side(&self) -> Side {
        self.side
    }

    pub fn handle(&self) -> Token {
        self.handle
    }

    /// A name that is the same on both sides.
    pub fn tag(&self) -> u64 {
        (u128::from_be_bytes(self.handle) >> 64) as u64
    }

    fn proof(&self, resumption: &Resumption, answers: u64) -> Hmac<Sha256> {
        let numbers = [resumption.serial, resumption.received, answers].map(u64::to_be_bytes);
        mac(&self.secret, &[&resumption.handle, numbers.as_flattened()])
    }

    /// A request to resume, or the response that `answers` the request with that serial, not 0.
    pub fn sign(&self, serial: u64, received: u64, answers: u64) -> Resumption {
        let mut resumption = Resumption {
            handle: self.handle,
            serial,
            received,
            proof: Token::default(),
        };
        resumption.handle[15] ^= 1;
        let proof = self.proof(&resumption, answers).finalize().into_bytes();
        resumption
            .proof
            .copy_from_slice(&proof[..size_of::<Token>()]);
        resumption
    }

    /// Checks what the other side has signed.
    pub fn verify(&self, resumption: &Resumption, answers: u64) -> Result<(), Violation> {
        let proof = self.proof(resumption, answers);
        let is_valid = proof.verify_truncated_left(&resumption.proof).is_ok();
        (is_valid && resumption.handle == self.handle)
            .then_some(())
            .ok_or(Violation("it has not proved the secret of the session"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn only_the_other_side_can_resume(secret: Token, numbers: [u64; 3], flip in 0..48 * 8usize) {
            let [serial, received, answers] = numbers;
            let [opener, acceptor] = [Side::Opener, Side::Acceptor].map(|side| SessionKey::new(secret, side));
            let signed = opener.sign(serial, received, answers);
            assert_eq!(acceptor.verify(&signed, answers), Ok(()));
            assert!(acceptor.verify(&signed, answers ^ 1).is_err());
            assert!(opener.verify(&signed, answers).is_err());

            let mut bytes = signed.encode();
            bytes[flip / 8] ^= 1 << (flip % 8);
            assert!(acceptor.verify(&Resumption::decode(&bytes).unwrap(), answers).is_err());
        }
    }
}
