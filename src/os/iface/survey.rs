//! The local addresses that the provider offers, in the order in which it does.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;
use socket2::{Domain, Socket, Type};

use super::inventory::{Device, Inventory};
use super::nic::Nic;
use super::reach::{Judge, Reach};
use super::selection::Selection;
use super::{ioctl, netlink};
use crate::lock::Once;

/// Why an address is withheld whose device has no link.
pub const DOWN: &str = "down";

/// One address of a network interface.
#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub name: String,
    /// The index of its device.
    pub device: u32,
    /// Its port is 0.
    pub addr: SocketAddr,
    pub prefix_len: u8,
    pub merit: Merit,
}

impl Interface {
    /// The network, as in `192.168.1.0/24`.
    pub fn subnet(&self) -> IpNet {
        IpNet::new_assert(self.addr.ip(), self.prefix_len).trunc()
    }

    pub fn is_internal(&self) -> bool {
        self.merit.reach >= Reach::Internal
    }

    fn loopback(ip: IpAddr) -> Self {
        Self {
            name: "lo".into(),
            device: 1,
            addr: (ip, 0).into(),
            prefix_len: if ip.is_ipv4() { 32 } else { 128 },
            merit: Merit {
                reach: Reach::Loopback,
                has_exit: false,
                speed: 0,
                is_fleeting: false,
            },
        }
    }

    /// Lower is better.
    fn rank(&self) -> impl Ord + use<> {
        let merit = self.merit;
        // Between cards the default route does not count: it is often on the management network.
        let lacks_exit = merit.reach != Reach::Network && !merit.has_exit;
        // IPv4's link-local addresses mostly lead to a management controller.
        let is_second = self.addr.is_ipv6() != (merit.reach == Reach::LinkLocal);
        let speed = Reverse(merit.speed);
        (merit.reach, lacks_exit, speed, is_second, merit.is_fleeting)
    }
}

/// What an address is ranked by. Its text is for users.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Merit {
    pub reach: Reach,
    pub has_exit: bool,
    /// In Mbit/s, or 0 if it is unknown or does not matter.
    pub speed: u32,
    pub is_fleeting: bool,
}

impl fmt::Display for Merit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.reach)?;
        if self.speed != 0 {
            write!(f, ", {} Mbit/s", self.speed)?;
        }
        if self.has_exit && self.reach != Reach::LinkLocal {
            f.write_str(", with a route to other networks")?;
        }
        if self.is_fleeting {
            f.write_str(", temporary or deprecated")?;
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Survey {
    /// Best first.
    pub offered: Vec<Interface>,
    /// Each with the reason.
    pub withheld: Vec<(Interface, &'static str)>,
    pub devices: BTreeMap<u32, Device>,
}

impl Survey {
    /// The card of one of its addresses.
    pub fn nic(&self, own: &Interface) -> Option<Nic> {
        Some(Nic::of(self.devices.get(&own.device)?, own.merit.speed))
    }
}

pub fn survey(selection: &Selection) -> Survey {
    let (inventory, ipv6) = (inventory(), ipv6_socket());
    let (judge, mut speeds) = (Judge::new(&inventory), BTreeMap::new());
    let mut found = Vec::new();
    // Ties go to the last one listed, so that programs pick what they did with the C provider.
    for address in inventory.addresses.iter().rev() {
        let Some(device) = inventory.devices.get(&address.device) else {
            continue;
        };
        let is_on_lo = device.has(libc::IFF_LOOPBACK);
        if address.ip().is_loopback() || (is_on_lo && address.is_link_local()) {
            continue;
        }
        let obstacle = match address.ip() {
            _ if !device.has(libc::IFF_RUNNING) => Some(DOWN),
            _ if address.is_tentative() => Some("tentative or a duplicate"),
            IpAddr::V6(_) if ipv6.is_none() => Some("IPv6 is not available"),
            _ => None,
        };
        let reach = judge.reach(address, device);
        let speed = match reach {
            Reach::Network | Reach::LinkLocal if obstacle.is_none() => *speeds
                .entry(address.device)
                .or_insert_with(|| judge.speed(address.device, device)),
            _ => 0,
        };
        let interface = Interface {
            name: address.label.as_ref().unwrap_or(&device.name).clone(),
            device: address.device,
            addr: address.socket_addr(),
            prefix_len: address.net.prefix_len(),
            merit: Merit {
                reach,
                has_exit: judge.has_exit(address),
                speed,
                is_fleeting: address.is_fleeting(),
            },
        };
        found.push((interface, obstacle));
    }
    found.push((Interface::loopback(Ipv4Addr::LOCALHOST.into()), None));
    let loopback = Interface::loopback(Ipv6Addr::LOCALHOST.into());
    if ipv6.is_some_and(|socket| socket.bind(&loopback.addr.into()).is_ok()) {
        found.push((loopback, None));
    }
    Survey {
        devices: inventory.devices,
        ..select(found, selection)
    }
}

fn select(found: Vec<(Interface, Option<&'static str>)>, selection: &Selection) -> Survey {
    let position = |own: &Interface| selection.position(&own.name, own.addr.ip());
    let mut survey = Survey::default();
    for (interface, obstacle) in found {
        let unwanted = position(&interface).is_none();
        match obstacle.or(unwanted.then_some("not selected")) {
            Some(reason) => survey.withheld.push((interface, reason)),
            None => survey.offered.push(interface),
        }
    }
    (survey.offered).sort_by_cached_key(|own| (position(own), own.rank()));
    survey.withheld.sort_by_key(|(own, _)| own.rank());
    survey
}

fn inventory() -> Inventory {
    static WARN: Once = Once::new();
    netlink::inventory().unwrap_or_else(|error| {
        WARN.call_once(|| {
            tracing::warn!(
                "cannot list network interfaces over netlink: {error}; offering only IPv4 \
                 addresses, chosen without regard to routes, unless the program names one"
            );
        });
        ioctl::inventory().unwrap_or_default()
    })
}

/// Whether this process may use IPv6.
pub fn has_ipv6() -> bool {
    ipv6_socket().is_some()
}

fn ipv6_socket() -> Option<Socket> {
    static WARN: Once = Once::new();
    let socket = Socket::new(Domain::IPV6, Type::STREAM, None);
    if let Err(error) = &socket {
        WARN.call_once(|| tracing::warn!("IPv6 is not available: {error}; offering only IPv4"));
    }
    socket.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subnets_drop_the_host_bits() {
        for (ip, prefix_len, subnet) in [
            ("192.168.1.77", 24, "192.168.1.0/24"),
            ("10.9.8.7", 32, "10.9.8.7/32"),
            ("10.9.8.7", 0, "0.0.0.0/0"),
            ("fe80::1:2", 64, "fe80::/64"),
        ] {
            let interface = Interface {
                prefix_len,
                ..Interface::loopback(ip.parse().unwrap())
            };
            assert_eq!(interface.subnet().to_string(), subnet);
        }
    }
}
