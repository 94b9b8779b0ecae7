//! Drives associations over connections: sockets, listeners, timers and the coalescing of writes.
//!
//! An [`Engine`] works on any [`crate::net::Net`], and has neither a lock nor a thread.

mod acceptor;
mod burst;
mod carrier;
mod cm;
mod coalescer;
mod collectives;
mod connection;
mod contest;
mod deferrals;
mod dialer;
mod endpoint;
mod endpoints;
#[expect(clippy::module_inception, reason = "the file is named after its type")]
mod engine;
mod history;
mod join;
mod keys;
mod lanes;
mod ledger;
mod link;
mod listeners;
mod log;
mod loss;
mod pace;
mod peer;
mod peer_table;
mod peers;
mod predictor;
mod ramp;
mod rdm;
mod reactor;
mod reclaimer;
mod recorder;
mod report;
mod request;
mod resources;
mod route;
mod session;
mod stall;
mod striping;
mod suspicion;
mod timer;
mod trust;

#[cfg(feature = "simulation")]
pub use self::carrier::Carrier;
pub use self::coalescer::Leeway;
pub use self::collectives::{Member, Membership};
pub use self::endpoint::{Card, CmEvent, EndpointBindings, Observer, Options, RxContext};
pub use self::endpoints::GroupId;
pub use self::engine::Engine;
pub use self::keys::ListenerKey;
pub use self::ledger::Ledger;
pub use self::reactor::Readiness;
pub use self::report::{EndpointReport, PeerReport, PeerState};
pub use self::request::ConnRequest;
