//! Memory registration.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::convert::{array, get, put, put_sized};
use super::handle::{self, Exposed, downcast, handle_types};
use super::operations::operations;
use crate::error::{Errno, Result};
use crate::info::AuthKey;
use crate::mem::Memory;
use crate::object::{Cntr, Domain, Endpoint, Mr};
use crate::sys::*;

handle_types!(Mr: fid_mr);

impl Exposed for Mr {
    unsafe fn bind_fid(this: &Arc<Self>, _: *mut fid, other: *mut fid, flags: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        match unsafe { (downcast::<Cntr>(other), downcast::<Endpoint>(other)) } {
            (Ok(cntr), _) => this.bind(cntr, flags),
            // Every endpoint of the domain serves it anyway.
            (_, Ok(endpoint)) if Arc::ptr_eq(endpoint.domain(), this.domain()) => Ok(()),
            _ => Err(Errno::INVAL),
        }
    }

    unsafe fn control(
        this: &Arc<Self>,
        _: *mut fid,
        command: c_int,
        arg: *mut c_void,
    ) -> Result<()> {
        match command {
            FI_ENABLE | FI_REFRESH => Ok(()),
            // SAFETY: the command takes this structure.
            FI_GET_RAW_MR => unsafe {
                let attr = get(arg.cast::<fi_mr_raw_attr>())?;
                put_sized(
                    attr.raw_key.cast(),
                    attr.key_size,
                    &this.key().to_le_bytes(),
                )?;
                put(attr.base_addr, this.start())
            },
            _ => Err(Errno::NOSYS),
        }
    }
}

/// # Safety
/// `map` is what `fi_mr_map_raw` has filled in.
pub unsafe fn map_raw(map: fi_mr_map_raw) -> Result<()> {
    if map.key_size != size_of::<u64>() {
        return Err(Errno::INVAL);
    }
    // SAFETY: the raw key has that size.
    unsafe { put(map.key, u64::from_le_bytes(get(map.raw_key.cast())?)) }
}

/// # Safety
/// The arguments are those of `fi_mr_regv`.
unsafe fn register(
    domain: *mut fid,
    iov: &[iovec],
    [access, key, flags]: [u64; 3],
    auth_key: Option<&[u8]>,
    out: *mut *mut fid_mr,
    context: *mut c_void,
) -> Result<()> {
    if flags & FI_MR_DMABUF != 0 {
        return Err(Errno::BADFLAGS);
    }
    let (base, len) = iov.first().map_or((0, 0), |iov| {
        (iov.iov_base.expose_provenance(), iov.iov_len)
    });
    // SAFETY: the application keeps the memory until it closes the region, which ends all access.
    unsafe {
        let domain = downcast::<Domain>(domain)?;
        let start = if domain.info().domain.virtual_addresses() {
            base as u64
        } else {
            0
        };
        let make = || {
            Mr::open(
                domain.clone(),
                Memory::new(base, len, start),
                access,
                key,
                flags,
                auth_key,
            )
        };
        // Transfers need no descriptor, but some programs take a null one for a failure.
        let head = |fid, mr: &Mr| fid_mr {
            fid,
            mem_desc: std::ptr::dangling_mut(),
            key: mr.key(),
        };
        handle::open(out, (FI_CLASS_MR, context), make, head).map(drop)
    }
}

operations!(OPS: fi_ops_mr {
    fn reg(
        domain: *mut fid, buf: *const c_void, len: usize, access: u64, _: u64, key: u64, flags: u64,
        out: *mut *mut fid_mr, context: *mut c_void,
    ) -> c_int {
        register(domain, &[iovec { iov_base: buf.cast_mut(), iov_len: len }], [access, key, flags], None, out, context)
    }
    fn regv(
        domain: *mut fid, iov: *const iovec, count: usize, access: u64, _: u64, key: u64, flags: u64,
        out: *mut *mut fid_mr, context: *mut c_void,
    ) -> c_int {
        register(domain, array(iov, count, 1)?, [access, key, flags], None, out, context)
    }
    fn regattr(domain: *mut fid, attr: *const fi_mr_attr, flags: u64, out: *mut *mut fid_mr) -> c_int {
        // Field by field, since older programs have a shorter structure.
        let iov = array(get(attr.cast::<*const iovec>())?, (*attr).iov_count, 1)?;
        let owner = downcast::<Domain>(domain)?;
        let mut auth_key = None;
        if owner.fabric().api_version() >= FI_VERSION(1, 5) && (*attr).auth_key_size != 0 {
            // Without the extensions no peer can prove one.
            owner.settings().extensions.then_some(()).ok_or(Errno::INVAL)?;
            auth_key = Some(array((*attr).auth_key, (*attr).auth_key_size, AuthKey::MAX_SIZE)?);
        }
        register(domain, iov, [(*attr).access, (*attr).requested_key, flags], auth_key, out, (*attr).context)
    }
});
