//! All that one endpoint has under way with one peer, for MSG and RDM endpoints alike.
//!
//! An association knows of no connection. It is one sequence of bytes each way, and it exists before
//! anything carries them, so operations can wait in it. Its owner drives it:
//!
//! - **Output:** [`Association::poll_transmit`], a write, [`Association::handle_sent`].
//! - **Input:** [`Association::resume_input`] once, and then [`Association::poll_input`], a read and
//!   [`Association::handle_input`] for as long as it is not paused.
//! - **End:** [`Association::abort`], which gives back all that it holds in the pools.

use super::cm::SharedKey;
use super::events::{Cq, Diagnostic, Events};
use super::fault::Fault;
use super::keys::{AssociationKey, EndpointKey};
use super::parser::{Parser, Payload};
use super::pools::Pools;
use super::rx::{Arrival, Receiver, Refusal, Responder};
use super::tx::{ReleaseCause, Sender, keep_owed, release_context};
use crate::addr::Addr;
use crate::error::Errno;
use crate::mem::{Gather, Scatter, heap};
use crate::table::mr::RegionId;
use crate::wire::frame::{Dialect, Flags, Frame, Header};
use crate::wire::hello::{Extension, Features, Hello};

pub struct Association {
    sender: Sender,
    receiver: Receiver,
    parser: Parser,
    /// The `auth_key` that the peer has proved.
    proved: Option<SharedKey>,
    /// The next frame waits for memory.
    lacks_memory: bool,
}

/// State and queries.
impl Association {
    /// The endpoint has `tx_contexts`. If it `is_named`, completions name the peer as their source.
    pub fn new(
        key: AssociationKey,
        (endpoint, tx_contexts): (EndpointKey, usize),
        peer: Addr,
        is_named: bool,
        pools: &mut Pools,
    ) -> Self {
        Self {
            sender: Sender::new(key, endpoint, tx_contexts, pools.tx.settings.extensions),
            receiver: Receiver::new(key, peer, is_named, &mut pools.rx),
            parser: Parser::default(),
            proved: None,
            lacks_memory: false,
        }
    }

    /// What our request says about the extensions, or our response to a peer with these `features`.
    pub fn offer(&self, features: Features) -> Extension {
        let (bytes, slots) = self.receiver.grant().opening();
        match slots > 0 && features.contains(Features::FRAMES) {
            true => Extension {
                features: features & (Features::FRAMES | Features::ASK),
                bytes,
                slots,
            },
            false => Extension::default(),
        }
    }

    /// Takes the terms from the peer's request or response. `rendezvous` is for the base protocol.
    pub fn open(
        &mut self,
        hello: &Hello,
        rendezvous: bool,
        proved: Option<SharedKey>,
        pools: &mut Pools,
    ) {
        let dialect = Dialect {
            big_endian: cfg!(target_endian = "big") || hello.foreign,
            extended: pools.rx.settings.extensions && hello.has(Features::FRAMES),
        };
        self.proved = proved;
        self.sender.open(dialect, hello.extension, rendezvous);
        self.receiver
            .open(dialect.extended, hello.has(Features::ASK), &mut pools.rx);
    }

    #[inline(always)]
    pub fn sender(&self) -> &Sender {
        &self.sender
    }

    /// For posting, cancelling and confirming.
    #[inline(always)]
    pub fn sender_mut(&mut self) -> &mut Sender {
        &mut self.sender
    }

    pub fn receiver(&self) -> &Receiver {
        &self.receiver
    }

    pub fn receiver_mut(&mut self) -> &mut Receiver {
        &mut self.receiver
    }

    #[inline(always)]
    pub fn parser(&self) -> &Parser {
        &self.parser
    }

    /// For what a broken connection has left unread. [`Self::resume_input`] goes on with it.
    pub fn parser_mut(&mut self) -> &mut Parser {
        &mut self.parser
    }

    #[inline(always)]
    pub fn has_output(&self) -> bool {
        self.sender.has_output() || (self.receiver.has_output() && !self.sender.is_stopped())
    }

    /// Whether it holds an operation that the application takes for sent.
    pub fn owes(&self) -> bool {
        self.sender.queues().owed() > 0
    }

    /// Whether nothing is under way that needs us to send.
    pub fn is_settled(&self) -> bool {
        self.sender.queues().depths() == (0, 0)
            && self.sender.log().is_empty()
            && self.receiver.is_idle()
            && self.parser.payload().is_none()
    }

    /// How many payloads have been begun or asked for, and have not all arrived.
    pub fn arriving(&self) -> usize {
        self.receiver.cleared() + usize::from(self.parser.missing() > 0)
    }

    /// Whether input waits for memory or for a CQ to be read. Nothing announces either.
    #[inline(always)]
    pub fn is_throttled(&self) -> bool {
        self.lacks_memory || self.receiver.full_cq().is_some()
    }

    /// Whether it can take no input until replies are sent, entries are read, a receive is posted or
    /// memory is free.
    #[inline(always)]
    pub fn is_paused(&self, pools: &Pools) -> bool {
        match self.parser.payload() {
            Some(Payload::Message(key)) => Receiver::is_waiting(key, &pools.rx),
            Some(_) => false,
            None => self.receiver.is_backlogged() || self.is_throttled(),
        }
    }
}

/// Output.
impl Association {
    /// Fills the send log with what may be sent, and adds the next write to `gather`. That stays
    /// empty if there is nothing to write.
    #[inline(always)]
    pub fn poll_transmit<'a>(
        &'a mut self,
        gather: &mut Gather<'a>,
        pools: &mut Pools,
        events: &mut impl Events,
    ) {
        let Pools { tx, rx } = pools;
        // Without memory the log cannot grow, so requests would take the room that replies need.
        if self.receiver.replies().is_empty() || heap::check().is_ok() {
            self.sender.admit(tx, events);
        }
        // Behind replies that are in the log already, credit would leave by itself.
        let log = self.sender.log();
        let has_frames = !log.is_empty() && log.replies() == 0;
        self.receiver.renew_grant(has_frames, rx, events);
        let replies = self.receiver.replies();
        if !replies.is_empty() {
            self.sender.insert_replies(|| replies.pop(rx), tx);
        }
        self.sender.log().gather(!replies.is_empty(), gather);
        gather.set_racing(tx.is_unattended && self.sender.log().is_lent());
    }

    /// The first `count` bytes of that write have been sent.
    #[inline(always)]
    pub fn handle_sent(&mut self, count: usize, pools: &mut Pools, events: &mut impl Events) {
        if pools.tx.settings.trace_msg {
            let trace =
                |header: &Header| events.diagnose(self.receiver.peer(), Diagnostic::Sent(header));
            self.sender.log().trace(count, trace);
        }
        self.sender.handle_sent(count, &mut pools.tx, events);
    }
}

/// Input.
impl Association {
    /// Goes on with the bytes that were left over at a pause.
    #[inline(always)]
    pub fn resume_input(
        &mut self,
        pools: &mut Pools,
        events: &mut impl Events,
    ) -> Result<(), Fault> {
        self.lacks_memory = false;
        if let cq @ Some(_) = self.receiver.full_cq() {
            self.receiver
                .outcomes()
                .throttle_if_full(cq, &pools.rx, events);
        }
        if let Some(carry) = self.parser.take_carry() {
            let used = self.parse(&carry, pools, events)?;
            self.parser.restore_carry(carry, used);
        }
        Ok(())
    }

    /// Where the next read goes. `ahead` is a buffer for the frames behind the current payload.
    #[inline(always)]
    pub fn poll_input<'a>(&self, ahead: &'a mut [u8], pools: &'a mut Pools) -> Scatter<'a> {
        // What an association has read ahead when it pauses is outside the budget.
        let rx = &pools.rx;
        let may_stall = || !self.receiver.is_extended() || rx.store.budget().spare_messages() == 0;
        let is_tight = (rx.waiters.has_stalled() && may_stall()) || heap::check().is_err();
        self.parser.scatter(ahead, is_tight, pools)
    }

    /// That read has given `count` bytes. `direct` is that of its [`Scatter`].
    #[inline]
    pub fn handle_input(
        &mut self,
        (count, direct): (usize, usize),
        ahead: &[u8],
        pools: &mut Pools,
        events: &mut impl Events,
    ) -> Result<(), Fault> {
        let bytes = &ahead[..self.parser.on_read(count, direct)];
        let used = self.parse(bytes, pools, events)?;
        self.parser.set_carry(&bytes[used..]);
        Ok(())
    }

    /// Handles the frames in `bytes`, and returns how many bytes it has used.
    fn parse(
        &mut self,
        bytes: &[u8],
        pools: &mut Pools,
        events: &mut impl Events,
    ) -> Result<usize, Fault> {
        let (mut rest, dialect) = (bytes, self.sender.log().dialect());
        loop {
            if let Some(payload) = self.parser.payload() {
                if let Payload::Message(key) = payload
                    && let Err(error) = self.receiver.make_room(key, &mut pools.rx, events)
                {
                    self.lacks_memory |= error != Errno::AGAIN;
                    break;
                }
                match self.parser.fill(&mut rest, pools) {
                    Some(payload) => self.on_payload(payload, pools, events),
                    None => break,
                }
            }
            if self.receiver.is_backlogged() || self.is_throttled() {
                break;
            }
            // Borrowing the header where it is spares a copy.
            let decoded = Header::decode(rest, dialect);
            let (header, size) = match &decoded {
                Ok(Some((header, size))) => (header, *size),
                Ok(None) => break,
                Err(violation) => return Err((*violation).into()),
            };
            if pools.rx.settings.trace_msg {
                events.diagnose(self.receiver.peer(), Diagnostic::Received(header));
            }
            self.parser.note_length(header.payload);
            match self.on_header(header, &rest[size..], pools, events)? {
                Some(used) => rest = &rest[size + used..],
                None => self.lacks_memory = true,
            }
        }
        Ok(bytes.len() - rest.len())
    }

    /// Returns how much it has used of the bytes `behind` the header, or `None`, with nothing
    /// changed, if there is no memory for the frame.
    #[inline(always)]
    fn on_header(
        &mut self,
        header: &Header,
        behind: &[u8],
        pools: &mut Pools,
        events: &mut impl Events,
    ) -> Result<Option<usize>, Fault> {
        let endpoint = self.sender.endpoint();
        let has_room =
            heap::check().is_ok() || endpoint.is_none_or(|endpoint| events.has_room(endpoint));
        if !has_room {
            return Ok(None);
        }
        let (Some(endpoint), &Frame::Message { tag }) = (endpoint, &header.frame) else {
            let is_taken = pools.rx.reserve_for_frame().is_ok()
                && self.on_other_header(header, pools, events)?;
            return Ok(is_taken.then_some(0));
        };
        Ok(
            match self.receiver.on_message(
                endpoint,
                (header, tag),
                behind,
                &mut pools.rx,
                events,
            )? {
                Arrival::Delivered => Some(header.payload),
                Arrival::Announced(key) => {
                    self.parser.expect(Payload::Message(key), header.payload);
                    Some(0)
                }
                Arrival::NoRoom => None,
            },
        )
    }

    /// Returns false, with nothing changed, if there is no memory for the frame.
    fn on_other_header(
        &mut self,
        header: &Header,
        pools: &mut Pools,
        events: &mut impl Events,
    ) -> Result<bool, Fault> {
        let (Pools { tx, rx }, len) = (&mut *pools, header.payload);
        let needs_no_output = matches!(
            header.frame,
            Frame::Data { .. } | Frame::Write(_) | Frame::Atomic(..)
        ) && !header.fetches();
        let is_wanted = needs_no_output || !self.sender.is_stopped();
        match (&header.frame, self.sender.endpoint()) {
            _ if !is_wanted => self.parser.expect(Payload::Skipped(None), len),
            // These three let what is owed leave, even after the endpoint has closed.
            (&Frame::Credit { bytes, slots }, _) => {
                self.sender
                    .on_credit(bytes, slots, header.flags.contains(Flags::ACK))
            }
            (&Frame::Cts { id }, _) => self.sender.on_cts(id, tx)?,
            (&Frame::Park { id }, _) => self.sender.on_park(id, tx)?,
            (Frame::Message { .. }, _) | (_, None) => {
                self.parser.expect(Payload::Skipped(None), len)
            }
            (&Frame::Rts { id, tag, len }, Some(endpoint)) => {
                return Ok(self
                    .receiver
                    .on_rts(endpoint, header, (id, tag, len), rx, events)?);
            }
            (&Frame::Data { id }, _) => self
                .parser
                .expect(Payload::Message(self.receiver.on_data(id, len, rx)?), len),
            (Frame::Ask, _) => self.receiver.grant_mut().on_ask()?,
            (Frame::Ack, _) => self
                .sender
                .succeed(self.sender.answered(header, tx)?, tx, events),
            (&Frame::Nak(error), _) => {
                self.sender
                    .on_nak(self.sender.answered(header, tx)?, error, tx, events)
            }
            (Frame::Response, _) => self
                .parser
                .expect(Payload::Response(self.sender.answered(header, tx)?), len),
            (&Frame::Notice(error), _) => {
                if let Some(context) = self.sender.notified(header.origin) {
                    events.report_notice(context, error);
                    self.receiver
                        .outcomes()
                        .throttle_if_full(Some(Cq::Tx(context)), rx, events);
                }
                events.diagnose(self.receiver.peer(), Diagnostic::Notice(error));
            }
            (Frame::Read(_) | Frame::Write(_) | Frame::Atomic(..), Some(endpoint)) => {
                let mut responder = self.responder(endpoint, pools, events);
                let begun = match header.frame {
                    Frame::Read(_) => responder.read(header).map(|()| None),
                    _ => responder.begin(header).map(Some),
                };
                match begun {
                    Ok(Some(key)) => self.parser.expect(Payload::Remote(key), len),
                    Ok(None) => {}
                    Err(Errno::NOMEM) => return Ok(false),
                    Err(error) => self
                        .parser
                        .expect(Payload::Skipped(Some(self.refusal(header, error)?)), len),
                }
            }
        }
        Ok(true)
    }

    /// The last byte of a payload has arrived.
    #[inline]
    fn on_payload(&mut self, payload: Payload, pools: &mut Pools, events: &mut impl Events) {
        match (payload, self.sender.endpoint()) {
            (Payload::Message(key), _) => self.receiver.on_payload(key, &mut pools.rx, events),
            (Payload::Response(key), _) => self.sender.succeed(key, &mut pools.tx, events),
            (Payload::Remote(key), Some(endpoint)) => {
                self.responder(endpoint, pools, events).finish(key)
            }
            (Payload::Skipped(Some(refusal)), _) => {
                self.receiver.refuse(refusal, &mut pools.rx, events)
            }
            (Payload::Skipped(None) | Payload::Remote(_), _) => {}
        }
    }

    fn responder<'a, E>(
        &'a mut self,
        endpoint: EndpointKey,
        pools: &'a mut Pools,
        events: &'a mut E,
    ) -> Responder<'a, E> {
        Responder {
            endpoint,
            proved: self.proved.as_deref(),
            receiver: &mut self.receiver,
            rx: &mut pools.rx,
            buffers: &mut pools.tx.buffers,
            events,
        }
    }

    /// Only an extended peer can be told that one operation has failed.
    fn refusal(&self, header: &Header, error: Errno) -> Result<Refusal, Fault> {
        let refusal = self
            .receiver
            .is_extended()
            .then(|| Refusal::of(header, error));
        refusal.ok_or(Fault::Denied)
    }
}

/// Closing.
impl Association {
    /// Fails everything, and gives back all that it holds in the pools.
    pub fn abort(&mut self, error: Errno, pools: &mut Pools, events: &mut impl Events) {
        self.stop_receiving(error, pools, events);
        self.stop_sending(error, pools, events);
    }

    /// Fails all that needs us to send. What the peer has sent can still be read.
    pub fn stop_sending(&mut self, error: Errno, pools: &mut Pools, events: &mut impl Events) {
        if let Some(Payload::Response(_)) = self.parser.payload() {
            self.parser.skip(None);
        }
        self.sender.stop(error, &mut pools.tx, events);
        self.receiver.stop_replying(error, &mut pools.rx, events);
    }

    /// Fails the payloads that have not arrived. The rest of the current one is skipped.
    fn stop_receiving(&mut self, error: Errno, pools: &mut Pools, events: &mut impl Events) {
        self.lacks_memory = false;
        let mut message = None;
        match self.parser.skip(None) {
            Some(Payload::Message(key)) => message = Some(key),
            Some(Payload::Remote(key)) => drop(pools.rx.remotes.remove(key)),
            _ => {}
        }
        self.receiver
            .stop_receiving(message, error, &mut pools.rx, events);
    }

    /// Parts from the endpoint and from all of the application's memory. What the application takes
    /// for sent can still leave, behind what was posted before it, and so can the answers to the
    /// peer. Returns how many such operations it has had to drop.
    pub fn release_endpoint(
        &mut self,
        cause: ReleaseCause,
        pools: &mut Pools,
        events: &mut impl Events,
    ) -> u32 {
        self.stop_receiving(Errno::CANCELED, pools, events);
        self.sender.stop_awaiting(&mut pools.tx, events);
        let (is_gap, replies) = (
            self.sender.cut_region_responses(&mut pools.tx),
            self.receiver.replies(),
        );
        replies.cut_region_responses(is_gap, &mut pools.rx);
        let owed = self.sender.queues().owed();
        if !keep_owed(
            &mut self.sender,
            cause,
            !replies.is_empty(),
            &mut pools.tx,
            events,
        ) {
            self.stop_sending(Errno::CANCELED, pools, events);
        }
        self.sender.forget_endpoint();
        owed - self.sender.queues().owed()
    }

    /// Ends all use of one transmit context's buffers, while other contexts go on. After an error,
    /// call [`Self::abort`].
    pub fn release_context(
        &mut self,
        context: u8,
        pools: &mut Pools,
        events: &mut impl Events,
    ) -> Result<(), Errno> {
        release_context(&mut self.sender, context, &mut pools.tx, events)
    }

    /// Stops using a region that is being closed. After a fault, [`Self::abort`] does the rest.
    pub fn release_region(&mut self, region: RegionId, pools: &mut Pools) -> Result<(), Fault> {
        if let Some(Payload::Remote(key)) = self.parser.payload()
            && let Some(header) = pools.rx.remotes[key].write_to(region)
        {
            self.parser.skip(Some(self.refusal(header, Errno::ACCES)?));
            pools.rx.remotes.remove(key);
        }
        let has_refused = self.sender.release_region(region, &mut pools.tx)?
            | self.receiver.replies().refuse_region(region, &mut pools.rx);
        match has_refused && !self.receiver.is_extended() {
            true => Err(Fault::Denied),
            false => Ok(()),
        }
    }
}
