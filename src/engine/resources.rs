//! The parts of an engine that a peer needs while it works.

use std::sync::Arc;

use super::endpoint::CmEvent;
use super::endpoints::Endpoints;
use super::reactor::Reactor;
use super::reclaimer::Reclaimer;
use super::request::ConnRequest;
use crate::addr::Addr;
use crate::error::Errno;
use crate::proto::{AssociationKey, EndpointKey, Pools};
use crate::settings::Settings;

pub struct Resources {
    pub settings: Arc<Settings>,
    pub reactor: Reactor,
    pub pools: Pools,
    pub reclaimer: Reclaimer,
    pub endpoints: Endpoints,
    /// The buffer for the frames behind the payload that is being read. It is made on first use.
    pub read_ahead: Vec<u8>,
    pub tasks: Vec<Task>,
    /// The RDM endpoints that have peers which the address vector may come to know by another name.
    pub unsettled: Vec<EndpointKey>,
    /// The serial of the last handshake message that has one.
    pub serial: u64,
    /// Each further connection of a session has a clone, so this counts them.
    pub lanes: Arc<()>,
}

/// Work for an RDM endpoint that concerns more than the one peer at hand.
pub enum Task {
    /// Give a request its verdict.
    Answer(EndpointKey, ConnRequest),
    /// Replace a peer that has forgotten its session.
    Succeed(AssociationKey),
    /// A peer that we have dialled has said who it is. Find it among those that have dialled us.
    Recognise(AssociationKey),
    /// An association with this address has been lost, and receives should fail with it.
    Mourn(EndpointKey, Addr, Errno),
}

impl Resources {
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// A MSG endpoint has lost its connection, or has failed to get one.
    pub fn disconnect(&mut self, key: EndpointKey, event: CmEvent<'_>) {
        let (queue, matcher) = (
            self.endpoints[key].bindings().rx[0].queue,
            &mut self.pools.rx.matcher,
        );
        if !matcher.queue(queue).options().shared {
            matcher.disconnect(queue, &mut self.endpoints);
        }
        self.endpoints[key].notify(event);
    }
}
