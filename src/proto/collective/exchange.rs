//! The algorithms in which all members are alike. Each member's end depends on every member's start.

use super::call::Place;
use super::schedule::{Schedule, blocks, powers_below};
use crate::mem::Span;

/// Allreduce in a logarithmic number of rounds. Members beyond a power of two work through a partner.
pub fn recursive_doubling(plan: &mut Schedule, input: Span, output: Span) {
    let Place { size, rank, .. } = plan.place();
    let core = 1 << size.ilog2();
    if rank >= core {
        plan.send(rank - core, input);
        plan.wait();
        plan.receive(rank - core, output);
        return plan.wait();
    }
    let (mut own, theirs) = (input, plan.scratch(input.len()));
    let partner = Some(rank + core).filter(|&partner| partner < size);
    if let Some(partner) = partner {
        plan.receive(partner, theirs);
        plan.wait();
        plan.combine((own, theirs), output);
        own = output;
    }
    for peer in powers_below(core).map(|bit| rank ^ bit) {
        plan.swap((peer, own), (peer, theirs));
        // Both must get the same bits, even from NaNs and signed zeros.
        plan.combine(
            if rank < peer {
                (own, theirs)
            } else {
                (theirs, own)
            },
            output,
        );
        own = output;
    }
    plan.copy(own, output);
    if let Some(partner) = partner {
        plan.send(partner, output);
        plan.wait();
    }
}

/// Reduces this member's block of `input` into `output`. Each member sends each other block once.
pub fn ring_reduce_scatter(plan: &mut Schedule, input: Span, output: Span) {
    let (rounds, longest) = (plan.place().size - 1, plan.block(input, 0).len());
    // One is sent while the other is received into.
    let buffers = [0, 1].map(|index| plan.scratch(if index < rounds { longest } else { 0 }));
    let mut carried = plan.block(input, plan.before(1));
    for round in 0..rounds {
        let own = plan.block(input, plan.before(round + 2));
        let theirs = buffers[round % 2].part(0..own.len());
        plan.swap((plan.after(1), carried), (plan.before(1), theirs));
        carried = if round + 1 == rounds { output } else { theirs };
        plan.combine((theirs, own), carried);
    }
}

/// Passes each member's block of `whole` around. One that `has_all` gets only empty messages.
pub fn ring_allgather(plan: &mut Schedule, whole: Span, has_all: Option<usize>) {
    let (Place { size, rank, .. }, next) = (plan.place(), plan.after(1));
    for round in 0..size - 1 {
        let [sent, received] = [(next, round), (rank, round + 1)].map(|(receiver, distance)| {
            match has_all == Some(receiver) {
                true => Span::EMPTY,
                false => plan.block(whole, plan.before(distance)),
            }
        });
        plan.swap((next, sent), (plan.before(1), received));
    }
}

/// Bruck's allgather: each round doubles what a member has of those that follow it.
pub fn bruck_allgather(plan: &mut Schedule, input: Span, output: Span) {
    let (Place { size, rank, .. }, len) = (plan.place(), input.len());
    let all = plan.scratch(output.len());
    plan.copy(input, blocks(all, len, 0..1));
    for known in powers_below(size) {
        let count = known.min(size - known);
        plan.swap(
            (plan.before(known), blocks(all, len, 0..count)),
            (plan.after(known), blocks(all, len, known..known + count)),
        );
    }
    plan.rotate(all, (size - rank) * len, output);
}

/// Bruck's all-to-all: a block travels once for each bit that is set in its distance.
pub fn bruck_alltoall(plan: &mut Schedule, input: Span, output: Span) {
    let Place { size, rank, .. } = plan.place();
    let len = input.len() / size;
    let one = |whole, index| blocks(whole, len, index..index + 1);
    let by_distance = plan.scratch(input.len());
    let [sent, received] = [(); 2].map(|()| plan.scratch(size / 2 * len));
    plan.rotate(input, rank * len, by_distance);
    for bit in powers_below(size) {
        let moving = (0..size).filter(|distance| distance & bit != 0).enumerate();
        for (index, distance) in moving.clone() {
            plan.copy(one(by_distance, distance), one(sent, index));
        }
        let used = 0..moving.clone().count();
        plan.swap(
            (plan.after(bit), blocks(sent, len, used.clone())),
            (plan.before(bit), blocks(received, len, used)),
        );
        for (index, distance) in moving {
            plan.copy(one(received, index), one(by_distance, distance));
        }
    }
    for distance in 0..size {
        plan.copy(
            one(by_distance, distance),
            one(output, plan.before(distance)),
        );
    }
}

/// All-to-all in which each block travels once, and each member has one sender at a time.
pub fn pairwise_alltoall(plan: &mut Schedule, input: Span, output: Span) {
    let Place { size, rank, .. } = plan.place();
    plan.copy(plan.block(input, rank), plan.block(output, rank));
    for distance in 1..size {
        let (to, from) = (plan.after(distance), plan.before(distance));
        plan.swap(
            (to, plan.block(input, to)),
            (from, plan.block(output, from)),
        );
    }
}
