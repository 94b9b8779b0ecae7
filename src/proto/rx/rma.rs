//! Remote reads, writes and atomics at their target.

use super::incoming::Remote;
use super::outcome::Outcome;
use super::pool::RxPool;
use super::receiver::Receiver;
use super::replies::Refusal;
use crate::error::{Errno, Result};
use crate::mem::Pool;
use crate::proto::events::{ContextId, Cq, Diagnostic, Events};
use crate::proto::keys::{EndpointKey, RemoteKey};
use crate::proto::tx::Body;
use crate::queue::Completion;
use crate::settings::MAX_ORDER_WAR_SIZE;
use crate::sys::{FI_ATOMIC, FI_REMOTE_CQ_DATA, FI_REMOTE_READ, FI_REMOTE_WRITE, FI_RMA};
use crate::table::mr::RegionSink;
use crate::wire::frame::{Flags, Frame, Header, total_len};

/// The bytes of the target's memory that a frame names.
fn covered(header: &Header) -> usize {
    total_len(header.segments()).unwrap_or(0)
}

/// Serves one peer's accesses to the regions of an endpoint's domain.
pub struct Responder<'a, E> {
    pub endpoint: EndpointKey,
    /// The `auth_key` that the peer has proved.
    pub proved: Option<&'a [u8]>,
    pub receiver: &'a mut Receiver,
    pub rx: &'a mut RxPool,
    /// For the payloads of responses.
    pub buffers: &'a mut Pool,
    pub events: &'a mut E,
}

impl<E: Events> Responder<'_, E> {
    /// The receive context that a frame names.
    fn context(&self, header: &Header) -> Result<ContextId> {
        let (endpoint, index) = (self.endpoint, header.context);
        let context = ContextId { endpoint, index };
        self.events
            .rx_queue(context)
            .map(|_| context)
            .ok_or(Errno::INVAL)
    }

    /// Queues the response to a read.
    pub fn read(&mut self, header: &Header) -> Result<()> {
        self.context(header)?;
        let mut body = Body::Region(self.events.read_region(header.segments(), self.proved)?);
        // A copy keeps later writes from showing in the response.
        if body.len() <= MAX_ORDER_WAR_SIZE {
            body.copy(self.buffers)?;
        }
        self.receiver
            .replies()
            .respond(header.context, body, self.rx);
        Ok(())
    }

    /// Finds the place for the payload of a write or an atomic.
    pub fn begin(&mut self, header: &Header) -> Result<RemoteKey> {
        let remote = match header.frame {
            // Behind the payload there is room for the old and the new values.
            Frame::Atomic(..) => Remote::Atomic(
                header.clone(),
                self.buffers.take(header.payload + 2 * covered(header))?,
            ),
            _ => {
                self.context(header)?;
                Remote::Write(
                    header.clone(),
                    self.events.write_region(header.segments(), self.proved)?,
                )
            }
        };
        Ok(self.rx.remotes.insert(remote))
    }

    /// That payload has all arrived. Carries the operation out, reports it, and answers.
    pub fn finish(&mut self, key: RemoteKey) {
        let (result, header) = match self.rx.remotes.remove(key) {
            Remote::Write(header, sink) => (self.report(&header, &sink), header),
            Remote::Atomic(header, bytes) => (self.apply(&header, bytes), header),
        };
        let refusal = result.err().map(|error| Refusal::of(&header, error));
        match refusal {
            Some(refusal) => self.receiver.refuse(refusal, self.rx, self.events),
            None if header.is_answered() && !header.fetches() => {
                self.receiver.replies().push(Frame::Ack, self.rx)
            }
            None => {}
        }
    }

    /// Carries out an atomic whose payload is in `bytes`, and responds if it fetches.
    fn apply(&mut self, header: &Header, mut bytes: Vec<u8>) -> Result<()> {
        if let Frame::Atomic(atomic, segments) = &header.frame {
            self.context(header)?;
            let sink = self.events.apply_atomic(
                (*atomic, header.fetches()),
                segments,
                self.proved,
                &mut bytes,
            )?;
            self.report(header, &sink)?;
        }
        match header.fetches() {
            true => {
                let body = Body::Copied {
                    bytes,
                    sent: header.payload,
                };
                self.receiver
                    .replies()
                    .respond(header.context, body, self.rx);
            }
            false => self.buffers.give(bytes),
        }
        Ok(())
    }

    /// Commits, reports and counts a write or an atomic whose bytes are in place.
    fn report(&mut self, header: &Header, written: &RegionSink) -> Result<()> {
        if header.flags.contains(Flags::COMMIT)
            && let Err(error) = self.events.commit(written)
        {
            self.events
                .diagnose(self.receiver.peer(), Diagnostic::CommitFailed(error));
            if self.receiver.is_extended() {
                return Err(error);
            }
        }
        let (context, len) = (self.context(header)?, covered(header));
        let mut outcome = Ok(len);
        if let Some(data) = header.cq_data() {
            let kind = match header.frame {
                Frame::Write(_) => FI_RMA | FI_REMOTE_WRITE,
                _ if header.fetches() => FI_ATOMIC | FI_REMOTE_READ,
                _ => FI_ATOMIC | FI_REMOTE_WRITE,
            };
            let mut completion = Completion::new(0, kind | FI_REMOTE_CQ_DATA);
            (completion.len, completion.data) = (len, data);
            let failure =
                self.events
                    .name_source(self.endpoint, self.receiver.source(), &mut completion);
            outcome = failure.map_or(outcome, |failure| Err(failure.error));
            let outcomes = self.receiver.outcomes();
            outcomes.throttle_if_full(Some(Cq::Rx(context)), self.rx, self.events);
            outcomes.push(
                Outcome::Entry(context, completion, failure),
                self.rx,
                self.events,
            );
            outcomes.count_overtaker(self.rx, self.events);
        }
        if !matches!(header.frame, Frame::Atomic(atomic, _) if !atomic.has_operand()) {
            self.events.count_region_write(written);
        }
        if !header.fetches() {
            self.events.count_remote_write(context, outcome);
        }
        Ok(())
    }
}
