//! Peer identities, and the byte and text forms of socket addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use arrayvec::ArrayVec;

use crate::error::{Errno, Result};
use crate::sys::{FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IN6};

const SOCKADDR_IN_LEN: usize = size_of::<libc::sockaddr_in>();
const SOCKADDR_IN6_LEN: usize = size_of::<libc::sockaddr_in6>();

/// Who a peer is. Every spelling of one listener gives the same value, and the order (address
/// bytes, then port) is the one that settles crossed connections.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Addr {
    // Every directed receive copies and compares one, which is slow with an `IpAddr`.
    is_ipv6: bool,
    high: u64,
    low: u64,
    port: u16,
}

impl Addr {
    pub fn ip(self) -> IpAddr {
        match self.is_ipv6 {
            true => Ipv6Addr::from(u128::from(self.high) << 64 | u128::from(self.low)).into(),
            false => Ipv4Addr::from(self.low as u32).into(),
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
        }
    }
}

impl From<Addr> for SocketAddr {
    #[inline(always)]
    fn from(addr: Addr) -> Self {
        Self::new(addr.ip(), addr.port)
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

/// The size of a socket address whose first two bytes hold `family`.
pub fn sockaddr_len(family: u16) -> Result<usize> {
    match i32::from(family) {
        libc::AF_INET => Ok(SOCKADDR_IN_LEN),
        libc::AF_INET6 => Ok(SOCKADDR_IN6_LEN),
        _ => Err(Errno::INVAL),
    }
}

/// The bytes of a `sockaddr_in` or `sockaddr_in6`.
pub fn to_sockaddr(addr: SocketAddr) -> ArrayVec<u8, 28> {
    let mut bytes = ArrayVec::new();
    let family = if addr.is_ipv4() {
        libc::AF_INET
    } else {
        libc::AF_INET6
    };
    bytes.extend((family as u16).to_ne_bytes());
    bytes.extend(addr.port().to_be_bytes());
    match addr {
        SocketAddr::V4(addr) => {
            bytes.extend(addr.ip().octets());
            bytes.extend([0; 8]);
        }
        SocketAddr::V6(addr) => {
            bytes.extend(addr.flowinfo().to_ne_bytes());
            bytes.extend(addr.ip().octets());
            bytes.extend(addr.scope_id().to_ne_bytes());
        }
    }
    bytes
}

/// Reads the `sockaddr_in` or `sockaddr_in6` at the start of `bytes`.
pub fn from_sockaddr(bytes: &[u8]) -> Result<SocketAddr> {
    fn at<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N]> {
        let field = bytes.get(offset..).and_then(<[u8]>::first_chunk);
        field.copied().ok_or(Errno::INVAL)
    }
    let port = u16::from_be_bytes(at(bytes, 2)?);
    match sockaddr_len(u16::from_ne_bytes(at(bytes, 0)?))? {
        len if bytes.len() < len => Err(Errno::INVAL),
        SOCKADDR_IN_LEN => Ok((at::<4>(bytes, 4)?, port).into()),
        _ => {
            let flow = u32::from_ne_bytes(at(bytes, 4)?);
            let scope = u32::from_ne_bytes(at(bytes, 24)?);
            Ok(SocketAddrV6::new(at::<16>(bytes, 8)?.into(), port, flow, scope).into())
        }
    }
}

/// libfabric's text form, as `fi_av_straddr` gives it.
pub fn to_string(addr: SocketAddr) -> String {
    let scheme = if addr.is_ipv4() { "in" } else { "in6" };
    format!(
        "fi_sockaddr_{scheme}://{}",
        SocketAddr::new(addr.ip(), addr.port())
    )
}

/// Reads libfabric's text form with a numeric host. `os::resolve` also takes names.
pub fn from_string(text: &str) -> Result<SocketAddr> {
    let url = Url::parse(text).ok_or(Errno::INVAL)?;
    let ip = match url.node {
        Some(node) => node.parse().map_err(|_| Errno::INVAL)?,
        None if url.format == FI_SOCKADDR_IN6 => IpAddr::from(Ipv6Addr::UNSPECIFIED),
        None => Ipv4Addr::UNSPECIFIED.into(),
    };
    let port = url.service.map_or(Ok(0), str::parse);
    let addr = SocketAddr::new(ip, port.map_err(|_| Errno::INVAL)?);
    fits(addr, url.format).then_some(addr).ok_or(Errno::INVAL)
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
        assert_eq!(addr("[fe80::1%2]:7"), addr("[fe80::1%3]:7"));
    }

    #[test]
    fn order_is_address_then_port_in_network_order() {
        assert!(addr("10.0.0.2:1") > addr("10.0.0.1:9"));
        assert!(addr("10.0.1.0:1") > addr("10.0.0.255:1"));
        assert!(addr("10.0.0.1:256") > addr("10.0.0.1:255"));
    }

    #[test]
    fn bytes_round_trip_and_short_ones_are_refused() {
        assert_eq!(to_sockaddr(socket("1.2.3.4:258"))[2..8], [1, 2, 1, 2, 3, 4]);
        for (text, len) in [("1.2.3.4:258", 16), ("[fe80::1%2]:7", 28)] {
            let bytes = to_sockaddr(socket(text));
            assert_eq!(
                (bytes.len(), from_sockaddr(&bytes)),
                (len, Ok(socket(text)))
            );
            assert!((0..len).all(|cut| from_sockaddr(&bytes[..cut]).is_err()));
        }
        assert!(from_sockaddr(&[0; 28]).is_err());
    }

    #[test]
    fn strings_round_trip_and_bad_ones_are_refused() {
        for text in [
            "fi_sockaddr_in://10.1.2.3:7471",
            "fi_sockaddr_in6://[fe80::6:12]:7471",
        ] {
            assert_eq!(to_string(from_string(text).unwrap()), text);
        }
        assert_eq!(
            from_string("fi_sockaddr://10.1.2.3:7?qos=3"),
            Ok(socket("10.1.2.3:7"))
        );
        assert_eq!(from_string("fi_sockaddr_in6://:7"), Ok(socket("[::]:7")));
        for bad in [
            "10.1.2.3:7",
            "fi_sockaddr_in://[::1]:7",
            "fi_sockaddr://1.2.3.4:70000",
        ] {
            assert_eq!(from_string(bad), Err(Errno::INVAL));
        }
    }
}
