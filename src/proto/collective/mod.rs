//! Collective operations, as tagged messages between the members of a group.
//!
//! A [`Call`] becomes a [`Plan`] for one member, and its [`Group`] runs the plans one after another.

mod call;
mod exchange;
mod group;
mod plan;
mod planner;
mod rooted;
mod schedule;

pub use call::{Call, Collective, Place};
pub use group::{Finished, Group, Members, Task, join_tag};
pub use planner::plan;

/// The receive context that their messages go to.
pub const COLLECTIVE_CONTEXT: u8 = u8::MAX;
