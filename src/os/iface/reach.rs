//! How likely an address is to be one that other hosts can reach.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::inventory::{Address, Device, Inventory};

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Network,
    /// The source of the default route, on a device that carries no packets.
    Routed,
    Tunnel,
    /// A /32 or /128 that nothing speaks for, or an address on a device that carries no packets.
    Lone,
    /// A bridge or a veth that seems to lead only to containers or virtual machines.
    Inward,
    LinkLocal,
    Internal,
    Loopback,
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Network => "on a network",
            Self::Routed => "the source of this host's routes",
            Self::Tunnel => "on a tunnel",
            Self::Lone => "on no network of its own",
            Self::Inward => "on a virtual link with no card behind it",
            Self::LinkLocal => "link-local",
            Self::Internal => "internal to this host",
            Self::Loopback => "loopback",
        })
    }
}

/// Kinds that have a link layer, and yet wrap their packets or pass them to a program.
const TUNNELS: &[&str] = &[
    "vxlan",
    "geneve",
    "gretap",
    "ip6gretap",
    "erspan",
    "ip6erspan",
    "tun",
];
const CARRY_NOTHING: &[&str] = &["dummy", "ifb", "vrf"];
const SWITCHES: &[&str] = &["bridge", "openvswitch"];
/// One end of a cable, whose other end may be the outside or a container.
const CABLES: &[&str] = &["veth", "netkit"];
/// How the names of networks within one host start. No property tells some of them from a card, or
/// from a bridge whose uplink is a veth. A route or a card behind the device overrules its name.
const INTERNAL_NAMES: &[&str] = &[
    "docker", "br-", "podman", "cni", "virbr", "lxcbr", "lxdbr", "incusbr", "vboxnet", "vmnet",
    "tmfifo", "cilium_", "kube-",
];

/// The facts about a host that each of its addresses is judged by.
pub struct Judge<'a> {
    inventory: &'a Inventory,
    /// For each bridge, the ports that lead out of the host.
    uplinks: BTreeMap<u32, Vec<&'a Device>>,
    /// The devices that have a subnet, and whether that is one of IPv6.
    subnets: BTreeSet<(u32, bool)>,
    /// Then this is no container, and its cables lead inwards.
    exits_by_card: bool,
}

fn is(device: &Device, kinds: &[&str]) -> bool {
    kinds.contains(&device.kind.as_str())
}

fn is_tunnel(device: &Device) -> bool {
    is(device, TUNNELS) || device.has(libc::IFF_POINTOPOINT) || !device.has_link_layer
}

/// Hardware, or what is stacked on it: a bond, a VLAN, a macvlan.
fn is_card(device: &Device) -> bool {
    !is_tunnel(device)
        && ![CARRY_NOTHING, SWITCHES, CABLES]
            .iter()
            .any(|kinds| is(device, kinds))
}

impl<'a> Judge<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let mut uplinks = BTreeMap::<_, Vec<_>>::new();
        for port in inventory.devices.values().filter(|port| is_card(port)) {
            if let Some(master) = port.master.filter(|_| port.has(libc::IFF_RUNNING)) {
                uplinks.entry(master).or_default().push(port);
            }
        }
        let subnets = (inventory.addresses.iter())
            .filter(|address| address.has_neighbours() && !address.is_link_local())
            .map(|address| (address.device, address.ip().is_ipv6()));
        let exits_by_card = inventory.exits.iter().any(|exit| {
            uplinks.contains_key(&exit.device)
                || inventory.devices.get(&exit.device).is_some_and(is_card)
        });
        Self {
            inventory,
            uplinks,
            subnets: subnets.collect(),
            exits_by_card,
        }
    }

    /// Whether a route to other networks leaves by the address's device, or comes from the address.
    pub fn has_exit(&self, address: &Address) -> bool {
        let mut exits = self.inventory.exits.iter();
        exits.any(|exit| exit.device == address.device) || self.is_source(address)
    }

    fn is_source(&self, address: &Address) -> bool {
        let mut exits = self.inventory.exits.iter();
        exits.any(|exit| exit.source == Some(address.ip()))
    }

    pub fn reach(&self, address: &Address, device: &Device) -> Reach {
        let leads_out = self.has_exit(address) || self.uplinks.contains_key(&address.device);
        let has_internal_name = INTERNAL_NAMES.iter().any(|n| device.name.starts_with(n));
        if address.is_host_only || device.master.is_some() || (has_internal_name && !leads_out) {
            return Reach::Internal;
        }
        let carries_nothing = is(device, CARRY_NOTHING) || device.has(libc::IFF_LOOPBACK);
        let is_inward = is(device, SWITCHES) || (is(device, CABLES) && self.exits_by_card);
        // Clouds and pods have a /32 as their only address. Beside a subnet it is a floating one.
        let is_lone = !address.has_neighbours()
            && !self.is_source(address)
            && (self
                .subnets
                .contains(&(address.device, address.ip().is_ipv6()))
                || !(leads_out || is_card(device)));
        match address.is_link_local() {
            true if carries_nothing || (is_inward && !leads_out) => Reach::Internal,
            true => Reach::LinkLocal,
            _ if carries_nothing && self.is_source(address) => Reach::Routed,
            _ if carries_nothing => Reach::Lone,
            _ if is_tunnel(device) => Reach::Tunnel,
            _ if is_inward && !leads_out => Reach::Inward,
            _ if is_lone => Reach::Lone,
            _ => Reach::Network,
        }
    }

    /// In Mbit/s. A bridge claims the speed of its fastest port, which may be a guest's.
    pub fn speed(&self, index: u32, device: &Device) -> u32 {
        let uplinks = self.uplinks.get(&index).filter(|_| is(device, SWITCHES));
        let fastest = uplinks.and_then(|ports| ports.iter().map(|port| port.speed()).max());
        fastest.unwrap_or_else(|| device.speed())
    }
}
