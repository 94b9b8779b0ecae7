//! An endpoint's membership in a collective group: what `fi_join_collective` opens.

use std::sync::{Arc, OnceLock, Weak};

use super::av_set::new_address;
use super::eq::Eq;
use super::event::Event;
use crate::engine::{GroupId, Member, Membership};
use crate::error::Result;
use crate::progress::Driver;
use crate::proto::EndpointKey;
use crate::sys::FI_JOIN_COMPLETE;

/// A join that has been checked, and has yet to start.
pub struct Join {
    pub(super) endpoint: EndpointKey,
    pub(super) members: Vec<Member>,
    /// `None` if the endpoint only belongs to the group that this one is a part of.
    pub(super) rank: Option<usize>,
    pub(super) key: Vec<u8>,
}

/// It does not keep its endpoint in use, since `ofi_rxm` lets programs close that first.
pub struct Mc {
    address: u64,
    driver: Weak<Driver>,
    /// The address of its handle, once the join has started.
    fid: OnceLock<usize>,
    eq: Arc<Eq>,
}

impl Mc {
    pub(super) fn new(driver: &Arc<Driver>, eq: Arc<Eq>) -> Self {
        Self {
            address: new_address(),
            driver: Arc::downgrade(driver),
            fid: OnceLock::new(),
            eq,
        }
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// The EQ hears how it ends, with the handle at `fid` and its `context`.
    pub fn start(&self, join: Join, fid: usize, context: usize) {
        self.fid.get_or_init(|| fid);
        let events = self.eq.events().clone();
        let notify = move |result: Result<()>| {
            let event = match result {
                Ok(()) => Event::Complete {
                    kind: FI_JOIN_COMPLETE,
                    fid,
                    context,
                    data: 0,
                },
                Err(error) => Event::Error {
                    fid,
                    error,
                    data: Vec::new(),
                    insertion: None,
                },
            };
            events.push(event, None);
        };
        let (Some(rank), Some(driver)) = (join.rank, self.driver.upgrade()) else {
            return notify(Ok(()));
        };
        let membership = Membership {
            members: join.members,
            rank,
            key: join.key,
            notify: Box::new(notify.clone()),
        };
        let id = (join.endpoint, self.address as GroupId);
        if let Err(error) = driver.with(|engine| engine.join_group(id, membership)) {
            notify(Err(error));
        }
    }
}

impl Drop for Mc {
    fn drop(&mut self) {
        if let Some(driver) = self.driver.upgrade() {
            // This fails only if the engine has panicked, and then it touches nothing any more.
            let _ = driver.enter(|engine| engine.leave_group(self.address as GroupId));
        }
        if let Some(&fid) = self.fid.get() {
            self.eq.events().purge(fid);
        }
    }
}
