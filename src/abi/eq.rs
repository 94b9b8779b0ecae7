//! Event queues.

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::ptr::{null_mut, with_exposed_provenance_mut as pointer};
use std::sync::Arc;

use super::convert::{array, put, put_bytes, put_err_data, strerror, timeout};
use super::handle::{self, Exposed, handle_types, object};
use super::info::OwnedInfo;
use super::operations::operations;
use super::wait;
use crate::error::{Errno, Result};
use crate::object::{Eq, Event, Fabric, RequestInfo};
use crate::os::wait::Blocking;
use crate::sys::*;

handle_types!(Eq: fid_eq);

impl Exposed for Eq {
    unsafe fn control(
        this: &Arc<Self>,
        _: *mut fid,
        command: c_int,
        arg: *mut c_void,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { wait::control(this.waitable().object(), command, arg) }
    }
}

/// # Safety
/// The arguments are those of `fi_eq_open`.
pub unsafe fn open(
    fabric: &Arc<Fabric>,
    attr: fi_eq_attr,
    out: *mut *mut fid_eq,
    context: *mut c_void,
) -> Result<()> {
    if attr.flags & !(FI_WRITE | FI_AFFINITY) != 0 {
        return Err(Errno::INVAL);
    }
    // SAFETY: the caller's promise.
    unsafe {
        let make = || Eq::open(fabric.clone(), wait::attr(attr.wait_obj, attr.wait_set)?);
        handle::open(out, (FI_CLASS_EQ, context), make, |fid, _| fid_eq {
            fid,
            ops: &OPS,
        })
        .map(drop)
    }
}

/// Whoever takes the event owns the `fi_info`. After a `peek` it is still the event's.
fn export(request: &mut RequestInfo, fabric: &Fabric, peek: bool) -> Result<*mut fi_info> {
    let owned = match request.peeked.take().map(<Box<dyn Any + Send>>::downcast) {
        Some(Ok(owned)) => *owned,
        _ => OwnedInfo::for_event(
            &request.info,
            &fabric.settings().prov_name,
            fabric.api_version(),
        )?,
    };
    if !peek {
        return Ok(owned.into_raw());
    }
    let info = owned.as_ptr();
    request.peeked = Some(Box::new(owned));
    Ok(info)
}

/// # Safety
/// The arguments are those of `fi_eq_sread`.
unsafe fn read(
    eq: *mut fid_eq,
    kind_out: *mut u32,
    buffer: *mut c_void,
    room: usize,
    wait: c_int,
    flags: u64,
) -> impl Blocking<Output = usize> {
    let fits = move |size: usize| match size {
        _ if kind_out.is_null() || (buffer.is_null() && size > 0) => Err(Errno::INVAL),
        _ if room < size => Err(Errno::TOOSMALL),
        _ => Ok(size),
    };
    let peek = flags & FI_PEEK != 0;
    // SAFETY: nothing is written before `fits` has checked that there is room.
    unsafe {
        let eq = object(eq);
        let fabric = eq.fabric();
        eq.read(peek, timeout(wait), move |event| {
            let (kind, size) = match event {
                Event::Cm {
                    kind,
                    fid,
                    info,
                    data,
                } => {
                    let size = fits(size_of::<fi_eq_cm_entry>())?;
                    let info = info.as_mut().map(|info| export(info, fabric, peek));
                    let info = info.transpose()?.unwrap_or(null_mut());
                    put(
                        buffer.cast(),
                        fi_eq_cm_entry {
                            fid: pointer(*fid),
                            info,
                            data: [],
                        },
                    )?;
                    (
                        *kind,
                        size + put_bytes(buffer.byte_add(size), room - size, data),
                    )
                }
                &mut Event::Complete {
                    kind,
                    fid,
                    context,
                    data,
                } => {
                    let size = fits(size_of::<fi_eq_entry>())?;
                    put(
                        buffer.cast(),
                        fi_eq_entry {
                            fid: pointer(fid),
                            context: pointer(context),
                            data,
                        },
                    )?;
                    (kind, size)
                }
                Event::Written { kind, bytes } => {
                    (*kind, put_bytes(buffer, fits(bytes.len())?, bytes))
                }
                Event::Error { .. } => return Err(Errno::AVAIL),
            };
            put(kind_out, kind).map(|()| size)
        })
    }
}

operations!(OPS: fi_ops_eq {
    #[blocking]
    fn read(eq: *mut fid_eq, kind: *mut u32, buffer: *mut c_void, room: usize, flags: u64) -> isize {
        Ok(read(eq, kind, buffer, room, 0, flags))
    }
    #[blocking]
    fn sread(eq: *mut fid_eq, kind: *mut u32, buffer: *mut c_void, room: usize, wait: c_int, flags: u64) -> isize {
        Ok(read(eq, kind, buffer, room, wait, flags))
    }
    fn readerr(eq: *mut fid_eq, out: *mut fi_eq_err_entry, flags: u64) -> isize {
        let eq = object(eq);
        eq.read_error(flags & FI_PEEK != 0, |event| {
            let (Event::Error { fid, error, data, insertion }, false) = (event, out.is_null()) else {
                return Err(Errno::INVAL);
            };
            // Closing a handle takes its events off the queue, so this one is open.
            let fid = pointer::<fid>(*fid);
            // Field by field, since older programs have a shorter structure.
            ((*out).context, (*out).data) = insertion.map_or(((*fid).context, 0), |(at, index)| (pointer(at), index));
            ((*out).fid, (*out).err, (*out).prov_errno) = (fid, error.0, error.0);
            let (err_data, size) = (&raw mut (*out).err_data, &raw mut (*out).err_data_size);
            put_err_data(eq.fabric().api_version(), err_data, size, data, eq.err_data());
            Ok(size_of::<fi_eq_err_entry>())
        })
    }
    fn write(eq: *mut fid_eq, kind: u32, buffer: *const c_void, len: usize, _: u64) -> isize {
        object(eq).write(kind, array(buffer.cast(), len, usize::MAX)?).map(|()| len)
    }
    let strerror = strerror;
});
