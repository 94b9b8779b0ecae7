//! When a transmit completes, and what has to hold before the application hears of it.

use super::Link;
use crate::error::{Errno, Result};
use crate::mem::Source;
use crate::net::Stream;
use crate::proto::Shared;
use crate::proto::transmit::Stage;

/// A peer may have this many copied sends whatever the budget, as many as a C receiver buffers.
const FREE_COPIES: u32 = 64;

impl Link {
    /// Whether the peer will send a frame that the application has not asked for. If the process
    /// has gone by then, that draws a reset, and our kernel drops what it has not sent.
    #[inline]
    pub(super) fn expects_word(&self) -> bool {
        self.credit.is_asking() || !self.offered.is_empty()
    }

    /// The last byte of a request's frame has been written.
    #[inline]
    pub(super) fn sent(&mut self, key: usize, shared: &mut Shared) {
        let is_exposed = self.expects_word() || !self.withheld.is_empty();
        let request = &mut shared.requests[key];
        if request.is_rts() {
            request.stage = Stage::Offered;
            let (from, to) = (&mut self.admitted, &mut self.offered);
            return shared.requests.transfer(from, to, key);
        }
        self.owed -= u32::from(std::mem::take(&mut request.owed));
        self.set_urgent(&mut request.urgent, false);
        if !self.loans.is_empty() {
            self.loans.remove(&request.position());
        }
        request.out.body.release(&mut shared.pool);
        let (stage, list) = match request.expects_answer() {
            is_due if self.port.is_none() => {
                self.is_answer_due |= is_due;
                return self.finish_request(key, Ok(()), shared);
            }
            true => (Stage::Awaiting, &mut self.awaiting),
            false => {
                self.last_context = request.tx_context;
                if !is_exposed {
                    return self.succeed(key, shared);
                }
                (Stage::Withheld { end: self.written }, &mut self.withheld)
            }
        };
        request.stage = stage;
        shared.requests.transfer(&mut self.admitted, list, key);
    }

    /// Completes an admitted or an answered request, or withholds that until there is room for copies.
    #[inline]
    pub(super) fn succeed(&mut self, key: usize, shared: &mut Shared) {
        if self.end_loans_before(key, shared).is_ok() {
            return self.finish_request(key, Ok(()), shared);
        }
        let from =
            match std::mem::replace(&mut shared.requests[key].stage, Stage::Withheld { end: 0 }) {
                Stage::Awaiting => &mut self.awaiting,
                _ => &mut self.admitted,
            };
        shared.requests.transfer(from, &mut self.withheld, key);
    }

    pub fn has_withheld(&self) -> bool {
        !self.withheld.is_empty()
    }

    /// Completes the withheld requests that a reset can no longer drop.
    pub fn confirm(&mut self, stream: &dyn Stream, shared: &mut Shared) {
        let safe = match self.expects_word() {
            true => self.written.saturating_sub(stream.unsent() as u64),
            false => self.written,
        };
        while let Some(key) = self.withheld.first()
            && matches!(shared.requests[key].stage, Stage::Withheld { end } if end <= safe)
            && self.end_loans_before(key, shared).is_ok()
        {
            self.finish_request(key, Ok(()), shared);
        }
    }

    /// An entry tells the application that earlier sends without one are complete too. So those
    /// that have been passed are copied, and from then on owed. The entry has to wait while the
    /// copies exceed the budget.
    #[inline]
    pub(super) fn end_loans_before(&mut self, key: usize, shared: &mut Shared) -> Result<()> {
        if self.loans.is_empty() || !shared.requests[key].has_entry {
            return Ok(());
        }
        let last @ (context, _) = shared.requests[key].position();
        while let Some((&position, &loan)) = self.loans.range((context, 0)..last).next() {
            if self.copies >= FREE_COPIES && shared.copied > shared.budget.limit() {
                return Err(Errno::AGAIN);
            }
            let request = &mut shared.requests[loan];
            let body = &mut request.out.body;
            body.copy(&Source::default(), &mut shared.pool)?;
            (request.owed, request.copied) = (true, true);
            self.set_urgent(&mut request.urgent, true);
            self.owed += 1;
            self.copies += 1;
            shared.copied += request.len;
            self.loans.remove(&position);
        }
        Ok(())
    }

    /// Removes a request at any stage, and reports it.
    #[inline]
    pub(super) fn finish_request(&mut self, key: usize, outcome: Result<()>, shared: &mut Shared) {
        let request = &shared.requests[key];
        let queue = &mut self.queues[usize::from(request.tx_context)];
        queue.queued -= u32::from(request.queued);
        queue.undecided -= u32::from(request.undecided);
        queue.started -= u32::from(request.stage != Stage::Pending);
        let list = match request.stage {
            Stage::Pending => {
                self.pending -= 1;
                self.pending_messages -= u32::from(request.is_message());
                &mut queue.pending
            }
            Stage::Admitted | Stage::Cleared => &mut self.admitted,
            Stage::Offered => &mut self.offered,
            Stage::Awaiting => &mut self.awaiting,
            Stage::Withheld { .. } => &mut self.withheld,
        };
        let mut request = shared.take_request(list, key);
        self.owed -= u32::from(request.owed);
        self.urgent -= u32::from(request.urgent);
        if !self.loans.is_empty() {
            self.loans.remove(&request.position());
        }
        if request.copied {
            self.copies -= 1;
            shared.copied -= request.len;
        }
        request.out.body.release(&mut shared.pool);
        if let Some(port) = self.port {
            request.complete(&shared.ports[port].tx, outcome);
        }
    }
}
