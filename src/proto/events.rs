//! What the protocol tells the rest of the provider, and what it has to ask.

use super::keys::{EndpointKey, RxQueueKey};
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::mem::atomic::Atomic;
use crate::queue::{Completion, Failure, Report};
use crate::table::mr::{RegionSink, RegionSource};
use crate::wire::frame::{Header, Segment};

/// A transmit or a receive context. Only a scalable endpoint has more than one of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContextId {
    pub endpoint: EndpointKey,
    pub index: u8,
}

/// The completion queue of a transmit or of a receive context.
#[derive(Clone, Copy, Debug)]
pub enum Cq {
    Tx(ContextId),
    Rx(ContextId),
}

/// Something about a peer that belongs in the log.
#[derive(Clone, Copy, Debug)]
pub enum Diagnostic<'a> {
    Sent(&'a Header),
    Received(&'a Header),
    /// The peer must wait for a receive, because of the limit that this variable sets.
    OutOfRoom(&'static str),
    /// We have refused one of its operations.
    Refused(Errno),
    /// It has refused an operation that we had reported as complete.
    Notice(Errno),
    CommitFailed(Errno),
}

/// The protocol's only way out. Contexts that a peer names may not exist: [`Self::rx_queue`] tells,
/// and [`Self::report_notice`] and [`Self::backlog`] allow for it.
pub trait Events {
    /// Whether a counter would show an injected write's completion.
    fn counts_writes(&self, tx: ContextId) -> bool;
    /// Whether the success of a transmit gets a CQ entry.
    fn has_entry(&self, tx: ContextId, report: &Report) -> bool;
    /// `kind` is the flags of its completion. A success comes with its length.
    fn complete_transmit(
        &mut self,
        tx: ContextId,
        report: &Report,
        kind: u64,
        outcome: Result<usize>,
    );
    /// Reports the failure of a write that has completed already.
    fn report_notice(&mut self, tx: ContextId, error: Errno);

    /// Where the messages for a receive context are matched.
    fn rx_queue(&self, rx: ContextId) -> Option<RxQueueKey>;
    /// Names the `sender` as the source. An unknown one may turn a success into a failure.
    fn complete_receive(
        &mut self,
        rx: ContextId,
        sender: Option<Addr>,
        report: &Report,
        completion: Completion,
        failure: Option<Failure>,
    );
    /// Sets the source of an entry that is not for a receive. Returns a failure if `FI_SOURCE_ERR`
    /// applies.
    fn name_source(
        &mut self,
        endpoint: EndpointKey,
        sender: Option<Addr>,
        completion: &mut Completion,
    ) -> Option<Failure>;
    /// Writes an entry that no counter counts: for a peek, or for remote CQ data.
    fn push_entry(&mut self, rx: ContextId, completion: Completion, failure: Option<Failure>);
    /// Writes an entry that belongs to no message. With a `report`, that receive has failed.
    fn push_unmatched(
        &mut self,
        queue: RxQueueKey,
        report: Option<&Report>,
        completion: Completion,
        error: Option<Errno>,
    );
    /// An unexpected message has `arrived`, or else has left.
    fn count_unexpected(&mut self, endpoint: EndpointKey, arrived: bool);

    /// Whether all CQs of the endpoint can take more entries although memory is short.
    fn has_room(&self, endpoint: EndpointKey) -> bool;
    /// The entries that the application has not read.
    fn backlog(&self, cq: Cq) -> usize;

    /// For a peer that has `proved` this `auth_key`, as are the next two.
    fn read_region(&self, segments: &[Segment], proved: Option<&[u8]>) -> Result<RegionSource>;
    fn write_region(&self, segments: &[Segment], proved: Option<&[u8]>) -> Result<RegionSink>;
    /// Carries out an atomic, which may fetch. `bytes` has its payload, and gets the old values.
    fn apply_atomic(
        &mut self,
        atomic: (Atomic, bool),
        segments: &[Segment],
        proved: Option<&[u8]>,
        bytes: &mut Vec<u8>,
    ) -> Result<RegionSink>;
    /// Writes persistent regions through to their storage.
    fn commit(&mut self, written: &RegionSink) -> Result<()>;
    /// Counts a write on the counters of its regions.
    fn count_region_write(&mut self, written: &RegionSink);
    fn count_remote_write(&mut self, rx: ContextId, outcome: Result<usize>);
    fn count_remote_read(&mut self, rx: ContextId, len: usize);

    fn diagnose(&mut self, peer: Addr, diagnostic: Diagnostic<'_>);
}
