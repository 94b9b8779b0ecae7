//! What the application asks of a group.

use crate::error::{Errno, Result};
use crate::mem::atomic::Atomic;
use crate::sys::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective {
    Barrier,
    Broadcast,
    AllToAll,
    AllReduce,
    AllGather,
    ReduceScatter,
    Reduce,
    Scatter,
    Gather,
}

impl Collective {
    /// Takes an `enum fi_collective_op`.
    pub fn new(coll: u32) -> Option<Self> {
        Some(match coll {
            FI_BARRIER => Self::Barrier,
            FI_BROADCAST => Self::Broadcast,
            FI_ALLTOALL => Self::AllToAll,
            FI_ALLREDUCE => Self::AllReduce,
            FI_ALLGATHER => Self::AllGather,
            FI_REDUCE_SCATTER => Self::ReduceScatter,
            FI_REDUCE => Self::Reduce,
            FI_SCATTER => Self::Scatter,
            FI_GATHER => Self::Gather,
            _ => return None,
        })
    }

    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter | Self::Reduce)
    }

    pub fn has_root(self) -> bool {
        matches!(
            self,
            Self::Broadcast | Self::Reduce | Self::Scatter | Self::Gather
        )
    }

    /// Its elements and their arithmetic. What it has no use for may have any value.
    pub fn atomic(self, datatype: u32, op: u32) -> Result<Atomic> {
        let atomic = match self {
            Self::Barrier => Atomic::new(FI_UINT8, FI_ATOMIC_WRITE),
            _ if self.reduces() => Atomic::new(datatype, op).filter(|it| !it.has_compare()),
            _ => Atomic::new(datatype, FI_ATOMIC_WRITE),
        };
        atomic.ok_or(Errno::OPNOTSUPP)
    }
}

/// Where a member stands in a group of `size`. Without a root, `root` is 0.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub size: usize,
    pub rank: usize,
    pub root: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub collective: Collective,
    pub atomic: Atomic,
    /// The elements in one member's share.
    pub count: usize,
    pub place: Place,
    /// The input is free once the call returns.
    pub is_injected: bool,
}

impl Call {
    /// The bytes in this member's input and in its output.
    pub fn lengths(&self) -> Result<(usize, usize)> {
        let Place { size, rank, root } = self.place;
        let times = |count: usize, factor| count.checked_mul(factor).ok_or(Errno::MSGSIZE);
        let one = times(self.count, self.atomic.size())?;
        let (all, at_root) = (times(one, size), |len| if rank == root { len } else { 0 });
        Ok(match self.collective {
            Collective::Barrier => (0, 0),
            Collective::Broadcast => (at_root(one), one - at_root(one)),
            Collective::AllToAll => (all?, all?),
            Collective::AllReduce => (one, one),
            Collective::AllGather => (one, all?),
            Collective::ReduceScatter => (all?, one),
            Collective::Reduce => (one, at_root(one)),
            Collective::Scatter => (at_root(all?), one),
            Collective::Gather => (one, at_root(all?)),
        })
    }
}
