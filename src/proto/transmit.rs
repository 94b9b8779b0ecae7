//! Operations on their way out.

use std::cell::Cell;

use super::index::Cancellable;
use super::link::LinkId;
use super::port::{Report, Style, TxBinding};
use crate::error::Result;
use crate::mem::atomic::Atomic;
use crate::mem::{Gather, Pool, Sink, Source};
use crate::sys::*;
use crate::table::mr::Access;
use crate::wire::frame::{Dialect, Flags, Frame, Header, MAX_HEADER_SIZE, Segments};

/// The completion levels that only the peer can confirm.
pub(super) const REMOTE_LEVELS: u64 =
    FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_COMMIT_COMPLETE | FI_MATCH_COMPLETE;

/// The kernel copies up to twice as fast if a payload lies at the same offset from a multiple of
/// this in the stream as in memory. So the header of a long one is padded.
const ALIGNMENT: usize = 32;
const ALIGNED_FROM: usize = 8 << 10;

/// The buffers are as long as the segments; an atomic's payload has its operands and then its
/// values to compare with.
pub enum Operation {
    Send {
        tag: Option<u64>,
    },
    Write(Segments),
    Read(Segments, Sink),
    Atomic {
        atomic: Atomic,
        segments: Segments,
        compare: Source,
        result: Option<Sink>,
    },
}

impl Operation {
    /// The flags of its completion.
    #[inline]
    pub fn kind(&self) -> u64 {
        match self {
            Self::Send { tag: None } => FI_SEND | FI_MSG,
            Self::Send { .. } => FI_SEND | FI_TAGGED,
            Self::Write(_) => FI_RMA | FI_WRITE,
            Self::Read(..) => FI_RMA | FI_READ,
            Self::Atomic { result: None, .. } => FI_ATOMIC | FI_WRITE,
            Self::Atomic { .. } => FI_ATOMIC | FI_READ,
        }
    }
}

/// What the application posts.
pub struct Transmit {
    pub operation: Operation,
    pub body: Body,
    pub data: Option<u64>,
    pub report: Report,
    pub tx_context: u8,
    pub rx_context: u8,
}

impl Transmit {
    /// Moves the buffers out. Callers lend it this far, since it is too large to move at each step.
    pub fn take(&mut self) -> Self {
        Self {
            operation: std::mem::replace(&mut self.operation, Operation::Send { tag: None }),
            body: std::mem::take(&mut self.body),
            report: self.report.clone(),
            ..*self
        }
    }
}

/// The part of a payload that has not been sent.
pub enum Body {
    Lent(Source),
    Copied { bytes: Vec<u8>, sent: usize },
}

impl Default for Body {
    fn default() -> Self {
        Self::Lent(Source::default())
    }
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Copied { bytes, sent: 0 }
    }
}

impl Body {
    pub fn len(&self) -> usize {
        match self {
            Self::Lent(source) => source.len(),
            Self::Copied { bytes, sent } => bytes.len() - sent,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn is_lent(&self) -> bool {
        matches!(self, Self::Lent(source) if !source.is_empty())
    }

    /// Ends the loan by copying what is left, followed by `more`.
    #[inline]
    pub(super) fn copy(&mut self, more: &Source, pool: &mut Pool) -> Result<()> {
        match self {
            Self::Lent(source) => {
                let mut bytes = pool.take(source.len() + more.len())?;
                source.append_to(&mut bytes);
                more.append_to(&mut bytes);
                *self = bytes.into();
            }
            Self::Copied { bytes, .. } => more.append_to(bytes),
        }
        Ok(())
    }

    #[inline]
    pub(super) fn release(&mut self, pool: &mut Pool) {
        if let Self::Copied { bytes, .. } = std::mem::take(self) {
            pool.give(bytes);
        }
    }
}

/// A frame and how far it has got.
pub(super) struct Outgoing {
    pub header: Header,
    /// An RTS keeps the payload of its DATA frame here.
    pub body: Body,
    /// Known once the frame has been gathered.
    header_size: Cell<u8>,
    header_sent: u8,
}

impl Outgoing {
    pub fn new(header: Header, body: Body) -> Self {
        Self::gathered(header, body, 0)
    }

    /// A frame that may have been given to a write in its encoded form.
    pub fn gathered(header: Header, body: Body, header_size: u8) -> Self {
        Self {
            header,
            body,
            header_size: Cell::new(header_size),
            header_sent: 0,
        }
    }

    pub fn is_started(&self) -> bool {
        self.header_sent > 0
    }

    #[inline]
    pub fn gather<'a>(&'a self, into: &mut Gather<'a>, dialect: Dialect, serial: u8) {
        let mut bytes = [0; MAX_HEADER_SIZE];
        let mut size = self.header.encode(dialect, serial, &mut bytes);
        if dialect.extended && self.header.payload >= ALIGNED_FROM {
            let padded = match &self.body {
                _ if self.is_started() => self.header_size.get().into(),
                Body::Lent(source) => size + source.address().wrapping_sub(size) % ALIGNMENT,
                Body::Copied { .. } => size,
            };
            size = self.header.pad(dialect, padded, &mut bytes);
        }
        self.header_size.set(size as u8);
        into.copy(&bytes[self.header_sent.into()..size]);
        match &self.body {
            _ if self.header.payload == 0 => {}
            Body::Lent(source) => into.push_source(source),
            Body::Copied { bytes, sent } => into.push_bytes(&bytes[*sent..]),
        }
    }

    /// Takes its share of the `count` bytes that were sent, and tells whether that completes it.
    #[inline]
    pub fn advance(&mut self, count: &mut usize) -> bool {
        let mut take = |wanted: usize| {
            let taken = wanted.min(*count);
            *count -= taken;
            taken
        };
        self.header_sent += take((self.header_size.get() - self.header_sent).into()) as u8;
        match &mut self.body {
            _ if self.header.payload == 0 => {}
            Body::Lent(source) => source.advance(take(source.len())),
            Body::Copied { bytes, sent } => *sent += take(bytes.len() - *sent),
        }
        let done = self.header_sent == self.header_size.get()
            && (self.header.payload == 0 || self.body.is_empty());
        if done {
            self.header_sent = 0;
        }
        done
    }
}

/// A frame that answers the peer.
pub(super) struct Reply {
    pub out: Outgoing,
    /// The regions that the body is lent from.
    pub access: Option<Access>,
    /// The receive context that counts it as a remote read once it is sent.
    pub counts_for: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Pending,
    Admitted,
    /// Its RTS has gone out.
    Offered,
    /// Its DATA frame waits to be sent.
    Cleared,
    Awaiting,
    /// It has been written, up to this offset of the stream, and may not complete yet.
    Withheld {
        end: u64,
    },
}

/// An operation of the application.
pub(super) struct Request {
    pub out: Outgoing,
    pub stage: Stage,
    /// Where the response goes, if it has one.
    pub result: Option<Sink>,
    pub report: Report,
    pub link: LinkId,
    /// Its place in the order of posts, from 1.
    pub serial: u64,
    pub tx_context: u8,
    /// The flags of its completion.
    pub kind: u64,
    pub len: usize,
    /// Its success gets an entry.
    pub has_entry: bool,
    /// The application takes it for sent, although it has not been written.
    pub owed: bool,
    /// It has been copied because a later entry stands for it.
    pub copied: bool,
    /// It must go on even if the application makes no call.
    pub urgent: bool,
    /// It is a rendezvous that the peer has neither cleared nor parked.
    pub undecided: bool,
    pub fenced: bool,
    /// It takes up room in the transmit queue.
    pub queued: bool,
}

impl Cancellable for Request {
    fn context(&self) -> usize {
        self.report.context
    }

    fn serial(&self) -> u64 {
        self.serial
    }
}

impl Request {
    /// `bindings` are those of all the endpoint's transmit contexts.
    #[inline]
    pub fn new(
        transmit: Transmit,
        link: LinkId,
        bindings: &[TxBinding],
        copy_limit: usize,
        pool: &mut Pool,
    ) -> Result<Self> {
        let Transmit {
            operation,
            mut body,
            data,
            report,
            tx_context,
            rx_context,
        } = transmit;
        let binding = &bindings[usize::from(tx_context)];
        let mut len = body.len();
        let mut flags = Flags::empty();
        let mut more = Source::default();
        let kind = operation.kind();
        let (frame, result) = match operation {
            Operation::Send { tag } => {
                flags.set(Flags::ON_MATCH, report.flags & FI_MATCH_COMPLETE != 0);
                (Frame::Message { tag }, None)
            }
            Operation::Write(segments) => {
                flags.set(Flags::COMMIT, report.flags & FI_COMMIT_COMPLETE != 0);
                (Frame::Write(segments), None)
            }
            Operation::Read(segments, sink) => (Frame::Read(segments), Some(sink)),
            Operation::Atomic {
                atomic,
                segments,
                compare,
                result,
            } => {
                more = compare;
                flags.set(Flags::FETCH, result.is_some());
                flags.set(Flags::COMMIT, report.flags & FI_COMMIT_COMPLETE != 0);
                (Frame::Atomic(atomic, segments), result)
            }
        };
        let injected = report.flags & FI_INJECT != 0;
        if injected || len <= copy_limit || !more.is_empty() {
            body.copy(&more, pool)?;
        }
        // An inject call has no completion; only a counter of writes can tell its level.
        let confirmed = match report.style {
            Style::Inject => kind & FI_WRITE != 0 && binding.write.is_some(),
            _ => result.is_none(),
        };
        flags.set(Flags::ACK, confirmed && report.flags & REMOTE_LEVELS != 0);
        if !flags.contains(Flags::ACK) {
            flags.remove(Flags::COMMIT | Flags::ON_MATCH);
        }
        flags.set(
            Flags::CQ_DATA,
            data.is_some() && !matches!(frame, Frame::Read(_)),
        );
        len = result.as_ref().map_or(len, Sink::len);
        let may_draw_notice = matches!(frame, Frame::Write(_) | Frame::Atomic(..));
        let header = Header {
            frame,
            flags,
            context: rx_context,
            origin: (may_draw_notice && bindings.len() > 1).then_some(tx_context),
            data: data.unwrap_or(0),
            payload: body.len(),
        };
        let out = Outgoing::new(header, body);
        let mut request = Self::of_frame(out, report, link, (tx_context, binding), kind);
        request.owed &= result.is_none() && !flags.contains(Flags::ON_MATCH);
        (request.len, request.result) = (len, result);
        Ok(request)
    }

    /// A pending request that is no more than its frame.
    #[inline]
    pub fn of_frame(
        out: Outgoing,
        report: Report,
        link: LinkId,
        (tx_context, binding): (u8, &TxBinding),
        kind: u64,
    ) -> Self {
        Self {
            len: out.body.len(),
            out,
            stage: Stage::Pending,
            result: None,
            link,
            serial: 0,
            tx_context,
            kind,
            has_entry: report.wants_entry(&binding.queue),
            owed: report.flags & FI_INJECT != 0,
            copied: false,
            urgent: false,
            undecided: false,
            fenced: report.flags & FI_FENCE != 0,
            queued: true,
            report,
        }
    }

    /// Sorts requests by their transmit contexts, and within those by their posts.
    pub fn position(&self) -> (u8, u64) {
        (self.tx_context, self.serial)
    }

    #[inline]
    pub fn is_message(&self) -> bool {
        self.kind & FI_SEND != 0
    }

    #[inline]
    pub fn is_rts(&self) -> bool {
        matches!(self.out.header.frame, Frame::Rts { .. })
    }

    /// Whether no byte of it has been written.
    pub fn is_unstarted(&self) -> bool {
        matches!(self.stage, Stage::Pending | Stage::Admitted) && !self.out.is_started()
    }

    pub fn expects_answer(&self) -> bool {
        self.result.is_some() || self.out.header.flags.contains(Flags::ACK)
    }

    #[inline]
    pub fn complete(&self, bindings: &[TxBinding], outcome: Result<()>) {
        let binding = &bindings[usize::from(self.tx_context)];
        binding.complete(&self.report, self.kind, outcome.map(|()| self.len));
    }
}
