//! The algorithms that move data to or from a root: along a binomial tree, or directly.

use std::ops::Range;

use super::call::Place;
use super::schedule::{Schedule, blocks, powers_below};
use crate::mem::Span;

/// A member's node in the tree. Its subtree is itself and the members that follow it.
struct Node {
    parent: Option<usize>,
    /// The members in its subtree.
    weight: usize,
}

impl Node {
    fn of(plan: &Schedule) -> Self {
        let Place { size, rank, root } = plan.place();
        let distance = (rank + size - root) % size;
        let bit = (distance > 0).then(|| 1 << distance.trailing_zeros());
        Self {
            parent: bit.map(|bit| plan.before(bit)),
            weight: bit.unwrap_or(size).min(size - distance),
        }
    }

    /// The subtree of each child, as distances from this member. The lightest is first.
    fn children(&self) -> impl DoubleEndedIterator<Item = Range<usize>> {
        powers_below(self.weight).map(|bit| bit..self.weight.min(2 * bit))
    }
}

/// Passes `data` from the root to all.
pub fn tree_broadcast(plan: &mut Schedule, data: Span) {
    send_down(plan, data, |_| data);
}

/// Receives `own` from the parent, and gives each child the part for its subtree.
fn send_down(plan: &mut Schedule, own: Span, part: impl Fn(Range<usize>) -> Span) {
    let node = Node::of(plan);
    if let Some(parent) = node.parent {
        plan.receive(parent, own);
        plan.wait();
    }
    for child in node.children().rev() {
        plan.send(plan.after(child.start), part(child));
    }
    plan.wait();
}

/// With empty spans, this only tells the root that all have come.
pub fn tree_reduce(plan: &mut Schedule, input: Span, output: Span) {
    let node = Node::of(plan);
    let (mut own, theirs) = (input, plan.scratch(input.len()));
    let sum = node.parent.map_or(output, |_| plan.scratch(input.len()));
    for child in node.children() {
        plan.receive(plan.after(child.start), theirs);
        plan.wait();
        plan.combine((own, theirs), sum);
        own = sum;
    }
    match node.parent {
        Some(parent) => plan.send(parent, own),
        None => plan.copy(own, output),
    }
    plan.wait();
}

pub fn tree_scatter(plan: &mut Schedule, input: Span, output: Span) {
    let (node, len) = (Node::of(plan), output.len());
    let subtree = plan.scratch(node.weight * len);
    if node.parent.is_none() {
        plan.rotate(input, plan.place().root * len, subtree);
    }
    send_down(plan, subtree, |child| blocks(subtree, len, child));
    plan.copy(blocks(subtree, len, 0..1), output);
}

pub fn tree_gather(plan: &mut Schedule, input: Span, output: Span) {
    let (node, len, Place { size, root, .. }) = (Node::of(plan), input.len(), plan.place());
    let subtree = plan.scratch(node.weight * len);
    plan.copy(input, blocks(subtree, len, 0..1));
    for child in node.children() {
        plan.receive(plan.after(child.start), blocks(subtree, len, child));
    }
    plan.wait();
    match node.parent {
        Some(parent) => plan.send(parent, subtree),
        None => plan.rotate(subtree, (size - root) * len, output),
    }
    plan.wait();
}

/// The root sends each other member its block of `whole`, which that receives into `own`.
pub fn direct_scatter(plan: &mut Schedule, whole: Span, own: Span) {
    let Place { size, rank, root } = plan.place();
    if rank == root {
        for distance in 1..size {
            let member = plan.after(distance);
            plan.send(member, plan.block(whole, member));
        }
    } else {
        plan.receive(root, own);
    }
    plan.wait();
}

/// The reverse.
pub fn direct_gather(plan: &mut Schedule, own: Span, whole: Span) {
    let Place { size, rank, root } = plan.place();
    if rank == root {
        for distance in 1..size {
            let member = plan.after(distance);
            plan.receive(member, plan.block(whole, member));
        }
    } else {
        plan.send(root, own);
    }
    plan.wait();
}
