//! Which requests must still be sent after their endpoint has closed.

use super::queues::Queues;
use super::request::{Part, Request, Stage};
use super::table::RequestTable;
use crate::sys::{FI_READ, FI_RMA};

/// How the application has left, which decides what may still be done for its operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parting {
    /// It is in `fi_close`, so its buffers can be copied, and there is time to wait.
    Close,
    /// It exits, and its buffers may have been freed.
    Exit,
    /// The linger time is over, so nothing can wait for the receiver's answer any more.
    Expiry,
}

/// What one transmit context has promised, by the serials of its requests.
#[derive(Clone)]
pub struct Debt {
    /// The last request that the application takes for sent.
    last: u64,
    /// The first that has been dropped. Nothing later may arrive without it.
    gap: u64,
    /// The same for a message that the receiver knows of. It fails there, so later messages may go.
    announced_gap: u64,
}

impl Debt {
    /// One for each transmit context.
    pub fn all(queues: &Queues, table: &RequestTable) -> Vec<Self> {
        let none = Self {
            last: 0,
            gap: u64::MAX,
            announced_gap: u64::MAX,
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
    pub fn depends_on(&self, request: &Request) -> bool {
        request.serial <= self.last && request.kind != FI_RMA | FI_READ
    }

    /// Whether to send a request that is not in the middle of a frame. Ask in the order of sending.
    pub fn wants(&self, request: &Request, parting: Parting) -> bool {
        let is_in_order = request.serial < self.gap
            && (request.serial < self.announced_gap || request.is_message());
        match request.stage {
            _ if request.owed => is_in_order,
            // It is parked, so nothing is ordered after it.
            Stage::Offered if !request.undecided => false,
            _ if request.needs_cts() && parting == Parting::Expiry => false,
            _ => self.depends_on(request) && is_in_order,
        }
    }

    /// Notes that a request will not be sent.
    pub fn drop_request(&mut self, request: &Request) {
        let gap = match request.stage {
            _ if !self.depends_on(request) => return,
            Stage::Offered if !request.undecided => return,
            Stage::Offered
            | Stage::Cleared
            | Stage::Logged {
                part: Part::Data, ..
            } => &mut self.announced_gap,
            _ => &mut self.gap,
        };
        *gap = request.serial.min(*gap);
    }
}
