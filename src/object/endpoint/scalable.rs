//! Scalable endpoints: one address, and several transmit and receive contexts.

use std::sync::{Arc, Mutex};

use super::config::Config;
use super::direction::Direction;
use super::rdm::RdmEp;
use crate::error::{Errno, Result};
use crate::lock::lock;

pub(super) struct ScalableEp {
    rdm: RdmEp,
    open_contexts: Mutex<Vec<(Direction, u8)>>,
}

/// Reserves one index of a scalable endpoint for an open context, and keeps the endpoint in use.
pub(super) struct ContextSlot {
    endpoint: Arc<ScalableEp>,
    direction: Direction,
    index: u8,
}

impl ScalableEp {
    pub fn open(config: &Arc<Config>) -> Result<Self> {
        Ok(Self {
            rdm: RdmEp::open(config, true)?,
            open_contexts: Mutex::default(),
        })
    }

    pub fn rdm(&self) -> &RdmEp {
        &self.rdm
    }

    pub fn reserve(self: &Arc<Self>, direction: Direction, index: i32) -> Result<ContextSlot> {
        let count = self.rdm.active().context_count(direction);
        let index = u8::try_from(index)
            .ok()
            .filter(|&index| usize::from(index) < count);
        let (index, mut open) = (index.ok_or(Errno::INVAL)?, lock(&self.open_contexts));
        if open.contains(&(direction, index)) {
            return Err(Errno::BUSY);
        }
        open.push((direction, index));
        Ok(ContextSlot {
            endpoint: self.clone(),
            direction,
            index,
        })
    }
}

impl ContextSlot {
    pub fn endpoint(&self) -> &RdmEp {
        &self.endpoint.rdm
    }

    pub fn direction(&self) -> Direction {
        self.direction
    }

    pub fn index(&self) -> u8 {
        self.index
    }
}

impl Drop for ContextSlot {
    fn drop(&mut self) {
        lock(&self.endpoint.open_contexts).retain(|&open| open != (self.direction, self.index));
    }
}
