//! The part that CQs, EQs and counters have in common: they can be waited for.

use std::sync::Arc;

use super::object::WaitObject;
use super::set::{ReadyCheck, WaitSet};
use crate::error::Result;
use crate::settings::Settings;
use crate::sys::{FI_WAIT_FD, FI_WAIT_POLLFD};

/// The wait object that the application asks for.
pub enum WaitAttr {
    /// A new one of this `FI_WAIT_*` kind.
    Own(u32),
    Set(Arc<WaitSet>),
}

impl WaitAttr {
    pub(in crate::object) fn object(&self, settings: &Settings) -> Result<Arc<WaitObject>> {
        match self {
            Self::Own(kind) => WaitObject::new(*kind, settings),
            Self::Set(set) => Ok(set.object().clone()),
        }
    }
}

/// A queue's or a counter's wait object, and the check for whether it has a result.
pub struct Waitable {
    object: Arc<WaitObject>,
    is_ready: Arc<ReadyCheck>,
    /// Keeps a wait set in use.
    attr: WaitAttr,
}

impl Waitable {
    /// `object` is what [`WaitAttr::object`] has given for `attr`.
    pub(in crate::object) fn new(
        attr: WaitAttr,
        object: Arc<WaitObject>,
        is_ready: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let is_ready: Arc<ReadyCheck> = Arc::new(is_ready);
        if let WaitAttr::Set(set) = &attr {
            set.add(&is_ready)?;
        }
        Ok(Self {
            object,
            is_ready,
            attr,
        })
    }

    #[inline]
    pub fn object(&self) -> &Arc<WaitObject> {
        &self.object
    }

    /// Whether the application means to wait for it together with other things.
    pub(in crate::object) fn is_multiplexed(&self) -> bool {
        matches!(
            self.attr,
            WaitAttr::Set(_) | WaitAttr::Own(FI_WAIT_FD | FI_WAIT_POLLFD)
        )
    }

    pub fn try_wait(&self) -> Result<()> {
        self.object.try_wait(&*self.is_ready)
    }
}
