//! What an RDM endpoint does with a request under a name for which it has an association already.

use std::net::IpAddr;

use super::naming::Names;
use crate::addr::Addr;
use crate::wire::session::{Introduction, Token};

/// How far the association has got.
#[derive(Clone, Copy, Debug)]
pub enum Existing<'a> {
    /// It dials, and no request of ours has been sent.
    Connecting,
    /// Our request has been sent and not answered, so the two have crossed.
    Handshaking,
    /// With the peer's incarnation, or 0 if that is unknown.
    Established(u32),
    /// With the peer's incarnation, its introduction and the host that its packets come from.
    Introduced(u32, &'a Introduction, IpAddr),
}

/// Who asks.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub names: Names,
    pub incarnation: u32,
    /// Its introduction, and our own id.
    pub introduced: Option<(&'a Introduction, Token)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The association gives up dialling, and goes on over the peer's connection.
    Adopt,
    /// The peer has restarted or given up. A new association takes the place of the old one.
    Replace,
    /// A second association carries the peer's operations only.
    InboundOnly,
    Reject,
    /// Two endpoints claim the name. It stays with the first if that is still there.
    Contest,
    /// The name is another endpoint's.
    Taken,
}

/// Both sides come to the same verdict: of crossed connections, that from the higher id survives,
/// or without ids that from the higher address.
///
/// The request has come to our address `own`. A wildcard listener has several addresses, which the
/// peer takes for different peers: `is_alias` means that the existing association uses another one.
pub fn arbitrate(existing: Existing<'_>, claim: Claim<'_>, own: Addr, is_alias: bool) -> Verdict {
    let Claim { names, .. } = claim;
    let is_higher = claim
        .introduced
        .map_or(names.observed > own, |(theirs, id)| theirs.id > id);
    match (existing, claim.introduced) {
        (Existing::Connecting, _) => Verdict::Adopt,
        (Existing::Handshaking, _) if is_alias => Verdict::InboundOnly,
        (Existing::Handshaking, _) if is_higher => Verdict::Adopt,
        (Existing::Handshaking, _) => Verdict::Reject,
        (Existing::Introduced(_, known, host), Some((theirs, _))) => {
            between_introduced((known, host), (theirs, names))
        }
        (Existing::Established(_), Some(_)) if !names.is_direct() => Verdict::Contest,
        (Existing::Established(known) | Existing::Introduced(known, ..), _) => match is_alias {
            _ if known != claim.incarnation && known != 0 => Verdict::Replace,
            true => Verdict::InboundOnly,
            false => Verdict::Reject,
        },
    }
}

/// Only the ticket, or packets from the name itself, can end the `known` peer's association at once.
fn between_introduced(
    (known, host): (&Introduction, IpAddr),
    (theirs, names): (&Introduction, Names),
) -> Verdict {
    let is_same = known.id == theirs.id;
    if is_same && theirs.serial <= known.serial {
        // It has crossed ours, and its sender has dropped it since.
        Verdict::Reject
    } else if is_same && known.ticket == theirs.ticket && known.ticket != Token::default() {
        Verdict::Replace
    } else if is_same && (names.is_direct() || names.source.ip() == host) {
        // It knows us by two addresses.
        Verdict::InboundOnly
    } else if names.is_direct() {
        Verdict::Replace
    } else if known.name == theirs.name {
        Verdict::Contest
    } else {
        Verdict::Taken
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;

    fn introduction(id: Token, name: SocketAddr) -> Introduction {
        Introduction {
            id,
            name,
            ticket: id,
            secret: id,
            serial: 1,
            previous: Default::default(),
        }
    }

    fn claim<'a>(
        (name, source): (SocketAddr, SocketAddr),
        introduced: Option<(&'a Introduction, Token)>,
    ) -> Claim<'a> {
        Claim {
            names: Names::new(name, source, None),
            incarnation: 1,
            introduced,
        }
    }

    proptest::proptest! {
        #[test]
        fn exactly_one_of_two_crossed_connections_survives(a: ([u8; 4], u16), b: ([u8; 4], u16)) {
            let [a, b] = [a, b].map(SocketAddr::from);
            proptest::prop_assume!(Addr::from(a) != Addr::from(b));
            let at = |own: SocketAddr, peer| {
                arbitrate(Existing::Handshaking, claim((peer, peer), None), own.into(), false)
            };
            let verdicts = [at(a, b), at(b, a)];
            assert!(verdicts.contains(&Verdict::Adopt) && verdicts.contains(&Verdict::Reject));
        }

        #[test]
        fn with_ids_it_does_whatever_each_side_sees(ids: [Token; 2], seen: [([u8; 4], u16); 4]) {
            let seen = seen.map(SocketAddr::from);
            let verdicts = [0, 1].map(|side| {
                let theirs = introduction(ids[1 - side], seen[1 - side]);
                let claim = claim((theirs.name, seen[2 + side]), Some((&theirs, ids[side])));
                arbitrate(Existing::Handshaking, claim, seen[side].into(), false)
            });
            assert!(verdicts.contains(&Verdict::Adopt) && verdicts.contains(&Verdict::Reject));
        }

        #[test]
        fn an_id_and_a_name_displace_nobody(id: Token, ticket: Token, serial in 2..u64::MAX, host in 2..4u8, withheld: bool) {
            let [name, source] = [1, host].map(|host| SocketAddr::from(([10, 0, 0, host], 7)));
            let (own, ticket) = if withheld { Default::default() } else { (id, ticket) };
            let known = Introduction { ticket: own, ..introduction(id, name) };
            let theirs = Introduction { ticket, serial, ..known };
            let existing = Existing::Introduced(1, &known, [10, 0, 0, 2].into());
            let verdict = arbitrate(existing, claim((name, source), Some((&theirs, ticket))), name.into(), false);
            assert!(matches!(verdict, Verdict::Contest | Verdict::InboundOnly));
        }
    }
}
