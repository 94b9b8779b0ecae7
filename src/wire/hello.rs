//! Handshake messages.

use bytes::{Buf, BufMut, Bytes};

use super::session::{Introduction, Paths, Resumption};
use super::{VERSION, Violation};

pub const HEADER_SIZE: usize = 32;
/// The most connection data in one message.
pub const MAX_PAYLOAD: usize = 256;
/// The first byte of a TLS connection, which no handshake message begins with.
pub const TLS_HANDSHAKE: u8 = 22;
/// Marks the header bytes that the C provider leaves zero as ours.
const MAGIC: [u8; 4] = *b"tcpX";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Request = 0,
    Response = 1,
    Reject = 6,
    Challenge = 64,
    Proof = 65,
    /// A request to go on with a session whose connection has broken.
    Resume = 66,
    /// A request to add a connection to those that carry a session.
    Join = 67,
}

impl Kind {
    /// Whether a connector begins with it.
    pub fn is_request(self) -> bool {
        matches!(self, Self::Request | Self::Resume | Self::Join)
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Features: u16 {
        /// The extended frames, with credits.
        const FRAMES = 0x1;
        /// In a request: the connector has a key. In a rejection: authentication has failed.
        const AUTH = 0x2;
        /// In a rejection: no application has heard of the request, and another may succeed.
        const RETRY = 0x4;
        /// With `FRAMES`: the sender asks for credit, and gives none unasked.
        const ASK = 0x8;
        /// With `AUTH` in a rejection: only one side encrypts.
        const TLS = 0x10;
    }
}

/// Our use of the header's spare bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extension {
    pub features: Features,
    /// The first credit for eager bytes.
    pub bytes: u32,
    /// The first credit for messages.
    pub slots: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub kind: Kind,
    pub extension: Extension,
    /// The sender's byte order is not ours.
    pub foreign: bool,
    pub payload: Bytes,
}

impl Hello {
    pub fn new(kind: Kind, extension: Extension, payload: &[u8]) -> Self {
        Self {
            kind,
            extension,
            foreign: false,
            payload: Bytes::copy_from_slice(&payload[..payload.len().min(MAX_PAYLOAD)]),
        }
    }

    /// A rejection that comes from the provider and not from the application. `cause` says why.
    pub fn dismissal(cause: Features) -> Self {
        let extension = Extension {
            features: cause,
            ..Extension::default()
        };
        Self::new(Kind::Reject, extension, &[])
    }

    pub fn has(&self, feature: Features) -> bool {
        self.extension.features.contains(feature)
    }

    /// The acceptor's first response, which it repeats in its requests to resume.
    pub fn repeated_response(&self) -> Option<Self> {
        let response = Self {
            kind: Kind::Response,
            payload: Bytes::copy_from_slice(self.payload.get(Resumption::SIZE..)?),
            ..*self
        };
        response.introduction().map(|_| response)
    }

    /// What an RDM peer says about itself in a request or a response, beyond its [`RdmData`].
    pub fn introduction(&self) -> Option<Introduction> {
        let tail = self.payload.get(RdmData::SIZE..);
        Introduction::decode(tail.filter(|_| self.has(Features::FRAMES))?)
    }

    /// What follows its introduction.
    pub fn paths(&self) -> Paths {
        let tail = self.payload.get(RdmData::SIZE + Introduction::SIZE..);
        Paths::decode(tail.unwrap_or_default())
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![VERSION, self.kind as u8];
        bytes.put_u16(self.payload.len() as u16);
        if !self.extension.features.is_empty() {
            bytes.put_slice(&MAGIC);
            bytes.put_u16(self.extension.features.bits());
            bytes.put_u16(0);
            bytes.put_u32(self.extension.bytes);
            bytes.put_u32(self.extension.slots);
        }
        bytes.resize(HEADER_SIZE - 8, 0);
        bytes.put_u64_ne((self.kind != Kind::Reject).into());
        bytes.put_slice(&self.payload);
        bytes
    }

    /// Whether a connection whose `first` byte is this begins with a message in the clear.
    pub fn begins_with(first: u8) -> bool {
        first == VERSION
    }

    /// The size of the message that starts with `bytes`, as far as they tell.
    pub fn size(bytes: &[u8]) -> Result<usize, Violation> {
        match *bytes {
            [version, ..] if version != VERSION => {
                Err(Violation("the handshake is not that of a tcp provider"))
            }
            [_, _, high, low, ..] => match usize::from(u16::from_be_bytes([high, low])) {
                len @ ..=MAX_PAYLOAD => Ok(HEADER_SIZE + len),
                _ => Err(Violation(
                    "a handshake message has more than 256 bytes of data",
                )),
            },
            _ => Ok(HEADER_SIZE),
        }
    }

    /// Reads exactly one whole message.
    pub fn decode(bytes: &[u8]) -> Result<Self, Violation> {
        if Self::size(bytes)? != bytes.len() {
            return Err(Violation("a handshake message is cut short"));
        }
        let kinds = [
            Kind::Request,
            Kind::Response,
            Kind::Reject,
            Kind::Challenge,
            Kind::Proof,
            Kind::Resume,
            Kind::Join,
        ];
        let kind = kinds.into_iter().find(|&kind| kind as u8 == bytes[1]);
        let extension = bytes[4..].strip_prefix(&MAGIC).map(|mut spare| Extension {
            features: Features::from_bits_truncate((spare.get_u32() >> 16) as u16),
            bytes: spare.get_u32(),
            slots: spare.get_u32(),
        });
        Ok(Self {
            kind: kind.ok_or(Violation("a handshake message has an unknown type"))?,
            extension: extension.unwrap_or_default(),
            foreign: (&bytes[HEADER_SIZE - 8..]).get_u64_ne() != 1,
            payload: Bytes::copy_from_slice(&bytes[HEADER_SIZE..]),
        })
    }
}

/// The connection data of RDM endpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RdmData {
    pub version: u8,
    pub firewalled: bool,
    /// The connector's listening port.
    pub port: u16,
    /// Tells a restarted peer from its former self. The C provider sends its process id.
    pub incarnation: u32,
}

impl RdmData {
    const SIZE: usize = 8;
    pub const VERSION: u8 = 1;
    /// In a response: both sides know rendezvous.
    pub const NEGOTIATED: u8 = 0x81;

    pub fn encode(self) -> Vec<u8> {
        let mut bytes = vec![self.version, self.firewalled.into()];
        bytes.put_u16(self.port);
        bytes.put_u32(self.incarnation);
        bytes
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, Violation> {
        if bytes.len() < Self::SIZE {
            return Err(Violation("the peer is not an RDM endpoint"));
        }
        Ok(Self {
            version: bytes.get_u8(),
            firewalled: bytes.get_u8() & 1 != 0,
            port: bytes.get_u16(),
            incarnation: bytes.get_u32(),
        })
    }

    /// What an acceptor answers to this request.
    pub fn response(self, incarnation: u32) -> Self {
        let version = if self.version == 0 {
            0
        } else {
            Self::NEGOTIATED
        };
        Self {
            version,
            incarnation,
            ..self
        }
    }
}
