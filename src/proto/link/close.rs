//! The ways in which a link ends.

use super::Link;
use super::admit::SOCKET_BUFFERS;
use super::input::Dest;
use crate::error::{Errno, Result};
use crate::mem::{Pool, Sink, Source};
use crate::proto::inbox::{Content, Place};
use crate::proto::list::{Cursor, List};
use crate::proto::transmit::{Body, Request, Stage};
use crate::proto::{Shared, Style};
use crate::wire::frame::{Flags, Frame};

/// What may still be done for operations that have not completed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parting {
    /// The application is in `fi_close`, so its buffers can be copied, and there is time to wait.
    Close,
    /// Its buffers may have been freed.
    Exit,
    /// The linger time is over, so nothing can wait for the receiver's word any more.
    Expiry,
}

/// What one transmit context has promised, by the serials of its requests.
#[derive(Clone)]
struct Debt {
    /// The last request that the application takes for sent.
    last: u64,
    /// The first that has been dropped. Nothing later may arrive without it.
    gap: u64,
    /// The same for a message that the receiver knows of. It fails there, so later messages may go.
    announced_gap: u64,
}

impl Debt {
    fn needs(&self, request: &Request) -> bool {
        request.serial <= self.last && !matches!(request.out.header.frame, Frame::Read(_))
    }

    fn allows(&self, request: &Request) -> bool {
        request.serial < self.gap && (request.serial < self.announced_gap || request.is_message())
    }

    fn drop_request(&mut self, request: &Request) {
        let gap = match request.stage {
            _ if !self.needs(request) => return,
            Stage::Offered if !request.undecided => return,
            Stage::Offered | Stage::Cleared => &mut self.announced_gap,
            _ => &mut self.gap,
        };
        *gap = request.serial.min(*gap);
    }
}

impl Link {
    /// Fails everything and gives back all that the link holds.
    pub fn abort(&mut self, error: Errno, shared: &mut Shared) {
        self.fail_input(error, shared);
        self.current
            .take()
            .map(|key| shared.incoming.items.remove(key));
        self.stop_sending(error, shared);
        self.grant.revoke(&mut shared.budget);
        shared.starved.remove(&self.id);
    }

    /// Fails all that needs us to send. What the peer has sent can still be read.
    pub fn stop_sending(&mut self, error: Errno, shared: &mut Shared) {
        self.mute = true;
        self.unbatch(shared);
        if let Some(key) = self.current
            && let dest @ Dest::Response(_) = &mut shared.incoming[key].dest
        {
            *dest = Dest::Discard(None);
        }
        self.finish_all(self.withheld, Ok(()), shared);
        self.finish_all(self.awaiting, Err(error), shared);
        for list in self.unsent_lists() {
            self.finish_all(list, Err(error), shared);
        }
        while let Some(key) = self.replies.first() {
            self.drop_reply(key, shared);
        }
        while let Some(incoming) = shared.incoming.pop(&mut self.announced) {
            self.lose(incoming.dest, error, shared);
        }
    }

    /// The lists of requests whose payloads have not been written, the oldest first.
    fn unsent_lists(&self) -> Vec<List> {
        let pending = self.queues.iter().map(|queue| queue.pending);
        [self.offered, self.admitted]
            .into_iter()
            .chain(pending)
            .collect()
    }

    fn finish_all(&mut self, list: List, outcome: Result<()>, shared: &mut Shared) {
        let mut cursor = Cursor::new(&list);
        while let Some(key) = cursor.next(&shared.requests) {
            self.finish_request(key, outcome, shared);
        }
    }

    /// Fails the payloads that have not arrived. The rest of the current one is skipped.
    fn fail_input(&mut self, error: Errno, shared: &mut Shared) {
        self.unstall(shared);
        self.throttle = None;
        if let Some(key) = self.current {
            shared.incoming[key].ack = false;
            let dest = std::mem::replace(&mut shared.incoming[key].dest, Dest::Discard(None));
            self.lose(dest, error, shared);
        }
        while let Some(incoming) = shared
            .incoming
            .pop(&mut self.cleared)
            .or_else(|| shared.incoming.pop(&mut self.announced))
        {
            self.lose(incoming.dest, error, shared);
        }
    }

    fn lose(&mut self, dest: Dest, error: Errno, shared: &mut Shared) {
        let mut lose_message = |place: Place, shared: &mut Shared| {
            let messages = shared.unexpected_at(place);
            if messages.is_hidden(place.key) {
                messages.get_mut(place.key).content = Content::Lost(error);
            } else {
                shared.take_message(place);
                self.grant.remove_message();
            }
        };
        match dest {
            Dest::Waiting(place) => lose_message(place, shared),
            Dest::Unexpected(place, stored) => {
                lose_message(place, shared);
                shared.release(stored);
            }
            Dest::Delivery(key) => self.settle(key, Err(error), shared),
            Dest::Remote(key) => drop(shared.remotes.remove(key)),
            Dest::Response(_) | Dest::Discard(_) => {}
        }
    }

    /// Whether it holds an operation that the application takes for sent.
    pub fn owes(&self) -> bool {
        self.owed > 0 || self.batch.is_some()
    }

    /// Whether a C peer may yet answer. A closed socket would reset it for that, and it would drop
    /// the messages that it has not yet received.
    pub fn fears_reset(&self) -> bool {
        !self.dialect.extended
            && (self.is_answer_due || !self.awaiting.is_empty() || !self.offered.is_empty())
    }

    /// Ends the loan of a payload that is in the way of an owed one, and tells whether it has. The
    /// C provider would have left no more than this in the kernel.
    pub(super) fn copy_within_limit(&mut self, body: &mut Body, pool: &mut Pool) -> bool {
        if body.is_lent() && body.len() <= SOCKET_BUFFERS - self.copied_ahead {
            self.copied_ahead += body.len();
            return body.copy(&Source::default(), pool).is_ok();
        }
        !body.is_lent()
    }

    fn debts(&self, shared: &Shared) -> Vec<Debt> {
        let none = Debt {
            last: 0,
            gap: u64::MAX,
            announced_gap: u64::MAX,
        };
        let mut debts = vec![none; self.queues.len()];
        for list in self.unsent_lists() {
            for (_, request) in shared
                .requests
                .iter(&list)
                .filter(|(_, request)| request.owed)
            {
                let last = &mut debts[usize::from(request.tx_context)].last;
                *last = request.serial.max(*last);
            }
        }
        debts
    }

    /// Parts from the endpoint and from all of the application's memory. What the application takes
    /// for sent can still leave, behind what was posted before it, and so can the peer's answers.
    /// Gives how many such operations it has had to drop.
    pub fn orphan(&mut self, parting: Parting, shared: &mut Shared) -> u32 {
        let error = Errno::CANCELED;
        self.unbatch(shared);
        self.is_answer_due = self.fears_reset();
        self.fail_input(error, shared);
        self.finish_all(self.withheld, Ok(()), shared);
        self.finish_all(self.awaiting, Err(error), shared);
        self.drop_unstarted_responses(shared);
        let owed = self.owed;
        if !self.keep_owed(parting, shared) || !self.keep_started_response(parting, shared) {
            self.stop_sending(error, shared);
        }
        self.port = None;
        self.loans.clear();
        self.grant.revoke(&mut shared.budget);
        owed - self.owed
    }

    /// Drops the requests that nothing owed depends on. Tells whether the stream can go on.
    fn keep_owed(&mut self, parting: Parting, shared: &mut Shared) -> bool {
        let mut debts = self.debts(shared);
        let is_awaited = self.owed > 0 || !self.replies.is_empty();
        for list in self.unsent_lists() {
            let mut cursor = Cursor::new(&list);
            while let Some(key) = cursor.next(&shared.requests) {
                let request = &mut shared.requests[key];
                let debt = &mut debts[usize::from(request.tx_context)];
                let (started, waits) = (request.out.is_started(), request.is_rts());
                let wanted = match request.stage {
                    _ if started => is_awaited || !request.out.body.is_lent(),
                    _ if request.owed => debt.allows(request),
                    Stage::Offered if !request.undecided => false,
                    _ if waits && parting == Parting::Expiry => false,
                    _ => debt.needs(request) && debt.allows(request),
                };
                let body = &mut request.out.body;
                let kept = match parting {
                    Parting::Close => wanted && self.copy_within_limit(body, &mut shared.pool),
                    Parting::Exit | Parting::Expiry => wanted && !body.is_lent(),
                };
                if kept {
                    self.report_early(key, shared);
                } else if started {
                    return false;
                } else {
                    debt.drop_request(request);
                    self.withdraw(key, shared);
                }
            }
        }
        true
    }

    /// Nobody will hear how the request ends, so this is its one completion.
    fn report_early(&self, key: usize, shared: &mut Shared) {
        let request = &mut shared.requests[key];
        if let Some(port) = self.port {
            let outcome = match request.owed && !request.expects_answer() {
                true => Ok(()),
                false => Err(Errno::CANCELED),
            };
            request.complete(&shared.ports[port].tx, outcome);
        }
        (request.report.style, request.result) = (Style::Dropped, None);
        if !request.is_rts() {
            request.out.header.flags.remove(Flags::ON_MATCH);
        }
    }

    /// Drops the responses that read a region, and the answers behind them, which may have no gaps.
    fn drop_unstarted_responses(&mut self, shared: &mut Shared) {
        let (mut cursor, mut dropping) = (Cursor::new(&self.replies), false);
        while let Some(key) = cursor.next(&shared.replies) {
            let reply = &shared.replies[key];
            dropping |= reply.access.is_some() && !reply.out.is_started();
            if dropping && reply.out.header.frame != Frame::Ask {
                self.drop_reply(key, shared);
            }
        }
    }

    /// Copies the rest of a response that is in the way of others. Tells whether the stream can go on.
    fn keep_started_response(&mut self, parting: Parting, shared: &mut Shared) -> bool {
        let Some(reply) = self.replies.first().map(|key| &mut shared.replies[key]) else {
            return true;
        };
        let is_awaited = self.owed > 0 || self.replies.len() > 1;
        let body = &mut reply.out.body;
        let kept = !body.is_lent()
            || (parting == Parting::Close
                && is_awaited
                && self.copy_within_limit(body, &mut shared.pool));
        if kept {
            reply.access = None;
        }
        kept
    }

    /// Parts from the buffers of one transmit context, while others go on.
    pub fn abandon(&mut self, tx_context: u8, shared: &mut Shared) -> Result<()> {
        self.unbatch(shared);
        let debt = self.debts(shared).swap_remove(tx_context.into());
        let written = [self.withheld, self.awaiting];
        for list in written.into_iter().chain(self.unsent_lists()) {
            let mut cursor = Cursor::new(&list);
            while let Some(key) = cursor.next(&shared.requests) {
                let request = &mut shared.requests[key];
                if request.tx_context != tx_context {
                    continue;
                }
                (request.report.style, request.has_entry) = (Style::Dropped, false);
                if request.is_unstarted() && !debt.needs(request) {
                    self.withdraw(key, shared);
                    continue;
                }
                request.result = request.result.as_ref().map(|_| Sink::default());
                request
                    .out
                    .body
                    .copy(&Source::default(), &mut shared.pool)?;
            }
        }
        Ok(())
    }
}
