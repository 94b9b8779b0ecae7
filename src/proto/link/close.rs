//! The ways in which a link ends.

use super::Link;
use super::input::Dest;
use crate::error::{Errno, Result};
use crate::mem::{Sink, Source};
use crate::proto::Shared;
use crate::proto::inbox::{Content, Place};
use crate::proto::list::List;
use crate::proto::transmit::Request;
use crate::wire::frame::{Flags, Frame};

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
        shared.wake_stalled();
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
        for list in [self.awaiting, self.offered, self.admitted, self.pending] {
            self.fail_requests(&list, error, shared);
        }
        self.drop_replies(|_| true, shared);
        while let Some(incoming) = shared.incoming.pop(&mut self.announced) {
            self.lose(incoming.dest, error, shared);
        }
    }

    fn fail_requests(&mut self, list: &List, error: Errno, shared: &mut Shared) {
        for key in shared.requests.keys(list) {
            self.complete(key, Err(error), shared);
        }
    }

    /// Drops the replies from the first that `unwanted` picks, since answers may have no gaps.
    fn drop_replies(
        &mut self,
        unwanted: impl Fn(&crate::proto::transmit::Reply) -> bool,
        shared: &mut Shared,
    ) {
        let rest = shared
            .replies
            .iter(&self.replies)
            .skip_while(|(_, reply)| !unwanted(reply));
        for key in rest.map(|(key, _)| key).collect::<Vec<_>>() {
            self.drop_reply(key, shared);
        }
    }

    /// Fails the payloads that have not arrived. The rest of the current one is skipped.
    fn fail_input(&mut self, error: Errno, shared: &mut Shared) {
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
        let lose_message = |place: Place, shared: &mut Shared| {
            let messages = shared.unexpected_at(place);
            if messages.is_hidden(place.key) {
                messages.get_mut(place.key).content = Content::Lost(error);
            } else {
                shared.take_message(place);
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
    pub fn has_injects(&self, shared: &Shared) -> bool {
        let mut all = shared
            .requests
            .iter(&self.admitted)
            .chain(shared.requests.iter(&self.pending));
        all.any(|(_, request)| request.injected)
    }

    /// Parts from the endpoint and from all of the application's memory. Operations are cancelled,
    /// except that injects, and the answers that the peer is owed, can still be sent.
    pub fn orphan(&mut self, shared: &mut Shared) {
        let error = Errno::CANCELED;
        self.unbatch(shared);
        self.fail_input(error, shared);
        for list in [self.awaiting, self.offered] {
            self.fail_requests(&list, error, shared);
        }
        for key in [self.admitted, self.pending]
            .iter()
            .flat_map(|list| shared.requests.keys(list))
            .collect::<Vec<_>>()
        {
            let request = &mut shared.requests[key];
            let header = &request.out.header;
            let eager = !matches!(header.frame, Frame::Rts { .. } | Frame::Data { .. })
                && !header.flags.contains(Flags::ON_MATCH);
            if request.out.is_started() || (request.injected && eager) {
                // Nobody will hear how it ends, so this is its one completion.
                let outcome = if request.injected && !request.expects_answer() {
                    Ok(())
                } else {
                    Err(error)
                };
                if let Some(port) = self.port {
                    request.complete(
                        &shared.ports[port].tx[usize::from(request.tx_context)],
                        outcome,
                        true,
                    );
                }
                (request.report, request.result) = (None, None);
            } else {
                self.withdraw(key, true, shared);
            }
        }
        self.port = None;
        self.drop_replies(
            |reply| reply.access.is_some() && !reply.out.is_started(),
            shared,
        );
        if self.finish_started_frame(shared).is_err() {
            self.stop_sending(error, shared);
        }
        self.grant.revoke(&mut shared.budget);
        shared.wake_stalled();
    }

    /// Copies the rest of a frame that is in the way of others. Fails if it is to be cut off instead.
    fn finish_started_frame(&mut self, shared: &mut Shared) -> Result<()> {
        let others = self.admitted.len() + self.pending.len() + self.replies.len() > 1;
        let request = self
            .admitted
            .first()
            .map(|key| &mut shared.requests.items[key].out);
        let reply = self
            .replies
            .first()
            .map(|key| &mut shared.replies.items[key].out);
        match request
            .into_iter()
            .chain(reply)
            .find(|out| out.body.is_lent())
        {
            Some(_) if !others => return Err(Errno::CANCELED),
            Some(out) => out.body.copy(&Source::default(), &mut shared.pool)?,
            None => {}
        }
        if let Some(key) = self.replies.first() {
            shared.replies[key].access = None;
        }
        Ok(())
    }

    /// Parts from the buffers of one transmit context, while others go on.
    pub fn abandon(&mut self, tx_context: u8, shared: &mut Shared) -> Result<()> {
        self.unbatch(shared);
        let is_own = |request: &Request| request.tx_context == tx_context;
        let unstarted = self
            .unstarted(shared)
            .filter(|(_, request)| is_own(request) && !request.injected);
        for key in unstarted.map(|(key, _)| key).collect::<Vec<_>>() {
            self.withdraw(key, false, shared);
        }
        for list in [self.awaiting, self.offered, self.admitted, self.pending] {
            for key in shared.requests.keys(&list) {
                let request = &mut shared.requests[key];
                if is_own(request) {
                    request.report = None;
                    request.result = request.result.as_ref().map(|_| Sink::default());
                    request
                        .out
                        .body
                        .copy(&Source::default(), &mut shared.pool)?;
                }
            }
        }
        Ok(())
    }
}
