//! What the application hears when a peer is lost, beyond the failure of what was under way.

use super::endpoints::GroupEvent;
use super::history::Ending;
use super::link::Link;
use super::log;
use super::resources::Resources;
use crate::addr::Addr;
use crate::error::Errno;
use crate::proto::{Association, ContextId, EndpointKey, Fault};
use crate::sys::FI_TRANSMIT;
use crate::wire::session::Previous;

/// Nothing more will be sent, because of `fault`. Reports completed operations that the peer lacks.
///
/// If it has ended the stream itself, it has no use for them. Only a later association with the same
/// address would make that a gap.
pub fn account(association: &Association, link: &mut Link, fault: Fault, res: &mut Resources) {
    let (sender, peer) = (association.sender(), association.receiver().peer());
    let needed = sender.unanswered_end();
    if needed == 0 || link.identity().is_none() {
        return;
    }
    // The peer's host acknowledges a record that its process then refuses.
    let is_missing = link.acked(sender.log().written()) < needed || fault == Fault::CorruptAtPeer;
    let is_orderly = matches!(fault, Fault::Closed | Fault::Failed(Errno::PIPE));
    if is_missing && !is_orderly {
        link.session_mut()
            .into_iter()
            .for_each(|session| session.set_reported());
        return report(association, sender.last_context(), fault, res);
    }
    let is_in_doubt = match association.receiver().is_extended() {
        // It reads on after it has ended its own direction, unless it has reset ours.
        true => is_missing && fault != Fault::Closed && link.session().is_none(),
        // The C provider drops what it has not received when its connection is reset.
        false => is_missing || fault.is_reset(),
    };
    if let Some(endpoint) = sender.endpoint().filter(|_| is_in_doubt)
        && let Some(table) = res.endpoints[endpoint].table()
    {
        let ending = Ending {
            previous: Previous::default(),
            needed,
            context: sender.last_context(),
        };
        table.add_ending(peer, ending);
    }
}

/// A session ends, with so many bytes `received`. The next with the same peer compares what each side has got.
pub fn remember(association: &Association, (link, received): (&Link, u64), res: &mut Resources) {
    let (sender, peer) = (association.sender(), association.receiver().peer());
    if let Some(session) = link.session().filter(|session| session.peer().is_some())
        && let Some(table) = sender.endpoint().and_then(|key| res.endpoints[key].table())
        && table.active(peer).is_none()
    {
        let ending = Ending {
            previous: Previous {
                tag: session.key().tag(),
                received,
            },
            needed: match session.has_reported() {
                true => 0,
                false => sender.unanswered_end(),
            },
            context: sender.last_context(),
        };
        table.add_ending(peer, ending);
    }
}

/// An association opens with a peer that has said this about the `previous` one.
pub fn find_gap(association: &Association, previous: Previous, res: &mut Resources) {
    let endpoint = association.sender().endpoint();
    if let Some(table) = endpoint.and_then(|key| res.endpoints[key].table())
        && let Some(context) = (table.history()).find_gap(association.receiver().peer(), previous)
    {
        report(association, context, Fault::Unresumed, res);
    }
}

fn report(association: &Association, index: u8, fault: Fault, res: &mut Resources) {
    log::gap(association.receiver().peer(), fault);
    let error = match fault.is_silence() {
        true => Errno::HOSTUNREACH,
        false => fault.errno(),
    };
    if let Some(endpoint) = association.sender().endpoint() {
        (res.endpoints).report_late(ContextId { endpoint, index }, FI_TRANSMIT, error);
    }
}

/// Whether anything at the endpoint wants to hear that a peer has gone.
pub fn is_mourned(endpoint: EndpointKey, res: &Resources) -> bool {
    res.settings.fail_on_peer_loss || res.endpoints.collective_queue(endpoint).is_some()
}

/// Fails the receives that are directed at `peer`: those of collectives, and the application's if
/// `FI_TCP_FAIL_ON_PEER_LOSS` asks for that.
pub fn fail_receives((endpoint, peer): (EndpointKey, Addr), error: Errno, res: &mut Resources) {
    if res.endpoints.collective_queue(endpoint).is_some() {
        (res.endpoints).push_group_event(GroupEvent::Lost(endpoint, peer, error));
    }
    if res.settings.fail_on_peer_loss {
        let contexts = res.endpoints[endpoint].bindings().rx.iter();
        for queue in contexts.map(|rx| rx.queue).collect::<Vec<_>>() {
            (res.pools.rx.matcher).fail_directed((queue, peer), error, &mut res.endpoints);
        }
    }
}
