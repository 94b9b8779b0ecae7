//! The requests of all associations of an engine.

use std::ops::{Index, IndexMut};

use super::request::{Draft, Request};
use crate::error::Result;
use crate::list::{Arena, List};
use crate::mem::{Pool, heap};
use crate::proto::index::ByContext;
use crate::proto::keys::{AssociationKey, RequestKey};
use crate::queue::Style;

#[derive(Default)]
pub struct RequestTable {
    requests: Arena<RequestKey, Request>,
    by_context: ByContext<RequestKey>,
    serial: u64,
    /// Allocations for reuse.
    #[expect(clippy::vec_box, reason = "requests own their drafts by pointer")]
    idle_drafts: Vec<Box<Draft>>,
}

impl RequestTable {
    pub fn arena(&self) -> &Arena<RequestKey, Request> {
        &self.requests
    }

    /// The serial of the last request.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Makes room for one more.
    #[inline(always)]
    pub fn reserve(&mut self) -> Result<()> {
        self.requests.reserve(1)
    }

    #[inline(always)]
    pub fn box_draft(&mut self, draft: Draft) -> Box<Draft> {
        match self.idle_drafts.pop() {
            Some(mut idle) => {
                *idle = draft;
                idle
            }
            None => Box::new(draft),
        }
    }

    /// Stores the request that `make` gives for the next serial. It is on no list yet.
    #[inline(always)]
    pub fn insert(&mut self, make: impl FnOnce(u64) -> Request) -> RequestKey {
        self.serial += 1;
        let key = self.requests.insert_with(|| make(self.serial));
        let context = self.requests[key].report.context;
        self.by_context.inserted(context, key);
        key
    }

    #[inline(always)]
    pub fn link(&mut self, list: &mut List<RequestKey>, key: RequestKey) {
        self.requests.link(list, key);
    }

    #[inline(always)]
    pub fn unlink(&mut self, list: &mut List<RequestKey>, key: RequestKey) {
        self.requests.unlink(list, key);
    }

    /// Removes a request that is on no list.
    #[inline(always)]
    pub fn remove(&mut self, key: RequestKey, buffers: &mut Pool) {
        let request = &mut self.requests[key];
        let (context, draft) = (request.report.context, request.draft.take());
        self.requests.discard(key);
        self.by_context.removed(context, key);
        if let Some(mut draft) = draft {
            draft.body.recycle(buffers);
            (draft.body, draft.result) = Default::default();
            if !heap::is_reserve(&raw const *draft) && self.idle_drafts.try_reserve(1).is_ok() {
                self.idle_drafts.push(draft);
            }
        }
    }

    pub fn free_idle(&mut self) {
        self.idle_drafts = Vec::new();
    }

    /// The oldest request that `fi_cancel` names and can take back, and its association. `is_own`
    /// picks the associations of the endpoint.
    pub fn find_cancellable(
        &mut self,
        (tx_context, context): (u8, usize),
        is_own: impl Fn(AssociationKey) -> bool,
    ) -> Option<(AssociationKey, RequestKey)> {
        let wanted = |request: &Request| {
            request.tx_context == tx_context
                && request.is_unstarted()
                && matches!(request.report.style, Style::Plain | Style::Deferred(_))
                && is_own(request.association)
        };
        let key = self
            .by_context
            .find(self.requests.slab(), context, wanted)?;
        Some((self.requests[key].association, key))
    }
}

impl Index<RequestKey> for RequestTable {
    type Output = Request;

    #[inline(always)]
    fn index(&self, key: RequestKey) -> &Request {
        &self.requests[key]
    }
}

impl IndexMut<RequestKey> for RequestTable {
    #[inline(always)]
    fn index_mut(&mut self, key: RequestKey) -> &mut Request {
        &mut self.requests[key]
    }
}
