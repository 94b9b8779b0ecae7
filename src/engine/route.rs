//! How to reach a peer: at its address, and over the pairs of cards that the two sides have.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::endpoint::{Card, Options};
use super::reactor::Reactor;
use crate::addr::link_of;
use crate::net::Stream;

#[derive(Clone)]
pub struct Route {
    pub from: Option<SocketAddr>,
    pub to: SocketAddr,
    pub options: Options,
    pub reach: Reach,
    /// If both sides have several cards, one for each of the peer's. The first leads to `to`.
    pub rails: Option<Arc<Vec<Rail>>>,
}

/// What is known about dialling a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Whoever answers at its address is the peer, or its successor.
    Sure,
    /// Its address may be a private one that is another host's here.
    Unsure,
    /// It has asked not to be dialled.
    Never,
}

/// One of our cards and one of the peer's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rail {
    from: SocketAddr,
    to: SocketAddr,
}

impl Route {
    /// It goes `from` there, unless only another of the endpoint's cards is in the peer's subnet.
    pub fn new(from: Option<SocketAddr>, to: SocketAddr, options: Options, reach: Reach) -> Self {
        let from = from.map(|from| match &options.cards {
            Some(cards) => pair(cards, from.ip(), (to, &[]))[0].from,
            None => from,
        });
        Self {
            from,
            to,
            options,
            reach,
            rails: None,
        }
    }

    /// The peer also listens at `further` addresses, and has met us at our `local` one.
    pub fn pair(&mut self, local: IpAddr, further: &[SocketAddr]) {
        if let Some(cards) = self.options.cards.as_ref().filter(|_| !further.is_empty()) {
            self.rails = Some(pair(cards, local, (self.to, further)).into());
        }
    }

    /// Whether the peer is on this host, as far as its address and our `local` one show.
    pub fn is_local(&self, local: IpAddr) -> bool {
        let (ip, mut cards) = (self.to.ip().to_canonical(), self.options.cards());
        ip.is_loopback() || ip == local.to_canonical() || cards.any(|card| card.name.ip() == ip)
    }

    pub fn rails(&self) -> u8 {
        self.rails.as_ref().map_or(1, |rails| rails.len() as u8)
    }

    /// The addresses at the ends of a `rail`.
    pub fn ends(&self, rail: u8) -> (Option<SocketAddr>, SocketAddr) {
        match (self.rails.as_ref()).and_then(|rails| rails.get(usize::from(rail))) {
            Some(further) if rail > 0 => (Some(further.from), further.to),
            _ => (self.from, self.to),
        }
    }

    pub fn dial(&self, rail: u8, reactor: &Reactor) -> io::Result<Box<dyn Stream>> {
        let (from, to) = self.ends(rail);
        match self.reach {
            Reach::Never => Err(io::Error::from_raw_os_error(libc::ECONNREFUSED)),
            _ => (reactor.net()).dial(from, to, self.options.tuning.dscp),
        }
    }
}

/// Gives each of the peer's cards ours in the same subnet, or else ours at the same place in the
/// list. On both sides, that begins with the card of the first connection.
fn pair(cards: &[Card], local: IpAddr, (first, further): (SocketAddr, &[SocketAddr])) -> Vec<Rail> {
    let mut cards = Vec::from_iter(cards);
    cards.sort_by_key(|card| card.name.ip() != local.to_canonical());
    let rail = |(index, &(mut to)): (usize, &SocketAddr)| {
        let mut in_turn = cards.iter().cycle().skip(index).take(cards.len());
        let neighbour = in_turn.find(|card| card.subnet.contains(&to.ip()));
        let mut from = neighbour.unwrap_or(&cards[index % cards.len()]).name;
        from.set_port(0);
        if let (Some(_), Some(link), SocketAddr::V6(to)) = (link_of(to), link_of(from), &mut to) {
            to.set_scope_id(link);
        }
        Rail { from, to }
    };
    let theirs = [&first].into_iter().chain(further);
    theirs.enumerate().map(rail).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Our address on each rail.
    fn sources(own: &[&str], local: usize, theirs: &[&str]) -> Vec<String> {
        let card = |text: &&str| {
            let subnet: ipnet::IpNet = text.parse().unwrap();
            let name = (subnet.addr(), 7).into();
            Card { name, subnet }
        };
        let cards = Vec::from_iter(own.iter().map(card));
        let theirs = Vec::from_iter(
            theirs
                .iter()
                .map(|ip| SocketAddr::new(ip.parse().unwrap(), 9)),
        );
        let rails = pair(&cards, cards[local].name.ip(), (theirs[0], &theirs[1..]));
        assert_eq!(Vec::from_iter(rails.iter().map(|rail| rail.to)), theirs);
        rails.iter().map(|rail| rail.from.to_string()).collect()
    }

    #[test]
    fn cards_pair_by_subnet_and_otherwise_by_order() {
        let (own, [a, b]) = (["10.0.0.1/24", "10.1.0.1/24"], ["10.0.0.1:0", "10.1.0.1:0"]);
        assert_eq!(sources(&own, 0, &["10.0.0.2", "10.1.0.2"]), [a, b]);
        assert_eq!(sources(&own, 0, &["10.1.0.2", "10.0.0.2"]), [b, a]);
        assert_eq!(sources(&own, 1, &["10.8.0.2", "10.9.0.2"]), [b, a]);
        assert_eq!(
            sources(&own, 0, &["10.7.0.2", "10.8.0.2", "10.9.0.2"]),
            [a, b, a]
        );
        let shared = ["10.0.0.1/8", "10.1.0.1/8"];
        assert_eq!(sources(&shared, 0, &["10.1.0.2", "10.0.0.2"]), [a, b]);
    }
}
