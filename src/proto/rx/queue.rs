//! A receive queue: the posted receives and the unexpected messages of one receive context.

use foldhash::HashMap;

use super::envelope::{Envelope, Receive};
use super::store::Stored;
use crate::error::{Errno, Result};
use crate::proto::keys::{
    AssociationKey, EndpointKey, IncomingKey, MessageKey, MultiRecvKey, RxQueueKey,
};
use crate::proto::matching::{Posted, Unexpected};

pub struct PostedReceive {
    pub receive: Receive,
    /// The endpoint that it was posted through, whose closing takes it back from a shared queue.
    pub owner: Option<EndpointKey>,
    pub multi: Option<MultiRecvKey>,
}

/// The payload of an unexpected message.
pub enum Content {
    Stored(Stored),
    Coming(IncomingKey),
    /// Its connection failed after it had been claimed.
    Lost(Errno),
}

pub struct Message {
    pub envelope: Envelope,
    pub association: AssociationKey,
    pub content: Content,
}

/// Where an unexpected message is.
#[derive(Clone, Copy, Debug)]
pub struct MessageId {
    pub queue: RxQueueKey,
    pub tagged: bool,
    pub key: MessageKey,
}

#[derive(Clone, Copy, Default)]
pub struct RxQueueOptions {
    /// `FI_OPT_MIN_MULTI_RECV`.
    pub min_multi_recv: usize,
    /// The most posted receives, if there is a limit.
    pub limit: Option<usize>,
    /// It outlives the endpoints that feed it.
    pub shared: bool,
}

/// Its arrays have the untagged side first, and the tagged one second.
#[derive(Default)]
pub struct RxQueue {
    posted: [Posted<PostedReceive>; 2],
    unexpected: [Unexpected<Message>; 2],
    /// Claimed messages, which are tagged, by the context of their peek.
    claims: HashMap<usize, MessageKey>,
    options: RxQueueOptions,
    /// Its one connection has ended, so a receive that finds no message never will.
    is_disconnected: bool,
}

impl RxQueue {
    pub fn new(options: RxQueueOptions) -> Self {
        Self {
            options,
            ..Self::default()
        }
    }

    pub fn options(&self) -> RxQueueOptions {
        self.options
    }

    pub fn set_min_multi_recv(&mut self, minimum: usize) {
        self.options.min_multi_recv = minimum;
    }

    pub fn is_disconnected(&self) -> bool {
        self.is_disconnected
    }

    /// Returns the receives that were posted.
    pub fn disconnect(&mut self) -> [Posted<PostedReceive>; 2] {
        self.is_disconnected = true;
        std::mem::take(&mut self.posted)
    }

    #[inline(always)]
    pub fn posted(&mut self, tagged: bool) -> &mut Posted<PostedReceive> {
        &mut self.posted[usize::from(tagged)]
    }

    #[inline(always)]
    pub fn unexpected(&mut self, tagged: bool) -> &mut Unexpected<Message> {
        &mut self.unexpected[usize::from(tagged)]
    }

    pub fn posted_count(&self) -> usize {
        self.posted.iter().map(Posted::len).sum()
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.options
            .limit
            .is_some_and(|limit| self.posted_count() >= limit)
    }

    pub fn receives(&self) -> impl Iterator<Item = &Receive> {
        let all = self.posted.iter().flat_map(Posted::iter);
        all.map(|posted| &posted.receive)
    }

    pub fn messages(&self) -> impl Iterator<Item = &Message> {
        self.unexpected.iter().flat_map(Unexpected::iter)
    }

    /// Makes room for a claim, unless its context has one already.
    pub fn reserve_claim(&mut self, context: usize) -> Result<()> {
        match self.has_claim(context) {
            true => Err(Errno::INVAL),
            false => Ok(self.claims.try_reserve(1)?),
        }
    }

    /// Keeps a message for the receive that will name `context`.
    pub fn claim(&mut self, context: usize, message: MessageId) {
        self.unexpected(message.tagged).hide(message.key);
        self.claims.insert(context, message.key);
    }

    pub fn has_claim(&self, context: usize) -> bool {
        self.claims.contains_key(&context)
    }

    pub fn take_claim(&mut self, context: usize) -> Option<MessageKey> {
        self.claims.remove(&context)
    }

    /// Forgets the claims on the messages of an endpoint that closes.
    pub fn drop_claims(&mut self, endpoint: EndpointKey) {
        let [_, tagged] = &mut self.unexpected;
        self.claims
            .retain(|_, &mut key| tagged.get_mut(key).envelope.to.endpoint != endpoint);
    }

    /// Frees what a backlog has left.
    pub fn shrink(&mut self) {
        self.unexpected.iter_mut().for_each(Unexpected::shrink);
    }
}
