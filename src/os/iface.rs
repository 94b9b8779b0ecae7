//! The local addresses that the provider offers.

use std::cmp::Reverse;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use if_addrs::IfAddr;
use ipnet::IpNet;
use socket2::{Domain, Socket, Type};

use crate::lock::Once;

/// One address of a network interface.
#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub name: String,
    /// Its port is 0.
    pub addr: SocketAddr,
    pub prefix_len: u8,
}

impl Interface {
    /// The network, as in `192.168.1.0/24`.
    pub fn subnet(&self) -> String {
        let network = IpNet::new_assert(self.addr.ip(), self.prefix_len);
        network.trunc().to_string()
    }

    fn loopback(ip: IpAddr) -> Self {
        Self {
            name: "lo".into(),
            addr: (ip, 0).into(),
            prefix_len: if ip.is_ipv4() { 32 } else { 128 },
        }
    }
}

/// Logs a warning the first time that this line is reached.
macro_rules! warn_once {
    ($($message:tt)*) => {{
        static WARN: Once = Once::new();
        WARN.call_once(|| tracing::warn!($($message)*));
    }};
}

/// Whether `name` is a valid value of `FI_TCP_IFACE`.
pub fn is_known(name: &str) -> bool {
    name == "all" || is_among(name, &if_addrs::get_if_addrs().unwrap_or_default())
}

/// The warning for an invalid value of `FI_TCP_IFACE`.
pub fn refusal(name: &str) -> String {
    format!("FI_TCP_IFACE={name} is not an interface with an address; using the default (all)")
}

fn is_among(name: &str, all: &[if_addrs::Interface]) -> bool {
    matches!(name, "lo" | "loopback") || all.iter().any(|interface| interface.name == name)
}

/// The addresses of running interfaces, best first and loopback last. `only` is `FI_TCP_IFACE`.
pub fn list(only: Option<&str>) -> Vec<Interface> {
    let all = if_addrs::get_if_addrs().unwrap_or_else(|error| {
        warn_once!(
            "cannot list network interfaces: {error}; offering only loopback, \
             unless the program names an address"
        );
        Vec::new()
    });
    let only = only.map(|name| if name == "loopback" { "lo" } else { name });
    let only = only.filter(|&name| {
        let known = is_among(name, &all);
        if !known && name != "all" {
            tracing::error!("{}", refusal(name));
        }
        known
    });

    let usable = |interface: &if_addrs::Interface| {
        let wanted = only.map_or(!interface.is_p2p(), |name| name == interface.name);
        wanted && interface.is_oper_up() && interface.name != "lo" && !interface.is_loopback()
    };
    // Ties go to the last one listed, so that programs pick what they did with the C provider.
    let mut found: Vec<_> = all.into_iter().rev().filter(usable).map(convert).collect();
    found.sort_by_cached_key(|found| (Reverse(speed(&found.name)), found.addr.is_ipv6()));
    let ipv6 = ipv6_socket();
    found.retain(|found| found.addr.is_ipv4() || ipv6.is_some());
    if only.is_none_or(|name| name == "lo") {
        found.push(Interface::loopback(Ipv4Addr::LOCALHOST.into()));
        let loopback = Interface::loopback(Ipv6Addr::LOCALHOST.into());
        if ipv6.is_some_and(|socket| socket.bind(&loopback.addr.into()).is_ok()) {
            found.push(loopback);
        }
    }
    found
}

fn convert(interface: if_addrs::Interface) -> Interface {
    let (addr, prefix_len) = match interface.addr {
        IfAddr::V4(v4) => ((v4.ip, 0).into(), v4.prefixlen),
        IfAddr::V6(v6) => {
            let scope = interface.index.filter(|_| v6.ip.is_unicast_link_local());
            let addr = SocketAddrV6::new(v6.ip, 0, 0, scope.unwrap_or(0));
            (addr.into(), v6.prefixlen)
        }
    };
    Interface {
        name: interface.name,
        addr,
        prefix_len,
    }
}

/// An interface's speed in Mbit/s, or 0 if it is unknown. An alias such as `eth0:1` has that of
/// its device.
fn speed(name: &str) -> u32 {
    let device = name.split(':').next().unwrap_or(name);
    let text = std::fs::read_to_string(format!("/sys/class/net/{device}/speed"));
    text.map_or(0, |text| text.trim().parse().unwrap_or(0))
}

/// Whether this process may use IPv6.
pub fn has_ipv6() -> bool {
    ipv6_socket().is_some()
}

fn ipv6_socket() -> Option<Socket> {
    let report =
        |error: &io::Error| warn_once!("IPv6 is not available: {error}; offering only IPv4");
    let socket = Socket::new(Domain::IPV6, Type::STREAM, None);
    socket.inspect_err(report).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subnets_drop_the_host_bits() {
        for (addr, prefix_len, subnet) in [
            ("192.168.1.77:0", 24, "192.168.1.0/24"),
            ("10.9.8.7:0", 32, "10.9.8.7/32"),
            ("10.9.8.7:0", 0, "0.0.0.0/0"),
            ("[fe80::1:2]:0", 64, "fe80::/64"),
        ] {
            let interface = Interface {
                name: "any".into(),
                addr: addr.parse().unwrap(),
                prefix_len,
            };
            assert_eq!(interface.subnet(), subnet);
        }
    }
}
