//! `fi_info` as a plain value, with libfabric's field names. Zero means unspecified.

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use super::caps::{RX_CAPS, TX_CAPS};
use super::key_file;
use crate::error::{Errno, Result};
use crate::os::iface::Nic;
use crate::settings::Settings;
use crate::sys::*;

/// The arguments of `fi_getinfo`.
#[derive(Clone, Default)]
pub struct Query {
    pub api_version: u32,
    pub node: Option<String>,
    pub service: Option<String>,
    pub flags: u64,
    pub hints: Option<Info>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Info {
    pub caps: u64,
    pub mode: u64,
    pub addr_format: u32,
    pub src_addr: Option<SocketAddr>,
    pub dest_addr: Option<SocketAddr>,
    /// `src_addr` was set, but not to an IP socket address. That matters only where it is needed.
    pub bad_src_addr: bool,
    /// The same for `dest_addr`.
    pub bad_dest_addr: bool,
    /// The value of the `handle` pointer. It is looked up in a table and never dereferenced.
    pub handle: usize,
    pub tx: TxAttr,
    pub rx: RxAttr,
    pub ep: EpAttr,
    pub domain: DomainAttr,
    pub fabric: FabricAttr,
    /// Only the results of `fi_getinfo` have one.
    pub nic: Option<Arc<Nic>>,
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
    /// The capabilities named anywhere in the structure. Receive capabilities in `tx` and transmit
    /// capabilities in `rx` are ignored.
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

/// The secret with which peers authenticate each other.
#[derive(Clone, PartialEq)]
pub struct AuthKey(pub Box<[u8]>);

impl AuthKey {
    pub const MAX_SIZE: usize = key_file::MAX_KEY_SIZE;

    /// The key of `info`'s endpoint attributes, else of its domain attributes, else `inherited`,
    /// else the one in `FI_TCP_AUTH_KEY_FILE`. An unusable file gives `FI_EACCES`, so that it never
    /// lets peers in without a key.
    pub fn choose(
        info: &Info,
        inherited: Option<&Self>,
        settings: &Settings,
    ) -> Result<Option<Self>> {
        let given = info.ep.auth_key.as_ref().or(info.domain.auth_key.as_ref());
        match (given.or(inherited), &settings.auth_key_file) {
            (None, Some(path)) => Self::load(path, settings).map(Some).map_err(|error| {
                tracing::error!(
                    "FI_TCP_AUTH_KEY_FILE={}: {error}; nothing opens without a usable key",
                    path.display()
                );
                Errno::ACCES
            }),
            (key, _) => Ok(key.cloned()),
        }
    }

    /// Refuses an endpoint that is to encrypt and has no `key`.
    pub fn require(key: Option<&Self>, settings: &Settings) -> Result<()> {
        if settings.encrypt && key.is_none() {
            tracing::error!(
                "FI_TCP_ENCRYPT=1 needs a key; set FI_TCP_AUTH_KEY_FILE, or give the endpoint an auth_key"
            );
            return Err(Errno::ACCES);
        }
        Ok(())
    }

    /// Reads the key file.
    pub fn load(path: &Path, settings: &Settings) -> io::Result<Self> {
        if !settings.extensions {
            return Err(io::Error::other("authentication needs FI_TCP_EXTENSIONS=1"));
        }
        key_file::read(path).map(Self)
    }
}

impl Deref for AuthKey {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// Keeps the secret out of logs.
impl fmt::Debug for AuthKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AuthKey({} bytes)", self.len())
    }
}
