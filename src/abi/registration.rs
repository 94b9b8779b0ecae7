//! Whether the host has the provider registered, so that it may be called on its behalf.

use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use crate::sys::fi_provider;

static PROVIDER: AtomicPtr<fi_provider> = AtomicPtr::new(std::ptr::null_mut());
/// A host that finds this library twice registers it twice, and cleans it up twice.
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Returns whether this is the only registration.
pub fn add(provider: *mut fi_provider) -> bool {
    PROVIDER.store(provider, Ordering::Relaxed);
    COUNT.fetch_add(1, Ordering::AcqRel) == 0
}

pub fn remove() {
    COUNT.fetch_sub(1, Ordering::AcqRel);
}

/// The provider, while it is registered.
pub fn provider() -> Option<*mut fi_provider> {
    (COUNT.load(Ordering::Acquire) > 0).then(|| PROVIDER.load(Ordering::Relaxed))
}
