//! Host names, service names and routes.

use std::ffi::CString;
use std::net::{SocketAddr, UdpSocket};
use std::ptr;

use super::iface;
use super::sockaddr;
use crate::addr::{self, Url};
use crate::error::{Errno, Result};
use crate::sys::{FI_NUMERICHOST, FI_SOCKADDR_IN, FI_SOCKADDR_IN6, FI_SOURCE};

/// The first address of `node` and `service` in the address format `format`.
///
/// `node` may also be in libfabric's text form. Without one, `FI_SOURCE` in `flags` gives the
/// wildcard address, and its absence loopback. `FI_NUMERICHOST` forbids a name look-up.
pub fn resolve(
    node: Option<&str>,
    service: Option<&str>,
    format: u32,
    flags: u64,
) -> Result<SocketAddr> {
    let found = match node.and_then(Url::parse) {
        Some(url) => {
            let service = url.service.or(service).or(Some("0"));
            look_up(url.node, service, url.format, flags)
        }
        None => look_up(node, service, format, flags),
    };
    let usable =
        |&found: &SocketAddr| addr::fits(found, format) && (found.is_ipv4() || iface::has_ipv6());
    found?.into_iter().find(usable).ok_or(Errno::NODATA)
}

fn look_up(
    node: Option<&str>,
    service: Option<&str>,
    format: u32,
    flags: u64,
) -> Result<Vec<SocketAddr>> {
    // The resolver would wrap a port number that is too large.
    let digits = |text: &str| !text.is_empty() && text.trim().bytes().all(|c| c.is_ascii_digit());
    if service.is_some_and(|text| digits(text) && text.trim().parse::<u16>().is_err()) {
        return Err(Errno::NODATA);
    }
    let c_string = |text: Option<&str>| text.map(CString::new).transpose();
    let (Ok(node), Ok(service)) = (c_string(node), c_string(service)) else {
        return Err(Errno::INVAL);
    };
    let pointer = |text: &Option<CString>| text.as_ref().map_or(ptr::null(), |c| c.as_ptr());
    let flag = |ours, theirs| if flags & ours != 0 { theirs } else { 0 };
    let hints = libc::addrinfo {
        ai_flags: flag(FI_SOURCE, libc::AI_PASSIVE) | flag(FI_NUMERICHOST, libc::AI_NUMERICHOST),
        ai_family: match format {
            FI_SOCKADDR_IN => libc::AF_INET,
            FI_SOCKADDR_IN6 => libc::AF_INET6,
            _ => libc::AF_UNSPEC,
        },
        ai_socktype: libc::SOCK_STREAM,
        // SAFETY: the other fields are integers and pointers.
        ..unsafe { std::mem::zeroed() }
    };
    let mut list = ptr::null_mut();
    let mut found = Vec::new();
    // SAFETY: the arguments outlive the call. Each entry has an address of the stated length, and
    // the list is freed once, after its last use.
    unsafe {
        if libc::getaddrinfo(pointer(&node), pointer(&service), &hints, &mut list) != 0 {
            return Err(Errno::NODATA);
        }
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ai_next.as_ref()) {
            let bytes = std::slice::from_raw_parts(entry.ai_addr.cast(), entry.ai_addrlen as usize);
            found.extend(sockaddr::from_bytes(bytes));
        }
        libc::freeaddrinfo(list);
    }
    // Without a node, IPv4 comes first. The resolver would order the two families by their routes.
    if node.is_none() {
        found.sort_by_key(SocketAddr::is_ipv6);
    }
    Ok(found)
}

/// The local address, with port 0, from which `dest` is reached. Nothing is sent.
pub fn source_for(dest: SocketAddr) -> Result<SocketAddr> {
    let socket = UdpSocket::bind(addr::wildcard_for(dest))?;
    socket.connect(dest)?;
    let mut source = socket.local_addr()?;
    source.set_port(0);
    Ok(source)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_and_services_resolve() {
        let cases = [
            (Some("localhost"), Some("7"), 0, Some("127.0.0.1:7")),
            (Some("127.0.0.9"), None, FI_NUMERICHOST, Some("127.0.0.9:0")),
            (None, Some("7"), FI_SOURCE, Some("0.0.0.0:7")),
            (None, Some("7"), 0, Some("127.0.0.1:7")),
            (
                Some("fi_sockaddr_in://localhost:9"),
                None,
                0,
                Some("127.0.0.1:9"),
            ),
            (Some("localhost"), None, FI_NUMERICHOST, None),
            (Some("127.0.0.1"), Some("65543"), 0, None),
            (Some("fi_sockaddr_in6://[::1]:9"), None, 0, None),
        ];
        for (node, service, flags, expected) in cases {
            let found = resolve(node, service, FI_SOCKADDR_IN, flags).ok();
            assert_eq!(
                found.map(|a| a.to_string()).as_deref(),
                expected,
                "{node:?}"
            );
        }
    }

    #[test]
    fn the_source_follows_the_route() {
        let source = source_for("127.0.0.1:7".parse().unwrap());
        assert_eq!(source, Ok("127.0.0.1:0".parse().unwrap()));
    }
}
