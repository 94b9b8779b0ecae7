//! Which of our links a link-local IPv6 address is on.
//!
//! The scope in a peer's name is a device number of the peer's host, and text forms have none.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::{IpAddr, SocketAddr};

use super::selection::Selection;
use super::survey::{Interface, survey};
use crate::addr::link_of;
use crate::error::{Errno, Result};

/// Asks the kernel only if it has to, and then once.
pub struct Links<'a> {
    /// The address that we talk to peers from.
    source: Option<SocketAddr>,
    interfaces: OnceCell<Cow<'a, [Interface]>>,
}

impl<'a> Links<'a> {
    pub fn new(source: Option<SocketAddr>) -> Self {
        Self {
            source,
            interfaces: OnceCell::new(),
        }
    }

    /// Considers only these interfaces.
    pub fn among(source: Option<SocketAddr>, interfaces: &'a [Interface]) -> Self {
        Self {
            source,
            interfaces: Cow::from(interfaces).into(),
        }
    }

    /// A peer's address, with our own number for its link.
    pub fn localise(&self, mut peer: SocketAddr) -> Result<SocketAddr> {
        if let (Some(given), SocketAddr::V6(v6)) = (link_of(peer), &mut peer) {
            let own = self.source.and_then(link_of).filter(|&link| link != 0);
            let Some(link) = own.or_else(|| self.choose(given)) else {
                tracing::error!(
                    "cannot tell on which link the peer {} is; name one in FI_TCP_IFACE, \
                     and open the domain from what fi_getinfo then lists",
                    v6.ip()
                );
                return Err(Errno::ADDRNOTAVAIL);
            };
            v6.set_scope_id(link);
        }
        Ok(peer)
    }

    /// One of our own addresses, with the number of its link if that was missing and is clear.
    pub fn complete(&self, mut own: SocketAddr) -> SocketAddr {
        if let (Some(0), Some(link), SocketAddr::V6(v6)) =
            (link_of(own), self.owner(own.ip()), &mut own)
        {
            v6.set_scope_id(link);
        }
        own
    }

    fn choose(&self, given: u32) -> Option<u32> {
        let links = || self.interfaces().filter_map(|own| link_of(own.addr));
        let of_source = || self.owner(self.source?.ip());
        // A sandbox may hide our links. Then the kernel is the judge of the number.
        let unchecked = (given != 0 && links().next().is_none()).then_some(given);
        (links().find(|&link| link == given))
            .or_else(|| only(links()))
            .or_else(|| of_source().filter(|&own| links().any(|link| link == own)))
            .or_else(|| only(self.outward_links()))
            .or(unchecked)
    }

    /// Leaves out those of containers, which have link-local addresses too.
    fn outward_links(&self) -> impl Iterator<Item = u32> {
        let outward = self.interfaces().filter(|own| !own.is_internal());
        outward.filter_map(|own| link_of(own.addr))
    }

    fn owner(&self, ip: IpAddr) -> Option<u32> {
        let owners = self.interfaces().filter(|own| own.addr.ip() == ip);
        only(owners.map(|own| own.device))
    }

    fn interfaces(&self) -> impl Iterator<Item = &Interface> {
        let all = || survey(&Selection::default()).offered.into();
        self.interfaces.get_or_init(all).iter()
    }
}

/// The value, if there is one and no other.
fn only(mut links: impl Iterator<Item = u32>) -> Option<u32> {
    links
        .next()
        .filter(|&first| links.all(|link| link == first))
}
