//! The functions of the libfabric that loaded this provider.
//!
//! They are looked up at run time, so one binary binds to each host's own symbol versions and the
//! crate builds without libfabric.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use crate::sys::{fi_info, fi_provider};

macro_rules! host {
    ($($name:ident: $type:ty,)*) => {
        pub struct Host {
            $(pub $name: $type,)*
        }

        impl Host {
            fn find(library: *mut c_void) -> Option<Self> {
                Some(Self {$($name: {
                    let name = concat!(stringify!($name), "\0");
                    // SAFETY: `library` is a handle for `dlsym`, and the name ends in a NUL.
                    let address = unsafe { libc::dlsym(library, name.as_ptr().cast()) };
                    // SAFETY: this is the function's type in libfabric's headers; null is `None`.
                    unsafe { std::mem::transmute::<*mut c_void, Option<$type>>(address) }?
                },)*})
            }
        }
    };
}

host! {
    fi_version: extern "C" fn() -> u32,
    fi_strerror: extern "C" fn(c_int) -> *const c_char,
    fi_dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    fi_freeinfo: unsafe extern "C" fn(*mut fi_info),
    fi_log_enabled: unsafe extern "C" fn(*const fi_provider, u32, u32) -> c_int,
    fi_log: unsafe extern "C" fn(
        *const fi_provider, u32, u32, *const c_char, c_int, *const c_char, ...
    ),
    fi_param_define: unsafe extern "C" fn(
        *const fi_provider, *const c_char, u32, *const c_char, ...
    ) -> c_int,
    fi_param_get: unsafe extern "C" fn(*mut fi_provider, *const c_char, *mut c_void) -> c_int,
}

/// The host, or `None` if the process has no libfabric.
pub fn find() -> Option<&'static Host> {
    const SONAME: &CStr = c"libfabric.so.1";
    static HOST: OnceLock<Option<Host>> = OnceLock::new();
    let look_up = || {
        // The handle is never closed: it keeps the functions mapped for as long as this library.
        // Null is RTLD_DEFAULT, which finds a libfabric that is part of the program.
        // SAFETY: the name is a C string, and RTLD_NOLOAD runs no constructor.
        Host::find(unsafe { libc::dlopen(SONAME.as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD) })
    };
    HOST.get_or_init(look_up).as_ref()
}

/// The host, for code that only runs after `fi_prov_ini` has found it.
pub fn get() -> &'static Host {
    find().expect("fi_prov_ini declines without a host")
}

/// The host's API version.
pub fn version() -> u32 {
    (get().fi_version)()
}
