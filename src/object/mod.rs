//! The objects that an application opens.
//!
//! Each lives in an `Arc`. Its handle owns one reference, and so does every child and every object
//! that is bound to it. An object is therefore in use exactly while it has several references, and
//! dropping the last one closes it. Engines and queues hold none, which rules out cycles.
//! An endpoint is also in use while `Endpoint::has_dependents`.

mod av;
mod av_set;
mod census;
mod cntr;
mod cq;
mod dense_map;
mod domain;
mod endpoint;
mod eq;
mod event;
mod fabric;
mod group;
mod mc;
mod mr;
mod pep;
mod placement;
mod poll_set;
mod request;
mod stx;
mod trigger;
mod wait;
mod weak_list;

pub use av::Av;
pub use av_set::{AvSet, Selection};
pub use cntr::Cntr;
pub use cq::Cq;
pub use domain::Domain;
pub use endpoint::{Direction, Endpoint, Resource};
pub use eq::Eq;
pub use event::{Event, RequestInfo};
pub use fabric::Fabric;
pub use mc::Mc;
pub use mr::Mr;
pub use pep::Pep;
pub use poll_set::{PollMember, PollSet};
pub use stx::Stx;
pub use trigger::Trigger;
pub use wait::{WaitAttr, WaitObject, WaitSet};
