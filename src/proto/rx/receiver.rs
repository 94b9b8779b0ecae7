//! One peer's messages at the receiver: eager, rendezvous and unexpected.

use super::envelope::Envelope;
use super::incoming::{Destination, Incoming};
use super::outcome::{Delivery, Outcome};
use super::outcomes::Outcomes;
use super::pool::RxPool;
use super::queue::{Content, Message, MessageId};
use super::replies::{Refusal, Replies};
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::list::List;
use crate::mem::Target;
use crate::proto::events::{ContextId, Cq, Diagnostic, Events};
use crate::proto::flow::{Grant, MAX_SLOTS, MIN_SLOTS, SMALL};
use crate::proto::keys::{AssociationKey, EndpointKey, IncomingKey, PostedKey, RxQueueKey};
use crate::wire::Violation;
use crate::wire::frame::{Flags, Frame, Header};

/// The base protocol has one byte to number them.
const MAX_BASE_RENDEZVOUS: usize = 256;
const BUDGET_VARIABLE: &str = "FI_TCP_UNEXPECTED_BYTES";

/// What has become of an eager message's header.
pub enum Arrival {
    /// It has been received, with the payload that was at hand.
    Delivered,
    /// Its payload follows.
    Announced(IncomingKey),
    /// There is no memory for it, and nothing has changed.
    NoRoom,
}

/// The queue of the context that a message names, if that exists, and the receive that it fits.
type Found = Option<(RxQueueKey, Option<PostedKey>)>;

pub struct Receiver {
    association: AssociationKey,
    peer: Addr,
    /// Messages carry the peer's name, as on RDM endpoints.
    is_named: bool,
    is_extended: bool,
    grant: Grant,
    replies: Replies,
    outcomes: Outcomes,
    /// Rendezvous before and after their CTS.
    announced: List<IncomingKey>,
    cleared: List<IncomingKey>,
    /// An eager message waits. Reading resumes when the use of the budget falls to this level.
    stalled: Option<usize>,
    /// One of the announced may be `unanswered`.
    has_unanswered: bool,
    has_refused: bool,
}

/// State and queries.
impl Receiver {
    pub fn new(association: AssociationKey, peer: Addr, is_named: bool, rx: &mut RxPool) -> Self {
        Self {
            association,
            peer,
            is_named,
            is_extended: false,
            grant: match rx.settings.extensions {
                true => Grant::new(rx.store.budget_mut()),
                false => Grant::default(),
            },
            replies: Replies::default(),
            outcomes: Outcomes::default(),
            announced: List::default(),
            cleared: List::default(),
            stalled: None,
            has_unanswered: false,
            has_refused: false,
        }
    }

    /// Takes what the handshake has settled: whether the peer has the extensions, and `asks`.
    pub fn open(&mut self, is_extended: bool, asks: bool, rx: &mut RxPool) {
        self.is_extended = is_extended;
        if !is_extended {
            self.grant.revoke(rx.store.budget_mut());
        } else if asks {
            self.grant.expect_asks();
        }
    }

    pub fn peer(&self) -> Addr {
        self.peer
    }

    /// For the messages that arrive from now on.
    pub fn set_peer(&mut self, peer: Addr) {
        self.peer = peer;
    }

    /// The source that completions name.
    #[inline(always)]
    pub fn source(&self) -> Option<Addr> {
        self.is_named.then_some(self.peer)
    }

    pub fn is_extended(&self) -> bool {
        self.is_extended
    }

    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    pub fn grant_mut(&mut self) -> &mut Grant {
        &mut self.grant
    }

    pub fn replies(&mut self) -> &mut Replies {
        &mut self.replies
    }

    pub fn outcomes(&mut self) -> &mut Outcomes {
        &mut self.outcomes
    }

    #[inline(always)]
    pub fn has_output(&self) -> bool {
        !self.replies.is_empty() || self.grant.is_due(false)
    }

    /// How many payloads we have asked for that have not begun.
    pub fn cleared(&self) -> usize {
        self.cleared.len()
    }

    /// Whether no reply waits, and no payload that we have asked for is missing.
    pub fn is_idle(&self) -> bool {
        self.replies.is_empty() && self.cleared.is_empty()
    }

    #[inline(always)]
    pub fn is_backlogged(&self) -> bool {
        self.replies.is_backlogged(self.grant.peak())
    }

    #[inline(always)]
    pub fn full_cq(&self) -> Option<Cq> {
        self.outcomes.full_cq()
    }

    /// Whether [`Self::answer_again`] has work.
    pub fn has_unanswered(&self) -> bool {
        self.has_unanswered
    }

    /// Queues a credit frame if one is due. With `has_frames`, it could leave with requests.
    #[inline(always)]
    pub fn renew_grant(&mut self, has_frames: bool, rx: &mut RxPool, events: &mut impl Events) {
        if self.grant.is_due(has_frames || !self.replies.is_empty()) {
            if let Some(credit) = self.grant.renew(rx.store.budget_mut()) {
                // The peer may exit as soon as it has the answer that it waits for.
                self.replies.push_front(credit, rx);
            }
            if self.grant.is_starved() {
                rx.waiters.set_starved(self.association, true);
                events.diagnose(self.peer, Diagnostic::OutOfRoom(BUDGET_VARIABLE));
            }
        }
    }

    pub fn refuse(&mut self, refusal: Refusal, rx: &mut RxPool, events: &mut impl Events) {
        if !std::mem::replace(&mut self.has_refused, true) {
            events.diagnose(self.peer, Diagnostic::Refused(refusal.error));
        }
        self.replies.refuse(refusal, rx);
    }
}

/// The peer's frames.
impl Receiver {
    #[inline(always)]
    fn look_up(
        &self,
        endpoint: EndpointKey,
        header: &Header,
        (tag, len): (Option<u64>, usize),
        rx: &mut RxPool,
        events: &impl Events,
    ) -> (Envelope, Found) {
        let envelope = Envelope {
            source: self.source(),
            tag,
            data: header.cq_data(),
            len,
            to: ContextId {
                endpoint,
                index: header.context,
            },
        };
        let queue = events.rx_queue(envelope.to);
        (
            envelope,
            queue.map(|queue| (queue, rx.matcher.find_receive(queue, &envelope))),
        )
    }

    /// Takes the header of an eager message, behind which `rest` has arrived.
    #[inline(always)]
    pub fn on_message(
        &mut self,
        endpoint: EndpointKey,
        (header, tag): (&Header, Option<u64>),
        rest: &[u8],
        rx: &mut RxPool,
        events: &mut impl Events,
    ) -> std::result::Result<Arrival, Violation> {
        let price = if header.is_credited() {
            header.payload
        } else {
            0
        };
        self.grant.check(price)?;
        let (envelope, found) = self.look_up(endpoint, header, (tag, header.payload), rx, events);
        if let Some((queue, Some(receive))) = found
            && let Some(payload) = rest.get(..header.payload)
            && self.outcomes.is_empty()
            && rx.reserve_for_answer().is_ok()
            && rx
                .matcher
                .deliver_whole((queue, receive), &envelope, payload, events)
        {
            self.grant.spend(price, rx.store.budget_mut());
            if header.wants_ack() {
                self.replies.push(Frame::Ack, rx);
            }
            return Ok(Arrival::Delivered);
        }
        let key = rx
            .reserve_for_frame()
            .ok()
            .and_then(|()| self.announce((envelope, found), header, None, rx, events));
        Ok(key.map_or(Arrival::NoRoom, Arrival::Announced))
    }

    /// Returns false, with nothing changed, if there is no memory for it.
    pub fn on_rts(
        &mut self,
        endpoint: EndpointKey,
        header: &Header,
        (id, tag, len): (u64, Option<u64>, usize),
        rx: &mut RxPool,
        events: &mut impl Events,
    ) -> std::result::Result<bool, Violation> {
        self.grant.check(0)?;
        // A sender sends what has been cleared before it uses the credit that came later.
        let is_excessive = match self.is_extended {
            true => self.cleared.len() > 2 * (self.grant.peak() + MAX_SLOTS),
            false => self.announced.len() + self.cleared.len() >= MAX_BASE_RENDEZVOUS,
        };
        if is_excessive {
            return Err(Violation("it has too many rendezvous under way"));
        }
        let message = self.look_up(endpoint, header, (tag, len), rx, events);
        let Some(key) = self.announce(message, header, Some(id), rx, events) else {
            return Ok(false);
        };
        rx.incoming.link(&mut self.announced, key);
        // The payload may be fetched before its receive is posted, so that the send completes.
        let may_fetch = self.is_extended && !header.flags.contains(Flags::ON_MATCH);
        let room = match rx.incoming[key].destination {
            Destination::Waiting(message) if may_fetch => self.buffer(key, message, rx),
            Destination::Waiting(_) => Err(Errno::AGAIN),
            _ => Ok(()),
        };
        self.answer_rts(key, id, room, rx);
        if may_fetch && room.is_ok() && len <= rx.settings.max_saved_size {
            self.grant.widen(len);
        }
        Ok(true)
    }

    /// The rendezvous whose payload follows.
    pub fn on_data(
        &mut self,
        id: u64,
        len: usize,
        rx: &mut RxPool,
    ) -> std::result::Result<IncomingKey, Violation> {
        // Senders answer in order, so it is the first. Only the base protocol does not promise that.
        let mut cleared = rx.incoming.iter(&self.cleared).take(MAX_BASE_RENDEZVOUS);
        let found = cleared.find(|(_, incoming)| incoming.id == Some(id));
        let fitting = found
            .filter(|(_, incoming)| incoming.len == len)
            .map(|(key, _)| key);
        drop(cleared);
        let key = fitting.ok_or(Violation("a DATA frame does not fit any rendezvous"))?;
        rx.incoming.unlink(&mut self.cleared, key);
        Ok(key)
    }

    /// Gives a message its receive, or makes it unexpected. `id` is that of its rendezvous. Returns
    /// `None`, with nothing changed, if there is no memory to remember it.
    #[inline]
    fn announce(
        &mut self,
        (envelope, found): (Envelope, Found),
        header: &Header,
        id: Option<u64>,
        rx: &mut RxPool,
        events: &mut impl Events,
    ) -> Option<IncomingKey> {
        let destination = match found {
            None => Destination::Discard(Some(Errno::INVAL)),
            Some((queue, receive)) => match receive
                .and_then(|key| rx.matcher.take_receive((queue, key), &envelope, events))
            {
                Some(mut delivery) => {
                    // The payloads of rendezvous come in the order of their matches anyway.
                    if id.is_none() {
                        self.outcomes.stage(&mut delivery, rx);
                    }
                    // Nothing but its length limits the messages in a multi-receive buffer.
                    if delivery.multi.is_some() {
                        self.outcomes.count_overtaker(rx, events);
                        self.outcomes
                            .throttle_if_full(Some(Cq::Rx(envelope.to)), rx, events);
                    }
                    Destination::Delivery(self.outcomes.begin(delivery, rx))
                }
                None => Destination::Waiting(self.add_unexpected(
                    queue,
                    envelope,
                    id.is_some(),
                    rx,
                    events,
                )?),
            },
        };
        let (len, credited) = (envelope.len, header.is_credited());
        // A C peer knows nothing of slots, and is treated as if it had the fewest.
        let has_slot = self.is_extended || self.grant.backlog() <= MIN_SLOTS;
        self.grant
            .spend(if credited { len } else { 0 }, rx.store.budget_mut());
        Some(rx.incoming.insert(Incoming {
            destination,
            len,
            wants_ack: header.wants_ack(),
            prepaid: credited || (len <= SMALL && has_slot),
            id,
            unanswered: false,
        }))
    }

    fn add_unexpected(
        &mut self,
        queue: RxQueueKey,
        envelope: Envelope,
        is_rts: bool,
        rx: &mut RxPool,
        events: &mut impl Events,
    ) -> Option<MessageId> {
        // An eager message that is over the limit stalls at its payload, where a peek can see it.
        let budget = rx.store.budget();
        if is_rts && budget.used() > budget.level_for_message(self.grant.backlog()) {
            events.diagnose(self.peer, Diagnostic::OutOfRoom(BUDGET_VARIABLE));
            return None;
        }
        let message = Message {
            envelope,
            association: self.association,
            content: Content::Coming(rx.incoming.slab().vacant_key()),
        };
        let id = rx
            .matcher
            .add_message(queue, message, &mut rx.store, events)
            .ok()?;
        self.grant.add_message();
        Some(id)
    }

    /// Sends the CTS if there is `room` for the payload, and otherwise parks the rendezvous.
    fn answer_rts(&mut self, key: IncomingKey, id: u64, room: Result<()>, rx: &mut RxPool) {
        rx.incoming[key].unanswered = false;
        match room {
            Ok(()) => {
                rx.incoming.unlink(&mut self.announced, key);
                rx.incoming.link(&mut self.cleared, key);
                self.replies.push(Frame::Cts { id }, rx);
            }
            Err(Errno::AGAIN) if self.is_extended => self.replies.push(Frame::Park { id }, rx),
            Err(Errno::AGAIN) => {}
            // No eager frame may pass it: that could stall, with this payload behind it.
            Err(_) => (rx.incoming[key].unanswered, self.has_unanswered) = (true, true),
        }
    }

    /// Tries again to buffer the rendezvous that had found no memory.
    pub fn answer_again(&mut self, rx: &mut RxPool) {
        if !std::mem::take(&mut self.has_unanswered) {
            return;
        }
        let mut cursor = self.announced.cursor();
        while !self.has_unanswered
            && let Some(key) = cursor.next(&rx.incoming)
        {
            if let Incoming {
                unanswered: true,
                destination: Destination::Waiting(message),
                id: Some(id),
                ..
            } = rx.incoming[key]
            {
                let room = self.buffer(key, message, rx);
                self.answer_rts(key, id, room, rx);
            }
        }
    }
}

/// Payloads.
impl Receiver {
    /// The highest use of the budget at which an unexpected payload gets a buffer, if it ever does.
    fn level_for(&self, incoming: &Incoming, rx: &RxPool) -> Option<usize> {
        let budget = rx.store.budget();
        match incoming.len {
            _ if incoming.prepaid => Some(budget.level_for_message(self.grant.backlog())),
            len if len > rx.settings.max_saved_size => None,
            _ => budget.level_for_payload(incoming.charge()),
        }
    }

    /// Gives an unexpected message a buffer. `FI_EAGAIN` means that the budget has no room.
    fn buffer(&self, key: IncomingKey, message: MessageId, rx: &mut RxPool) -> Result<()> {
        let incoming = &rx.incoming[key];
        if self
            .level_for(incoming, rx)
            .is_none_or(|level| rx.store.budget().used() > level)
        {
            return Err(Errno::AGAIN);
        }
        let stored = rx.store.take(incoming.len, incoming.charge())?;
        rx.incoming[key].destination = Destination::Unexpected(message, stored);
        Ok(())
    }

    /// Whether a payload has nowhere to go yet.
    #[inline(always)]
    pub fn is_waiting(key: IncomingKey, rx: &RxPool) -> bool {
        matches!(rx.incoming[key].destination, Destination::Waiting(_))
    }

    /// Makes sure that the payload of an eager message has somewhere to go. After `FI_EAGAIN` the
    /// association is woken when the budget has room, and until then TCP holds the sender back.
    #[inline]
    pub fn make_room(
        &mut self,
        key: IncomingKey,
        rx: &mut RxPool,
        events: &mut impl Events,
    ) -> Result<()> {
        let Destination::Waiting(message) = rx.incoming[key].destination else {
            return Ok(());
        };
        let (room, mut level) = (self.buffer(key, message, rx), None);
        if room == Err(Errno::AGAIN) {
            let incoming = &rx.incoming[key];
            let is_too_long = incoming.len > rx.settings.max_saved_size;
            let variable = if is_too_long {
                "FI_TCP_MAX_SAVED_SIZE"
            } else {
                BUDGET_VARIABLE
            };
            events.diagnose(self.peer, Diagnostic::OutOfRoom(variable));
            level = self.level_for(incoming, rx);
        }
        rx.waiters
            .set_stalled(self.association, &mut self.stalled, level);
        room
    }

    /// Where the next bytes of a payload go.
    #[inline]
    pub fn target(key: IncomingKey, rx: &mut RxPool) -> Target<'_> {
        match &mut rx.incoming[key].destination {
            Destination::Unexpected(_, stored) => Target::Bytes(stored.bytes_mut()),
            Destination::Delivery(outcome) => match &mut rx.outcomes[*outcome] {
                Outcome::Delivery(delivery, _) => delivery.target(),
                Outcome::Entry(..) => Target::Nowhere,
            },
            Destination::Waiting(_) | Destination::Discard(_) => Target::Nowhere,
        }
    }

    /// The last byte of a payload has arrived.
    #[inline]
    pub fn on_payload(&mut self, key: IncomingKey, rx: &mut RxPool, events: &mut impl Events) {
        let incoming = rx.incoming.remove(key);
        match incoming.destination {
            Destination::Delivery(outcome) => self.outcomes.end(outcome, Ok(()), rx, events),
            Destination::Unexpected(message, stored) => {
                rx.matcher.message(message).content = Content::Stored(stored)
            }
            Destination::Discard(Some(error)) => {
                let (is_awaited, origin) = (incoming.wants_ack, None);
                return self.refuse(
                    Refusal {
                        error,
                        is_awaited,
                        origin,
                    },
                    rx,
                    events,
                );
            }
            Destination::Discard(None) | Destination::Waiting(_) => {}
        }
        if incoming.wants_ack {
            self.replies.push(Frame::Ack, rx);
        }
    }

    /// Gives one of the peer's unexpected messages to the receive that has matched it, or with none
    /// discards it.
    pub(super) fn deliver(
        &mut self,
        content: Content,
        mut delivery: Option<Delivery>,
        rx: &mut RxPool,
        events: &mut impl Events,
    ) {
        let result = match content {
            Content::Lost(error) => Err(error),
            Content::Stored(stored) => {
                self.outcomes.hand_over(stored, delivery.as_mut(), rx);
                Ok(())
            }
            Content::Coming(key) => {
                self.redirect(key, delivery.take(), rx);
                Ok(())
            }
        };
        if let Some(delivery) = delivery {
            self.outcomes
                .push(Outcome::Delivery(delivery, Some(result)), rx, events);
        }
        self.grant.remove_message();
        // A peer with a shorter backlog may use more of the budget.
        if self.stalled.is_some() {
            rx.waiters.wake(self.association);
        }
    }

    /// Sends the rest of an unexpected message to its receive, or nowhere.
    fn redirect(&mut self, key: IncomingKey, mut delivery: Option<Delivery>, rx: &mut RxPool) {
        let incoming = &mut rx.incoming[key];
        match (
            std::mem::replace(&mut incoming.destination, Destination::Discard(None)),
            incoming.id,
        ) {
            (Destination::Unexpected(_, stored), _) => {
                self.outcomes.hand_over(stored, delivery.as_mut(), rx)
            }
            (_, Some(id)) => self.answer_rts(key, id, Ok(()), rx),
            (_, None) => {
                if let Some(delivery) = &mut delivery {
                    self.outcomes.stage(delivery, rx);
                }
                rx.waiters
                    .set_stalled(self.association, &mut self.stalled, None);
                rx.waiters.wake(self.association);
            }
        }
        if let Some(delivery) = delivery {
            rx.incoming[key].destination = Destination::Delivery(self.outcomes.begin(delivery, rx));
        }
    }
}

/// Closing.
impl Receiver {
    /// Sends no more replies, and fails the rendezvous that would need one.
    pub fn stop_replying(&mut self, error: Errno, rx: &mut RxPool, events: &mut impl Events) {
        self.replies.stop(rx);
        while let Some(incoming) = rx.incoming.pop(&mut self.announced) {
            self.fail(incoming, error, rx, events);
        }
    }

    /// Fails the payloads that have not arrived, beginning with the `current` one, and takes back
    /// the peer's credit.
    pub fn stop_receiving(
        &mut self,
        current: Option<IncomingKey>,
        error: Errno,
        rx: &mut RxPool,
        events: &mut impl Events,
    ) {
        rx.waiters
            .set_stalled(self.association, &mut self.stalled, None);
        rx.waiters.set_starved(self.association, false);
        self.outcomes.throttle_if_full(None, rx, events);
        let mut current = current.map(|key| rx.incoming.remove(key));
        while let Some(incoming) = (current.take())
            .or_else(|| rx.incoming.pop(&mut self.cleared))
            .or_else(|| rx.incoming.pop(&mut self.announced))
        {
            self.fail(incoming, error, rx, events);
        }
        self.grant.revoke(rx.store.budget_mut());
    }

    fn fail(
        &mut self,
        incoming: Incoming,
        error: Errno,
        rx: &mut RxPool,
        events: &mut impl Events,
    ) {
        let message = match incoming.destination {
            Destination::Waiting(message) => message,
            Destination::Unexpected(message, stored) => {
                rx.store.release(stored);
                message
            }
            Destination::Delivery(outcome) => {
                return self.outcomes.end(outcome, Err(error), rx, events);
            }
            Destination::Discard(_) => return,
        };
        if rx.matcher.is_claimed(message) {
            rx.matcher.message(message).content = Content::Lost(error);
        } else {
            rx.matcher.take_message(message, &mut rx.store, events);
            self.grant.remove_message();
        }
    }
}
