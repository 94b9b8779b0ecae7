//! `fi_getinfo` on plain values: what is offered, which hints it meets, and what comes back.

mod attrs;
mod caps;
mod entry;
mod hints;
mod key_file;
mod location;
mod offer;
#[cfg(test)]
mod tests;

pub use attrs::*;
pub use caps::{RX_OP_FLAGS, TX_OP_FLAGS};
pub use offer::{CM_DATA_SIZE, MAX_CONTEXTS, PROVIDER_VERSION};

use crate::error::{Errno, Result};
use crate::settings::Settings;
use crate::sys::FI_VERSION;
use offer::Kind;

/// Every entry that answers `query`, best first.
pub fn getinfo(query: &Query, settings: &Settings) -> Result<Vec<Info>> {
    let query = &without_ignored_keys(query);
    let entries = entries(query, settings);
    if entries.is_empty() {
        return Err(Errno::NODATA);
    }
    let locations = location::find(query, settings.iface.as_deref())?;
    let everywhere = |entry| locations.iter().map(move |at| at.apply(entry, query));
    Ok(entries.iter().flat_map(everywhere).collect())
}

/// Clears the authentication keys in the hints of API versions before 1.5, which had none.
fn without_ignored_keys(query: &Query) -> Query {
    let mut query = query.clone();
    if let Some(hints) = &mut query.hints
        && query.api_version < FI_VERSION(1, 5)
    {
        (hints.ep.auth_key, hints.ep.auth_key_size) = (None, 0);
        (hints.domain.auth_key, hints.domain.auth_key_size) = (None, 0);
    }
    query
}

/// One entry, still without addresses, for each kind of endpoint that meets the hints.
fn entries(query: &Query, settings: &Settings) -> Vec<Info> {
    let meets = |kind: Kind, extensions| {
        query.hints.as_ref().map_or(Ok(()), |asked| {
            hints::check_query(kind, asked, query.api_version)?;
            hints::check_limits(&kind.offer(settings, extensions), asked)
        })
    };
    let mut kinds = Kind::ALL.to_vec();
    kinds.retain(|&kind| {
        meets(kind, settings.extensions)
            .inspect_err(|unmet| tracing::info!("{kind:?} endpoints do not offer {unmet}"))
            .is_ok()
    });
    // A program that leaves the type open must still get RDM where the C provider has no MSG entry.
    // Listing those last is not enough: libfabric may move RDM entries behind them.
    if kinds.contains(&Kind::Rdm) {
        kinds.retain(|&kind| kind == Kind::Rdm || meets(kind, false).is_ok());
    }
    let entry = |kind| entry::for_query(kind, query, settings);
    kinds.into_iter().map(entry).collect()
}

/// Checks the `fi_info` with which an application opens a domain or an endpoint, and returns it
/// with what it leaves at zero filled in.
///
/// Applications edit what `fi_getinfo` gave them, so this refuses only what cannot be provided.
pub fn check(info: &Info, settings: &Settings) -> Result<Info> {
    if info.bad_src_addr {
        tracing::warn!("src_addr is not the address of an IP socket");
        return Err(Errno::INVAL);
    }
    let kind = Kind::of(info);
    let offer = kind.offer(settings, settings.extensions);
    match hints::check_limits(&offer, info).and_then(|()| hints::check_keys(info)) {
        Ok(()) => Ok(entry::complete(info, offer, settings)),
        Err(unmet) => {
            let remedy = if settings.extensions {
                ""
            } else {
                " with FI_TCP_EXTENSIONS=0"
            };
            tracing::warn!("{kind:?} endpoints do not offer {unmet}{remedy}");
            Err(Errno::INVAL)
        }
    }
}
