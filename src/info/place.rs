//! The addresses and names of the entries that answer a query.

use std::net::SocketAddr;

use super::{Info, Query};
use crate::addr;
use crate::error::{Errno, Result};
use crate::os::iface::{self, Interface};
use crate::os::resolve::{resolve, source_for};
use crate::sys::{FI_REMOTE_COMM, FI_SOURCE};

/// The fabric and domain of an address that belongs to no one interface.
const UNNAMED: &str = "tcp";
/// The core's private flag for the query of a utility provider.
const LAYERED: u64 = 1 << 59;

pub struct Place {
    src: Option<SocketAddr>,
    dest: Option<SocketAddr>,
    fabric: String,
    domain: String,
    /// Loopback that the caller did not name.
    local_only: bool,
}

impl Place {
    fn new(src: Option<SocketAddr>, dest: Option<SocketAddr>, owner: Option<&Interface>) -> Self {
        Self {
            src,
            dest,
            fabric: owner.map_or(UNNAMED.into(), Interface::subnet),
            domain: owner.map_or(UNNAMED, |owner| &owner.name).into(),
            local_only: false,
        }
    }

    fn has_names_of(&self, hints: &Info) -> bool {
        let same = |asked: &Option<String>, name: &str| {
            asked.as_ref().is_none_or(|a| a.eq_ignore_ascii_case(name))
        };
        same(&hints.fabric.name, &self.fabric) && same(&hints.domain.name, &self.domain)
    }

    /// `shape`, at this place.
    pub fn apply(&self, shape: &Info, query: &Query) -> Info {
        let mut info = shape.clone();
        (info.src_addr, info.dest_addr) = (self.src, self.dest);
        if let Some(address) = self.src.or(self.dest) {
            info.addr_format = addr::format_of(address);
        }
        info.fabric.name = Some(self.fabric.clone());
        info.domain.name = Some(self.domain.clone());
        // Open MPI insists on FI_REMOTE_COMM, even on a machine that has only loopback.
        if self.local_only {
            info.caps &= !FI_REMOTE_COMM | query.hints.as_ref().map_or(0, Info::all_caps);
        }
        info
    }
}

/// One place if the query has an address, else one for each local address.
pub fn find(query: &Query, only_iface: Option<&str>) -> Result<Vec<Place>> {
    let unspecified = Info::default();
    let hints = query.hints.as_ref().unwrap_or(&unspecified);
    let (src, dest) = addresses(query, hints)?;
    let interfaces = iface::list(only_iface);
    if src.is_none() && dest.is_none() {
        let fitting = interfaces
            .iter()
            .filter(|i| addr::fits(i.addr, hints.addr_format));
        let listed = fitting.map(|interface| Place {
            local_only: interface.addr.ip().is_loopback(),
            ..Place::new(Some(interface.addr), None, Some(interface))
        });
        let listed: Vec<_> = listed.filter(|place| place.has_names_of(hints)).collect();
        if !listed.is_empty() {
            return Ok(listed);
        }
    }
    let owner = interfaces
        .iter()
        .find(|i| Some(i.addr.ip()) == src.map(|src| src.ip()));
    let place = Place::new(src, dest, owner);
    // A utility provider passes on names of its own, which the core checks against its result.
    if place.has_names_of(hints) || query.flags & LAYERED != 0 {
        return Ok(vec![place]);
    }
    tracing::info!("no interface has the fabric and domain names in the hints");
    Err(Errno::NODATA)
}

/// The source and the destination.
fn addresses(query: &Query, hints: &Info) -> Result<(Option<SocketAddr>, Option<SocketAddr>)> {
    let (node, service) = (query.node.as_deref(), query.service.as_deref());
    let (mut src, mut dest) = (hints.src_addr, hints.dest_addr);
    let is_source = query.flags & FI_SOURCE != 0;
    let is_named = node.is_some() || service.is_some();
    // The node and the service take the place of one of the two.
    if (hints.bad_src_addr && !is_source) || (hints.bad_dest_addr && (is_source || !is_named)) {
        tracing::info!("an address in the hints is not that of an IP socket");
        return Err(Errno::NODATA);
    }
    if is_named {
        let (named, other) = if is_source {
            (&mut src, dest)
        } else {
            (&mut dest, src)
        };
        let format = other.map_or(hints.addr_format, addr::format_of);
        *named = Some(
            resolve(node, service, format, query.flags).inspect_err(|_| {
                tracing::info!("cannot resolve node {node:?} and service {service:?}");
            })?,
        );
    } else if is_source {
        tracing::info!("FI_SOURCE needs a node or a service");
        return Err(Errno::INVAL);
    }
    if !src
        .iter()
        .chain(&dest)
        .all(|&address| addr::fits(address, hints.addr_format))
    {
        tracing::info!("an address in the hints is not in their addr_format");
        return Err(Errno::NODATA);
    }
    let routed = |dest| {
        let report = |error: &Errno| tracing::info!("no source address for {dest}: {error}");
        // libfabric 1.17's rxm crashes on an entry that has a destination but no source.
        let fallback = (query.flags & LAYERED != 0).then(|| addr::wildcard_for(dest));
        source_for(dest).inspect_err(report).ok().or(fallback)
    };
    Ok((src.or_else(|| dest.and_then(routed)), dest))
}
