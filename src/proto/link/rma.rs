//! Remote reads, writes and atomics at their target.

use std::sync::Arc;

use super::Link;
use super::input::{Dest, Refusal, Remote, Taken};
use crate::error::{Errno, Result};
use crate::mem::Source;
use crate::proto::inbox::Outcome;
use crate::proto::list::Cursor;
use crate::proto::transmit::{Body, Outgoing, Reply};
use crate::proto::{Fault, Shared};
use crate::queue::Completion;
use crate::sys::{FI_ATOMIC, FI_REMOTE_CQ_DATA, FI_REMOTE_READ, FI_REMOTE_WRITE, FI_RMA};
use crate::table::mr::{self, Access, Region};
use crate::wire::frame::{Flags, Frame, Header, MAX_ATOMIC_SIZE, Segment, total_len};

/// A read up to this size is copied when it arrives, so no later write shows in it.
const COPIED_READ: usize = 4096;

fn segments(header: &Header) -> &[Segment] {
    match &header.frame {
        Frame::Read(segments) | Frame::Write(segments) | Frame::Atomic(_, segments) => segments,
        _ => &[],
    }
}

/// The bytes of the target's memory that a frame names.
pub(super) fn covered(header: &Header) -> usize {
    total_len(segments(header)).unwrap_or(0)
}

impl Link {
    fn access(&self, port: usize, header: &Header, rights: u64, shared: &Shared) -> Result<Access> {
        if usize::from(header.context) >= shared.ports[port].rx.len() {
            return Err(Errno::INVAL);
        }
        let proved = self.key.as_deref();
        shared.regions.access(segments(header), rights, proved)
    }

    /// Only an extended peer can be told that one operation has failed.
    fn can_refuse(&self) -> std::result::Result<(), Fault> {
        if self.dialect.extended {
            Ok(())
        } else {
            Err(Fault::Denied)
        }
    }

    fn respond(
        &mut self,
        request: &Header,
        body: Body,
        access: Option<Access>,
        shared: &mut Shared,
    ) {
        let header = Header {
            payload: body.len(),
            ..Frame::Response.into()
        };
        let (out, counts_for) = (Outgoing::new(header, body), Some(request.context));
        self.push_reply(
            Reply {
                out,
                access,
                counts_for,
            },
            shared,
        );
    }

    pub(super) fn on_read(
        &mut self,
        port: usize,
        header: &Header,
        shared: &mut Shared,
    ) -> std::result::Result<Taken, Fault> {
        let prepared = self
            .access(port, header, FI_REMOTE_READ, shared)
            .and_then(|access| {
                let mut body = Body::Lent(access.source()?);
                if body.len() > COPIED_READ {
                    return Ok((body, Some(access)));
                }
                body.copy(&Source::default(), &mut shared.pool)
                    .map(|()| (body, None))
            });
        match prepared {
            Ok((body, access)) => self.respond(header, body, access, shared),
            Err(Errno::NOMEM) => return Ok(Taken::NotYet),
            Err(error) => self
                .can_refuse()
                .map(|()| self.refuse(Refusal::new(error, header), true, shared))?,
        }
        Ok(Taken::Yes)
    }

    pub(super) fn on_write(
        &mut self,
        port: usize,
        header: Header,
        shared: &mut Shared,
    ) -> std::result::Result<(), Fault> {
        let (len, ack) = (
            header.payload,
            header.flags.intersects(Flags::ACK | Flags::COMMIT),
        );
        let dest = match self
            .access(port, &header, FI_REMOTE_WRITE, shared)
            .and_then(|access| Ok((access.sink()?, access)))
        {
            Ok((sink, access)) => {
                Dest::Remote(shared.remotes.insert(Remote::Write(header, sink, access)))
            }
            Err(error) => {
                self.can_refuse()?;
                Dest::Discard(Some(Refusal::new(error, &header)))
            }
        };
        self.expect(dest, len, ack, shared);
        Ok(())
    }

    /// Reports a write or an atomic whose bytes are in place.
    pub(super) fn written(
        &mut self,
        header: &Header,
        access: &Access,
        shared: &mut Shared,
    ) -> Result<()> {
        if header.flags.contains(Flags::COMMIT)
            && let Err(error) = access.persist()
        {
            tracing::warn!("cannot commit a write of {} to storage: {error}", self.peer);
            if self.dialect.extended {
                return Err(error);
            }
        }
        let Some(port) = self.port else {
            return Ok(());
        };
        let (len, context) = (covered(header), usize::from(header.context));
        let mut outcome = Ok(len);
        let fetch = header.flags.contains(Flags::FETCH);
        if let Some(data) = header.cq_data() {
            let kind = if matches!(header.frame, Frame::Write(_)) {
                FI_RMA
            } else {
                FI_ATOMIC
            };
            let direction = if fetch {
                FI_REMOTE_READ
            } else {
                FI_REMOTE_WRITE
            };
            let mut completion = Completion::new(0, kind | direction | FI_REMOTE_CQ_DATA);
            (completion.len, completion.data) = (len, data);
            let port = &mut shared.ports[port];
            let stranger = port.name_source(self.named.then_some(self.peer), &mut completion);
            let queue = port.rx[context].binding.queue.clone();
            outcome = stranger.map_or(outcome, |failure| Err(failure.error));
            self.watch_queue(&queue, shared);
            self.conclude(Outcome::Entry(queue, completion, stranger), shared);
            self.count_overtaker(shared);
        }
        if !matches!(header.frame, Frame::Atomic(atomic, _) if !atomic.has_operand()) {
            access.count_write();
        }
        if let Some(counter) = shared.ports[port].rx[context]
            .binding
            .remote_write
            .as_ref()
            .filter(|_| !fetch)
        {
            counter.count(outcome);
        }
        Ok(())
    }

    /// Carries out an atomic, and responds if it fetches. `bytes` has its payload, and room for
    /// the old and the new values.
    pub(super) fn execute(
        &mut self,
        header: &Header,
        mut bytes: Vec<u8>,
        shared: &mut Shared,
    ) -> Result<()> {
        let (Some(port), Frame::Atomic(atomic, segments)) = (self.port, &header.frame) else {
            return Ok(());
        };
        let fetch = header.flags.contains(Flags::FETCH);
        let rights = if fetch { FI_REMOTE_READ } else { 0 }
            | if atomic.has_operand() {
                FI_REMOTE_WRITE
            } else {
                0
            };
        let access = self.access(port, header, rights, shared)?;
        // Every range is checked before any is changed.
        let len = access.source()?.len();
        debug_assert!(len <= MAX_ATOMIC_SIZE && segments.len() == access.parts().count());
        let payload = bytes.len();
        let exclusion = mr::exclude_atomics();
        let mut start = 0;
        for part in access.parts() {
            // Segments may overlap, so each is read after the one before it has been written.
            part.source()?.append_to(&mut bytes);
            let end = bytes.len() - payload;
            bytes.extend_from_within(payload + start..);
            let (operands, values) = bytes.split_at_mut(payload);
            let (operands, compares) = operands.split_at(len.min(payload));
            let (old, new) = values[start..].split_at_mut(end - start);
            let (operand, compare) = (operands.get(start..end), compares.get(start..end));
            atomic.apply(
                new,
                operand.unwrap_or_default(),
                compare.unwrap_or_default(),
            );
            part.sink()?.write_changes(old, new, atomic.size());
            bytes.truncate(payload + end);
            start = end;
        }
        drop(exclusion);
        self.written(header, &access, shared)?;
        let sent = payload;
        match fetch {
            true => self.respond(header, Body::Copied { bytes, sent }, None, shared),
            false => shared.pool.give(bytes),
        }
        Ok(())
    }

    /// Stops using a region that is being closed. After a fault, aborting the link does the rest.
    pub fn release_region(
        &mut self,
        region: &Arc<Region>,
        shared: &mut Shared,
    ) -> std::result::Result<(), Fault> {
        if let Some(key) = self.current
            && let Dest::Remote(remote) = shared.incoming[key].dest
            && let Remote::Write(header, _, access) = &shared.remotes[remote]
            && access.uses(region)
        {
            self.can_refuse()?;
            shared.incoming[key].dest = Dest::Discard(Some(Refusal::new(Errno::ACCES, header)));
            shared.remotes.remove(remote);
        }
        let mut cursor = Cursor::new(&self.replies);
        while let Some(key) = cursor.next(&shared.replies) {
            let reply = &mut shared.replies[key];
            if !reply
                .access
                .as_ref()
                .is_some_and(|access| access.uses(region))
            {
                continue;
            }
            if reply.out.is_started() {
                reply.out.body.copy(&Source::default(), &mut shared.pool)?;
            } else {
                self.can_refuse()?;
                reply.out = Outgoing::new(Frame::Nak(Errno::ACCES).into(), Body::default());
                self.responses -= usize::from(reply.counts_for.take().is_some());
            }
            reply.access = None;
        }
        Ok(())
    }
}
