//! The cards that an endpoint stripes over, if `FI_TCP_IFACE` lists several by name.

use std::net::SocketAddr;

use super::selection::Selection;
use super::survey::{DOWN, Interface, survey};
use crate::addr::link_of;

/// One address for each card, for an endpoint that listens at `name`. There are none unless that is
/// a wildcard or on one of at least two. A card that is down counts, since it may come back.
pub fn cards(text: Option<&str>, name: SocketAddr) -> Vec<Interface> {
    let selection = Selection::parse(text.unwrap_or_default()).unwrap_or_default();
    let names = selection.names();
    if names.len() < 2 {
        return Vec::new();
    }
    let survey = survey(&selection);
    let down = survey.withheld.into_iter().filter(|&(_, why)| why == DOWN);
    let mut all = survey.offered;
    all.extend(down.map(|(own, _)| own));
    all.retain(|own| {
        let kind = |addr: SocketAddr| (addr.is_ipv4(), link_of(addr).is_some());
        kind(own.addr) == kind(name) && !own.addr.ip().is_loopback()
    });
    all.sort_by_key(|own| own.addr.ip() != name.ip());
    let take = |wanted: &&str| {
        let index = all.iter().position(|own| own.name == *wanted)?;
        let card = all.remove(index);
        all.retain(|own| own.name != card.name);
        Some(card)
    };
    let cards = Vec::from_iter(names.iter().filter_map(take));
    let is_on_one =
        name.ip().is_unspecified() || cards.iter().any(|own| own.addr.ip() == name.ip());
    match cards.len() > 1 && is_on_one {
        true => cards,
        false => Vec::new(),
    }
}
