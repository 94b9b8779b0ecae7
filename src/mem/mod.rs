//! Memory that the application owns, buffers of our own, and arithmetic on them.

#![allow(unsafe_code)]

pub mod atomic;
mod buffer;
pub mod heap;
mod pool;
mod region;
mod vector;
mod workspace;

pub use buffer::{IOV_LIMIT, Sink, Source};
pub use pool::Pool;
pub use region::Memory;
pub use vector::{Gather, Scatter, Target};
pub use workspace::{Buffer, Operands, Span, Workspace};
