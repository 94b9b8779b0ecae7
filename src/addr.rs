//! Peer identities, and the text form of socket addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use crate::sys::{FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IN6};

/// Who a peer is. Every spelling of one listener gives the same value, and the order (address
/// bytes, then port) is the one that settles crossed connections. A link-local address on another
/// link is another peer.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Addr {
    // Every directed receive copies and compares one, which is slow with an `IpAddr`.
    is_ipv6: bool,
    high: u64,
    low: u64,
    port: u16,
    /// Our number for the link of a link-local IPv6 address, else 0. The peer has another number,
    /// so this must come last in the order.
    link: u32,
}

const _: () = assert!(size_of::<Addr>() == 24);

impl Addr {
    pub fn ip(self) -> IpAddr {
        match self.is_ipv6 {
            true => Ipv6Addr::from(u128::from(self.high) << 64 | u128::from(self.low)).into(),
            false => Ipv4Addr::from(self.low as u32).into(),
        }
    }

    /// The address as IPv6, into which IPv4 is mapped.
    pub fn octets(self) -> [u8; 16] {
        match self.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        }
    }

    pub fn port(self) -> u16 {
        self.port
    }
}

impl From<SocketAddr> for Addr {
    #[inline(always)]
    fn from(addr: SocketAddr) -> Self {
        // Dialling the unspecified address reaches loopback.
        let (is_ipv6, bits) = match addr.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (false, Ipv4Addr::LOCALHOST.to_bits().into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (true, Ipv6Addr::LOCALHOST.to_bits()),
            IpAddr::V4(ip) => (false, ip.to_bits().into()),
            IpAddr::V6(ip) => (true, ip.to_bits()),
        };
        Self {
            is_ipv6,
            high: (bits >> 64) as u64,
            low: bits as u64,
            port: addr.port(),
            link: link_of(addr).unwrap_or(0),
        }
    }
}

impl From<Addr> for SocketAddr {
    #[inline(always)]
    fn from(addr: Addr) -> Self {
        match addr.ip() {
            IpAddr::V4(ip) => (ip, addr.port).into(),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, addr.port, 0, addr.link).into(),
        }
    }
}

impl fmt::Debug for Addr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Addr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        SocketAddr::from(*self).fmt(f)
    }
}

/// The scope of a link-local IPv6 address, which is 0 if it is missing.
#[inline(always)]
pub fn link_of(addr: SocketAddr) -> Option<u32> {
    match addr {
        SocketAddr::V6(addr) if addr.ip().is_unicast_link_local() => Some(addr.scope_id()),
        _ => None,
    }
}

/// `FI_SOCKADDR_IN` or `FI_SOCKADDR_IN6`.
pub fn format_of(addr: SocketAddr) -> u32 {
    match addr {
        SocketAddr::V4(_) => FI_SOCKADDR_IN,
        SocketAddr::V6(_) => FI_SOCKADDR_IN6,
    }
}

/// Any address and port, in the family of `addr`.
pub fn wildcard_for(addr: SocketAddr) -> SocketAddr {
    match addr {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }
}

/// Whether `addr` can be written in the address format `format`.
pub fn fits(addr: SocketAddr, format: u32) -> bool {
    !matches!(format, FI_SOCKADDR_IN | FI_SOCKADDR_IN6) || format == format_of(addr)
}

/// libfabric's text form, as `fi_av_straddr` gives it.
pub fn to_string(addr: SocketAddr) -> String {
    let scheme = if addr.is_ipv4() { "in" } else { "in6" };
    format!(
        "fi_sockaddr_{scheme}://{}",
        SocketAddr::new(addr.ip(), addr.port())
    )
}

/// The parts of `format://node:service/more?options` that name a socket.
#[derive(Debug, PartialEq)]
pub struct Url<'a> {
    pub format: u32,
    pub node: Option<&'a str>,
    pub service: Option<&'a str>,
}

impl<'a> Url<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://")?;
        let format = match scheme.to_ascii_lowercase().as_str() {
            "fi_sockaddr" | "fi_sockaddr_ip" => FI_SOCKADDR,
            "fi_sockaddr_in" => FI_SOCKADDR_IN,
            "fi_sockaddr_in6" => FI_SOCKADDR_IN6,
            _ => return None,
        };
        let socket = rest.split(['/', '?']).next()?;
        let (node, service) = match socket.strip_prefix('[') {
            Some(rest) => match rest.split_once(']')? {
                (node, "") => (node, ""),
                (node, rest) => (node, rest.strip_prefix(':')?),
            },
            None => socket.split_once(':').unwrap_or((socket, "")),
        };
        let given = |part: &'a str| (!part.is_empty()).then_some(part);
        Some(Self {
            format,
            node: given(node),
            service: given(service),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn socket(text: &str) -> SocketAddr {
        text.parse().unwrap()
    }

    fn addr(text: &str) -> Addr {
        socket(text).into()
    }

    #[test]
    fn spellings_of_one_listener_are_equal() {
        assert_eq!(addr("[::ffff:10.0.0.1]:7"), addr("10.0.0.1:7"));
        assert_eq!(addr("0.0.0.0:7"), addr("127.0.0.1:7"));
        assert_eq!(addr("[::]:7"), addr("[::1]:7"));
        assert_eq!(addr("[fd00::1%2]:7"), addr("[fd00::1]:7"));
    }

    #[test]
    fn a_link_local_address_keeps_its_link_which_counts_last() {
        let text = "[fe80::1%2]:7";
        assert_eq!(SocketAddr::from(addr(text)), socket(text));
        assert_ne!(addr(text), addr("[fe80::1%3]:7"));
        assert!(addr("[fe80::1%2]:8") > addr("[fe80::1%3]:7"));
    }

    #[test]
    fn order_is_address_then_port_in_network_order() {
        assert!(addr("10.0.0.2:1") > addr("10.0.0.1:9"));
        assert!(addr("10.0.1.0:1") > addr("10.0.0.255:1"));
        assert!(addr("10.0.0.1:256") > addr("10.0.0.1:255"));
    }

    #[test]
    fn urls_give_their_parts() {
        let parts = |text| Url::parse(text).map(|url| (url.format, url.node, url.service));
        let (v4, v6) = (
            to_string(socket("10.1.2.3:7")),
            to_string(socket("[fe80::6:12]:7")),
        );
        assert_eq!(
            (&*v4, &*v6),
            (
                "fi_sockaddr_in://10.1.2.3:7",
                "fi_sockaddr_in6://[fe80::6:12]:7"
            )
        );
        assert_eq!(
            parts(&v4),
            Some((FI_SOCKADDR_IN, Some("10.1.2.3"), Some("7")))
        );
        assert_eq!(
            parts(&v6),
            Some((FI_SOCKADDR_IN6, Some("fe80::6:12"), Some("7")))
        );
        assert_eq!(
            parts("fi_sockaddr://10.1.2.3:7?qos=3"),
            Some((FI_SOCKADDR, Some("10.1.2.3"), Some("7")))
        );
        assert_eq!(
            parts("fi_sockaddr_in6://:7"),
            Some((FI_SOCKADDR_IN6, None, Some("7")))
        );
        assert_eq!(parts("10.1.2.3:7"), None);
    }
}
