//! Takes the inventory in a sandbox that denies netlink. It has only IPv4, and no kinds or routes.

use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

use ipnet::Ipv4Net;
use socket2::{Domain, Socket, Type};

use super::inventory::{Address, Device, Inventory};

pub fn inventory() -> io::Result<Inventory> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    let mut found = Inventory::default();
    // An address may vanish between the list and the questions about it.
    let entries = list(&socket)?.into_iter();
    for (device, address) in entries.filter_map(|entry| describe(&socket, entry).ok()) {
        found.devices.insert(address.device, device);
        found.addresses.push(address);
    }
    Ok(found)
}

/// # Safety
/// `request` takes a `T`, and whatever that points to is writable.
unsafe fn ask<T>(socket: &Socket, request: libc::c_ulong, mut argument: T) -> io::Result<T> {
    // SAFETY: the caller's promise.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request as _, &raw mut argument) } {
        0 => Ok(argument),
        _ => Err(io::Error::last_os_error()),
    }
}

fn list(socket: &Socket) -> io::Result<Vec<libc::ifreq>> {
    const ENTRY: usize = size_of::<libc::ifreq>();
    let mut entries = Vec::<libc::ifreq>::new();
    // SAFETY: all zeros is valid for both structures. Without a buffer the call gives the length
    // that it needs, and with one it stays within the length.
    unsafe {
        let mut all: libc::ifconf = ask(socket, libc::SIOCGIFCONF, mem::zeroed())?;
        let count = all.ifc_len as usize / ENTRY;
        entries.try_reserve_exact(count)?;
        entries.resize(count, mem::zeroed());
        all.ifc_ifcu.ifcu_req = entries.as_mut_ptr();
        entries.truncate(ask(socket, libc::SIOCGIFCONF, all)?.ifc_len as usize / ENTRY);
    }
    Ok(entries)
}

fn describe(socket: &Socket, entry: libc::ifreq) -> io::Result<(Device, Address)> {
    // SAFETY: each request takes an `ifreq` and fills the member that is read. Addresses are IPv4.
    let (index, flags, [ip, mask]) = unsafe {
        let get = |request| ask(socket, request, entry).map(|answer| answer.ifr_ifru);
        let addresses = [entry.ifr_ifru, get(libc::SIOCGIFNETMASK)?].map(|value| {
            let address: libc::sockaddr_in = ptr::read((&raw const value).cast());
            Ipv4Addr::from(u32::from_be(address.sin_addr.s_addr))
        });
        let index = get(libc::SIOCGIFINDEX)?.ifru_ifindex;
        (index, get(libc::SIOCGIFFLAGS)?.ifru_flags, addresses)
    };
    let label = String::from_utf8_lossy(bytemuck::cast_slice(&entry.ifr_name));
    let label = label.split('\0').next().unwrap_or_default();
    let device = Device {
        name: label.split(':').next().unwrap_or_default().into(),
        flags: (flags as u16).into(),
        has_link_layer: i32::from(flags) & libc::IFF_NOARP == 0,
        ..Device::default()
    };
    let address = Address {
        device: index as u32,
        label: Some(label.into()),
        net: (Ipv4Net::with_netmask(ip, mask).map_err(io::Error::other)?).into(),
        flags: 0,
        is_host_only: false,
    };
    Ok((device, address))
}
