//! Frame headers.

use arrayvec::ArrayVec;

use super::{VERSION, Violation};
use crate::error::Errno;
use crate::mem::IOV_LIMIT;
use crate::mem::atomic::Atomic;

const BASE_SIZE: usize = 16;
const SIZE_OFFSET: usize = 6;
const SERIAL_OFFSET: usize = 7;
/// The C provider's limit.
const MAX_PLAIN_SIZE: usize = 120;
pub const MAX_HEADER_SIZE: usize = 128;
/// The most bytes that one atomic operation may cover.
pub const MAX_ATOMIC_SIZE: usize = 4096;

mod op {
    pub const MESSAGE: u8 = 0;
    pub const TAGGED: u8 = 1;
    pub const READ: u8 = 2;
    pub const RESPONSE: u8 = 3;
    pub const WRITE: u8 = 4;
    pub const RTS: u8 = 5;
    pub const CTS: u8 = 6;
    pub const DATA: u8 = 7;
    pub const ATOMIC: u8 = 64;
    pub const CREDIT: u8 = 65;
    pub const PARK: u8 = 66;
    pub const NAK: u8 = 67;
    pub const NOTICE: u8 = 68;
    pub const ASK: u8 = 69;
    /// The op data that makes a message an ack.
    pub const ACK_DATA: u8 = 2;
}

/// What the handshake has settled about headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dialect {
    pub big_endian: bool,
    pub extended: bool,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u8 {
        const CQ_DATA = 0x01;
        /// Extension: an atomic that is answered with the old values.
        const FETCH = 0x02;
        const ACK = 0x04;
        const COMMIT = 0x08;
        /// Extension: the payload is paid for with credit.
        const CREDITED = 0x10;
        /// Extension: an RTS for an untagged message.
        const UNTAGGED = 0x20;
        /// Extension: an RTS that only a matching receive may clear.
        const ON_MATCH = 0x40;
        /// Extension: the op data of a write, an atomic or a notice is a transmit context.
        const ORIGIN = 0x80;
    }
}

/// A part of a remote region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub addr: u64,
    pub len: u64,
    pub key: u64,
}

pub type Segments = ArrayVec<Segment, IOV_LIMIT>;

/// The bytes in `segments`, unless no buffer could be that long.
pub fn total_len(segments: &[Segment]) -> Option<usize> {
    let total = segments
        .iter()
        .try_fold(0, |sum: u64, segment| sum.checked_add(segment.len))?;
    length(total).ok()
}

fn length(value: u64) -> Result<usize, Violation> {
    let len =
        isize::try_from(value).map_err(|_| Violation("a length is beyond the address space"))?;
    Ok(len as usize)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    Message {
        tag: Option<u64>,
    },
    Ack,
    Read(Segments),
    Response,
    Write(Segments),
    Rts {
        id: u64,
        tag: Option<u64>,
        len: usize,
    },
    Cts {
        id: u64,
    },
    Data {
        id: u64,
    },
    Atomic(Atomic, Segments),
    /// The sender may have that many more eager bytes and messages under way.
    Credit {
        bytes: u64,
        slots: u64,
    },
    /// The RTS has arrived and waits for its receive.
    Park {
        id: u64,
    },
    /// Takes the place of an ack or a response.
    Nak(Errno),
    /// An operation that wanted no answer has failed.
    Notice(Errno),
    /// The sender is short of credit.
    Ask,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub frame: Frame,
    pub flags: Flags,
    /// Extension: the receive context of a scalable endpoint.
    pub context: u8,
    /// Extension: the transmit context of a write or an atomic, which its notice repeats.
    pub origin: Option<u8>,
    pub data: u64,
    pub payload: usize,
}

impl From<Frame> for Header {
    fn from(frame: Frame) -> Self {
        Self {
            frame,
            flags: Flags::empty(),
            context: 0,
            origin: None,
            data: 0,
            payload: 0,
        }
    }
}

impl Dialect {
    #[inline]
    fn put(self, word: u64) -> [u8; 8] {
        if self.big_endian {
            word.to_be_bytes()
        } else {
            word.to_le_bytes()
        }
    }

    #[inline]
    fn get(self, bytes: [u8; 8]) -> u64 {
        if self.big_endian {
            u64::from_be_bytes(bytes)
        } else {
            u64::from_le_bytes(bytes)
        }
    }

    /// Between the low and the high byte of the flags and their order on the wire, either way.
    fn flag_order(self, [low, high]: [u8; 2]) -> [u8; 2] {
        if self.big_endian {
            [high, low]
        } else {
            [low, high]
        }
    }
}

/// Whether the CQ data of `op` travels in its header.
fn carries_data(op: u8, flags: Flags) -> bool {
    flags.contains(Flags::CQ_DATA)
        && matches!(
            op,
            op::MESSAGE | op::TAGGED | op::WRITE | op::RTS | op::ATOMIC
        )
}

impl Header {
    pub fn cq_data(&self) -> Option<u64> {
        self.flags.contains(Flags::CQ_DATA).then_some(self.data)
    }

    /// Whether it is a message whose payload takes bytes of credit.
    pub fn is_credited(&self) -> bool {
        self.flags.contains(Flags::CREDITED) && matches!(self.frame, Frame::Message { .. })
    }

    pub fn wants_ack(&self) -> bool {
        self.flags.intersects(Flags::ACK | Flags::COMMIT)
    }

    /// Whether it is answered with a response.
    pub fn fetches(&self) -> bool {
        match self.frame {
            Frame::Atomic(..) => self.flags.contains(Flags::FETCH),
            _ => matches!(self.frame, Frame::Read(_)),
        }
    }

    /// Whether its sender waits for an ack or a response.
    pub fn is_answered(&self) -> bool {
        match self.frame {
            Frame::Atomic(..) => self.flags.intersects(Flags::ACK | Flags::FETCH),
            _ => self.wants_ack() || self.fetches(),
        }
    }

    /// The parts of regions that it names.
    pub fn segments(&self) -> &[Segment] {
        match &self.frame {
            Frame::Read(segments) | Frame::Write(segments) | Frame::Atomic(_, segments) => segments,
            _ => &[],
        }
    }

    /// Writes the header, numbered `serial`, to the front of `out` and returns its size.
    #[inline(always)]
    pub fn encode(&self, dialect: Dialect, serial: u8, out: &mut [u8; MAX_HEADER_SIZE]) -> usize {
        let mut flags = self.flags;
        flags.set(Flags::ORIGIN, self.origin.is_some());
        let origin = self.origin.unwrap_or(0);
        let (op, op_data) = match self.frame {
            Frame::Message { tag: None } => (op::MESSAGE, 0),
            Frame::Message { .. } => (op::TAGGED, 0),
            Frame::Ack => (op::MESSAGE, op::ACK_DATA),
            Frame::Read(_) => (op::READ, 0),
            Frame::Response => (op::RESPONSE, 0),
            Frame::Write(_) => (op::WRITE, origin),
            Frame::Rts { id, tag, .. } => {
                flags.set(Flags::UNTAGGED, tag.is_none());
                (op::RTS, id as u8)
            }
            Frame::Cts { id } => (op::CTS, id as u8),
            Frame::Data { id } => (op::DATA, id as u8),
            Frame::Atomic(..) => (op::ATOMIC, origin),
            Frame::Credit { .. } => (op::CREDIT, 0),
            Frame::Park { id } => (op::PARK, id as u8),
            Frame::Nak(_) => (op::NAK, 0),
            Frame::Notice(_) => (op::NOTICE, origin),
            Frame::Ask => (op::ASK, 0),
        };
        let mut words = Writer {
            out,
            size: BASE_SIZE,
            dialect,
        };
        if carries_data(op, flags) {
            words.put(self.data);
        }
        let mut segments: &[Segment] = &[];
        match &self.frame {
            Frame::Message { tag: Some(tag) } => words.put(*tag),
            Frame::Message { tag: None } | Frame::Ack | Frame::Response | Frame::Ask => {}
            Frame::Read(all) | Frame::Write(all) => segments = all,
            Frame::Rts { id, tag, len } => {
                words.put(tag.unwrap_or(0));
                words.put(*len as u64);
                dialect.extended.then(|| words.put(*id));
            }
            Frame::Cts { id } | Frame::Data { id } | Frame::Park { id } => {
                dialect.extended.then(|| words.put(*id));
            }
            Frame::Atomic(atomic, all) => {
                words.put(u64::from(atomic.datatype()) << 32 | u64::from(atomic.op()));
                segments = all;
            }
            Frame::Credit { bytes, slots } => [*bytes, *slots]
                .into_iter()
                .for_each(|word| words.put(word)),
            Frame::Nak(error) | Frame::Notice(error) => words.put(error.0 as u64),
        }
        for segment in segments {
            [segment.addr, segment.len, segment.key]
                .into_iter()
                .for_each(|word| words.put(word));
        }
        let size = words.size;
        let [first, second] = dialect.flag_order([flags.bits(), self.context]);
        let count = segments.len() as u8;
        out[..8].copy_from_slice(&[
            VERSION, op, first, second, op_data, count, size as u8, serial,
        ]);
        out[8..BASE_SIZE].copy_from_slice(&dialect.put((size + self.payload) as u64));
        size
    }

    /// Extension: lengthens the header that `out` holds to `size`, if there is room. Returns its size.
    pub fn pad(&self, dialect: Dialect, size: usize, out: &mut [u8; MAX_HEADER_SIZE]) -> usize {
        if size <= MAX_HEADER_SIZE {
            out[SIZE_OFFSET] = size as u8;
            out[8..BASE_SIZE].copy_from_slice(&dialect.put((size + self.payload) as u64));
        }
        out[SIZE_OFFSET].into()
    }

    /// Changes the serial of the encoded header at the front of `bytes`.
    pub fn renumber(bytes: &mut [u8], serial: u8) {
        bytes[SERIAL_OFFSET] = serial;
    }

    /// Reads the header at the front of `bytes` and returns its size too, once all of it is there.
    #[inline(always)]
    pub fn decode(bytes: &[u8], dialect: Dialect) -> Result<Option<(Self, usize)>, Violation> {
        let Some(&base) = bytes.first_chunk::<8>() else {
            return Ok(None);
        };
        let [_, op, first, second, op_data, count, size, _] = base;
        let size = usize::from(size);
        let limit = if dialect.extended {
            MAX_HEADER_SIZE
        } else {
            MAX_PLAIN_SIZE
        };
        if !(BASE_SIZE..=limit).contains(&size) {
            return Err(Violation("a frame's header size is out of range"));
        }
        let Some(rest) = bytes.get(8..size) else {
            return Ok(None);
        };
        let mut words = Words { rest, dialect };
        let payload = length(words.next()?)?.checked_sub(size);
        let payload = payload.ok_or(Violation("a frame is shorter than its header"))?;
        let [flags, mut context] = dialect.flag_order([first, second]);
        let mut flags = Flags::from_bits_truncate(flags);
        if !dialect.extended {
            flags &= Flags::CQ_DATA | Flags::ACK | Flags::COMMIT;
            context = 0;
        }
        let data = if carries_data(op, flags) {
            words.next()?
        } else {
            0
        };
        // Messages return early. The code below writes the header field by field, and loading it
        // whole right afterwards stalls the processor.
        if op == op::TAGGED || (op == op::MESSAGE && op_data != op::ACK_DATA) {
            let tag = (op == op::TAGGED).then(|| words.next()).transpose()?;
            flags.remove(Flags::UNTAGGED | Flags::ORIGIN);
            return Ok(Some((
                Self {
                    frame: Frame::Message { tag },
                    flags,
                    context,
                    origin: None,
                    data,
                    payload,
                },
                size,
            )));
        }
        let frame = match op {
            op::MESSAGE => Frame::Ack,
            op::READ => Frame::Read(words.segments(count)?),
            op::RESPONSE => Frame::Response,
            op::WRITE => Frame::Write(words.segments(count)?),
            op::RTS => Frame::Rts {
                tag: Some(words.next()?).filter(|_| !flags.contains(Flags::UNTAGGED)),
                len: length(words.next()?)?,
                id: words.id(op_data)?,
            },
            op::CTS => Frame::Cts {
                id: words.id(op_data)?,
            },
            op::DATA => Frame::Data {
                id: words.id(op_data)?,
            },
            op::ATOMIC if dialect.extended => {
                Frame::Atomic(words.atomic()?, words.segments(count)?)
            }
            op::CREDIT if dialect.extended => Frame::Credit {
                bytes: words.next()?,
                slots: words.next()?,
            },
            op::PARK if dialect.extended => Frame::Park { id: words.next()? },
            op::NAK if dialect.extended => Frame::Nak(words.error()?),
            op::NOTICE if dialect.extended => Frame::Notice(words.error()?),
            op::ASK if dialect.extended => Frame::Ask,
            _ => return Err(Violation("a frame has an unknown op")),
        };
        let has_origin =
            flags.contains(Flags::ORIGIN) && matches!(op, op::WRITE | op::ATOMIC | op::NOTICE);
        flags.remove(Flags::UNTAGGED | Flags::ORIGIN);
        let header = Self {
            frame,
            flags,
            context,
            origin: has_origin.then_some(op_data),
            data,
            payload,
        };
        header.check_payload()?;
        Ok(Some((header, size)))
    }

    #[inline(always)]
    fn check_payload(&self) -> Result<(), Violation> {
        let expected = match &self.frame {
            Frame::Message { .. } | Frame::Response | Frame::Data { .. } => return Ok(()),
            Frame::Read(segments) => total_len(segments).map(|_| 0),
            Frame::Write(segments) => total_len(segments),
            Frame::Atomic(atomic, segments) => {
                let whole = |segment: &Segment| segment.len.is_multiple_of(atomic.size() as u64);
                let copies = usize::from(atomic.has_operand()) + usize::from(atomic.has_compare());
                total_len(segments)
                    .filter(|&len| len <= MAX_ATOMIC_SIZE && segments.iter().all(whole))
                    .map(|len| len * copies)
            }
            _ => Some(0),
        };
        match expected {
            Some(len) if len == self.payload => Ok(()),
            _ => Err(Violation("a frame's size does not agree with its header")),
        }
    }
}

/// The words of a header that have been written.
struct Writer<'a> {
    out: &'a mut [u8; MAX_HEADER_SIZE],
    size: usize,
    dialect: Dialect,
}

impl Writer<'_> {
    #[inline(always)]
    fn put(&mut self, word: u64) {
        self.out[self.size..self.size + 8].copy_from_slice(&self.dialect.put(word));
        self.size += 8;
    }
}

/// The words of a header that have not been read yet.
struct Words<'a> {
    rest: &'a [u8],
    dialect: Dialect,
}

impl Words<'_> {
    #[inline]
    fn next(&mut self) -> Result<u64, Violation> {
        let short = Violation("a frame's header is too short for its op");
        let (word, rest) = self.rest.split_first_chunk().ok_or(short)?;
        self.rest = rest;
        Ok(self.dialect.get(*word))
    }

    fn id(&mut self, op_data: u8) -> Result<u64, Violation> {
        if self.dialect.extended {
            self.next()
        } else {
            Ok(op_data.into())
        }
    }

    fn segments(&mut self, count: u8) -> Result<Segments, Violation> {
        if usize::from(count) > IOV_LIMIT {
            return Err(Violation("a frame has more than 4 segments"));
        }
        let mut segment = || {
            Ok(Segment {
                addr: self.next()?,
                len: self.next()?,
                key: self.next()?,
            })
        };
        (0..count).map(|_| segment()).collect()
    }

    fn atomic(&mut self) -> Result<Atomic, Violation> {
        let word = self.next()?;
        Atomic::new((word >> 32) as u32, word as u32)
            .ok_or(Violation("an atomic has an invalid type or operation"))
    }

    fn error(&mut self) -> Result<Errno, Violation> {
        match self.next()? {
            code @ 1..4096 => Ok(Errno(code as i32)),
            _ => Err(Violation("an error code is out of range")),
        }
    }
}
