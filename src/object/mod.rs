//! The objects that an application opens.
//!
//! Each lives in an `Arc`. Its handle owns one reference, and every child or object that is bound to
//! it owns another. So it is in use exactly while it has more than one, and dropping the last closes
//! it. Engines and queues hold none of these references, which rules out cycles.

mod av;
mod cntr;
mod cq;
mod domain;
mod endpoint;
mod eq;
mod fabric;
mod lane;
mod mr;
mod pep;
mod request;
mod set;
mod wait;

pub use av::Av;
pub use cntr::Cntr;
pub use cq::Cq;
pub use domain::{Domain, Stx};
pub use endpoint::{Endpoint, Gate, Resource};
pub use eq::{Eq, Event, RequestInfo};
pub use fabric::Fabric;
pub use mr::Mr;
pub use pep::Pep;
pub use set::{Member, PollSet, WaitSet};
pub use wait::{Wait, WaitAttr};
