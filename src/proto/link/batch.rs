//! The short way out, for short messages that nothing holds up.
//!
//! They are encoded as they are posted and leave in one write. Whatever else happens to the link's
//! output first turns them into ordinary requests, so no other code has to know of them.

use super::Link;
use crate::error::Result;
use crate::mem::Gather;
use crate::net::Stream;
use crate::proto::budget::SMALL;
use crate::proto::transmit::{Body, Operation, Outgoing, REMOTE_LEVELS, Request, Stage, Transmit};
use crate::proto::{Report, Shared, Style};
use crate::sys::FI_FENCE;
use crate::wire::frame::{Flags, Frame, Header, MAX_HEADER_SIZE};

/// The most empty batches that are kept for reuse.
const IDLE_BATCHES: usize = 256;

#[derive(Default)]
pub(in crate::proto) struct Batch {
    bytes: Vec<u8>,
    sends: Vec<Send>,
}

impl Batch {
    /// Makes room for one more send. `try_reserve` is a call even when there is room.
    #[inline(always)]
    fn reserve(&mut self) -> Result<()> {
        if self.bytes.spare_capacity_mut().len() < MAX_HEADER_SIZE + SMALL {
            self.bytes.try_reserve(MAX_HEADER_SIZE + SMALL)?;
        }
        if self.sends.spare_capacity_mut().is_empty() {
            self.sends.try_reserve(1)?;
        }
        Ok(())
    }
}

struct Send {
    report: Report,
    kind: u64,
    tag: Option<u64>,
    data: Option<u64>,
    len: usize,
    header_size: u8,
    tx_context: u8,
    rx_context: u8,
}

#[inline(always)]
fn header(tag: Option<u64>, data: Option<u64>, payload: usize, context: u8) -> Header {
    Header {
        frame: Frame::Message { tag },
        flags: data.map_or(Flags::empty(), |_| Flags::CQ_DATA),
        context,
        origin: None,
        data: data.unwrap_or(0),
        payload,
    }
}

impl Link {
    /// Takes a copy of `transmit` if it qualifies. The link must be open.
    #[inline(always)]
    pub fn post_short(&mut self, transmit: &Transmit, shared: &mut Shared) -> bool {
        let (&Operation::Send { tag }, Body::Lent(source)) = (&transmit.operation, &transmit.body)
        else {
            return false;
        };
        let waits = match transmit.report.style {
            Style::Inject => FI_FENCE,
            _ => FI_FENCE | REMOTE_LEVELS,
        };
        if source.len() > SMALL.min(shared.settings.max_saved_size)
            || transmit.report.flags & waits != 0
            || !self.is_idle()
            || (self.dialect.extended && self.credit.slots() == 0)
            || self.mute
            || self.port.is_none()
            || shared.settings.trace_msg
        {
            return false;
        }
        let batch = self
            .batch
            .get_or_insert_with(|| shared.batches.pop().unwrap_or_default());
        // Room for its request is set aside too, since `unbatch` cannot fail.
        if batch.reserve().is_err() || shared.requests.reserve(shared.batched + 1).is_err() {
            self.unbatch(shared);
            return false;
        }
        if self.dialect.extended {
            self.credit.spend(0);
        }
        shared.batched += 1;
        self.queues[usize::from(transmit.tx_context)].queued += 1;
        let send = |header_size: usize| Send {
            report: transmit.report.clone(),
            kind: transmit.operation.kind(),
            tag,
            data: transmit.data,
            len: source.len(),
            header_size: header_size as u8,
            tx_context: transmit.tx_context,
            rx_context: transmit.rx_context,
        };
        let serial = self.serial.wrapping_add(batch.sends.len() as u8);
        let header = header(tag, transmit.data, source.len(), transmit.rx_context);
        let size = header.append(self.dialect, serial, &mut batch.bytes);
        source.append_to(&mut batch.bytes);
        batch.sends.push(send(size));
        true
    }

    #[inline(always)]
    fn is_idle(&self) -> bool {
        self.pending == 0
            && self.admitted.is_empty()
            && self.offered.is_empty()
            && self.withheld.is_empty()
            && self.replies.is_empty()
    }

    pub(super) fn batched(&self) -> usize {
        self.batch.as_ref().map_or(0, |batch| batch.sends.len())
    }

    /// Leaves no batch behind. One that is not alone goes out with the other frames instead.
    #[inline]
    pub(super) fn write_batch(
        &mut self,
        stream: &mut dyn Stream,
        shared: &mut Shared,
    ) -> std::io::Result<()> {
        let is_alone = self.admitted.is_empty() && self.replies.is_empty();
        let (Some(batch), Some(port), true) = (
            &mut self.batch,
            self.port,
            is_alone && !self.grant.is_due(true),
        ) else {
            self.unbatch(shared);
            return Ok(());
        };
        let mut gather = Gather::new(&mut shared.scratch);
        gather.lend(&batch.bytes);
        let result = stream.send(&mut gather);
        drop(gather);
        if !matches!(result, Ok(count) if count == batch.bytes.len())
            || (self.credit.is_asking() && stream.unsent() > 0)
        {
            self.unbatch(shared);
            return result.map(|count| self.advance(count, shared));
        }
        self.written += batch.bytes.len() as u64;
        self.serial = self.serial.wrapping_add(batch.sends.len() as u8);
        shared.batched -= batch.sends.len();
        for send in &batch.sends {
            let index = usize::from(send.tx_context);
            self.queues[index].queued -= 1;
            self.last_context = send.tx_context;
            shared.ports[port].tx[index].complete(&send.report, send.kind, Ok(send.len));
        }
        batch.sends.clear();
        self.unbatch(shared);
        Ok(())
    }

    /// Turns the batch into admitted requests.
    #[inline]
    pub fn unbatch(&mut self, shared: &mut Shared) {
        let Some((mut batch, port)) = self.batch.take().zip(self.port) else {
            return;
        };
        shared.batched -= batch.sends.len();
        let mut end = 0;
        for send in batch.sends.drain(..) {
            end += usize::from(send.header_size) + send.len;
            let mut bytes = shared.pool.take(send.len).unwrap_or_default();
            bytes.extend_from_slice(&batch.bytes[end - send.len..end]);
            let header = header(send.tag, send.data, send.len, send.rx_context);
            let out = Outgoing::gathered(header, bytes.into(), send.header_size);
            let index = usize::from(send.tx_context);
            let context = (send.tx_context, &shared.ports[port].tx[index]);
            let mut request = Request::of_frame(out, send.report, self.id, context, send.kind);
            request.stage = Stage::Admitted;
            self.owed += u32::from(request.owed);
            self.set_urgent(&mut request.urgent, request.owed);
            self.queues[index].started += 1;
            shared.add_request(&mut self.admitted, request);
        }
        batch.bytes.clear();
        if shared.batches.len() < IDLE_BATCHES {
            shared.batches.push(batch);
        }
    }
}
