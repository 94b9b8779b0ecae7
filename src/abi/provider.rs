//! `fi_prov_ini`, and the provider structure that it returns.

use std::ffi::{CString, c_char, c_int};
use std::ptr;
use std::sync::OnceLock;

use super::info::{self, OwnedInfo};
use super::string::{c_string, read_string};
use super::{guard, host, log, params, registration};
use crate::error::Errno;
use crate::info::{PROVIDER_VERSION, Query};
use crate::os::process;
use crate::sys::*;

/// Mutable, because the host keeps its own state in `context`.
static mut PROVIDER: fi_provider = fi_provider {
    version: PROVIDER_VERSION,
    fi_version: 0,
    // SAFETY: it holds only pointers, which may be null.
    context: unsafe { std::mem::zeroed() },
    name: c"tcp".as_ptr(),
    getinfo,
    fabric: super::fabric::open,
    cleanup,
};

/// The entry point that libfabric calls after loading this library. Null declines.
///
/// # Safety
/// Calls do not overlap with each other or with any other use of the provider.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fi_prov_ini() -> *mut fi_provider {
    static NAME: OnceLock<CString> = OnceLock::new();
    guard::or(ptr::null_mut(), || {
        if host::find().is_none() {
            return ptr::null_mut();
        }
        let provider = &raw mut PROVIDER;
        if registration::add(provider) {
            process::prepare_for_forks();
            log::install();
            guard::log_panics();
            // SAFETY: nothing else uses the provider during this call.
            unsafe { (*provider).fi_version = host::version() };
            params::load(provider, |name| {
                let name = NAME.get_or_init(|| c_string(name));
                // SAFETY: as above, and the string is never freed.
                unsafe { (*provider).name = name.as_ptr() };
            });
        }
        provider
    })
}

/// Runs at exit, possibly with objects open and threads alive, so it frees nothing.
extern "C" fn cleanup() {
    guard::or((), crate::progress::finish_at_exit);
    registration::remove();
}

unsafe extern "C" fn getinfo(
    api_version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const fi_info,
    list: *mut *mut fi_info,
) -> c_int {
    guard::call(|| {
        #[cfg(plant)]
        super::plant::misbehave();
        // SAFETY: the strings are null or C strings, and the core has made the hints host-sized.
        let query = unsafe {
            let hints = (!hints.is_null()).then(|| info::read(hints, host::version()));
            Query {
                api_version,
                node: read_string(node),
                service: read_string(service),
                flags,
                hints: hints.transpose().map_err(|_| Errno::NODATA)?,
            }
        };
        let settings = params::present_settings();
        let found = OwnedInfo::list(&crate::info::getinfo(&query, &settings)?)?;
        // SAFETY: the core passes a place for the result.
        unsafe { list.write(found.into_raw()) };
        Ok(())
    })
}
