//! The addresses and names of the entries that answer a query.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use super::attrs::{Info, Query};
use crate::addr;
use crate::error::{Errno, Result};
use crate::os::iface::{self, Choice, Interface, Links, Nic};
use crate::os::resolve::{resolve, source_for};
use crate::sys::{FI_REMOTE_COMM, FI_SOURCE};

/// The fabric and domain name of an address that belongs to no one interface.
const UNNAMED: &str = "tcp";
/// libfabric's private flag that marks the query of a utility provider, such as `ofi_rxm`.
const LAYERED: u64 = 1 << 59;

/// The part of an entry that depends on the network rather than on the kind of endpoint.
pub struct Location {
    src: Option<SocketAddr>,
    dest: Option<SocketAddr>,
    fabric: String,
    domain: String,
    /// It is a loopback address that the caller did not ask for.
    local_only: bool,
    nic: Option<Arc<Nic>>,
}

impl Location {
    fn new(src: Option<SocketAddr>, dest: Option<SocketAddr>, owner: Option<&Interface>) -> Self {
        Self {
            src,
            dest,
            fabric: owner.map_or(UNNAMED.into(), |owner| owner.subnet().to_string()),
            domain: owner.map_or(UNNAMED, |owner| &owner.name).into(),
            local_only: false,
            nic: None,
        }
    }

    fn has_names_of(&self, hints: &Info) -> bool {
        let same = |asked: &Option<String>, name: &str| {
            asked.as_ref().is_none_or(|a| a.eq_ignore_ascii_case(name))
        };
        same(&hints.fabric.name, &self.fabric) && same(&hints.domain.name, &self.domain)
    }

    /// A copy of `entry` with these addresses and names.
    pub fn apply(&self, entry: &Info, query: &Query) -> Info {
        let mut info = entry.clone();
        (info.src_addr, info.dest_addr) = (self.src, self.dest);
        if let Some(address) = self.src.or(self.dest) {
            info.addr_format = addr::format_of(address);
        }
        info.fabric.name = Some(self.fabric.clone());
        info.domain.name = Some(self.domain.clone());
        info.nic = self.nic.clone();
        // Open MPI insists on FI_REMOTE_COMM, even on a machine that has only loopback.
        if self.local_only {
            info.caps &= !FI_REMOTE_COMM | query.hints.as_ref().map_or(0, Info::all_caps);
        }
        info
    }
}

/// One location if the query has an address, else one for each local address.
pub fn find(query: &Query, only_iface: Option<&str>) -> Result<Vec<Location>> {
    let unspecified = Info::default();
    let hints = query.hints.as_ref().unwrap_or(&unspecified);
    let choice = iface::choose(only_iface).map_err(|refusal| {
        tracing::error!("{refusal}");
        Errno::NODATA
    })?;
    let interfaces = &choice.survey.offered;
    let (src, dest) = addresses(query, hints, interfaces)?;
    if src.is_none() && dest.is_none() {
        let mut fitting = interfaces
            .iter()
            .filter(|i| addr::fits(i.addr, hints.addr_format))
            .peekable();
        // An entry without an address would use any interface.
        if choice.is_restricted && fitting.peek().is_none() {
            tracing::warn!("FI_TCP_IFACE selects no address in the addr_format of the hints");
            return Err(Errno::NODATA);
        }
        let listed = list(fitting, hints, &choice);
        if !listed.is_empty() {
            return Ok(listed);
        }
    }
    let owner = interfaces
        .iter()
        .find(|i| src.is_some_and(|src| is_same_host(i.addr, src)));
    let location = Location {
        nic: owner.and_then(|owner| choice.survey.nic(owner).map(Arc::new)),
        ..Location::new(src, dest, owner)
    };
    // A utility provider passes on names of its own, which libfabric checks against its result.
    if location.has_names_of(hints) || query.flags & LAYERED != 0 {
        return Ok(vec![location]);
    }
    tracing::info!("no interface has the fabric and domain names in the hints");
    Err(Errno::NODATA)
}

/// A location for each of the `interfaces` that has the names in the `hints`.
///
/// MPICH spreads its ranks over all cards that show a place on the PCI bus, whatever network they
/// are on, and crashes if hwloc lacks one. So they show it only if the user has listed several.
fn list<'a>(
    interfaces: impl Iterator<Item = &'a Interface>,
    hints: &Info,
    choice: &Choice,
) -> Vec<Location> {
    let (mut listed, mut nics) = (Vec::new(), BTreeMap::new());
    for interface in interfaces {
        let mut location = Location::new(Some(interface.addr), None, Some(interface));
        if location.has_names_of(hints) {
            let nic = nics.entry(interface.device).or_insert_with(|| {
                let nic = choice.survey.nic(interface)?;
                let pci = nic.pci.filter(|_| choice.is_list);
                Some(Arc::new(Nic { pci, ..nic }))
            });
            (location.nic, location.local_only) = (nic.clone(), interface.addr.ip().is_loopback());
            listed.push(location);
        }
    }
    listed
}

fn is_same_host(a: SocketAddr, b: SocketAddr) -> bool {
    a.ip() == b.ip() && addr::link_of(a) == addr::link_of(b)
}

/// The source and destination addresses that a query names or implies.
fn addresses(
    query: &Query,
    hints: &Info,
    interfaces: &[Interface],
) -> Result<(Option<SocketAddr>, Option<SocketAddr>)> {
    let (node, service) = (query.node.as_deref(), query.service.as_deref());
    let (mut src, mut dest) = (hints.src_addr, hints.dest_addr);
    let is_source = query.flags & FI_SOURCE != 0;
    let is_named = node.is_some() || service.is_some();
    // A bad address in the hints does no harm if the node and the service replace it.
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
    let src = src.map(|src| Links::among(None, interfaces).complete(src));
    let dest = dest.map(|dest| Links::among(src, interfaces).localise(dest));
    let dest = dest.transpose().or(Err(Errno::NODATA))?;
    let routed = |dest| {
        let report = |error: &Errno| tracing::info!("no source address for {dest}: {error}");
        // libfabric 1.17's rxm crashes on an entry that has a destination but no source.
        let fallback = (query.flags & LAYERED != 0).then(|| addr::wildcard_for(dest));
        source_for(dest).inspect_err(report).ok().or(fallback)
    };
    Ok((src.or_else(|| dest.and_then(routed)), dest))
}
