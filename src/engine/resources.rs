//! The parts of an engine that a peer needs while it works.

use std::sync::Arc;

use super::connection::ConnRequest;
use super::endpoint::CmEvent;
use super::endpoints::Endpoints;
use super::reactor::Reactor;
use crate::proto::{EndpointKey, Pools};
use crate::settings::Settings;

pub struct Resources {
    pub settings: Arc<Settings>,
    pub reactor: Reactor,
    pub pools: Pools,
    pub endpoints: Endpoints,
    /// The buffer for the frames behind the payload that is being read. It is made on first use.
    pub read_ahead: Vec<u8>,
    /// Requests to RDM endpoints that wait for their verdict.
    pub conn_requests: Vec<(EndpointKey, ConnRequest)>,
}

impl Resources {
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
