//! Defines the variables with the host, and reads them through it.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;
use std::sync::{Arc, OnceLock};

use super::string::{c_string, read_string};
use super::{host, registration};
use crate::os::process::cancel;
use crate::settings::{Settings, VARIABLES, Variable};
use crate::sys::{FI_PARAM_STRING, fi_provider};

static SETTINGS: OnceLock<Arc<Settings>> = OnceLock::new();

/// The settings, as read when the provider was loaded.
pub fn settings() -> Arc<Settings> {
    SETTINGS.get().cloned().unwrap_or_default()
}

/// The same with the present `FI_TCP_IFACE`, which programs set between calls of `fi_getinfo`.
pub(super) fn present_settings() -> Settings {
    Settings {
        iface: own_text("iface"),
        ..Settings::clone(&settings())
    }
}

/// Defines and reads every variable. `rename` gets the provider's name as soon as that is known,
/// because the host derives the names of the other variables from it.
pub(super) fn load(provider: *mut fi_provider, rename: impl FnOnce(&str)) {
    let (name, others) = VARIABLES.split_at(1);
    define(provider, name);
    rename(&Settings::read(own_text).0.prov_name);
    define(provider, others);

    let (mut settings, warnings) = Settings::read(own_text);
    // SAFETY: the core defines this one as a size.
    if let Some(size) = unsafe { get(ptr::null_mut(), c"universe_size", 0usize) } {
        settings.universe_size = size;
    }
    // SAFETY: the core defines this one as a boolean, which is an `int`.
    if let Some(on) = unsafe { get::<c_int>(ptr::null_mut(), c"av_remove_cleanup", 0) } {
        settings.av_remove_cleanup = on != 0;
    }
    SETTINGS.get_or_init(|| Arc::new(settings));
    // Only now, so that FI_TCP_QUIET applies. A variable has at most one.
    for warning in warnings {
        tracing::error!(cause = warning, "{warning}");
    }
}

/// All are strings to the host, whose own parser reads a bad number as 0 without a word.
fn define(provider: *mut fi_provider, variables: &[Variable]) {
    for variable in variables {
        let name = c_string(variable.name);
        let help = c_string(&format!(
            "{} (default: {})",
            variable.help, variable.default
        ));
        // SAFETY: the host copies both strings, and the format takes the one that follows it.
        cancel::put_off(|| unsafe {
            let define = host::get().fi_param_define;
            define(
                provider,
                name.as_ptr(),
                FI_PARAM_STRING,
                c"%s".as_ptr(),
                help.as_ptr(),
            );
        });
    }
}

/// The value of one of [`VARIABLES`], if it is set.
///
/// # Safety
/// `provider` is what `fi_prov_ini` returns.
pub unsafe fn text(provider: *mut fi_provider, name: &str) -> Option<String> {
    // SAFETY: `define` makes every variable a string, which the host lends as a C string.
    let text = unsafe { read_string(get(provider, &c_string(name), ptr::null::<c_char>())?) };
    // The host keeps the carriage returns and spaces of libfabric.conf.
    Some(text?.trim().to_owned()).filter(|text| !text.is_empty())
}

fn own_text(name: &str) -> Option<String> {
    // SAFETY: it is this library's provider.
    unsafe { text(registration::provider()?, name) }
}

/// # Safety
/// `T` is the C type of the variable, if that is defined.
unsafe fn get<T>(provider: *mut fi_provider, name: &CStr, mut value: T) -> Option<T> {
    // SAFETY: the host writes one `T`.
    let status = cancel::put_off(|| unsafe {
        (host::get().fi_param_get)(provider, name.as_ptr(), (&raw mut value).cast())
    });
    (status == 0).then_some(value)
}
