//! What one member does in one collective operation.

use crate::mem::Span;
use crate::mem::atomic::Atomic;

/// The messages between two members match in the order of their steps.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Send(u32, Span),
    Receive(u32, Span),
    /// Until all sends and receives so far have completed.
    Wait,
    Copy {
        from: Span,
        to: Span,
    },
    Zero(Span),
    Combine {
        atomic: Atomic,
        left: Span,
        right: Span,
        to: Span,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// The bytes of scratch that they use.
    pub scratch: usize,
    /// How many of the first steps cannot wait for earlier operations.
    pub immediate: usize,
}
