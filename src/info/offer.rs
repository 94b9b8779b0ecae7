//! The most that each kind of endpoint provides.

use super::attrs::*;
use super::caps::*;
use super::key_file::MAX_KEY_SIZE;
use crate::mem::IOV_LIMIT;
use crate::settings::{MAX_ORDER_WAR_SIZE, MAX_QUEUE_SIZE, Settings};
use crate::sys::*;

/// Higher than that of every built-in provider, so that libfabric prefers this one.
pub const PROVIDER_VERSION: u32 = FI_VERSION(1000, 0);
/// Transmit or receive contexts per scalable endpoint.
pub const MAX_CONTEXTS: usize = 256;
/// Each peer group of an endpoint is a receive context on the wire, where collectives have the last.
pub const MAX_GROUP_ID: u32 = 254;
/// The most bytes of connection data, which travel in a handshake message.
pub const CM_DATA_SIZE: usize = crate::wire::hello::MAX_PAYLOAD;

/// The message orders that the C provider offers too.
const C_ORDER: u64 = FI_ORDER_RAR
    | FI_ORDER_RAW
    | FI_ORDER_RAS
    | FI_ORDER_WAW
    | FI_ORDER_WAS
    | FI_ORDER_SAW
    | FI_ORDER_SAS
    | FI_ORDER_RMA_RAR
    | FI_ORDER_RMA_RAW
    | FI_ORDER_RMA_WAW
    | FI_ORDER_ATOMIC_RAR
    | FI_ORDER_ATOMIC_RAW
    | FI_ORDER_ATOMIC_WAW;
const EXTENDED_ORDER: u64 = FI_ORDER_WAR | FI_ORDER_SAR | FI_ORDER_RMA_WAR | FI_ORDER_ATOMIC_WAR;

/// The kinds of endpoint. `fi_getinfo` lists one entry of each for every address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Msg,
    /// MSG with a shared receive context.
    SharedMsg,
    Rdm,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Msg, Self::SharedMsg, Self::Rdm];

    /// The kind that an application's own `fi_info` describes.
    pub fn of(info: &Info) -> Self {
        let needs_sharing = info.all_caps() & (FI_DIRECTED_RECV | FI_SOURCE) != 0;
        match info.ep.r#type {
            FI_EP_RDM => Self::Rdm,
            _ if needs_sharing || info.ep.rx_ctx_cnt == FI_SHARED_CONTEXT => Self::SharedMsg,
            _ => Self::Msg,
        }
    }

    fn caps(self, extensions: bool) -> u64 {
        let mut caps = FI_MSG | FI_RMA | FI_RMA_EVENT | FI_RMA_PMEM;
        caps |= MSG_DIRECTIONS | RMA_DIRECTIONS | COMM_CAPS;
        if self != Self::Msg {
            caps |= FI_TAGGED | FI_MULTI_RECV | FI_DIRECTED_RECV | FI_SOURCE;
        }
        if extensions {
            caps |= FI_TAGGED | FI_MULTI_RECV | FI_ATOMIC | FI_FENCE | FI_TRIGGER;
            caps |= FI_TAGGED_MULTI_RECV;
        }
        if extensions && self == Self::Rdm {
            caps |= FI_SOURCE_ERR | FI_NAMED_RX_CTX | FI_SHARED_AV | FI_AV_USER_ID;
            caps |= FI_COLLECTIVE | FI_TAGGED_DIRECTED_RECV | FI_EXACT_DIRECTED_RECV;
        }
        caps
    }

    /// The capabilities and limits of this kind. Without `extensions`, they include only what the C
    /// provider has too.
    pub fn offer(self, settings: &Settings, extensions: bool) -> Info {
        let rdm = self == Self::Rdm;
        let extended = |value| if extensions { value } else { 0 };
        let msg_order = C_ORDER | if extensions { EXTENDED_ORDER } else { 0 };
        // Nothing but memory limits the number of objects. These are the C provider's figures.
        let endpoints = if rdm { 256 } else { 8192 };
        let contexts = if rdm && extensions { MAX_CONTEXTS } else { 1 };
        Info {
            caps: self.caps(extensions),
            addr_format: FI_SOCKADDR,
            tx: TxAttr {
                op_flags: TX_OP_FLAGS,
                msg_order,
                comp_order: FI_ORDER_STRICT,
                inject_size: settings.max_inject,
                size: MAX_QUEUE_SIZE,
                iov_limit: IOV_LIMIT,
                rma_iov_limit: IOV_LIMIT,
                ..TxAttr::default()
            },
            rx: RxAttr {
                op_flags: RX_OP_FLAGS,
                msg_order,
                comp_order: FI_ORDER_STRICT,
                size: MAX_QUEUE_SIZE,
                iov_limit: IOV_LIMIT,
                ..RxAttr::default()
            },
            ep: EpAttr {
                r#type: if rdm { FI_EP_RDM } else { FI_EP_MSG },
                protocol: if rdm {
                    FI_PROTO_XNET
                } else {
                    FI_PROTO_SOCK_TCP
                },
                protocol_version: rdm.into(),
                max_msg_size: usize::MAX,
                max_order_raw_size: usize::MAX,
                max_order_war_size: extended(MAX_ORDER_WAR_SIZE),
                max_order_waw_size: usize::MAX,
                mem_tag_format: 0xaaaa_aaaa_aaaa_aaaa,
                tx_ctx_cnt: 1,
                rx_ctx_cnt: if self == Self::SharedMsg {
                    FI_SHARED_CONTEXT
                } else {
                    1
                },
                auth_key_size: extended(MAX_KEY_SIZE),
                auth_key: None,
            },
            domain: DomainAttr {
                threading: FI_THREAD_SAFE,
                control_progress: FI_PROGRESS_MANUAL,
                data_progress: FI_PROGRESS_MANUAL,
                resource_mgmt: FI_RM_ENABLED,
                mr_key_size: size_of::<u64>(),
                cq_data_size: size_of::<u64>(),
                cq_cnt: 256,
                ep_cnt: endpoints,
                tx_ctx_cnt: endpoints,
                rx_ctx_cnt: endpoints,
                max_ep_tx_ctx: contexts,
                max_ep_rx_ctx: contexts,
                max_ep_stx_ctx: extended(endpoints),
                max_ep_srx_ctx: if rdm { extended(endpoints) } else { endpoints },
                cntr_cnt: 256,
                mr_iov_limit: 1,
                auth_key_size: extended(MAX_KEY_SIZE),
                max_err_data: CM_DATA_SIZE,
                mr_cnt: 1 << 16,
                max_group_id: if extensions { MAX_GROUP_ID } else { 0 },
                max_cntr_value: u64::MAX,
                max_err_cntr_value: u64::MAX,
                ..DomainAttr::default()
            },
            fabric: FabricAttr {
                prov_version: PROVIDER_VERSION,
                ..FabricAttr::default()
            },
            ..Info::default()
        }
    }
}
