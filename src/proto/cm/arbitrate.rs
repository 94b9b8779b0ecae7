//! What an RDM endpoint does with a request from a peer with which it has an association already.

use crate::addr::Addr;

/// How far the association has got.
#[derive(Clone, Copy, Debug)]
pub enum Existing {
    /// It dials, and no request of ours has been sent.
    Connecting,
    /// Our request has been sent, so the two have crossed.
    Handshaking,
    /// With the peer's incarnation, or 0 if that is unknown.
    Established(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The association gives up dialling, and goes on over the peer's connection.
    Adopt,
    /// The peer has restarted. A new association takes the place of the old one.
    Replace,
    /// A second association carries the peer's operations only.
    InboundOnly,
    Reject,
}

/// Both sides come to the same verdict: of crossed connections, the higher address's survives.
///
/// The request has come from `peer`, in its `incarnation`, to our address `own`. A wildcard
/// listener has several addresses, which the peer takes for different peers: `is_alias` means that
/// the existing association uses another one.
pub fn arbitrate(
    existing: Existing,
    (peer, incarnation): (Addr, u32),
    own: Addr,
    is_alias: bool,
) -> Verdict {
    match existing {
        Existing::Connecting => Verdict::Adopt,
        Existing::Established(known) if known != incarnation && known != 0 => Verdict::Replace,
        _ if is_alias => Verdict::InboundOnly,
        Existing::Handshaking if peer > own => Verdict::Adopt,
        _ => Verdict::Reject,
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;

    proptest::proptest! {
        #[test]
        fn exactly_one_of_two_crossed_connections_survives(a: ([u8; 4], u16), b: ([u8; 4], u16)) {
            let [a, b] = [a, b].map(|addr| Addr::from(SocketAddr::from(addr)));
            proptest::prop_assume!(a != b);
            let at = |own, peer| arbitrate(Existing::Handshaking, (peer, 1), own, false);
            assert_eq!((at(a.min(b), a.max(b)), at(a.max(b), a.min(b))), (Verdict::Adopt, Verdict::Reject));
        }
    }
}
