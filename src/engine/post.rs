//! Posting operations, and coalescing the frames of a burst into few writes.

use std::mem::take;
use std::time::Duration;

use super::conn::Conn;
use super::core::Core;
use super::endpoint::EndpointId;
use super::timer::ConnTimer;
use crate::error::{Errno, Result};
use crate::net::Time;
use crate::proto::{LinkId, Receive, Shared, Transmit};
use crate::sys::{FI_INJECT, FI_MORE, FI_PEEK};

/// Frames further apart than this are not a burst.
const BURST_GAP: Duration = Duration::from_micros(50);
/// This many frames leave at once, so that short exchanges lose nothing.
const PROMPT_FRAMES: u32 = 3;
/// After a burst of more than this, only the first frame of the next one does.
const LONG_BURST: u32 = 8;
const HEADER_ESTIMATE: usize = 32;
/// A transmit looks for news that is older than this, so as not to write to a peer that has gone.
const STALE: Duration = Duration::from_millis(1);

/// The frames that were posted to one connection since the last turn.
#[derive(Default)]
pub(super) struct Burst {
    turn: u64,
    last: Time,
    frames: u32,
    frames_before: u32,
    held_bytes: usize,
    /// The last frame had `FI_MORE`.
    hinted: bool,
    listed: bool,
    /// That of the transmit queue's CQ at the last post.
    drains: usize,
}

impl Burst {
    pub fn last_post(&self) -> Time {
        self.last
    }

    pub fn flushed(&mut self) {
        self.held_bytes = 0;
    }

    /// A read that finds entries takes no turn. If it has left none, the burst is over all the same.
    #[inline]
    fn end_if_drained(&mut self, drains: usize) {
        if std::mem::replace(&mut self.drains, drains) != drains && self.frames > 0 {
            self.frames_before = take(&mut self.frames);
        }
    }

    /// Adds a frame, and tells whether it had better wait for more.
    #[inline(always)]
    fn add(&mut self, len: usize, more: bool, turn: u64, now: Time) -> bool {
        let is_over = self.turn != turn || (!self.hinted && now > self.last + BURST_GAP);
        if is_over && self.frames > 0 {
            self.frames_before = take(&mut self.frames);
        }
        (self.turn, self.last, self.frames) = (turn, now, self.frames.saturating_add(1));
        self.held_bytes = self.held_bytes.saturating_add(len + HEADER_ESTIMATE);
        let prompt = if self.frames_before > LONG_BURST {
            1
        } else {
            PROMPT_FRAMES
        };
        let ends_hinted = std::mem::replace(&mut self.hinted, more);
        more || (self.frames > prompt && !ends_hinted)
    }
}

impl Core {
    /// Only a `bounded` transmit can find its queue full.
    #[inline(always)]
    pub fn transmit(
        &mut self,
        EndpointId(endpoint): EndpointId,
        dest: u64,
        transmit: &mut Transmit,
        bounded: bool,
    ) -> Result<()> {
        // Reading the clock is a good part of a post, and within a hinted burst it decides nothing.
        let now = match self.hinted.take() {
            Some(now) if !self.held.is_empty() => now,
            _ => self.catch_up(),
        };
        let size = self.endpoints[endpoint].options.tx_size;
        let mut id = self.route(endpoint, dest)?;
        let has_room =
            |conn: &Conn, shared: &Shared| !(bounded && conn.link.is_full(transmit, size, shared));
        let conn = match self
            .conns
            .get_mut(id)
            .filter(|conn| has_room(conn, &self.shared))
        {
            Some(conn) => conn,
            None => {
                self.turn();
                id = self.route(endpoint, dest)?;
                self.conns
                    .get_mut(id)
                    .filter(|conn| has_room(conn, &self.shared))
                    .ok_or(Errno::AGAIN)?
            }
        };
        if conn.is_open() && !conn.link.can_carry(transmit) {
            return Err(Errno::OPNOTSUPP);
        }
        let port = &self.shared.ports[self.endpoints[endpoint].port];
        if let Some(cq) = &port.tx[usize::from(transmit.tx_context)].queue.cq {
            conn.burst.end_if_drained(cq.drains());
        }
        let (len, more) = (transmit.body.len(), transmit.report.flags & FI_MORE != 0);
        let mut may_hold = true;
        if !(conn.is_open() && conn.writable && conn.link.post_short(transmit, &mut self.shared)) {
            // At exit, an inject could not leave behind a payload that is only lent.
            may_hold = transmit.report.flags & FI_INJECT == 0 || !conn.link.lends();
            conn.link.post(transmit, &mut self.shared)?;
        }
        let Some(dial) = &mut conn.dial else {
            self.hinted = more.then_some(now);
            self.send_or_hold(id, len, more, now);
            if !may_hold {
                self.flush(id);
            }
            return Ok(());
        };
        if conn.link.depths().0 == 1 {
            dial.restart_clock(now + self.shared.settings.connect_timeout);
        }
        conn.burst.last = now;
        let is_new = conn.stream.is_none() && conn.deadline(ConnTimer::Dial).is_none();
        self.update_attention(id);
        if is_new {
            self.redial(id);
        }
        Ok(())
    }

    /// Gives the time.
    #[inline]
    fn catch_up(&mut self) -> Time {
        let now = self.net.now();
        if now > self.polled + STALE {
            self.full_turn();
        }
        now
    }

    /// If it is posted `through` an endpoint, closing that takes it back even from a shared inbox.
    #[inline(always)]
    pub fn receive(
        &mut self,
        inbox: usize,
        through: Option<EndpointId>,
        receive: &mut Receive,
    ) -> Result<()> {
        if receive.report.flags & FI_PEEK != 0 {
            self.turn();
        }
        let lender = through.map(|endpoint| self.endpoints[endpoint.0].port);
        if let Some(port) = lender {
            self.shared.ports[port].has_lent = true;
        }
        let result =
            self.shared
                .post_receive(inbox, lender, receive, &mut self.conns, &mut self.senders);
        while let Some(id) = self.senders.pop() {
            self.send_or_hold(id, 0, false, self.net.now());
        }
        result
    }

    #[inline(always)]
    fn send_or_hold(&mut self, id: LinkId, len: usize, more: bool, now: Time) {
        let Some(conn) = self.conns.get_mut(id) else {
            return;
        };
        if !conn.writable {
            conn.burst.last = now;
            return self.update_attention(id);
        }
        let burst = &mut conn.burst;
        if burst.add(len, more, self.turns, now)
            && burst.held_bytes < self.shared.settings.staging_sbuf_size
            && self.may_hold
        {
            if !std::mem::replace(&mut burst.listed, true) {
                if self.held.is_empty() {
                    self.held_since = now;
                }
                self.held.push(id);
            }
        } else {
            self.flush(id);
            // The time in the system call is no pause of the application's.
            if let Some(conn) = self.conns.get_mut(id) {
                conn.burst.last = self.net.now();
            }
        }
    }

    #[inline]
    pub fn flush_held(&mut self) {
        while let Some(id) = self.held.pop() {
            if let Some(conn) = self.conns.get_mut(id) {
                conn.burst.listed = false;
                self.flush(id);
            }
        }
    }
}
