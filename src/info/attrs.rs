//! `fi_info` as a plain value, with libfabric's field names. Zero means unspecified.

use std::net::SocketAddr;

use super::AuthKey;
use super::offer::{RX_CAPS, TX_CAPS};
use crate::sys::*;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Info {
    pub caps: u64,
    pub mode: u64,
    pub addr_format: u32,
    pub src_addr: Option<SocketAddr>,
    pub dest_addr: Option<SocketAddr>,
    /// The field holds something that is no IP socket's address. That matters only where it is used.
    pub bad_src_addr: bool,
    pub bad_dest_addr: bool,
    /// The pointer's value: something to look up, not to follow.
    pub handle: usize,
    pub tx: TxAttr,
    pub rx: RxAttr,
    pub ep: EpAttr,
    pub domain: DomainAttr,
    pub fabric: FabricAttr,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TxAttr {
    pub caps: u64,
    pub op_flags: u64,
    pub msg_order: u64,
    pub comp_order: u64,
    pub inject_size: usize,
    pub size: usize,
    pub iov_limit: usize,
    pub rma_iov_limit: usize,
    pub tclass: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RxAttr {
    pub caps: u64,
    pub op_flags: u64,
    pub msg_order: u64,
    pub comp_order: u64,
    pub size: usize,
    pub iov_limit: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EpAttr {
    pub r#type: u32,
    pub protocol: u32,
    pub protocol_version: u32,
    pub max_msg_size: usize,
    pub max_order_raw_size: usize,
    pub max_order_war_size: usize,
    pub max_order_waw_size: usize,
    pub mem_tag_format: u64,
    pub tx_ctx_cnt: usize,
    pub rx_ctx_cnt: usize,
    pub auth_key_size: usize,
    pub auth_key: Option<AuthKey>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DomainAttr {
    pub name: Option<String>,
    pub threading: u32,
    pub control_progress: u32,
    pub data_progress: u32,
    pub resource_mgmt: u32,
    pub av_type: u32,
    pub mr_mode: i32,
    pub mr_key_size: usize,
    pub cq_data_size: usize,
    pub cq_cnt: usize,
    pub ep_cnt: usize,
    pub tx_ctx_cnt: usize,
    pub rx_ctx_cnt: usize,
    pub max_ep_tx_ctx: usize,
    pub max_ep_rx_ctx: usize,
    pub max_ep_stx_ctx: usize,
    pub max_ep_srx_ctx: usize,
    pub cntr_cnt: usize,
    pub mr_iov_limit: usize,
    pub caps: u64,
    pub auth_key_size: usize,
    pub auth_key: Option<AuthKey>,
    pub max_err_data: usize,
    pub mr_cnt: usize,
    pub tclass: u32,
    pub max_ep_auth_key: usize,
    pub max_group_id: u32,
    pub max_cntr_value: u64,
    pub max_err_cntr_value: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FabricAttr {
    pub name: Option<String>,
    pub prov_version: u32,
    pub api_version: u32,
}

impl Info {
    /// The capabilities named anywhere in the structure, except on a side where they mean nothing.
    pub fn all_caps(&self) -> u64 {
        let tx = self.tx.caps & !(RX_CAPS & !TX_CAPS);
        let rx = self.rx.caps & !(FI_MULTICAST | (TX_CAPS & !RX_CAPS));
        self.caps | tx | rx | self.domain.caps
    }
}

impl DomainAttr {
    pub fn auto_progress(&self) -> bool {
        self.data_progress == FI_PROGRESS_AUTO || self.control_progress == FI_PROGRESS_AUTO
    }

    /// Whether peers address a region by virtual address, rather than by offset.
    pub fn virtual_addresses(&self) -> bool {
        self.mr_mode & (FI_MR_BASIC | FI_MR_VIRT_ADDR) != 0
    }

    /// Whether the provider, rather than the application, chooses a region's key.
    pub fn provider_keys(&self) -> bool {
        self.mr_mode & (FI_MR_BASIC | FI_MR_PROV_KEY) != 0
    }
}
