//! The address by which an RDM endpoint knows a peer that has dialled it.
//!
//! Behind NAT a peer has two: the one that it *claims*, and the source of its packets with the port
//! that it listens on, which is *observed*. An application may have been told either.

use std::net::{IpAddr, SocketAddr};

use crate::addr::Addr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Names {
    pub claimed: Addr,
    pub observed: Addr,
    /// The source of the connection, which no other live peer has.
    pub source: Addr,
}

impl Names {
    /// For a peer that says that it listens at `claim`. A claim that cannot be true for us, such as
    /// our `own` name or a loopback address on another host, gives way to what is observed.
    pub fn new(claim: SocketAddr, source: SocketAddr, own: Option<Addr>) -> Self {
        let mut observed = source;
        observed.set_port(claim.port());
        let is_true = match claim.ip() {
            ip if ip.is_unspecified() || ip.is_multicast() => false,
            ip if ip.is_loopback() => source.ip().to_canonical().is_loopback(),
            // Only the connection can tell on which link it is.
            IpAddr::V6(ip) if ip.is_unicast_link_local() => false,
            _ => true,
        };
        let claimed = Some(claim.into()).filter(|&claim| is_true && Some(claim) != own);
        Self {
            claimed: claimed.unwrap_or(observed.into()),
            observed: observed.into(),
            source: source.into(),
        }
    }

    /// Whether the packets come from the address that is claimed.
    pub fn is_direct(&self) -> bool {
        self.claimed == self.observed
    }

    /// The names to try, best first. Many peers can share the observed one, so it is used only if
    /// the application `knows` it.
    pub fn candidates(&self, knows: impl Fn(Addr) -> bool) -> [Option<Addr>; 3] {
        let (claimed, source) = (Some(self.claimed), Some(self.source));
        if self.is_direct() || !knows(self.observed) {
            [claimed, source, None]
        } else if knows(self.claimed) {
            [claimed, Some(self.observed), source]
        } else {
            [Some(self.observed), claimed, source]
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best(claim: &str, source: &str, known: &[&str]) -> String {
        let own = "172.17.0.2:7".parse::<SocketAddr>().unwrap().into();
        let names = Names::new(claim.parse().unwrap(), source.parse().unwrap(), Some(own));
        let [best, ..] = names.candidates(|addr| known.contains(&&*addr.to_string()));
        best.unwrap().to_string()
    }

    #[test]
    fn a_peer_has_the_name_that_the_application_knows() {
        let (private, public, source) = ("10.0.0.2:7", "203.0.113.2:7", "203.0.113.2:40000");
        assert_eq!(best(private, source, &[]), private);
        assert_eq!(best(private, source, &[private]), private);
        assert_eq!(best(private, source, &[public]), public);
        assert_eq!(best(private, source, &[public, private]), private);
    }

    #[test]
    fn a_claim_that_cannot_be_true_is_ignored() {
        for claim in ["127.0.0.1:7", "0.0.0.0:7", "172.17.0.2:7", "[fe80::1]:7"] {
            assert_eq!(best(claim, "10.0.0.9:40000", &[claim]), "10.0.0.9:7");
        }
    }
}
