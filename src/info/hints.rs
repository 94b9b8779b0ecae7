//! Whether an offer meets what an application asks for.

use super::attrs::Info;
use super::caps::{RX_OP_FLAGS, TX_OP_FLAGS, VERSION_2_CAPS};
use super::offer::{CM_DATA_SIZE, Kind, MAX_GROUP_ID, PROVIDER_VERSION};
use crate::sys::*;

/// The error describes the first request that is not met.
type Verdict = Result<(), String>;

/// Each row names a test, and the fields whose asked and offered values must pass it.
macro_rules! require {
    ($offer:ident, $asked:ident: $($test:ident($($($field:ident).+),+);)*) => {$($(
        if !$test($asked.$($field).+, $offer.$($field).+) {
            let name = stringify!($($field).+).replace("r#", "");
            return Err(format!("{name} {:#x}", $asked.$($field).+));
        }
    )+)*};
}

fn at_most<T: Ord>(asked: T, offered: T) -> bool {
    asked <= offered
}

fn subset(asked: u64, offered: u64) -> bool {
    asked & !offered == 0
}

fn same_if_given(asked: u32, offered: u32) -> bool {
    asked == 0 || asked == offered
}

fn ensure(met: bool, request: impl FnOnce() -> String) -> Verdict {
    met.then_some(()).ok_or_else(request)
}

/// Checks the limits that hold both for hints and for opening an object.
pub fn check_limits(offer: &Info, asked: &Info) -> Verdict {
    require! { offer, asked:
        same_if_given(ep.r#type, ep.protocol);
        subset(tx.msg_order, rx.msg_order, tx.comp_order, rx.comp_order);
        at_most(tx.inject_size, tx.size, tx.iov_limit, tx.rma_iov_limit, rx.size, rx.iov_limit);
        at_most(ep.protocol_version, ep.auth_key_size, domain.auth_key_size);
        at_most(domain.cq_data_size, domain.mr_iov_limit);
        at_most(domain.max_ep_tx_ctx, domain.max_ep_rx_ctx);
    }
    let (ep, domain) = (&asked.ep, &asked.domain);
    let missing = asked.all_caps() & !offer.caps;
    ensure(missing == 0, || format!("the capabilities {missing:#x}"))?;
    if asked.caps & (FI_RMA | FI_ATOMIC) != 0 {
        require!(offer, asked: at_most(ep.max_order_war_size););
    }
    let limits = &offer.domain;
    for (side, count, own, shared) in [
        (
            "tx",
            ep.tx_ctx_cnt,
            limits.max_ep_tx_ctx,
            limits.max_ep_stx_ctx,
        ),
        (
            "rx",
            ep.rx_ctx_cnt,
            limits.max_ep_rx_ctx,
            limits.max_ep_srx_ctx,
        ),
    ] {
        let met = count <= own || (count == FI_SHARED_CONTEXT && shared > 0);
        ensure(met, || format!("ep.{side}_ctx_cnt {count:#x}"))?;
    }
    let format = asked.addr_format;
    let known = matches!(
        format,
        FI_FORMAT_UNSPEC | FI_SOCKADDR | FI_SOCKADDR_IN | FI_SOCKADDR_IN6 | FI_SOCKADDR_IP
    );
    ensure(known, || format!("addr_format {format}"))?;
    for (name, value, last) in [
        ("threading", domain.threading, FI_THREAD_ENDPOINT),
        (
            "control_progress",
            domain.control_progress,
            FI_PROGRESS_CONTROL_UNIFIED,
        ),
        (
            "data_progress",
            domain.data_progress,
            FI_PROGRESS_CONTROL_UNIFIED,
        ),
        ("resource_mgmt", domain.resource_mgmt, FI_RM_ENABLED),
        ("av_type", domain.av_type, FI_AV_TABLE),
    ] {
        ensure(value <= last, || format!("domain.{name} {value}"))?;
    }
    // Without extensions, the entry says 0, as the C provider's does.
    ensure(domain.max_group_id <= MAX_GROUP_ID, || {
        format!("domain.max_group_id {}", domain.max_group_id)
    })?;
    ensure(domain.max_ep_auth_key <= 1, || {
        "several keys per endpoint".into()
    })
}

/// Checks the hints that matter to `fi_getinfo`, but not when an object is opened.
pub fn check_query(kind: Kind, asked: &Info, api_version: u32) -> Verdict {
    let shared = asked.ep.rx_ctx_cnt == FI_SHARED_CONTEXT;
    ensure(kind != Kind::SharedMsg || shared, || {
        "a receive context of their own".into()
    })?;
    let flags = (asked.tx.op_flags & !TX_OP_FLAGS) | (asked.rx.op_flags & !RX_OP_FLAGS);
    ensure(flags == 0, || format!("the op_flags {flags:#x}"))?;
    let older = asked.all_caps() & VERSION_2_CAPS;
    ensure(older == 0 || api_version >= FI_VERSION(2, 0), || {
        format!("the capabilities {older:#x}")
    })?;
    let counts = [asked.ep.tx_ctx_cnt, asked.ep.rx_ctx_cnt];
    let is_scalable = counts.iter().any(|n| (2..FI_SHARED_CONTEXT).contains(n));
    ensure(
        !is_scalable || asked.all_caps() & FI_COLLECTIVE == 0,
        || "collectives on a scalable endpoint".into(),
    )?;
    let has_groups = kind == Kind::Rdm && asked.domain.max_group_id > 0;
    ensure(!has_groups || !(is_scalable || shared), || {
        "peer groups with such contexts".into()
    })?;
    let version = asked.fabric.prov_version;
    ensure(version <= PROVIDER_VERSION, || {
        format!("prov_version {version:#x}")
    })?;
    let size = asked.domain.max_err_data;
    ensure(size <= CM_DATA_SIZE, || {
        format!("{size} bytes of error data")
    })?;
    // Before 1.5 the mode is one of three values. Later it is a set, unless it is one of those.
    let mode = asked.domain.mr_mode;
    let is_set = api_version >= FI_VERSION(1, 5) && mode & (FI_MR_BASIC | FI_MR_SCALABLE) == 0;
    let is_value = matches!(mode, FI_MR_UNSPEC | FI_MR_BASIC | FI_MR_SCALABLE);
    ensure(is_set || is_value, || format!("domain.mr_mode {mode:#x}"))
}

/// Checks that each key size comes with a key. Hints may give just the size, but an object must not
/// open unprotected by mistake.
pub fn check_keys(info: &Info) -> Verdict {
    let complete = (info.ep.auth_key_size == 0 || info.ep.auth_key.is_some())
        && (info.domain.auth_key_size == 0 || info.domain.auth_key.is_some());
    ensure(complete, || "an auth_key_size without an auth_key".into())
}
