//! Moves the requests of one association through their stages.

use super::body::Body;
use super::flow::{Conditions, Flow, Protocol, RendezvousIds};
use super::loans::{Loans, SOCKET_BUFFERS};
use super::log::{INLINE_LIMIT, Owner, Reply, SendLog};
use super::pool::TxPool;
use super::queues::{Queues, Requests};
use super::request::{Draft, Part, Request, Stage};
use super::table::RequestTable;
use super::transmit::{Operation, Transmit};
use crate::error::{Errno, Result};
use crate::mem::{Pool, Sink, Target, heap};
use crate::proto::events::{ContextId, Events};
use crate::proto::flow::Credit;
use crate::proto::keys::{AssociationKey, EndpointKey, RequestKey};
use crate::queue::Style;
use crate::slab::Key;
use crate::sys::{FI_INJECT, FI_WRITE};
use crate::table::mr::RegionId;
use crate::wire::Violation;
use crate::wire::frame::{Dialect, Flags, Frame, Header};
use crate::wire::hello::Extension;

pub struct Sender {
    association: AssociationKey,
    endpoint: Option<EndpointKey>,
    flow: Flow,
    queues: Queues,
    log: SendLog,
    loans: Loans,
    /// A payload that is only lent may be waiting to be written.
    lends: bool,
    /// The connection holds written bytes that the kernel does not have yet.
    is_held: bool,
    /// A request that the peer may yet answer has been dropped.
    is_answer_due: bool,
    /// The context whose pending requests get the next room in the log first.
    next_context: u8,
    /// The context that last wanted no answer. It gets the notices that name none.
    last_context: u8,
    /// Where in the stream that operation ends.
    unanswered_end: u64,
}

/// Where the payload of a request is, unless it has been copied into the log or written.
fn payload<'a>(
    key: RequestKey,
    log: &'a mut SendLog,
    table: &'a mut RequestTable,
) -> Option<&'a mut Body> {
    match table[key].stage {
        Stage::Logged {
            part: Part::Whole | Part::Data,
            ..
        } => log.payload_of(key),
        _ => table[key].draft.as_mut().map(|draft| &mut draft.body),
    }
}

/// State and queries.
impl Sender {
    pub fn new(
        association: AssociationKey,
        endpoint: EndpointKey,
        contexts: usize,
        extensions: bool,
    ) -> Self {
        Self {
            association,
            endpoint: Some(endpoint),
            flow: Flow::Opening { extensions },
            queues: Queues::new(contexts),
            log: SendLog::default(),
            loans: Loans::default(),
            lends: false,
            is_held: false,
            is_answer_due: false,
            next_context: 0,
            last_context: 0,
            unanswered_end: 0,
        }
    }

    /// Takes what the handshake has settled. `rendezvous` is for the base protocol.
    pub fn open(&mut self, dialect: Dialect, credit: Extension, rendezvous: bool) {
        self.log.set_dialect(dialect);
        self.loans.reset_allowance();
        self.flow = match dialect.extended {
            true => Flow::Credited(Credit::new(credit)),
            false => Flow::Base(rendezvous.then(RendezvousIds::default)),
        };
    }

    /// `None` once the endpoint has closed.
    #[inline(always)]
    pub fn endpoint(&self) -> Option<EndpointKey> {
        self.endpoint
    }

    pub fn log(&self) -> &SendLog {
        &self.log
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    #[inline(always)]
    pub fn is_stopped(&self) -> bool {
        matches!(self.flow, Flow::Stopped)
    }

    #[inline(always)]
    pub fn has_output(&self) -> bool {
        !self.log.is_empty()
            || self.queues.has_backlog()
            || self.flow.credit().is_some_and(Credit::should_ask)
    }

    /// Whether it must go on even if the application makes no call.
    #[inline(always)]
    pub fn is_urgent(&self) -> bool {
        self.queues.has_urgent()
            || (self.queues.has_pending() && matches!(self.flow, Flow::Opening { .. }))
    }

    /// Whether a payload that is only lent may be waiting to be written.
    pub fn lends(&self) -> bool {
        self.lends
    }

    /// Whether the peer will send a frame that the application has not asked for. If the process
    /// has gone by then, that draws a reset, and our kernel drops what it has not sent.
    #[inline(always)]
    pub fn expects_control_frame(&self) -> bool {
        self.flow.credit().is_some_and(Credit::expects_answer) || !self.queues.offered().is_empty()
    }

    /// Whether a C peer may yet answer. A closed socket would reset it for that, and it would drop
    /// the messages that it has not yet received.
    pub fn c_peer_may_answer(&self) -> bool {
        let is_waiting = !self.queues.awaiting().is_empty() || !self.queues.offered().is_empty();
        !self.log.dialect().extended && (self.is_answer_due || is_waiting)
    }

    /// Whether `transmit` has to wait. A message is taken only if the receiver has a slot for it, or
    /// is sure to grant one, so that it is never in the way of other operations.
    #[inline(always)]
    pub fn is_full(&self, transmit: &Transmit, queue_size: usize) -> bool {
        let is_send = matches!(transmit.operation, Operation::Send { .. });
        self.queues.queued(transmit.tx_context) >= queue_size
            || (is_send && self.flow.slots() <= self.queues.pending_messages().into())
    }

    /// A peer that has less of the stream than this misses an operation that no answer would fail.
    pub fn unanswered_end(&self) -> u64 {
        self.unanswered_end
    }

    /// The transmit context of that operation.
    pub fn last_context(&self) -> u8 {
        self.last_context
    }

    /// The transmit context that a notice is for.
    pub fn notified(&self, origin: Option<u8>) -> Option<ContextId> {
        self.context(origin.unwrap_or(self.last_context))
    }

    #[inline(always)]
    fn context(&self, index: u8) -> Option<ContextId> {
        self.endpoint.map(|endpoint| ContextId { endpoint, index })
    }

    fn has_entry(&self, request: &Request, events: &impl Events) -> bool {
        let context = self.context(request.tx_context);
        context.is_some_and(|context| events.has_entry(context, &request.report))
    }
}

/// From the post into the send log.
impl Sender {
    #[inline(always)]
    pub fn post(
        &mut self,
        transmit: &mut Transmit,
        tx: &mut TxPool,
        events: &impl Events,
    ) -> Result<()> {
        match transmit.operation {
            // A call of its own, so that the compiler leaves out all that a message does not need.
            Operation::Send { tag } => {
                let kind = transmit.operation.kind();
                let header = transmit.header(Frame::Message { tag }, kind, false);
                self.post_frame(transmit, header, (kind, transmit.body.len()), None, tx)
            }
            _ => self.post_rma(transmit, tx, events),
        }
    }

    fn post_rma(
        &mut self,
        transmit: &mut Transmit,
        tx: &mut TxPool,
        events: &impl Events,
    ) -> Result<()> {
        let (kind, len) = (transmit.operation.kind(), transmit.body.len());
        let (frame, result) =
            match std::mem::replace(&mut transmit.operation, Operation::Send { tag: None }) {
                Operation::Send { tag } => (Frame::Message { tag }, None),
                Operation::Write(segments) => (Frame::Write(segments), None),
                Operation::Read(segments, sink) => (Frame::Read(segments), Some(sink)),
                Operation::Atomic {
                    atomic,
                    segments,
                    compare,
                    result,
                } => {
                    if !compare.is_empty() {
                        transmit.body.copy_with(&compare, &mut tx.buffers)?;
                    }
                    (Frame::Atomic(atomic, segments), result)
                }
            };
        let context = self.context(transmit.tx_context);
        let is_counted =
            kind & FI_WRITE != 0 && context.is_some_and(|context| events.counts_writes(context));
        let may_draw_notice = !matches!(frame, Frame::Read(_));
        let mut header = transmit.header(frame, kind, is_counted);
        header.origin =
            (may_draw_notice && self.queues.contexts() > 1).then_some(transmit.tx_context);
        let len = result.as_ref().map_or(len, Sink::len);
        self.post_frame(transmit, header, (kind, len), result, tx)
    }

    /// Logs the frame at once if nothing is in its way, and otherwise leaves it to [`Self::admit`].
    #[inline(always)]
    fn post_frame(
        &mut self,
        transmit: &mut Transmit,
        mut header: Header,
        completion: (u64, usize),
        result: Option<Sink>,
        tx: &mut TxPool,
    ) -> Result<()> {
        if !self.flow.can_carry(&header) {
            return Err(Errno::OPNOTSUPP);
        } else if self.endpoint.is_none() || self.is_stopped() {
            return Err(Errno::NOTCONN);
        }
        tx.requests.reserve()?;
        if header.payload > INLINE_LIMIT {
            heap::check()?;
            if transmit.report.flags & FI_INJECT != 0 || header.payload <= tx.settings.max_inject {
                transmit.body.copy(&mut tx.buffers)?;
            }
            self.lends |= transmit.body.is_borrowed();
        }
        // It is stored first and changed in place: moving a value just after a change stalls the processor.
        let key = tx.requests.insert(|serial| {
            Request::new((self.association, serial), transmit, &header, completion)
        });
        let body = &mut transmit.body;
        if result.is_none()
            && !self.queues.has_backlog()
            && let Some(protocol @ Protocol::Eager { .. }) =
                self.choose(key, &tx.requests[key], &header, tx)
            && self.log.has_room()
        {
            let request = &mut tx.requests[key];
            self.flow.spend(protocol, &mut header, request);
            request.stage = Stage::Logged {
                part: Part::Whole,
                started: false,
            };
            let owner = Owner::Request {
                key,
                is_owed: request.owed,
            };
            self.queues.add(key, &mut tx.requests);
            self.log.append(&header, body, owner, &mut tx.logs);
            body.recycle(&mut tx.buffers);
            return Ok(());
        }
        let body = std::mem::take(body);
        let kept = self.add_pending(
            key,
            Draft {
                header,
                body,
                result,
            },
            tx,
        );
        kept.inspect_err(|_| tx.requests.remove(key, &mut tx.buffers))
    }

    fn add_pending(&mut self, key: RequestKey, mut draft: Draft, tx: &mut TxPool) -> Result<()> {
        heap::check()?;
        if draft.header.payload <= INLINE_LIMIT {
            draft.body.copy(&mut tx.buffers)?;
        }
        let is_connecting = matches!(self.flow, Flow::Opening { .. }) || self.log.is_suspended();
        if tx.requests[key].owed && is_connecting {
            self.copy_pending(tx.requests[key].tx_context, tx);
        }
        tx.requests[key].draft = Some(tx.requests.box_draft(draft));
        self.queues.add(key, &mut tx.requests);
        Ok(())
    }

    /// The application may exit before the connection is up. An inject then needs the payloads
    /// ahead of it, which by then can no longer be read.
    fn copy_pending(&mut self, context: u8, tx: &mut TxPool) {
        let mut next = self.queues.pending(context).last();
        while let Some(key) = next.filter(|&key| !tx.requests[key].owed) {
            if let Some(body) = payload(key, &mut self.log, &mut tx.requests) {
                self.loans.copy_ahead(body, &mut tx.buffers);
            }
            next = tx.requests.arena().before(key);
        }
    }

    /// How to send the next request of a context now, or `None` if it has to wait.
    #[inline(always)]
    fn choose(
        &self,
        key: RequestKey,
        request: &Request,
        header: &Header,
        tx: &TxPool,
    ) -> Option<Protocol> {
        if self.queues.holds_back(request) {
            return None;
        }
        let conditions = Conditions {
            key,
            may_wait: !request.owed && self.endpoint.is_some(),
            follows_rts: self.queues.has_undecided(request.tx_context),
            threshold: tx.settings.max_saved_size,
        };
        self.flow.choose(header, conditions)
    }

    /// Moves requests into the log, as far as order, fences, flow control and its room allow.
    #[inline(always)]
    pub fn admit(&mut self, tx: &mut TxPool, events: &mut impl Events) {
        if self.queues.has_backlog() {
            self.admit_backlog(tx, events);
        }
        // It follows the frames that have used the credit, so that they can complete at once.
        if let Some(credit) = self.flow.credit_mut().filter(|credit| credit.should_ask())
            && self.log.reserve()
        {
            credit.on_ask_logged();
            self.log.append(
                &Frame::Ask.into(),
                &mut Body::default(),
                Owner::Ask,
                &mut tx.logs,
            );
        }
    }

    fn admit_backlog(&mut self, tx: &mut TxPool, events: &mut impl Events) {
        while let Some(key) = self.queues.cleared().first() {
            if !self.log.has_room() {
                return;
            }
            self.log_draft(key, None, tx);
        }
        for _ in 0..self.queues.contexts() {
            let context = self.next_context;
            self.next_context = ((usize::from(context) + 1) % self.queues.contexts()) as u8;
            while let Some(key) = self.queues.pending(context).first() {
                if !self.log.has_room() {
                    return;
                } else if !self.admit_one(key, tx, events) {
                    break;
                }
            }
        }
    }

    /// Returns false if the request has to stay pending.
    fn admit_one(&mut self, key: RequestKey, tx: &mut TxPool, events: &mut impl Events) -> bool {
        let request = &tx.requests[key];
        let Some(Draft { header, .. }) = request.draft.as_deref() else {
            return false;
        };
        if !self.flow.can_carry(header) && !self.queues.holds_back(request) {
            self.finish(key, Err(Errno::OPNOTSUPP), tx, events);
            return true;
        }
        let Some(protocol) = self.choose(key, request, header, tx) else {
            return false;
        };
        self.log_draft(key, Some(protocol), tx);
        if let Protocol::Rendezvous { .. } = protocol {
            let (request, extended) = (&mut tx.requests[key], self.log.dialect().extended);
            if !request.owed && !self.has_entry(request, events) {
                self.loans.add_unreported(request, key);
            }
            // The base protocol never says whether there is a receive, so later operations pass at once.
            self.queues.set_undecided(request, extended);
            let urgent = request.urgent || !extended || request.len <= SOCKET_BUFFERS;
            self.queues.set_urgent(request, urgent);
        }
        true
    }

    /// Logs a request's first frame with this `protocol`, or without one its DATA frame.
    fn log_draft(&mut self, key: RequestKey, protocol: Option<Protocol>, tx: &mut TxPool) {
        let request = &mut tx.requests[key];
        if let Some(mut draft) = request.draft.take() {
            if let Some(protocol) = protocol {
                self.flow.spend(protocol, &mut draft.header, request);
            }
            let (Draft { header, body, .. }, is_owed) = (&mut *draft, request.owed);
            self.log
                .append(header, body, Owner::Request { key, is_owed }, &mut tx.logs);
            let part = match header.frame {
                Frame::Rts { .. } => Part::Rts,
                Frame::Data { .. } => Part::Data,
                _ => Part::Whole,
            };
            if part != Part::Rts {
                body.recycle(&mut tx.buffers);
            }
            request.draft = Some(draft);
            self.queues.set_stage(
                key,
                Stage::Logged {
                    part,
                    started: false,
                },
                &mut tx.requests,
            );
        }
    }

    pub fn insert_replies(&mut self, next: impl FnMut() -> Option<Reply>, tx: &mut TxPool) {
        self.log.insert_replies(next, &mut tx.logs, &mut tx.buffers);
    }
}

/// From the write to the completion.
impl Sender {
    /// Accounts for `count` bytes that have been written from the front of the log.
    #[inline(always)]
    pub fn handle_sent(&mut self, mut count: usize, tx: &mut TxPool, events: &mut impl Events) {
        while let Some(owner) = self.log.pop_written(&mut count, &mut tx.buffers) {
            match owner {
                Owner::Request { key, .. } => self.on_written(key, tx, events),
                Owner::Ask => self
                    .flow
                    .credit_mut()
                    .into_iter()
                    .for_each(Credit::on_ask_sent),
                Owner::Reply => {}
                Owner::Response { context, len } => {
                    if let Some(context) = self.context(context) {
                        events.count_remote_read(context, len);
                    }
                }
            }
        }
        self.log.compact(&mut tx.logs);
        self.lends &= !self.log.is_empty() || self.queues.has_pending();
        if let Some(Owner::Request { key, .. }) = self.log.started()
            && let Stage::Logged { started, .. } = &mut tx.requests[key].stage
        {
            *started = true;
        }
    }

    /// See [`SendLog::take_buffer`]. [`Self::handle_sent`] must follow.
    pub fn take_buffer(&mut self, pool: &mut Pool) -> Option<Vec<u8>> {
        self.log.take_buffer(pool)
    }

    /// Puts off [`Self::handle_sent`] for a write of `count` bytes, if it can. Until that is made up
    /// for, only posts and writes may follow.
    pub fn defer(&mut self, count: usize) -> bool {
        !self.loans.has_unreported() && self.log.defer(count)
    }

    /// Whether the deferred writes must be accounted for before the next. Their completions could
    /// otherwise have to copy a payload of that.
    #[inline(always)]
    pub fn must_catch_up(&self) -> bool {
        self.log.deferred() > 0 && self.loans.has_unreported()
    }

    /// Whether input may be parsed although writes are deferred, since none of it can be about them.
    pub fn may_read_first(&self, tx: &TxPool) -> bool {
        self.log.deferred_owners().all(|owner| match owner {
            Owner::Request { key, .. } => {
                !tx.requests[key].expects_answer() && !tx.requests[key].needs_cts()
            }
            Owner::Ask => false,
            Owner::Reply | Owner::Response { .. } => true,
        })
    }

    /// Makes the oldest deferred write the one to account for, and returns its length.
    pub fn begin_deferred(&mut self) -> usize {
        self.log.begin_deferred()
    }

    pub fn end_deferred(&mut self) {
        self.log.end_deferred();
        self.lends |= self.log.is_lent();
    }

    /// The last byte of a request's frame has been written.
    #[inline(always)]
    fn on_written(&mut self, key: RequestKey, tx: &mut TxPool, events: &mut impl Events) {
        let request = &mut tx.requests[key];
        if request.needs_cts() {
            return self.queues.set_stage(key, Stage::Offered, &mut tx.requests);
        }
        self.queues.set_owed(request, false);
        self.queues.set_urgent(request, false);
        self.loans.end(request);
        if request.expects_answer() {
            self.queues
                .set_stage(key, Stage::Awaiting, &mut tx.requests);
            if self.endpoint.is_none() {
                self.stop_awaiting(tx, events);
            }
            return;
        }
        // A collective group hears of the loss of a member in its own way.
        if !matches!(request.report.style, Style::Part(_)) {
            (self.last_context, self.unanswered_end) = (request.tx_context, self.log.written());
        }
        if (self.is_held || self.expects_control_frame() || !self.queues.withheld().is_empty())
            && self.endpoint.is_some()
        {
            let end = self.log.written();
            return self
                .queues
                .set_stage(key, Stage::Withheld { end }, &mut tx.requests);
        }
        self.succeed(key, tx, events);
    }

    /// Says whether the kernel lacks a part of what has been written, which then does not complete yet.
    pub fn set_held(&mut self, is_held: bool) {
        self.is_held = is_held;
    }

    /// Completes the withheld requests that the end of this process can no longer drop. `at_risk` is
    /// the written bytes that the kernel lacks, or if [`Self::expects_control_frame`] has not sent.
    pub fn confirm(&mut self, at_risk: usize, tx: &mut TxPool, events: &mut impl Events) {
        let safe = self.log.written().saturating_sub(at_risk as u64);
        while let Some(key) = self.queues.withheld().first()
            && matches!(tx.requests[key].stage, Stage::Withheld { end } if end <= safe)
            && self.copy_unreported(key, tx, events).is_ok()
        {
            self.finish(key, Ok(()), tx, events);
        }
    }

    /// Completes a request, or withholds that until there is room for the copies that it needs.
    #[inline(always)]
    pub fn succeed(&mut self, key: RequestKey, tx: &mut TxPool, events: &mut impl Events) {
        if self.loans.has_unreported() && self.copy_unreported(key, tx, events).is_err() {
            return self
                .queues
                .set_stage(key, Stage::Withheld { end: 0 }, &mut tx.requests);
        }
        self.finish(key, Ok(()), tx, events);
    }

    /// The entry for `key` tells the application that earlier sends without one are complete too.
    /// So those that it has passed are copied, and from then on owed. This fails while the copies
    /// exceed the budget.
    fn copy_unreported(
        &mut self,
        key: RequestKey,
        tx: &mut TxPool,
        events: &impl Events,
    ) -> Result<()> {
        while let Some(loan) = self.loans.unreported_before(&tx.requests[key])
            && self.has_entry(&tx.requests[key], events)
        {
            if !self.loans.has_free_copy() && tx.copied > tx.settings.unexpected_bytes {
                return Err(Errno::AGAIN);
            }
            if let Some(body) = payload(loan, &mut self.log, &mut tx.requests) {
                body.copy(&mut tx.buffers)?;
            }
            let request = &mut tx.requests[loan];
            if let Stage::Logged { .. } = request.stage {
                self.log.set_owed(loan);
            }
            self.queues.set_owed(request, true);
            self.queues.set_urgent(request, true);
            self.loans.add_copy(request, &mut tx.copied);
        }
        Ok(())
    }

    /// Reports and removes a request. If it has a frame in the log, the caller must cut that out.
    #[inline(always)]
    fn finish(
        &mut self,
        key: RequestKey,
        outcome: Result<()>,
        tx: &mut TxPool,
        events: &mut impl Events,
    ) {
        self.queues.remove(key, &mut tx.requests);
        let request = &tx.requests[key];
        self.loans.remove(request, &mut tx.copied);
        self.report(request, outcome, events);
        tx.requests.remove(key, &mut tx.buffers);
    }

    #[inline(always)]
    fn report(&self, request: &Request, outcome: Result<()>, events: &mut impl Events) {
        if let Some(context) = self.context(request.tx_context) {
            let outcome = outcome.map(|()| request.len);
            events.complete_transmit(context, &request.report, request.kind, outcome);
        }
    }
}

/// The peer's answers.
impl Sender {
    pub fn on_credit(&mut self, bytes: u64, slots: u64, answers: bool) {
        if let Some(credit) = self.flow.credit_mut() {
            credit.on_credit(bytes, slots, answers);
        }
    }

    /// The send that a CTS or a park frame names. After a close it may have been dropped.
    fn find_offer(
        &self,
        id: u64,
        tx: &TxPool,
    ) -> std::result::Result<Option<RequestKey>, Violation> {
        let (all, has_id) = (tx.requests.arena(), |request: &Request| {
            let frame = request.draft.as_ref().map(|draft| &draft.header.frame);
            (request.stage, request.association) == (Stage::Offered, self.association)
                && matches!(frame, Some(&Frame::Rts { id: own, .. }) if own == id)
        });
        let key = match self.log.dialect().extended {
            true => Some(RequestKey::from_index(id as usize))
                .filter(|&key| all.slab().get(key).is_some_and(has_id)),
            false => all
                .iter(&self.queues.offered())
                .find(|(_, request)| has_id(request))
                .map(|(key, _)| key),
        };
        match key.is_some() || self.endpoint.is_none() {
            true => Ok(key),
            false => Err(Violation(
                "an answer names a rendezvous that we have not offered",
            )),
        }
    }

    pub fn on_cts(&mut self, id: u64, tx: &mut TxPool) -> std::result::Result<(), Violation> {
        if let Some(key) = self.find_offer(id, tx)? {
            self.flow.toggle_id(id);
            let request = &mut tx.requests[key];
            self.queues.set_undecided(request, false);
            if let Some(Draft { header, .. }) = request.draft.as_deref_mut() {
                *header = Header {
                    flags: header.flags & (Flags::CQ_DATA | Flags::ACK),
                    payload: request.len,
                    ..Frame::Data { id }.into()
                };
            }
            self.queues.set_stage(key, Stage::Cleared, &mut tx.requests);
        }
        Ok(())
    }

    /// A send that only waits for its receive leaves the queue to others.
    pub fn on_park(&mut self, id: u64, tx: &mut TxPool) -> std::result::Result<(), Violation> {
        if let Some(key) = self.find_offer(id, tx)? {
            let request = &mut tx.requests[key];
            self.queues.set_undecided(request, false);
            self.queues.dequeue(request);
            // The receiver reports nothing that it matches later until it has this payload.
            self.queues.set_urgent(request, true);
        }
        Ok(())
    }

    /// The request that an ack, a nak or a response belongs to. Answers come in order.
    pub fn answered(
        &self,
        answer: &Header,
        tx: &TxPool,
    ) -> std::result::Result<RequestKey, Violation> {
        let fits = |request: &Request| match answer.frame {
            Frame::Ack => !request.wants_response,
            Frame::Response => request.wants_response && request.len == answer.payload,
            _ => true,
        };
        let key = self
            .queues
            .awaiting()
            .first()
            .filter(|&key| fits(&tx.requests[key]));
        key.ok_or(Violation("an answer does not fit the oldest request"))
    }

    /// Where the response to a request goes.
    pub fn result(key: RequestKey, tx: &mut TxPool) -> Target<'_> {
        let draft = tx.requests[key].draft.as_mut();
        draft
            .and_then(|draft| draft.result.as_mut())
            .map_or(Target::Nowhere, Target::Sink)
    }

    pub fn on_nak(
        &mut self,
        key: RequestKey,
        error: Errno,
        tx: &mut TxPool,
        events: &mut impl Events,
    ) {
        // An error cannot wait for memory, and promises nothing about other operations.
        let _ = self.copy_unreported(key, tx, events);
        self.finish(key, Err(error), tx, events);
    }
}

/// Between two connections.
impl Sender {
    /// While it is suspended, new requests stay pending, and so can still go to another association.
    pub fn set_suspended(&mut self, is_suspended: bool) {
        self.log.set_suspended(is_suspended);
    }

    /// The pending requests that are newer than `serial`.
    pub fn pending_after(&self, serial: u64, tx: &TxPool) -> Vec<RequestKey> {
        let lists = (0..self.queues.contexts()).map(|context| self.queues.pending(context as u8));
        let lists: Vec<_> = lists.collect();
        let pending = lists.iter().flat_map(|list| tx.requests.arena().iter(list));
        let newer = pending.filter(|(_, request)| request.serial > serial);
        newer.map(|(key, _)| key).collect()
    }

    /// Gives those up. Pass them to [`Self::inherit`].
    pub fn bequeath(&mut self, serial: u64, tx: &mut TxPool) -> Vec<RequestKey> {
        let keys = self.pending_after(serial, tx);
        for &key in &keys {
            self.queues.remove(key, &mut tx.requests);
        }
        keys
    }

    /// Takes over requests of the same endpoint.
    pub fn inherit(&mut self, keys: Vec<RequestKey>, tx: &mut TxPool) {
        for key in keys {
            tx.requests[key].association = self.association;
            self.queues.add(key, &mut tx.requests);
            self.lends = true;
        }
    }
}

/// Cancelling and closing.
impl Sender {
    /// For `fi_cancel`. The request must not have started.
    pub fn cancel(&mut self, key: RequestKey, tx: &mut TxPool, events: &mut impl Events) {
        tx.requests[key].report.style = Style::Cancelled;
        let is_logged = tx.requests[key].stage != Stage::Pending;
        self.withdraw(key, tx, events);
        if is_logged {
            self.cut_withdrawn(tx);
        }
    }

    /// Fails a request that is not in the middle of a frame, and takes back its unused credit.
    /// [`Self::cut_withdrawn`] or [`Self::stop`] must follow before anything is posted or written.
    pub(super) fn withdraw(&mut self, key: RequestKey, tx: &mut TxPool, events: &mut impl Events) {
        let request = &tx.requests[key];
        if let Stage::Logged {
            part: Part::Whole | Part::Rts,
            ..
        } = request.stage
            && request.is_message()
        {
            self.flow.refund(request);
        }
        self.finish(key, Err(Errno::CANCELED), tx, events);
    }

    /// Takes the frames of withdrawn requests out of the log, all in one pass.
    pub(super) fn cut_withdrawn(&mut self, tx: &mut TxPool) {
        let requests = tx.requests.arena().slab();
        let exists = |key| requests.get(key).is_some();
        self.log
            .retain(|owner, _| owner.request().is_none_or(exists), &mut tx.logs);
    }

    fn finish_all(
        &mut self,
        list: Requests,
        outcome: Result<()>,
        tx: &mut TxPool,
        events: &mut impl Events,
    ) {
        let mut cursor = list.cursor();
        while let Some(key) = cursor.next(tx.requests.arena()) {
            self.finish(key, outcome, tx, events);
        }
    }

    /// Ends the requests that have been written, since nobody will wait for their answers.
    pub fn stop_awaiting(&mut self, tx: &mut TxPool, events: &mut impl Events) {
        self.is_answer_due = self.c_peer_may_answer();
        self.finish_all(self.queues.withheld(), Ok(()), tx, events);
        self.finish_all(self.queues.awaiting(), Err(Errno::CANCELED), tx, events);
    }

    /// Fails all requests that have not been written or answered, and sends nothing more.
    pub fn stop(&mut self, error: Errno, tx: &mut TxPool, events: &mut impl Events) {
        self.flow = Flow::Stopped;
        self.log.clear();
        // What the kernel has, it delivers even after a close.
        let outcome = if self.is_held { Err(error) } else { Ok(()) };
        self.finish_all(self.queues.withheld(), outcome, tx, events);
        for list in [self.queues.awaiting()]
            .into_iter()
            .chain(self.queues.unsent())
        {
            self.finish_all(list, Err(error), tx, events);
        }
    }

    /// Drops the responses from regions that have not started. Returns whether there were any.
    pub fn cut_region_responses(&mut self, tx: &mut TxPool) -> bool {
        self.log.cut_region_responses(&mut tx.logs)
    }

    /// The payload of a request, unless it has been copied into the log or written.
    pub(super) fn payload<'a>(
        &'a mut self,
        key: RequestKey,
        table: &'a mut RequestTable,
    ) -> Option<&'a mut Body> {
        payload(key, &mut self.log, table)
    }

    /// Frees a request of the application's memory, by a copy if it `may_copy` and the allowance
    /// covers that. Returns whether it is free.
    pub(super) fn end_loan(&mut self, key: RequestKey, may_copy: bool, tx: &mut TxPool) -> bool {
        payload(key, &mut self.log, &mut tx.requests).is_none_or(|body| {
            !body.is_borrowed() || (may_copy && self.loans.copy_ahead(body, &mut tx.buffers))
        })
    }

    /// Frees all logged responses of their regions' memory, as [`Self::end_loan`] does for a request.
    pub(super) fn end_region_loans(&mut self, may_copy: bool, tx: &mut TxPool) -> bool {
        let mut responses = self.log.payloads_mut().filter(|body| body.is_in_region());
        responses.all(|body| may_copy && self.loans.copy_ahead(body, &mut tx.buffers))
    }

    /// Nobody will hear how the request ends, so this is its one completion.
    pub(super) fn report_early(&self, request: &mut Request, events: &mut impl Events) {
        let counts_as_sent = request.owed && !request.expects_answer();
        self.report(
            request,
            if counts_as_sent {
                Ok(())
            } else {
                Err(Errno::CANCELED)
            },
            events,
        );
        (request.report.style, request.wants_response) = (Style::Dropped, false);
        if let Some(draft) = &mut request.draft {
            draft.result = None;
            draft.header.flags -= Flags::ON_MATCH;
        }
    }

    /// Reports nothing from now on.
    pub fn forget_endpoint(&mut self) {
        self.endpoint = None;
        self.loans.end_all();
    }

    /// Refuses the logged responses from a region that is being closed, and copies the rest of one
    /// that has started. Returns whether it has refused any.
    pub fn release_region(&mut self, region: RegionId, tx: &mut TxPool) -> Result<bool> {
        let has_refused = self.log.refuse_region(region);
        let mut started = self.log.payloads_mut().filter(|body| body.uses(region));
        started.try_for_each(|body| body.copy(&mut tx.buffers))?;
        Ok(has_refused)
    }
}
