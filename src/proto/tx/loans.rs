//! When a sender copies long payloads that the application has only lent, and how much of them.

use std::collections::BTreeMap;

use super::body::Body;
use super::request::Request;
use crate::mem::Pool;
use crate::proto::keys::RequestKey;

/// About the most that socket buffers hold, and so that the C provider sends without a further call.
pub const SOCKET_BUFFERS: usize = 8 << 20;
/// A peer may have this many copied sends whatever the budget, as many as a C receiver buffers.
const FREE_COPIES: u32 = 64;

#[derive(Default)]
pub struct Loans {
    /// By position, the rendezvous without a CQ entry whose payloads are still lent. A later entry
    /// tells the application that it may reuse their buffers.
    unreported: BTreeMap<(u8, u64), RequestKey>,
    /// The number of requests that are `copied`.
    copies: u32,
    /// The bytes that [`Self::copy_ahead`] has copied.
    copied_ahead: usize,
}

impl Loans {
    #[inline(always)]
    pub fn has_unreported(&self) -> bool {
        !self.unreported.is_empty()
    }

    pub fn add_unreported(&mut self, request: &Request, key: RequestKey) {
        self.unreported.insert(request.position(), key);
    }

    /// The request's buffer is no longer needed.
    #[inline(always)]
    pub fn end(&mut self, request: &Request) {
        if self.has_unreported() {
            self.unreported.remove(&request.position());
        }
    }

    pub fn end_all(&mut self) {
        self.unreported.clear();
    }

    /// The oldest unreported loan that the same context has posted before `request`.
    pub fn unreported_before(&self, request: &Request) -> Option<RequestKey> {
        let mut earlier = self
            .unreported
            .range((request.tx_context, 0)..request.position());
        earlier.next().map(|(_, &key)| key)
    }

    /// Whether an unreported loan may be copied while the engine's copies exceed the budget.
    pub fn has_free_copy(&self) -> bool {
        self.copies < FREE_COPIES
    }

    /// Notes that an unreported loan has been copied. `total` has the bytes of all the engine's copies.
    pub fn add_copy(&mut self, request: &mut Request, total: &mut usize) {
        self.end(request);
        request.copied = true;
        self.copies += 1;
        *total += request.len;
    }

    /// Forgets a request that is over.
    #[inline(always)]
    pub fn remove(&mut self, request: &Request, total: &mut usize) {
        self.end(request);
        if request.copied {
            self.copies -= 1;
            *total -= request.len;
        }
    }

    /// Copies a payload that is ahead of an owed one, up to what the C provider would have left in
    /// the kernel. Returns whether the payload is now free of the application's memory.
    pub fn copy_ahead(&mut self, body: &mut Body, pool: &mut Pool) -> bool {
        if body.is_borrowed() && body.len() <= SOCKET_BUFFERS - self.copied_ahead {
            self.copied_ahead += body.len();
            return body.copy(pool).is_ok();
        }
        !body.is_borrowed()
    }

    /// What was copied while connecting does not count against a later close.
    pub fn reset_allowance(&mut self) {
        self.copied_ahead = 0;
    }
}
