//! What still has to be sent after an endpoint or a context has closed, without its buffers.
//!
//! A request is *owed* if the application takes it for sent although it has not been written, as
//! with an inject.

use super::pool::TxPool;
use super::queues::Queues;
use super::request::{Part, Request, Stage};
use super::sender::Sender;
use super::table::RequestTable;
use crate::error::Result;
use crate::proto::events::Events;
use crate::queue::Style;
use crate::sys::{FI_READ, FI_RMA};

/// How the application has left, which decides what may still be done for its operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseCause {
    /// It is in `fi_close`, so its buffers can be copied, and there is time to wait.
    Close,
    /// It exits, and its buffers may have been freed.
    Exit,
    /// The linger time is over, so nothing can wait for the receiver's answer any more.
    Expiry,
}

/// What one transmit context has promised, by the serials of its requests.
#[derive(Clone)]
struct Debt {
    /// The last request that the application takes for sent.
    last: u64,
    /// The first that has been dropped. Nothing later may arrive without it.
    first_dropped: u64,
    /// The first dropped message whose RTS was sent. Its receive fails, so later messages may go.
    first_announced_dropped: u64,
}

impl Debt {
    /// One for each transmit context.
    fn all(queues: &Queues, table: &RequestTable) -> Vec<Self> {
        let none = Self {
            last: 0,
            first_dropped: u64::MAX,
            first_announced_dropped: u64::MAX,
        };
        let mut debts = vec![none; queues.contexts()];
        let lists = queues.unsent();
        let unsent = lists.iter().flat_map(|list| table.arena().iter(list));
        for (_, request) in unsent.filter(|(_, request)| request.owed) {
            let last = &mut debts[usize::from(request.tx_context)].last;
            *last = request.serial.max(*last);
        }
        debts
    }

    /// Whether an owed request is ordered after this one, or is this one.
    fn depends_on(&self, request: &Request) -> bool {
        request.serial <= self.last && request.kind != FI_RMA | FI_READ
    }

    /// Whether to send a request that is not in the middle of a frame. Ask in the order of sending.
    fn wants(&self, request: &Request, cause: ReleaseCause) -> bool {
        let is_in_order = request.serial < self.first_dropped
            && (request.serial < self.first_announced_dropped || request.is_message());
        match request.stage {
            _ if request.owed => is_in_order,
            // It is parked, so nothing is ordered after it.
            Stage::Offered if !request.undecided => false,
            _ if request.needs_cts() && cause == ReleaseCause::Expiry => false,
            _ => self.depends_on(request) && is_in_order,
        }
    }

    /// Notes that a request will not be sent.
    fn drop_request(&mut self, request: &Request) {
        let first_dropped = match request.stage {
            _ if !self.depends_on(request) => return,
            Stage::Offered if !request.undecided => return,
            Stage::Offered
            | Stage::Cleared
            | Stage::Logged {
                part: Part::Data, ..
            } => &mut self.first_announced_dropped,
            _ => &mut self.first_dropped,
        };
        *first_dropped = request.serial.min(*first_dropped);
    }
}

/// Copies or drops all that needs the application's memory, and reports every request for the last
/// time. What is owed stays, with what it is ordered after. With `has_replies`, replies wait for the
/// log. Returns false if a frame would have to be cut off, and then the sender must be stopped.
pub fn keep_owed(
    sender: &mut Sender,
    cause: ReleaseCause,
    has_replies: bool,
    tx: &mut TxPool,
    events: &mut impl Events,
) -> bool {
    // A frame that has started is worth a copy only if something waits behind it.
    let has_frames_behind = sender.queues().owed() > 0 || has_replies || sender.log().replies() > 0;
    let mut debts = Debt::all(sender.queues(), &tx.requests);
    for list in sender.queues().unsent() {
        let mut cursor = list.cursor();
        while let Some(key) = cursor.next(tx.requests.arena()) {
            let request = &tx.requests[key];
            let debt = &mut debts[usize::from(request.tx_context)];
            let started = request.is_being_written();
            let may_copy = cause == ReleaseCause::Close && (has_frames_behind || !started);
            if (started || debt.wants(request, cause)) && sender.end_loan(key, may_copy, tx) {
                sender.report_early(&mut tx.requests[key], events);
            } else if started {
                return false;
            } else {
                debt.drop_request(&tx.requests[key]);
                sender.withdraw(key, tx, events);
            }
        }
    }
    sender.cut_withdrawn(tx);
    let has_frames_behind = sender.queues().owed() > 0 || has_replies || sender.log().replies() > 1;
    sender.end_region_loans(cause == ReleaseCause::Close && has_frames_behind, tx)
}

/// Ends all use of one transmit context's buffers. After an error the sender must be stopped.
pub fn release_context(
    sender: &mut Sender,
    context: u8,
    tx: &mut TxPool,
    events: &mut impl Events,
) -> Result<()> {
    let queues = sender.queues();
    let debt = Debt::all(queues, &tx.requests).swap_remove(context.into());
    for list in [queues.withheld(), queues.awaiting()]
        .into_iter()
        .chain(queues.unsent())
    {
        let mut cursor = list.cursor();
        while let Some(key) = cursor.next(tx.requests.arena()) {
            let request = &mut tx.requests[key];
            if request.tx_context != context {
                continue;
            }
            request.report.style = Style::Dropped;
            if let Some(draft) = &mut request.draft {
                draft.result = None;
            }
            if request.is_unstarted() && !debt.depends_on(request) {
                sender.withdraw(key, tx, events);
            } else if let Some(body) = sender.payload(key, &mut tx.requests) {
                body.copy(&mut tx.buffers)?;
            }
        }
    }
    sender.cut_withdrawn(tx);
    Ok(())
}
