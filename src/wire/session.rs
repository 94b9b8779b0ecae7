//! What RDM endpoints add to a handshake: who they are, and where a broken stream goes on.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytes::{Buf, BufMut};

use super::Violation;

/// 128 bits that nobody can guess.
pub type Token = [u8; 16];

/// How far an earlier session between the same endpoints had got when it ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Previous {
    /// Names the session. 0 names none.
    pub tag: u64,
    pub received: u64,
}

/// Follows the base data of an RDM request or response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Introduction {
    /// The sending endpoint's. All its peers learn it, so it proves nothing.
    pub id: Token,
    /// Where the sender listens, as it sees itself.
    pub name: SocketAddr,
    /// The same whenever this endpoint means the same address, and shown only there. Else zero.
    pub ticket: Token,
    /// In a request: the secret of the session. Zero in a response.
    pub secret: Token,
    /// Grows with each handshake message of the sender, which shows one that has been overtaken.
    pub serial: u64,
    pub previous: Previous,
}

fn get<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    let mut array = [0; N];
    bytes.copy_to_slice(&mut array);
    array
}

impl Introduction {
    pub(super) const SIZE: usize = 90;

    pub fn encode(&self, bytes: &mut Vec<u8>) {
        let ip = match self.name {
            SocketAddr::V4(name) => name.ip().to_ipv6_mapped(),
            SocketAddr::V6(name) => *name.ip(),
        };
        bytes.put_slice(&self.id);
        bytes.put_u128(ip.to_bits());
        bytes.put_u16(self.name.port());
        bytes.put_slice(&self.ticket);
        bytes.put_slice(&self.secret);
        bytes.put_u64(self.serial);
        bytes.put_u64(self.previous.tag);
        bytes.put_u64(self.previous.received);
    }

    /// `None` if the peer has sent none.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        (bytes.len() >= Self::SIZE).then(|| Self {
            id: get(&mut bytes),
            name: SocketAddr::new(
                Ipv6Addr::from(bytes.get_u128()).to_canonical(),
                bytes.get_u16(),
            ),
            ticket: get(&mut bytes),
            secret: get(&mut bytes),
            serial: bytes.get_u64(),
            previous: Previous {
                tag: bytes.get_u64(),
                received: bytes.get_u64(),
            },
        })
    }
}

/// Follows an introduction: how many connections the sender takes, and where else it listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Paths {
    pub streams: u8,
    pub cards: Vec<SocketAddr>,
}

impl Paths {
    /// What the longest handshake message has left for it.
    const MAX_SIZE: usize = 110;

    /// Leaves out the cards for which there is no room.
    pub fn encode(&self, bytes: &mut Vec<u8>) {
        let mut cards = Vec::new();
        for card in &self.cards {
            let ip = match card.ip() {
                IpAddr::V4(ip) => ip.octets().to_vec(),
                IpAddr::V6(ip) => ip.octets().to_vec(),
            };
            let entry = [&[ip.len() as u8], &ip[..], &card.port().to_be_bytes()].concat();
            if 2 + cards.len() + entry.len() <= Self::MAX_SIZE {
                cards.extend(entry);
            }
        }
        bytes.put_slice(&[self.streams, cards.len() as u8]);
        bytes.put_slice(&cards);
    }

    /// A peer that has sent none takes one connection.
    pub fn decode(bytes: &[u8]) -> Self {
        let (streams, mut bytes) = match *bytes {
            [streams, len, ref rest @ ..] => (streams, rest.get(..len.into()).unwrap_or_default()),
            _ => (1, &[][..]),
        };
        let card = || {
            let ip = match (bytes.try_get_u8().ok()?, bytes.len()) {
                (4, 6..) => IpAddr::from(get::<4>(&mut bytes)),
                (16, 18..) => IpAddr::from(get::<16>(&mut bytes)),
                _ => return None,
            };
            Some(SocketAddr::new(ip, bytes.get_u16()))
        };
        Self {
            streams: streams.max(1),
            cards: std::iter::from_fn(card).collect(),
        }
    }
}

/// The data of a request to resume or to join, and of its response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resumption {
    /// Names the session at the receiver.
    pub handle: Token,
    /// As in an [`Introduction`].
    pub serial: u64,
    /// The bytes of the stream that the sender has. The receiver goes on from there.
    pub received: u64,
    pub proof: Token,
}

impl Resumption {
    pub(super) const SIZE: usize = 48;
    /// What the proof of a request to join claims to answer, so that it cannot pass for one to resume.
    pub const JOIN: u64 = u64::MAX;

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = self.handle.to_vec();
        bytes.put_u64(self.serial);
        bytes.put_u64(self.received);
        bytes.put_slice(&self.proof);
        bytes
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, Violation> {
        let resumption = (bytes.len() >= Self::SIZE).then(|| Self {
            handle: get(&mut bytes),
            serial: bytes.get_u64(),
            received: bytes.get_u64(),
            proof: get(&mut bytes),
        });
        resumption.ok_or(Violation("a resumption is cut short"))
    }
}
