//! Remote reads, writes and atomics at their target.

use std::sync::Arc;

use super::Link;
use super::input::{Dest, Remote};
use crate::error::{Errno, Result};
use crate::mem::Source;
use crate::proto::inbox::Outcome;
use crate::proto::transmit::{Body, Outgoing, Reply};
use crate::proto::{Fault, Shared};
use crate::queue::Completion;
use crate::sys::{FI_ATOMIC, FI_REMOTE_CQ_DATA, FI_REMOTE_READ, FI_REMOTE_WRITE, FI_RMA};
use crate::table::mr::{Access, Region};
use crate::wire::frame::{Flags, Frame, Header, MAX_ATOMIC_SIZE, Segment, total_len};

/// A read up to this size is copied when it arrives, so no later write shows in it.
const COPIED_READ: usize = 4096;

fn segments(header: &Header) -> &[Segment] {
    match &header.frame {
        Frame::Read(segments) | Frame::Write(segments) | Frame::Atomic(_, segments) => segments,
        _ => &[],
    }
}

fn access(port: usize, header: &Header, rights: u64, shared: &Shared) -> Result<Access> {
    if usize::from(header.context) >= shared.ports[port].rx.len() {
        return Err(Errno::INVAL);
    }
    shared.regions.access(segments(header), rights)
}

impl Link {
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
    ) -> std::result::Result<(), Fault> {
        let prepared = access(port, header, FI_REMOTE_READ, shared).and_then(|access| {
            let mut body = Body::Lent(access.source()?);
            if body.len() > COPIED_READ {
                return Ok((body, Some(access)));
            }
            body.copy(&Source::default(), &mut shared.pool)
                .map(|()| (body, None))
        });
        match prepared {
            Ok((body, access)) => self.respond(header, body, access, shared),
            Err(error) => self
                .can_refuse()
                .map(|()| self.refuse(error, true, shared))?,
        }
        Ok(())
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
        let dest = match access(port, &header, FI_REMOTE_WRITE, shared)
            .and_then(|access| Ok((access.sink()?, access)))
        {
            Ok((sink, access)) => {
                Dest::Remote(shared.remotes.insert(Remote::Write(header, sink, access)))
            }
            Err(error) => self.can_refuse().map(|()| Dest::Discard(Some(error)))?,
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
        let (len, context) = (
            total_len(segments(header)).unwrap_or(0),
            usize::from(header.context),
        );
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
            self.conclude(Outcome::Entry(queue, completion, stranger), shared);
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
            counter.count(Ok(len));
        }
        Ok(())
    }

    /// Carries out an atomic, and responds if it fetches.
    pub(super) fn execute(
        &mut self,
        header: &Header,
        payload: &[u8],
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
        let access = access(port, header, rights, shared)?;
        // Every range is checked before any is changed.
        let len = access.source()?.len();
        debug_assert!(len <= MAX_ATOMIC_SIZE && segments.len() == access.parts().count());
        let (operands, compares) = payload.split_at(len.min(payload.len()));
        let (mut old, mut new) = (shared.pool.take(len)?, shared.pool.take(len)?);
        let exclusion = shared.regions.exclude_atomics();
        for part in access.parts() {
            let start = old.len();
            part.source()?.append_to(&mut old);
            new.extend_from_slice(&old[start..]);
            let range = start..old.len();
            let (operand, compare) = (operands.get(range.clone()), compares.get(range));
            atomic.apply(
                &mut new[start..],
                operand.unwrap_or_default(),
                compare.unwrap_or_default(),
            );
            // A failed comparison must not undo a store by the target's own threads.
            if new[start..] != old[start..] {
                part.sink()?.write(&new[start..]);
            }
        }
        drop(exclusion);
        shared.pool.give(new);
        self.written(header, &access, shared)?;
        match fetch {
            true => self.respond(header, old.into(), None, shared),
            false => shared.pool.give(old),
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
            && matches!(&shared.remotes[remote], Remote::Write(_, _, access) if access.uses(region))
        {
            self.can_refuse()?;
            shared.remotes.remove(remote);
            shared.incoming[key].dest = Dest::Discard(Some(Errno::ACCES));
        }
        for key in shared.replies.keys(&self.replies) {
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
