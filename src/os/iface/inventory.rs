//! What the kernel says about this host's devices, addresses and routes.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use ipnet::IpNet;

#[derive(Default)]
pub struct Inventory {
    /// By their index.
    pub devices: BTreeMap<u32, Device>,
    /// In the kernel's order.
    pub addresses: Vec<Address>,
    /// The default routes. A host that has none has its routes through gateways here.
    pub exits: Vec<Exit>,
}

#[derive(Default)]
pub struct Device {
    pub name: String,
    /// As in `ip link add type KIND`. Hardware has none.
    pub kind: String,
    /// `IFF_*`.
    pub flags: u32,
    /// Whether it is Ethernet or InfiniBand, rather than a carrier of bare IP packets.
    pub has_link_layer: bool,
    /// The bridge, bond or VRF that it is a port of.
    pub master: Option<u32>,
    /// `ARPHRD_*`.
    pub hardware: u16,
    /// Its address on the link, if it has one.
    pub address: Vec<u8>,
    pub mtu: u32,
}

impl Device {
    pub fn has(&self, flag: i32) -> bool {
        self.flags & flag as u32 != 0
    }

    /// In Mbit/s, or 0 if it is unknown.
    pub fn speed(&self) -> u32 {
        let text = std::fs::read_to_string(format!("/sys/class/net/{}/speed", self.name));
        text.map_or(0, |text| text.trim().parse().unwrap_or(0))
    }
}

pub struct Address {
    pub device: u32,
    /// The name of an alias, such as `eth0:1`.
    pub label: Option<String>,
    pub net: IpNet,
    /// `IFA_F_*`.
    pub flags: u32,
    /// It has `scope host`.
    pub is_host_only: bool,
}

impl Address {
    pub fn ip(&self) -> IpAddr {
        self.net.addr()
    }

    pub fn is_link_local(&self) -> bool {
        match self.ip() {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        }
    }

    /// Whether its prefix leaves room for other hosts.
    pub fn has_neighbours(&self) -> bool {
        self.net.prefix_len() < self.net.max_prefix_len()
    }

    /// Nothing can bind to an address until the kernel has found it to be no duplicate.
    pub fn is_tentative(&self) -> bool {
        self.flags & (libc::IFA_F_TENTATIVE | libc::IFA_F_OPTIMISTIC) == libc::IFA_F_TENTATIVE
    }

    /// Whether it may expire during a job. For IPv4, the flag of a temporary one means "secondary".
    pub fn is_fleeting(&self) -> bool {
        self.ip().is_ipv6() && self.flags & (libc::IFA_F_TEMPORARY | libc::IFA_F_DEPRECATED) != 0
    }

    /// With port 0.
    pub fn socket_addr(&self) -> SocketAddr {
        match self.ip() {
            IpAddr::V6(ip) if self.is_link_local() => {
                SocketAddrV6::new(ip, 0, 0, self.device).into()
            }
            ip => (ip, 0).into(),
        }
    }
}

/// A route to other networks.
pub struct Exit {
    pub device: u32,
    /// The address that packets on it come from.
    pub source: Option<IpAddr>,
}
