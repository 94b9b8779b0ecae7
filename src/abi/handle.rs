//! Handles: the C structures through which the application owns objects.
//!
//! "Open" below means a pointer that this provider has handed out for an object of that type, and
//! that has not been closed. libfabric calls through a handle's own tables, so the first argument of
//! every operation is one. Any other handle goes through [`check`] or [`downcast`].

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use super::guard;
use crate::error::{Errno, Result};
use crate::mem::heap;
use crate::os::process::Origin;
use crate::sys::{fi_ops, fid};

#[repr(C)]
struct Handle<T: HasHandle> {
    /// The application may write to it.
    head: UnsafeCell<T::Head>,
    object: Arc<T>,
    origin: Origin,
    /// Counts down to the next call that is sampled.
    countdown: AtomicU8,
}

/// An object that has handles, and what it does for the calls that all objects have.
pub trait Exposed: HasHandle {
    /// Called before a close, which it can refuse.
    fn may_close(this: &Arc<Self>) -> Result<()> {
        unused(this)
    }

    /// # Safety
    /// `other` is null or a handle of any provider.
    unsafe fn bind_fid(
        _this: &Arc<Self>,
        _own: *mut fid,
        _other: *mut fid,
        _flags: u64,
    ) -> Result<()> {
        Err(Errno::NOSYS)
    }

    /// # Safety
    /// `arg` is null or what `command` takes.
    unsafe fn control(
        _this: &Arc<Self>,
        _own: *mut fid,
        _command: c_int,
        _arg: *mut c_void,
    ) -> Result<()> {
        Err(Errno::NOSYS)
    }

    /// Returns what `fi_open_ops` returns for `name`.
    fn open_ops(_this: &Arc<Self>, _name: &CStr, _context: *mut c_void) -> Result<*mut c_void> {
        Err(Errno::NOSYS)
    }
}

/// Fails if anything but its handle holds `object`.
pub fn unused<T>(object: &Arc<T>) -> Result<()> {
    (Arc::strong_count(object) == 1)
        .then_some(())
        .ok_or(Errno::BUSY)
}

/// Ties an object to its public C structure. Only [`handle_types`] implements it.
pub trait HasHandle: Sized {
    /// It starts with a `fid`.
    type Head: Head<Object = Self>;

    /// Each type has a table of its own, whose address tells its handles from all others.
    fn ops() -> &'static fi_ops;
}

/// Ties a public C structure to the one type of object that this provider puts behind it.
pub trait Head {
    type Object: HasHandle<Head = Self>;
}

macro_rules! handle_types {
    ($($object:ty: $head:ty),*) => {$(
        impl $crate::abi::handle::HasHandle for $object {
            type Head = $head;

            fn ops() -> &'static $crate::sys::fi_ops {
                static OPS: $crate::sys::fi_ops = $crate::abi::handle::table::<$object>();
                &OPS
            }
        }

        impl $crate::abi::handle::Head for $head {
            type Object = $object;
        }
    )*};
}
pub(super) use handle_types;

pub const fn table<T: Exposed>() -> fi_ops {
    fi_ops {
        size: size_of::<fi_ops>(),
        close: close::<T>,
        bind: bind::<T>,
        control: control::<T>,
        ops_open: ops_open::<T>,
        tostr: no_tostr,
        ops_set: no_ops_set,
    }
}

/// They all refuse. Connection requests have them, on which only `fi_endpoint` and `fi_reject` work.
pub static INERT_OPS: fi_ops = {
    extern "C" fn close(_: *mut fid) -> c_int {
        -Errno::INVAL.0
    }
    extern "C" fn bind(_: *mut fid, _: *mut fid, _: u64) -> c_int {
        -Errno::NOSYS.0
    }
    extern "C" fn control(_: *mut fid, _: c_int, _: *mut c_void) -> c_int {
        -Errno::NOSYS.0
    }
    extern "C" fn ops_open(
        _: *mut fid,
        _: *const c_char,
        _: u64,
        _: *mut *mut c_void,
        _: *mut c_void,
    ) -> c_int {
        -Errno::NOSYS.0
    }
    fi_ops {
        size: size_of::<fi_ops>(),
        close,
        bind,
        control,
        ops_open,
        tostr: no_tostr,
        ops_set: no_ops_set,
    }
};

/// Opens an object and hands it to the application through `out`. `head` completes the C structure.
///
/// # Safety
/// `out` is null or writable.
pub unsafe fn open<T: Exposed>(
    out: *mut *mut T::Head,
    (fclass, context): (usize, *mut c_void),
    make: impl FnOnce() -> Result<T>,
    head: impl FnOnce(fid, &T) -> T::Head,
) -> Result<*mut T::Head> {
    if out.is_null() {
        return Err(Errno::INVAL);
    }
    heap::check()?;
    let (object, ops) = (Arc::new(make()?), T::ops());
    let head = UnsafeCell::new(head(
        fid {
            fclass,
            context,
            ops,
        },
        &object,
    ));
    let origin = Origin::here();
    let handle = Box::into_raw(Box::new(Handle {
        head,
        object,
        origin,
        countdown: AtomicU8::new(0),
    }))
    .cast();
    // SAFETY: it is not null.
    unsafe { out.write(handle) };
    Ok(handle)
}

/// # Safety
/// `handle` is open, and stays so for `'a`.
#[inline]
pub unsafe fn object<'a, H: Head>(handle: *mut H) -> &'a Arc<H::Object> {
    // SAFETY: an open handle is a `Handle`, and nothing writes to this field.
    unsafe { &(*handle.cast::<Handle<H::Object>>()).object }
}

/// True for one call in 31. That is prime, so that threads which take turns all get theirs.
///
/// # Safety
/// `handle` is open.
#[inline(always)]
pub unsafe fn is_sampled<H: Head>(handle: *mut H) -> bool {
    // SAFETY: an open handle is a `Handle`.
    let countdown = unsafe { &(*handle.cast::<Handle<H::Object>>()).countdown };
    // A count that threads lose now and then does no harm.
    let left = countdown.load(Ordering::Relaxed).checked_sub(1);
    countdown.store(left.unwrap_or(30), Ordering::Relaxed);
    left.is_none()
}

/// The object behind a handle that the application has passed as an argument.
///
/// # Safety
/// `handle` is null or a handle of any provider, and stays open for `'a`.
pub unsafe fn check<'a, H: Head>(handle: *mut H) -> Result<&'a Arc<H::Object>> {
    // SAFETY: the caller's promise. Every handle starts with a `fid`.
    unsafe { downcast(handle.cast()) }
}

/// Like [`check`], for an argument that may be a handle of any type.
///
/// # Safety
/// As for [`check`].
pub unsafe fn downcast<'a, T: HasHandle>(handle: *mut fid) -> Result<&'a Arc<T>> {
    // SAFETY: only our handles of this type have this table.
    unsafe {
        match !handle.is_null() && ptr::eq((*handle).ops, T::ops()) {
            true => Ok(object(handle.cast::<T::Head>())),
            false => Err(Errno::INVAL),
        }
    }
}

unsafe extern "C" fn close<T: Exposed>(fid: *mut fid) -> c_int {
    let handle = fid.cast::<Handle<T>>();
    // SAFETY: it is open, and the application gives it up. Nothing else refers to the box.
    guard::call(|| unsafe {
        // In a forked child, the connections and perhaps a lock belong to the parent. So nothing closes.
        if !(*handle).origin.is_here() {
            return Ok(());
        }
        T::may_close(&(*handle).object)?;
        drop(Box::from_raw(handle));
        Ok(())
    })
}

unsafe extern "C" fn bind<T: Exposed>(fid: *mut fid, other: *mut fid, flags: u64) -> c_int {
    // SAFETY: `fid` is open, and `other` is what `fi_*_bind` takes.
    guard::call(|| unsafe { T::bind_fid(object(fid.cast::<T::Head>()), fid, other, flags) })
}

unsafe extern "C" fn control<T: Exposed>(fid: *mut fid, command: c_int, arg: *mut c_void) -> c_int {
    // SAFETY: `fid` is open, and `arg` is what `fi_control` takes for the command.
    guard::call(|| unsafe { T::control(object(fid.cast::<T::Head>()), fid, command, arg) })
}

unsafe extern "C" fn ops_open<T: Exposed>(
    fid: *mut fid,
    name: *const c_char,
    _: u64,
    ops: *mut *mut c_void,
    context: *mut c_void,
) -> c_int {
    if name.is_null() || ops.is_null() {
        return -Errno::INVAL.0;
    }
    // SAFETY: `fid` is open, `name` is a C string and `ops` is writable.
    guard::call(|| unsafe {
        T::open_ops(object(fid.cast::<T::Head>()), CStr::from_ptr(name), context)
            .map(|opened| ops.write(opened))
    })
}

extern "C" fn no_tostr(_: *const fid, _: *mut c_char, _: usize) -> c_int {
    -Errno::NOSYS.0
}

extern "C" fn no_ops_set(
    _: *mut fid,
    _: *const c_char,
    _: u64,
    _: *mut c_void,
    _: *mut c_void,
) -> c_int {
    -Errno::NOSYS.0
}
