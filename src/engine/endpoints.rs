//! The endpoints of an engine. The protocol's events end here: in CQs, counters, regions and the log.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::HashMap;

use super::endpoint::Endpoint;
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::mem::atomic::Atomic;
use crate::proto::{ContextId, Cq, Diagnostic, EndpointKey, Events, Finished, RxQueueKey};
use crate::queue::{Completion, Failure, Report, RxBinding, Style, TxBinding};
use crate::slab::Slab;
use crate::sys::{FI_RMA, FI_WRITE};
use crate::table::mr::{MrTable, RegionSink, RegionSource};
use crate::wire::frame::Segment;

/// Names a collective group in its engine. It is also the context of the group's messages.
pub type GroupId = usize;

/// What collective groups hear of once the engine can post again.
pub enum GroupEvent {
    Finished(GroupId, Finished),
    /// The endpoint has no association with this address any more.
    Lost(EndpointKey, Addr, Errno),
}

pub struct Endpoints {
    all: Slab<EndpointKey, Endpoint>,
    /// Where each receive queue reports what belongs to no message, and so to no endpoint.
    queue_bindings: HashMap<RxQueueKey, RxBinding>,
    regions: Arc<MrTable>,
    /// How many endpoints have collectives.
    collective_count: usize,
    group_events: VecDeque<GroupEvent>,
    has_warned_of_room: bool,
}

impl Endpoints {
    pub fn new(regions: Arc<MrTable>) -> Self {
        Self {
            all: Slab::default(),
            queue_bindings: HashMap::default(),
            regions,
            collective_count: 0,
            group_events: VecDeque::new(),
            has_warned_of_room: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Makes room for an endpoint with this many receive queues, and returns the key that it will get.
    pub fn reserve(&mut self, queues: usize) -> Result<EndpointKey> {
        self.all.reserve(1)?;
        self.queue_bindings.try_reserve(queues)?;
        Ok(self.all.vacant_key())
    }

    pub fn insert(&mut self, endpoint: Endpoint) -> EndpointKey {
        self.collective_count += usize::from(endpoint.bindings().collective_queue.is_some());
        self.all.insert(endpoint)
    }

    pub fn remove(&mut self, key: EndpointKey) {
        self.collective_count -= usize::from(self.collective_queue(key).is_some());
        self.all.remove(key);
    }

    pub fn have_collectives(&self) -> bool {
        self.collective_count > 0
    }

    pub fn keys(&self) -> Vec<EndpointKey> {
        self.all.iter().map(|(key, _)| key).collect()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Endpoint> {
        self.all.values_mut()
    }

    pub fn bind_queue(&mut self, queue: RxQueueKey, binding: RxBinding) {
        self.queue_bindings.insert(queue, binding);
    }

    pub fn unbind_queue(&mut self, queue: RxQueueKey) {
        self.queue_bindings.remove(&queue);
    }

    /// `None` also for an endpoint that has closed.
    pub fn collective_queue(&self, key: EndpointKey) -> Option<RxQueueKey> {
        self.all.get(key)?.bindings().collective_queue
    }

    #[inline(always)]
    pub fn has_group_events(&self) -> bool {
        !self.group_events.is_empty()
    }

    #[inline(never)]
    pub fn push_group_event(&mut self, event: GroupEvent) {
        self.group_events.push_back(event);
    }

    pub fn pop_group_event(&mut self) -> Option<GroupEvent> {
        self.group_events.pop_front()
    }

    /// Passes the end of a receive to its group, and returns false if it is the application's own.
    #[inline(always)]
    fn finish_part(
        &mut self,
        report: &Report,
        completion: &Completion,
        error: Option<Errno>,
    ) -> bool {
        let Style::Part(part) = &report.style else {
            return false;
        };
        let result = error.map_or(Ok(()), Err);
        let finished = match part.has_workspace() {
            true => Finished::Received(result.map(|()| completion.len)),
            false => Finished::Overheard(result.map(|()| completion.data)),
        };
        self.push_group_event(GroupEvent::Finished(report.context, finished));
        true
    }

    #[inline(always)]
    pub fn tx(&self, context: ContextId) -> Option<&TxBinding> {
        self[context.endpoint]
            .bindings()
            .tx
            .get(usize::from(context.index))
    }

    /// Reports the failure of an operation of this `kind` that has been reported as complete, and
    /// whose context is therefore unknown.
    pub fn report_late(&self, tx: ContextId, kind: u64, error: Errno) {
        if let Some(binding) = self.tx(tx) {
            (binding.queue).push(Completion::new(0, kind), Some(error.into()));
            let (send, write) = (binding.send.as_ref(), binding.write.as_ref());
            let counter = match kind & FI_WRITE {
                0 => send.or(write),
                _ => write.or(send),
            };
            counter.inspect(|counter| counter.count(Err(error)));
        }
    }

    #[inline(always)]
    fn rx(&self, context: ContextId) -> Option<&RxBinding> {
        let rx = self[context.endpoint]
            .bindings()
            .rx
            .get(usize::from(context.index));
        rx.map(|rx| &rx.binding)
    }
}

impl Index<EndpointKey> for Endpoints {
    type Output = Endpoint;

    #[inline(always)]
    fn index(&self, key: EndpointKey) -> &Endpoint {
        &self.all[key]
    }
}

impl IndexMut<EndpointKey> for Endpoints {
    #[inline(always)]
    fn index_mut(&mut self, key: EndpointKey) -> &mut Endpoint {
        &mut self.all[key]
    }
}

impl Events for Endpoints {
    fn counts_writes(&self, tx: ContextId) -> bool {
        self.tx(tx).is_some_and(|binding| binding.write.is_some())
    }

    fn has_entry(&self, tx: ContextId, report: &Report) -> bool {
        self.tx(tx)
            .is_some_and(|binding| binding.queue.has_entry(report))
    }

    #[inline(always)]
    fn complete_transmit(
        &mut self,
        tx: ContextId,
        report: &Report,
        kind: u64,
        outcome: Result<usize>,
    ) {
        if let Style::Part(_) = report.style {
            let finished = Finished::Sent(outcome.map(drop));
            self.push_group_event(GroupEvent::Finished(report.context, finished));
        } else if let Some(binding) = self.tx(tx) {
            binding.complete(report, kind, outcome);
        }
    }

    fn report_notice(&mut self, tx: ContextId, error: Errno) {
        self.report_late(tx, FI_RMA | FI_WRITE, error);
    }

    #[inline(always)]
    fn rx_queue(&self, rx: ContextId) -> Option<RxQueueKey> {
        self[rx.endpoint].bindings().rx_queue(rx.index)
    }

    #[inline(always)]
    fn name_source(
        &mut self,
        endpoint: EndpointKey,
        sender: Option<Addr>,
        completion: &mut Completion,
    ) -> Option<Failure> {
        self[endpoint].name_source(sender, completion)
    }

    #[inline(always)]
    fn complete_receive(
        &mut self,
        rx: ContextId,
        sender: Option<Addr>,
        report: &Report,
        mut completion: Completion,
        failure: Option<Failure>,
    ) {
        if self.finish_part(report, &completion, failure.map(|failure| failure.error)) {
            return;
        }
        let endpoint = &mut self[rx.endpoint];
        let unknown_source = endpoint.name_source(sender, &mut completion);
        if let Some(context) = endpoint.bindings().rx.get(usize::from(rx.index)) {
            context
                .binding
                .complete(report, completion, failure.or(unknown_source));
        }
    }

    fn push_entry(&mut self, rx: ContextId, completion: Completion, failure: Option<Failure>) {
        if let Some(binding) = self.rx(rx) {
            binding.queue.push(completion, failure);
        }
    }

    fn push_unmatched(
        &mut self,
        queue: RxQueueKey,
        report: Option<&Report>,
        completion: Completion,
        error: Option<Errno>,
    ) {
        if report.is_some_and(|report| self.finish_part(report, &completion, error)) {
            return;
        }
        // A shared context without a CQ borrows an endpoint's.
        let own = self.queue_bindings.get(&queue);
        let contexts = self
            .all
            .iter()
            .flat_map(|(_, endpoint)| &endpoint.bindings().rx);
        let borrowed = contexts
            .filter(|rx| rx.queue == queue)
            .map(|rx| &rx.binding);
        let with_cq = own
            .into_iter()
            .chain(borrowed)
            .find(|binding| binding.queue.cq.is_some());
        match (with_cq.or(own), report) {
            (Some(binding), Some(report)) => {
                binding.complete(report, completion, error.map(Failure::from))
            }
            (Some(binding), None) => binding.queue.push(completion, error.map(Failure::from)),
            (None, _) => {}
        }
    }

    fn count_unexpected(&mut self, endpoint: EndpointKey, arrived: bool) {
        self[endpoint].count_unexpected(arrived);
    }

    fn has_room(&self, endpoint: EndpointKey) -> bool {
        let bindings = self[endpoint].bindings();
        let (tx, rx) = (bindings.tx.iter(), bindings.rx.iter());
        let mut queues = tx.map(|tx| &tx.queue).chain(rx.map(|rx| &rx.binding.queue));
        queues.all(|queue| queue.check_room().is_ok())
    }

    fn backlog(&self, cq: Cq) -> usize {
        match cq {
            Cq::Tx(context) => self
                .tx(context)
                .map_or(0, |binding| binding.queue.backlog()),
            Cq::Rx(context) => self
                .rx(context)
                .map_or(0, |binding| binding.queue.backlog()),
        }
    }

    fn read_region(&self, segments: &[Segment], proved: Option<&[u8]>) -> Result<RegionSource> {
        self.regions.source(segments, proved)
    }

    fn write_region(&self, segments: &[Segment], proved: Option<&[u8]>) -> Result<RegionSink> {
        self.regions.sink(segments, proved)
    }

    fn apply_atomic(
        &mut self,
        atomic: (Atomic, bool),
        segments: &[Segment],
        proved: Option<&[u8]>,
        bytes: &mut Vec<u8>,
    ) -> Result<RegionSink> {
        self.regions.apply(atomic, segments, proved, bytes)
    }

    fn commit(&mut self, written: &RegionSink) -> Result<()> {
        MrTable::commit(written)
    }

    fn count_region_write(&mut self, written: &RegionSink) {
        MrTable::count_write(written);
    }

    fn count_remote_write(&mut self, rx: ContextId, outcome: Result<usize>) {
        if let Some(counter) = self
            .rx(rx)
            .and_then(|binding| binding.remote_write.as_ref())
        {
            counter.count(outcome);
        }
    }

    fn count_remote_read(&mut self, rx: ContextId, len: usize) {
        if let Some(counter) = self.rx(rx).and_then(|binding| binding.remote_read.as_ref()) {
            counter.count(Ok(len));
        }
    }

    #[cold]
    fn diagnose(&mut self, peer: Addr, diagnostic: Diagnostic<'_>) {
        match diagnostic {
            Diagnostic::Sent(header) => {
                tracing::trace!("sent to {peer}: {header:?}")
            }
            Diagnostic::Received(header) => {
                tracing::trace!("received from {peer}: {header:?}")
            }
            Diagnostic::OutOfRoom(_) if std::mem::replace(&mut self.has_warned_of_room, true) => {}
            Diagnostic::OutOfRoom(variable) => tracing::warn!(
                "room for unexpected messages has run out, and {peer} now waits for a receive; \
                 raise {variable} if the program hangs"
            ),
            Diagnostic::Refused(error) => tracing::warn!(
                "refused an operation of {peer}: {error}; check its key, range, rights and receive context"
            ),
            Diagnostic::Notice(error) => tracing::warn!(
                "{peer} has refused an operation that was reported as complete: {error}; FI_DELIVERY_COMPLETE would tell which"
            ),
            Diagnostic::CommitFailed(error) => {
                tracing::warn!("cannot commit a write of {peer} to storage: {error}")
            }
        }
    }
}
