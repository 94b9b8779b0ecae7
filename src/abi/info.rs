//! Converts between a C `fi_info` and an [`Info`].
//!
//! Everything goes field by field through raw pointers, since the C structures may be shorter than
//! their newest layouts.

use std::ffi::c_void;
use std::net::SocketAddr;
use std::ptr::{self, NonNull};

use super::host;
use super::nic::OwnedNic;
use super::string::{duplicate, duplicate_string, read_string};
use crate::error::{Errno, Result};
use crate::info::{AuthKey, Info, PROVIDER_VERSION};
use crate::os::sockaddr;
use crate::sys::*;

/// Hands `$each` the plain fields, by C structure and by the version that added them.
macro_rules! plain_fields {
    ($each:ident, $c:ident, $info:ident, $version:expr) => {
        plain_fields!(@ $each, $version;
            $c, $info, (0, 0): caps mode addr_format;
            (*$c).tx_attr, $info.tx, (0, 0):
                caps op_flags msg_order comp_order inject_size size iov_limit rma_iov_limit;
            (*$c).tx_attr, $info.tx, (1, 9): tclass;
            (*$c).rx_attr, $info.rx, (0, 0): caps op_flags msg_order comp_order size iov_limit;
            (*$c).ep_attr, $info.ep, (0, 0):
                r#type protocol protocol_version max_msg_size max_order_raw_size
                max_order_war_size max_order_waw_size mem_tag_format tx_ctx_cnt rx_ctx_cnt;
            (*$c).ep_attr, $info.ep, (1, 5): auth_key_size;
            (*$c).domain_attr, $info.domain, (0, 0):
                threading control_progress data_progress resource_mgmt av_type mr_mode mr_key_size
                cq_data_size cq_cnt ep_cnt tx_ctx_cnt rx_ctx_cnt max_ep_tx_ctx max_ep_rx_ctx
                max_ep_stx_ctx max_ep_srx_ctx;
            (*$c).domain_attr, $info.domain, (1, 5):
                cntr_cnt mr_iov_limit caps auth_key_size max_err_data mr_cnt;
            (*$c).domain_attr, $info.domain, (1, 9): tclass;
            (*$c).domain_attr, $info.domain, (1, 20): max_ep_auth_key;
            (*$c).domain_attr, $info.domain, (2, 0): max_group_id;
            (*$c).domain_attr, $info.domain, (2, 5): max_cntr_value max_err_cntr_value;
            (*$c).fabric_attr, $info.fabric, (0, 0): prov_version;
            (*$c).fabric_attr, $info.fabric, (1, 5): api_version;
        )
    };
    (@ $each:ident, $version:expr; $($c:expr, $rust:expr, $since:tt: $($field:ident)*;)*) => {$(
        if !$c.is_null() && (FI_VERSION $since..).contains(&$version) {
            $($each!((*$c).$field, $rust.$field);)*
        }
    )*};
}

/// Reads an `fi_info`. A missing attribute structure reads as zeros. A null `c` is `FI_EINVAL`.
///
/// # Safety
/// `c` is null or a valid `fi_info` with at least the fields of API `version`.
pub unsafe fn read(c: *const fi_info, version: u32) -> Result<Info> {
    macro_rules! load {
        ($c:expr, $rust:expr) => {
            $rust = $c
        };
    }
    if c.is_null() {
        return Err(Errno::INVAL);
    }
    let mut info = Info::default();
    // SAFETY: pointers are checked for null, and late fields against the version. A key's size is
    // still zero if the version has no keys.
    unsafe {
        plain_fields!(load, c, info, version);
        info.handle = (*c).handle.expose_provenance();
        let src = read_address((*c).src_addr, (*c).src_addrlen);
        let dest = read_address((*c).dest_addr, (*c).dest_addrlen);
        (info.src_addr, info.bad_src_addr) = (src.unwrap_or(None), src.is_err());
        (info.dest_addr, info.bad_dest_addr) = (dest.unwrap_or(None), dest.is_err());
        if info.ep.auth_key_size > 0 {
            info.ep.auth_key = read_key((*(*c).ep_attr).auth_key, info.ep.auth_key_size);
        }
        if info.domain.auth_key_size > 0 {
            let key = (*(*c).domain_attr).auth_key;
            info.domain.auth_key = read_key(key, info.domain.auth_key_size);
        }
        if !(*c).domain_attr.is_null() {
            info.domain.name = read_string((*(*c).domain_attr).name);
        }
        if !(*c).fabric_attr.is_null() {
            info.fabric.name = read_string((*(*c).fabric_attr).name);
        }
    }
    Ok(info)
}

/// A zeroed address is none.
///
/// # Safety
/// `address` is null or has `len` readable bytes.
unsafe fn read_address(address: *const c_void, len: usize) -> Result<Option<SocketAddr>> {
    if address.is_null() || len == 0 {
        return Ok(None);
    }
    // SAFETY: at most the caller's length.
    let first = |most: usize| unsafe { std::slice::from_raw_parts(address.cast(), len.min(most)) };
    // Where the field is ignored so is its length, which the family therefore bounds too.
    match u16::from_ne_bytes(first(2).try_into().or(Err(Errno::INVAL))?) {
        0 if first(size_of::<libc::sockaddr>())
            .iter()
            .all(|&byte| byte == 0) =>
        {
            Ok(None)
        }
        family => sockaddr::from_bytes(first(sockaddr::size(family)?)).map(Some),
    }
}

/// Leaves a key of an impossible size unread, for the checks to refuse.
///
/// # Safety
/// `key` is null or has `size` readable bytes.
unsafe fn read_key(key: *const u8, size: usize) -> Option<AuthKey> {
    let readable = !key.is_null() && size <= AuthKey::MAX_SIZE;
    // SAFETY: it is not null.
    readable.then(|| AuthKey(unsafe { std::slice::from_raw_parts(key, size) }.into()))
}

/// A list of `fi_info`, allocated so that `fi_freeinfo` can free it, as dropping it does.
pub struct OwnedInfo(NonNull<fi_info>);

// SAFETY: the memory is from `malloc`, and this is its only owner.
unsafe impl Send for OwnedInfo {}

impl OwnedInfo {
    /// For an `FI_CONNREQ` event. That does not pass through the core, so it names its provider.
    pub fn for_event(info: &Info, prov_name: &str, api_version: u32) -> Result<Self> {
        let owned = Self::new(info)?;
        // SAFETY: `new` has checked that the attributes exist, and has left the name null.
        unsafe {
            let fabric = (*owned.0.as_ptr()).fabric_attr;
            (*fabric).prov_name = duplicate_string(Some(prov_name))?;
            (*fabric).prov_version = PROVIDER_VERSION;
            (*fabric).api_version = api_version;
        }
        Ok(owned)
    }

    /// The results of `fi_getinfo`; none is `FI_ENODATA`.
    pub(super) fn list(infos: &[Info]) -> Result<Self> {
        let mut head = None::<Self>;
        for info in infos.iter().rev() {
            let entry = Self::new(info)?;
            // SAFETY: the new entry is valid and has no successor yet.
            unsafe { (*entry.0.as_ptr()).next = head.map_or(ptr::null_mut(), Self::into_raw) };
            head = Some(entry);
        }
        head.ok_or(Errno::NODATA)
    }

    fn new(info: &Info) -> Result<Self> {
        macro_rules! store {
            ($c:expr, $rust:expr) => {
                $c = $rust
            };
        }
        // SAFETY: a null argument asks for zeroed structures of the host's sizes.
        let c = unsafe { (host::get().fi_dupinfo)(ptr::null()) };
        let owned = Self(NonNull::new(c).ok_or(Errno::NOMEM)?);
        let version = host::version();
        // SAFETY: the host has allocated every attribute structure, with the fields of its version.
        // Each copy is stored at once, so that `owned` frees it after a later failure.
        unsafe {
            plain_fields!(store, c, info, version);
            (*c).handle = ptr::with_exposed_provenance_mut(info.handle);
            ((*c).src_addr, (*c).src_addrlen) = duplicate_address(info.src_addr)?;
            ((*c).dest_addr, (*c).dest_addrlen) = duplicate_address(info.dest_addr)?;
            (*(*c).ep_attr).auth_key = duplicate(info.ep.auth_key.as_deref())?;
            (*(*c).domain_attr).auth_key = duplicate(info.domain.auth_key.as_deref())?;
            (*(*c).domain_attr).name = duplicate_string(info.domain.name.as_deref())?;
            (*(*c).fabric_attr).name = duplicate_string(info.fabric.name.as_deref())?;
            if let Some(nic) = &info.nic {
                (*c).nic = OwnedNic::new(nic)?.into_raw();
            }
        }
        Ok(owned)
    }

    pub fn as_ptr(&self) -> *mut fi_info {
        self.0.as_ptr()
    }

    /// Hands the list to a C owner.
    pub fn into_raw(self) -> *mut fi_info {
        std::mem::ManuallyDrop::new(self).0.as_ptr()
    }
}

impl Drop for OwnedInfo {
    fn drop(&mut self) {
        // SAFETY: this owns the list, and everything in it is from the C allocator.
        unsafe { (host::get().fi_freeinfo)(self.0.as_ptr()) }
    }
}

fn duplicate_address(address: Option<SocketAddr>) -> Result<(*mut c_void, usize)> {
    let bytes = address.map(sockaddr::to_bytes);
    Ok((duplicate(bytes.as_deref())?, bytes.map_or(0, |b| b.len())))
}
