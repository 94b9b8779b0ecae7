//! The frames that answer a peer, until the send log takes them.

use super::pool::RxPool;
use crate::error::Errno;
use crate::list::List;
use crate::proto::flow::MAX_IN_FLIGHT;
use crate::proto::keys::ReplyKey;
use crate::proto::tx::{Body, Owner, Reply};
use crate::table::mr::RegionId;
use crate::wire::frame::{Frame, Header};

/// How to tell an extended peer that its operation has failed.
#[derive(Clone, Copy)]
pub struct Refusal {
    pub error: Errno,
    /// It waits for an answer, and gets a nak. Otherwise it gets a notice.
    pub is_awaited: bool,
    /// The transmit context that it has named.
    pub origin: Option<u8>,
}

impl Refusal {
    /// For a read, a write or an atomic.
    pub fn of(header: &Header, error: Errno) -> Self {
        let (is_awaited, origin) = (header.is_answered(), header.origin);
        Self {
            error,
            is_awaited,
            origin,
        }
    }
}

#[derive(Default)]
pub struct Replies {
    queue: List<ReplyKey>,
    /// How many of them carry data.
    responses: u32,
    /// Nothing more can be sent.
    is_stopped: bool,
}

impl Replies {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// A peer that keeps to the protocol can cause only so many replies without reading any. It
    /// has had at most `messages` under way.
    #[inline(always)]
    pub fn is_backlogged(&self, messages: usize) -> bool {
        self.responses as usize > 2 * MAX_IN_FLIGHT
            || self.queue.len() > 4 * (MAX_IN_FLIGHT + messages)
    }

    /// Queues a frame without a payload.
    #[inline]
    pub fn push(&mut self, frame: impl Into<Header>, rx: &mut RxPool) {
        if !self.is_stopped {
            let (header, body, owner) = (frame.into(), Body::default(), Owner::Reply);
            rx.replies.push(
                &mut self.queue,
                Reply {
                    header,
                    body,
                    owner,
                },
            );
        }
    }

    /// The same, ahead of all others.
    pub fn push_front(&mut self, frame: Header, rx: &mut RxPool) {
        self.push(frame, rx);
        rx.replies.rotate(&mut self.queue);
    }

    /// Answers a read or a fetching atomic for a receive `context`.
    pub fn respond(&mut self, context: u8, body: Body, rx: &mut RxPool) {
        if !self.is_stopped {
            let len = body.len();
            let header = Header {
                payload: len,
                ..Frame::Response.into()
            };
            let owner = Owner::Response { context, len };
            self.responses += 1;
            rx.replies.push(
                &mut self.queue,
                Reply {
                    header,
                    body,
                    owner,
                },
            );
        }
    }

    pub fn refuse(
        &mut self,
        Refusal {
            error,
            is_awaited,
            origin,
        }: Refusal,
        rx: &mut RxPool,
    ) {
        if is_awaited {
            self.push(Frame::Nak(error), rx);
        } else if self.queue.len() < MAX_IN_FLIGHT {
            self.push(
                Header {
                    origin,
                    ..Frame::Notice(error).into()
                },
                rx,
            );
        }
    }

    #[inline]
    pub fn pop(&mut self, rx: &mut RxPool) -> Option<Reply> {
        self.queue.first().map(|key| self.take(key, rx))
    }

    #[inline]
    fn take(&mut self, key: ReplyKey, rx: &mut RxPool) -> Reply {
        let reply = rx.replies.take(&mut self.queue, key);
        self.responses -= u32::from(reply.owner != Owner::Reply);
        reply
    }

    /// Drops all replies, from now on too.
    pub fn stop(&mut self, rx: &mut RxPool) {
        self.is_stopped = true;
        while self.pop(rx).is_some() {}
    }

    /// Drops the first response from a region and all replies behind it, since answers may have no
    /// gaps. If there `is_gap` already, it drops them all.
    pub fn cut_region_responses(&mut self, mut is_gap: bool, rx: &mut RxPool) {
        let mut cursor = self.queue.cursor();
        while let Some(key) = cursor.next(&rx.replies) {
            is_gap |= rx.replies[key].body.is_in_region();
            if is_gap {
                self.take(key, rx);
            }
        }
    }

    /// Turns the responses from a region into naks, and returns whether there were any.
    pub fn refuse_region(&mut self, region: RegionId, rx: &mut RxPool) -> bool {
        let (mut cursor, before) = (self.queue.cursor(), self.responses);
        while let Some(key) = cursor.next(&rx.replies) {
            if rx.replies[key].body.uses(region) {
                let (header, body, owner) = (
                    Frame::Nak(Errno::ACCES).into(),
                    Body::default(),
                    Owner::Reply,
                );
                rx.replies[key] = Reply {
                    header,
                    body,
                    owner,
                };
                self.responses -= 1;
            }
        }
        self.responses != before
    }
}
