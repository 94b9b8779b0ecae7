//! Address vectors.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, OnceLock};

use super::domain::Domain;
use super::eq::Eq;
use super::event::Event;
use crate::addr;
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::os::iface::Links;
use crate::os::resolve::resolve;
use crate::sys::*;
use crate::table::av::{AvTable, InsertOptions};

/// Takes the peer group out of an `fi_addr_t`, where `fi_group_addr` has put it. No index in a group
/// stands for any source.
#[inline]
pub(super) fn split_group(addr: u64) -> (u64, u64) {
    match (addr as u32, addr >> 32) {
        _ if addr == FI_ADDR_UNSPEC => (addr, 0),
        (u32::MAX, group) => (FI_ADDR_UNSPEC, group),
        (index, group) => (index.into(), group),
    }
}

pub struct Av {
    table: Arc<AvTable>,
    /// How many of an `fi_addr_t`'s high bits name a receive context.
    rx_ctx_bits: u32,
    flags: u64,
    /// The bound EQ, and the address of this vector's handle for its events.
    eq: OnceLock<(Arc<Eq>, usize)>,
    /// Where its endpoints listen, once there is one. The wildcard stands for several links.
    source: Mutex<Option<SocketAddr>>,
    domain: Arc<Domain>,
}

impl Av {
    pub fn open(
        domain: Arc<Domain>,
        name: Option<&str>,
        flags: u64,
        count: usize,
        rx_ctx_bits: i32,
    ) -> Result<Self> {
        let rx_ctx_bits = u32::try_from(rx_ctx_bits)
            .ok()
            .filter(|&bits| bits < 64)
            .ok_or(Errno::INVAL)?;
        let table = match name {
            Some(name) => AvTable::named(
                name,
                flags & FI_READ != 0,
                count.max(domain.settings().universe_size),
            )?,
            None if flags & FI_READ != 0 => return Err(Errno::INVAL),
            None => AvTable::new(),
        };
        Ok(Self {
            table: Arc::new(table),
            rx_ctx_bits,
            flags,
            eq: OnceLock::new(),
            source: Mutex::default(),
            domain,
        })
    }

    pub fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }

    pub fn table(&self) -> &Arc<AvTable> {
        &self.table
    }

    pub fn bind(&self, eq: Arc<Eq>, fid: usize) -> Result<()> {
        self.eq.set((eq, fid)).map_err(|_| Errno::INVAL)
    }

    /// An endpoint at `name` uses this vector, which tells on what link link-local peers are.
    pub(super) fn add_source(&self, name: SocketAddr) {
        let mut source = lock(&self.source);
        let differs = source.is_some_and(|other| addr::link_of(other) != addr::link_of(name));
        *source = Some(if differs {
            addr::wildcard_for(name)
        } else {
            name
        });
    }

    /// Splits an `fi_addr_t` into the index of the address and that of the receive context.
    #[inline]
    pub(super) fn split(&self, addr: u64) -> (u64, u64) {
        (
            addr & (u64::MAX >> self.rx_ctx_bits),
            addr.checked_shr(64 - self.rx_ctx_bits).unwrap_or(0),
        )
    }

    #[inline(always)]
    pub fn lookup(&self, addr: u64) -> Result<SocketAddr> {
        Ok(self.table.get(self.split(addr).0).ok_or(Errno::INVAL)?.addr)
    }

    pub fn resolve(&self, node: Option<&str>, service: Option<&str>) -> Result<SocketAddr> {
        resolve(node, service, self.domain.info().addr_format, 0).map_err(|_| Errno::ADDRNOTAVAIL)
    }

    /// The addresses of `fi_av_insertsym`: `services` consecutive ports on `nodes` consecutive hosts.
    pub fn resolve_range(
        &self,
        node: &str,
        nodes: usize,
        service: &str,
        services: usize,
    ) -> impl Iterator<Item = Result<SocketAddr>> {
        let hosts = if services == 0 { 0..0 } else { 0..nodes };
        hosts.flat_map(move |host| {
            let first = self.resolve_later_host(node, host, service);
            (0..services).map(move |offset| {
                let mut addr = first?;
                let port = u16::try_from(usize::from(addr.port()) + offset);
                addr.set_port(port.or(Err(Errno::INVAL))?);
                Ok(addr)
            })
        })
    }

    /// Resolves the host that comes `nodes` after `node`, by address or by the number in its name.
    fn resolve_later_host(&self, node: &str, nodes: usize, service: &str) -> Result<SocketAddr> {
        let node = match node.parse() {
            _ if nodes == 0 => Some(node.to_owned()),
            Ok(IpAddr::V4(ip)) => u32::try_from(nodes)
                .ok()
                .and_then(|n| ip.to_bits().checked_add(n))
                .map(|bits| Ipv4Addr::from(bits).to_string()),
            Ok(IpAddr::V6(ip)) => ip
                .to_bits()
                .checked_add(nodes as u128)
                .map(|bits| Ipv6Addr::from(bits).to_string()),
            Err(_) => {
                let (stem, digits) =
                    node.split_at(node.trim_end_matches(|c: char| c.is_ascii_digit()).len());
                let number = digits
                    .parse::<usize>()
                    .ok()
                    .and_then(|number| number.checked_add(nodes));
                number.map(|number| format!("{stem}{number:0width$}", width = digits.len()))
            }
        };
        self.resolve(Some(&node.ok_or(Errno::INVAL)?), Some(service))
    }

    fn insert_one(&self, addr: SocketAddr, flags: u64, user_id: Option<u64>) -> Result<u64> {
        if addr.port() == 0 || !addr::fits(addr, self.domain.info().addr_format) {
            return Err(Errno::ADDRNOTAVAIL);
        }
        // With `FI_AV_USER_ID`, completions name no source until the application sets an id.
        let unnamed = self.flags & FI_AV_USER_ID != 0 && self.table.find(addr.into()).is_none();
        let options = InsertOptions {
            user_id: user_id.or(unnamed.then_some(FI_ADDR_NOTAVAIL)),
            firewalled: flags & FI_FIREWALL_ADDR != 0,
        };
        self.table.insert(addr, options)
    }

    /// Inserts addresses with their user ids, and passes each index and result to `done`.
    ///
    /// Returns how many were inserted, or 0 if an event reports that. It fails with `FI_ENOMEM` if
    /// none was inserted and memory ran out.
    pub fn insert(
        &self,
        addresses: impl Iterator<Item = (Result<SocketAddr>, Option<u64>)>,
        flags: u64,
        context: usize,
        mut done: impl FnMut(usize, Result<u64>),
    ) -> Result<usize> {
        if flags & !(FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID | FI_FIREWALL_ADDR) != 0 {
            return Err(Errno::BADFLAGS);
        }
        let eq = (self.flags & FI_EVENT != 0)
            .then(|| self.eq.get().ok_or(Errno::NOEQ))
            .transpose()?;
        let links = Links::new(lock(&self.source).or(self.domain.info().src_addr));
        let (mut count, mut no_memory) = (0, false);
        for (index, (addr, user_id)) in addresses.enumerate() {
            let result =
                addr.and_then(|addr| self.insert_one(links.localise(addr)?, flags, user_id));
            count += usize::from(result.is_ok());
            no_memory |= result == Err(Errno::NOMEM);
            if let (Err(error), Some(&(ref eq, fid))) = (result, eq) {
                let insertion = Some((context, index as u64));
                eq.events().push(
                    Event::Error {
                        fid,
                        error,
                        data: Vec::new(),
                        insertion,
                    },
                    None,
                );
            }
            done(index, result);
        }
        if let Some(&(ref eq, fid)) = eq {
            eq.events().push(
                Event::Complete {
                    kind: FI_AV_COMPLETE,
                    fid,
                    context,
                    data: std::mem::take(&mut count) as u64,
                },
                None,
            );
        } else if count == 0 && no_memory {
            return Err(Errno::NOMEM);
        }
        Ok(count)
    }

    pub fn remove(&self, addr: u64) -> Result<()> {
        if let Some(peer) = self.table.remove(self.split(addr).0)? {
            let cleanup = self.domain.settings().av_remove_cleanup;
            self.domain
                .placement()
                .for_each_engine(|engine| engine.cm().forget(&self.table, peer.into(), cleanup));
        }
        Ok(())
    }
}

impl Drop for Av {
    fn drop(&mut self) {
        if let Some((eq, fid)) = self.eq.get() {
            eq.events().purge(*fid);
        }
    }
}
