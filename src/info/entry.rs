//! Turns an offer into the entry that an application gets.

use super::attrs::{Info, Query};
use super::caps::{COMM_CAPS, MSG_DIRECTIONS, RMA_DIRECTIONS, RX_CAPS, TX_CAPS, VERSION_2_CAPS};
use super::offer::Kind;
use crate::settings::Settings;
use crate::sys::*;

const DOMAIN_CAPS: u64 = COMM_CAPS | FI_SHARED_AV | FI_AV_USER_ID;
/// Capabilities that an entry has even if the hints do not ask for them, as in the C provider.
const VOLUNTEERED: u64 = COMM_CAPS | FI_MULTI_RECV | FI_RMA_EVENT | FI_RMA_PMEM;
/// Capabilities that an entry has only if the hints name them. When Mercury sees the first two, it
/// changes how it talks to its peers and fills its AV. The others change what receives mean, or cost.
const ONLY_IF_ASKED: u64 = FI_SOURCE_ERR | FI_AV_USER_ID | VERSION_2_CAPS | FI_COLLECTIVE;

/// Gives each listed field of `$into` the value in `$from`, unless that is zero.
macro_rules! overlay {
    ($into:ident, $from:ident: $($($field:ident).+),+) => {$(
        if $from.$($field).+ != 0 {
            $into.$($field).+ = $from.$($field).+;
        }
    )+};
}

/// The entry of `kind` for a query whose hints it meets.
pub fn for_query(kind: Kind, query: &Query, settings: &Settings) -> Info {
    let unspecified = Info::default();
    let asked = query.hints.as_ref().unwrap_or(&unspecified);
    let mut offer = kind.offer(settings, settings.extensions);
    if kind == Kind::Msg && asked.ep.r#type != FI_EP_MSG {
        // MPICH takes the first entry with tags, and then asks for RDM with that one's capabilities.
        offer.caps &= !FI_TAGGED | asked.all_caps();
    }
    let mut info = complete(asked, offer, settings);
    info.caps |= info.tx.caps | info.rx.caps;

    if info.caps & FI_TAGGED == 0 && kind == Kind::Msg {
        info.ep.mem_tag_format = 0;
    }
    // Open MPI switches to scalable endpoints as soon as it sees that there are any.
    let (ep, domain) = (&asked.ep, &asked.domain);
    let counts = [
        ep.tx_ctx_cnt,
        ep.rx_ctx_cnt,
        domain.max_ep_tx_ctx,
        domain.max_ep_rx_ctx,
    ];
    let several = counts.iter().any(|n| (2..FI_SHARED_CONTEXT).contains(n));
    if !several && info.caps & FI_NAMED_RX_CTX == 0 {
        (info.domain.max_ep_tx_ctx, info.domain.max_ep_rx_ctx) = (1, 1);
    }
    // These are the C provider's sizes, since programs size their pools of receive buffers by them.
    if asked.rx.size == 0 && (query.hints.is_none() || ep.rx_ctx_cnt == FI_SHARED_CONTEXT) {
        info.rx.size = if kind == Kind::Msg { 1024 } else { 65536 };
    }
    if query.hints.is_none() {
        (info.tx.op_flags, info.rx.op_flags) = (FI_COMPLETION, FI_COMPLETION);
    }
    // MPICH ranks providers by a query without hints, and by atomics with all four orders. With the
    // fourth we would outrank faster fabrics, directly or under `ofi_rxm`.
    let orders = asked.tx.msg_order | asked.rx.msg_order;
    if asked.all_caps() & FI_ATOMIC == 0 && orders & FI_ORDER_ATOMIC_WAR == 0 {
        info.tx.msg_order &= !FI_ORDER_ATOMIC_WAR;
        info.rx.msg_order &= !FI_ORDER_ATOMIC_WAR;
    }
    // The provider needs no mode bit, so only FI_MR_BASIC and FI_MR_SCALABLE are returned. Peers
    // must agree on the mode, so an old program that leaves it open gets the C provider's.
    info.domain.mr_mode = match domain.mr_mode {
        mode @ (FI_MR_BASIC | FI_MR_SCALABLE) => mode,
        _ if query.api_version < FI_VERSION(1, 5) => FI_MR_BASIC,
        _ => 0,
    };
    info
}

/// `asked`, with what it leaves open taken from `offer`.
pub fn complete(asked: &Info, offer: Info, settings: &Settings) -> Info {
    let offered = offer.caps;
    let mut info = offer;
    let wide = asked.domain.caps & DOMAIN_CAPS;
    info.caps = match asked.caps {
        0 => offered & (!ONLY_IF_ASKED | asked.all_caps()),
        caps => with_directions(caps) | wide | (offered & VOLUNTEERED),
    };
    let side = |asked: u64, mask: u64| match asked & mask {
        0 => info.caps & mask,
        _ => (with_directions(asked) | (info.caps & VOLUNTEERED)) & mask,
    };
    info.tx.caps = side(asked.tx.caps, TX_CAPS);
    info.rx.caps = side(asked.rx.caps, RX_CAPS);
    info.domain.caps = (info.caps & DOMAIN_CAPS) | asked.domain.caps;

    info.domain.max_group_id = asked.domain.max_group_id.min(info.domain.max_group_id);
    info.tx.size = settings.tx_size;
    info.rx.size = settings.rx_size;
    info.tx.op_flags &= asked.tx.op_flags;
    info.rx.op_flags &= asked.rx.op_flags;
    info.tx.comp_order = asked.tx.comp_order;
    info.rx.comp_order = asked.rx.comp_order;
    overlay! { info, asked:
        addr_format, handle, fabric.api_version,
        tx.inject_size, tx.size, tx.iov_limit, tx.rma_iov_limit, tx.tclass, rx.size, rx.iov_limit,
        ep.tx_ctx_cnt, ep.rx_ctx_cnt,
        domain.threading, domain.data_progress, domain.av_type, domain.mr_mode, domain.tclass,
        domain.max_ep_auth_key
    }
    if info.domain.data_progress == FI_PROGRESS_AUTO {
        info.domain.control_progress = FI_PROGRESS_AUTO;
    }
    overlay!(info, asked: domain.control_progress);
    if info.caps & (FI_RMA | FI_ATOMIC) != 0 {
        overlay!(info, asked: ep.max_order_raw_size, ep.max_order_war_size, ep.max_order_waw_size);
    }
    let (domain, wanted) = (&mut info.domain, &asked.domain);
    for (count, wanted) in [
        (&mut domain.cq_cnt, wanted.cq_cnt),
        (&mut domain.ep_cnt, wanted.ep_cnt),
        (&mut domain.tx_ctx_cnt, wanted.tx_ctx_cnt),
        (&mut domain.rx_ctx_cnt, wanted.rx_ctx_cnt),
        (&mut domain.cntr_cnt, wanted.cntr_cnt),
        (&mut domain.mr_cnt, wanted.mr_cnt),
    ] {
        *count = wanted.max(*count);
    }

    (info.src_addr, info.dest_addr) = (asked.src_addr, asked.dest_addr);
    info.ep.auth_key_size = asked.ep.auth_key_size;
    info.ep.auth_key.clone_from(&asked.ep.auth_key);
    info.domain.auth_key_size = asked.domain.auth_key_size;
    info.domain.auth_key.clone_from(&asked.domain.auth_key);
    info.domain.name.clone_from(&asked.domain.name);
    info.fabric.name.clone_from(&asked.fabric.name);
    info
}

/// Adds all directions of a kind of transfer, such as `FI_SEND` and `FI_RECV`, if `caps` has none.
fn with_directions(mut caps: u64) -> u64 {
    for (kinds, directions) in [
        (FI_MSG | FI_TAGGED, MSG_DIRECTIONS),
        (FI_RMA | FI_ATOMIC, RMA_DIRECTIONS),
    ] {
        if caps & kinds != 0 && caps & directions == 0 {
            caps |= directions;
        }
    }
    caps
}
