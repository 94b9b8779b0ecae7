//! Chooses the algorithms for a call.
//!
//! fi_collective(3) lets no member complete before all have called. So where data flows only to or
//! from a root, empty messages go the other way.

use super::call::{Call, Collective, Place};
use super::exchange::*;
use super::plan::Plan;
use super::rooted::*;
use super::schedule::Schedule;
use crate::error::{Errno, Result};
use crate::mem::atomic::Atomic;
use crate::mem::{Buffer, Operands, Span};
use crate::sys::*;

/// Sending this much takes about as long as one more round.
const ROUND: usize = 32 << 10;

/// Whether to send a member's `share` once in each of few rounds, and not once in all.
fn is_short(share: usize, size: usize) -> bool {
    share.saturating_mul(size.next_power_of_two().ilog2() as usize) <= ROUND
}

/// The `operands` have the call's lengths.
pub fn plan(call: &Call, operands: &Operands) -> Result<Plan> {
    let (input, output) = call.lengths()?;
    let input = Span::new(Buffer::Input, 0..input);
    let output = Span::new(Buffer::Output, 0..output);
    let mut plan = Schedule::new(call.place, call.atomic);
    let mut input = stage(&mut plan, call, operands, input);
    if call.collective.reduces() {
        input = make_commutative(&mut plan, call.atomic, input)?;
    }
    let share = call.count * call.atomic.size();
    let share = match call.collective {
        Collective::Barrier => 0,
        Collective::Broadcast | Collective::AllReduce | Collective::Reduce => {
            share / call.place.size
        }
        _ => share,
    };
    match is_short(share, call.place.size) {
        true => short(&mut plan, call.collective, input, output),
        false => long(&mut plan, call.collective, input, output),
    }
    plan.finish()
}

/// Copies an input that the application takes back at once, or that the output would overwrite.
fn stage(plan: &mut Schedule, call: &Call, operands: &Operands, input: Span) -> Span {
    let [from, to] = operands.addresses();
    let is_safe = from.start.max(to.start) >= from.end.min(to.end)
        || call.collective == Collective::AllGather
        || (call.collective == Collective::AllReduce && from == to);
    if is_safe && !call.is_injected {
        return input;
    }
    let copy = plan.scratch(input.len());
    plan.copy(input, copy);
    if call.is_injected {
        plan.end_immediate();
    }
    copy
}

/// A reduction is what atomics of the later members would make of the first member's values. For
/// those whose order matters, this gives an input and an operation for which it does not.
fn make_commutative(plan: &mut Schedule, atomic: Atomic, input: Span) -> Result<Span> {
    let Place { size, rank, .. } = plan.place();
    let op = u32::from(atomic.op());
    let (equivalent, keeper) = match op {
        FI_DIFF => (Atomic::new(atomic.datatype().into(), FI_SUM), 0),
        FI_ATOMIC_READ => (Atomic::new(FI_UINT8, FI_BOR), 0),
        FI_ATOMIC_WRITE => (Atomic::new(FI_UINT8, FI_BOR), size - 1),
        _ => return Ok(input),
    };
    let mut own = input;
    if rank != keeper {
        own = plan.scratch(input.len());
        plan.zero(own);
        if op == FI_DIFF {
            plan.combine((own, input), own);
        }
    }
    plan.set_atomic(equivalent.ok_or(Errno::OPNOTSUPP)?);
    Ok(own)
}

fn short(plan: &mut Schedule, collective: Collective, input: Span, output: Span) {
    let Place { rank, root, .. } = plan.place();
    match collective {
        Collective::Barrier | Collective::AllReduce => recursive_doubling(plan, input, output),
        Collective::AllGather => bruck_allgather(plan, input, output),
        Collective::AllToAll => bruck_alltoall(plan, input, output),
        Collective::ReduceScatter => {
            let whole = plan.scratch(input.len());
            recursive_doubling(plan, input, whole);
            plan.copy(plan.block(whole, rank), output);
        }
        Collective::Broadcast => {
            tree_reduce(plan, Span::EMPTY, Span::EMPTY);
            tree_broadcast(plan, if rank == root { input } else { output });
        }
        Collective::Scatter => {
            tree_reduce(plan, Span::EMPTY, Span::EMPTY);
            tree_scatter(plan, input, output);
        }
        Collective::Reduce => {
            tree_reduce(plan, input, output);
            tree_broadcast(plan, Span::EMPTY);
        }
        Collective::Gather => {
            tree_gather(plan, input, output);
            tree_broadcast(plan, Span::EMPTY);
        }
    }
}

/// The group has at least two members.
fn long(plan: &mut Schedule, collective: Collective, input: Span, output: Span) {
    let Place { rank, root, .. } = plan.place();
    match collective {
        Collective::Barrier | Collective::AllReduce => {
            ring_reduce_scatter(plan, input, plan.block(output, rank));
            ring_allgather(plan, output, None);
        }
        Collective::AllGather => {
            plan.copy(input, plan.block(output, rank));
            ring_allgather(plan, output, None);
        }
        Collective::AllToAll => pairwise_alltoall(plan, input, output),
        Collective::ReduceScatter => ring_reduce_scatter(plan, input, output),
        Collective::Broadcast => {
            let whole = if rank == root { input } else { output };
            direct_scatter(plan, whole, plan.block(whole, rank));
            ring_allgather(plan, whole, Some(root));
        }
        Collective::Scatter => {
            tree_reduce(plan, Span::EMPTY, Span::EMPTY);
            direct_scatter(plan, input, output);
            if rank == root {
                plan.copy(plan.block(input, rank), output);
            }
        }
        Collective::Reduce => {
            let own = match rank == root {
                true => plan.block(output, rank),
                false => plan.scratch(plan.block(input, rank).len()),
            };
            ring_reduce_scatter(plan, input, own);
            direct_gather(plan, own, output);
        }
        Collective::Gather => {
            if rank == root {
                plan.copy(input, plan.block(output, rank));
            }
            direct_gather(plan, input, output);
            tree_broadcast(plan, Span::EMPTY);
        }
    }
}
