//! Takes the inventory over netlink. Unlike `getifaddrs`, that tells the kind of each device.

use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytes::{Buf, BufMut};
use ipnet::IpNet;
use netlink_packet_core::{
    NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NlasIterator, parse_i32, parse_ip, parse_u32,
};
use socket2::{Domain, Socket, Type};

use super::inventory::{Address, Device, Exit, Inventory};

/// The sizes of `nlmsghdr`, `ifinfomsg`, `ifaddrmsg` and `rtmsg`.
const HEADER: usize = 16;
const LINK: usize = 16;
const ADDRESS: usize = 8;
const ROUTE: usize = 12;
/// The kernel fills no more than this at a time.
const DATAGRAM: usize = 32 << 10;
/// Of a table that may hold the whole Internet, only this many routes are read.
const MAX_ROUTES: usize = 256;
/// No site uses these, so their routes are the default ones. Looking up a route sends nothing,
/// follows policy rules, and takes the same time in a table of any size.
const ELSEWHERE: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(192, 88, 99, 255)),
    IpAddr::V6(Ipv6Addr::new(0x3fff, 0xfff, 0xffff, 0, 0, 0, 0, 1)),
];

pub fn inventory() -> io::Result<Inventory> {
    let (mut kernel, mut found) = (Netlink::open()?, Inventory::default());
    kernel.ask(libc::RTM_GETLINK, NLM_F_DUMP, &[0; LINK], |message| {
        found.devices.extend(device(message));
        true
    })?;
    kernel.ask(libc::RTM_GETADDR, NLM_F_DUMP, &[0; ADDRESS], |message| {
        found.addresses.extend(address(message));
        true
    })?;
    // Routes only refine the ranking, and an error is the usual answer where there is none.
    for ip in ELSEWHERE {
        let _ = kernel.ask(libc::RTM_GETROUTE, 0, &route_request(ip), |message| {
            found.exits.extend(exit(message));
            false
        });
    }
    if found.exits.is_empty() {
        let mut count = 0;
        let _ = kernel.ask(libc::RTM_GETROUTE, NLM_F_DUMP, &[0; ROUTE], |message| {
            found.exits.extend(gateway(message));
            count += 1;
            count < MAX_ROUTES
        });
    }
    Ok(found)
}

struct Netlink {
    socket: Socket,
    buffer: Vec<u8>,
}

impl Netlink {
    fn open() -> io::Result<Self> {
        let protocol = Some(libc::NETLINK_ROUTE.into());
        let socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, protocol)?;
        let mut buffer = Vec::new();
        buffer.try_reserve_exact(DATAGRAM)?;
        buffer.resize(DATAGRAM, 0);
        Ok(Self { socket, buffer })
    }

    /// Passes the messages of the answer to `take`, until that returns false.
    fn ask(
        &mut self,
        kind: u16,
        flags: u16,
        body: &[u8],
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> io::Result<()> {
        let mut request = Vec::new();
        request.put_u32_ne((HEADER + body.len()) as u32);
        request.put_u16_ne(kind);
        request.put_u16_ne(NLM_F_REQUEST | flags);
        request.resize(HEADER, 0);
        request.put_slice(body);
        self.socket.send(&request)?;
        loop {
            // The kernel has queued each part before it is read, so this never sleeps.
            let len = self.socket.read(&mut self.buffer)?;
            let mut rest = &self.buffer[..len];
            while !rest.is_empty() {
                let message = NetlinkBuffer::new(rest).map_err(|_| io::ErrorKind::InvalidData)?;
                match i32::from(message.message_type()) {
                    libc::NLMSG_DONE => return Ok(()),
                    libc::NLMSG_ERROR => return Err(error(message.payload())),
                    _ if !take(message.payload()) => return Ok(()),
                    _ => {}
                }
                let len = (message.length() as usize).next_multiple_of(4);
                rest = rest.get(len..).unwrap_or_default();
            }
        }
    }
}

fn error(message: &[u8]) -> io::Error {
    let code = message.get(..4).and_then(|code| parse_i32(code).ok());
    io::Error::from_raw_os_error(code.map_or(libc::EIO, i32::saturating_abs))
}

fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let mut all = NlasIterator::new(attributes).ok()?;
    Some(all.find(|found| found.kind_bare() == kind)?.value())
}

fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value).trim_end_matches('\0').into()
}

fn device(message: &[u8]) -> Option<(u32, Device)> {
    let (mut header, attributes) = message.split_at_checked(LINK)?;
    header.advance(2);
    let (hardware, index, flags) = (
        header.get_u16_ne(),
        header.get_u32_ne(),
        header.get_u32_ne(),
    );
    let get = |kind| attribute(attributes, kind);
    let kind = get(libc::IFLA_LINKINFO).and_then(|info| attribute(info, libc::IFLA_INFO_KIND));
    // The state of a link follows its carrier up to a second late, as in a container just started.
    let state = get(libc::IFLA_OPERSTATE).and_then(|value| value.first());
    let is_coming_up = flags & libc::IFF_LOWER_UP as u32 != 0
        && state.is_some_and(|&state| {
            matches!(
                state.into(),
                libc::IF_OPER_DOWN | libc::IF_OPER_LOWERLAYERDOWN
            )
        });
    let device = Device {
        name: text(get(libc::IFLA_IFNAME)?),
        kind: kind.map(text).unwrap_or_default(),
        hardware,
        address: get(libc::IFLA_ADDRESS).unwrap_or_default().into(),
        mtu: get(libc::IFLA_MTU).map_or(0, |mtu| parse_u32(mtu).unwrap_or(0)),
        flags: flags
            | if is_coming_up {
                libc::IFF_RUNNING as u32
            } else {
                0
            },
        has_link_layer: matches!(hardware, libc::ARPHRD_ETHER | libc::ARPHRD_INFINIBAND),
        master: get(libc::IFLA_MASTER).and_then(|value| parse_u32(value).ok()),
    };
    Some((index, device))
}

fn address(message: &[u8]) -> Option<Address> {
    let (header, attributes) = message.split_first_chunk::<ADDRESS>()?;
    let [family, prefix_len, flags, scope, index @ ..] = *header;
    let get = |kind| attribute(attributes, kind);
    // On a point-to-point link, the second is the other end's.
    let ip = get(libc::IFA_LOCAL).or_else(|| get(libc::IFA_ADDRESS))?;
    matches!(family.into(), libc::AF_INET | libc::AF_INET6).then_some(Address {
        device: u32::from_ne_bytes(index),
        label: get(libc::IFA_LABEL).map(text),
        net: IpNet::new(parse_ip(ip).ok()?, prefix_len).ok()?,
        flags: flags.into(),
        is_host_only: scope == libc::RT_SCOPE_HOST,
    })
}

fn route_request(to: IpAddr) -> Vec<u8> {
    let (family, octets) = match to {
        IpAddr::V4(ip) => (libc::AF_INET, ip.octets().to_vec()),
        IpAddr::V6(ip) => (libc::AF_INET6, ip.octets().to_vec()),
    };
    let mut request = vec![family as u8, 8 * octets.len() as u8];
    request.resize(ROUTE, 0);
    request.put_u16_ne(4 + octets.len() as u16);
    request.put_u16_ne(libc::RTA_DST);
    request.put_slice(&octets);
    request
}

fn exit(message: &[u8]) -> Option<Exit> {
    let get = |kind| attribute(message.get(ROUTE..)?, kind);
    Some(Exit {
        device: parse_u32(get(libc::RTA_OIF)?).ok()?,
        source: get(libc::RTA_PREFSRC).and_then(|value| parse_ip(value).ok()),
    })
}

fn gateway(message: &[u8]) -> Option<Exit> {
    let get = |kind| attribute(message.get(ROUTE..)?, kind);
    get(libc::RTA_GATEWAY).or_else(|| get(libc::RTA_VIA))?;
    exit(message)
}
