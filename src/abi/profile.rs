//! fi_profile(3): the number of an endpoint's unexpected messages, and the events that change it.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::sync::{Arc, Mutex};

use super::convert::{get, put, put_sized};
use super::guard;
use super::handle::{self, Exposed, handle_types, object};
use super::operations::operations;
use crate::engine::Observer;
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::object::Endpoint;
use crate::os::process::cancel;
use crate::sys::*;

pub const NAME: &CStr = c"fi_profile_ops";

const fn describe(
    id: u32,
    size: usize,
    name: &'static CStr,
    text: &'static CStr,
) -> fi_profile_desc {
    fi_profile_desc {
        id,
        datatype_sel: 0,
        datatype: FI_UINT64,
        flags: 0,
        size,
        name: name.as_ptr(),
        desc: text.as_ptr(),
    }
}

// Tools look these up by name, so the names are those of every other provider.
const VARIABLES: [fi_profile_desc; 1] = [describe(
    FI_VAR_UNEXP_MSG_CNT,
    8,
    c"pvar_unexp_msg_cnt",
    c"Messages that wait for a receive",
)];
/// By id.
const EVENTS: [fi_profile_desc; 2] = [
    describe(
        FI_EVENT_UNEXP_MSG_RECVD,
        0,
        c"pevent_unexp_msg_recd",
        c"A message found no receive",
    ),
    describe(
        FI_EVENT_UNEXP_MSG_MATCHED,
        0,
        c"pevent_unexp_msg_matched",
        c"A waiting message was taken",
    ),
];

#[derive(Clone, Copy)]
struct Callback {
    function: fi_profile_callback,
    profile: *mut fid_profile,
    context: *mut c_void,
}

// SAFETY: an application that registers a callback accepts it on whichever thread makes progress.
unsafe impl Send for Callback {}

#[derive(Default)]
struct Count {
    now: Option<usize>,
    /// Between `fi_profile_start_reads` and `fi_profile_end_reads`.
    frozen: Option<usize>,
}

/// What the profile shares with its endpoint, so that either can close first.
struct Shared {
    /// Locked during a callback, so that none runs after the close, which leaves `None`.
    callbacks: Mutex<Option<[Option<Callback>; EVENTS.len()]>>,
    /// A copy, since a callback may read it while the engine is locked.
    count: Mutex<Count>,
}

impl Observer for Shared {
    fn changed(&self, received: bool, count: usize) {
        lock(&self.count).now = Some(count);
        let id = if received {
            FI_EVENT_UNEXP_MSG_RECVD
        } else {
            FI_EVENT_UNEXP_MSG_MATCHED
        } as usize;
        let callbacks = lock(&self.callbacks);
        if let Some(callback) = callbacks.and_then(|callbacks| callbacks[id]) {
            let mut event = EVENTS[id];
            // SAFETY: the profile is open, and these events have no parameter.
            cancel::put_off(|| unsafe {
                (callback.function)(
                    callback.profile,
                    &mut event,
                    ptr::null_mut(),
                    0,
                    callback.context,
                )
            });
        }
    }

    fn is_open(&self) -> bool {
        lock(&self.callbacks).is_some()
    }
}

pub struct Profile(Arc<Shared>);

handle_types!(Profile: fid_profile);

impl Exposed for Profile {
    fn may_close(this: &Arc<Self>) -> Result<()> {
        *lock(&this.0.callbacks) = None;
        handle::unused(this)
    }
}

/// Returns the address of the new handle's `ops`, from which `fi_profile_open` finds the handle.
pub fn open(endpoint: &Endpoint, context: *mut c_void) -> Result<*mut c_void> {
    let make = || {
        let shared = Arc::new(Shared {
            callbacks: Mutex::new(Some(Default::default())),
            count: Mutex::default(),
        });
        endpoint.observe(shared.clone())?;
        // If the observer has been called meanwhile, its count is newer than the report.
        let earlier = endpoint.report()?.unexpected_messages;
        lock(&shared.count).now.get_or_insert(earlier);
        Ok(Profile(shared))
    };
    let head = |fid, _: &Profile| fid_profile { fid, ops: &OPS };
    // SAFETY: the place for the handle is ours, and the new handle is open.
    unsafe {
        let profile = handle::open(
            &mut ptr::null_mut(),
            (FI_CLASS_PROFILE, context),
            make,
            head,
        )?;
        Ok((&raw mut (*profile).ops).cast())
    }
}

operations!(OPS: fi_profile_ops {
    fn query_vars(_profile: *mut fid_profile, list: *mut fi_profile_desc, count: *mut usize) -> isize {
        put_list(&VARIABLES, list, count)
    }

    fn query_events(_profile: *mut fid_profile, list: *mut fi_profile_desc, count: *mut usize) -> isize {
        put_list(&EVENTS, list, count)
    }

    fn read_var(profile: *mut fid_profile, id: u32, data: *mut c_void, size: *mut usize) -> isize {
        let count = lock(&object(profile).0.count);
        let value = count.frozen.or(count.now).filter(|_| id == FI_VAR_UNEXP_MSG_CNT).ok_or(Errno::INVAL)?;
        put_sized(data, size, &(value as u64).to_ne_bytes()).map(|()| size_of::<u64>())
    }

    fn reg_callback(
        profile: *mut fid_profile, id: u32, function: Option<fi_profile_callback>, context: *mut c_void,
    ) -> c_int {
        let mut callbacks = lock(&object(profile).0.callbacks);
        let slot = callbacks.as_mut().and_then(|callbacks| callbacks.get_mut(id as usize));
        *slot.ok_or(Errno::INVAL)? = function.map(|function| Callback { function, profile, context });
        Ok(())
    }

    let reset = freeze::<false>;
    let start_reads = freeze::<true>;
    let end_reads = freeze::<false>;
});

/// The variable is a level, not a total, so a reset has nothing to clear but a snapshot.
unsafe extern "C" fn freeze<const ON: bool>(profile: *mut fid_profile, _flags: u64) {
    guard::or((), || {
        // SAFETY: the profile is open.
        let mut count = lock(&unsafe { object(profile) }.0.count);
        count.frozen = count.now.filter(|_| ON);
    });
}

/// Copies what fits, returns how many that is, and sets `*count` to how many there are.
///
/// # Safety
/// `count` is null or writable, and `list` null or that long.
unsafe fn put_list(
    all: &[fi_profile_desc],
    list: *mut fi_profile_desc,
    count: *mut usize,
) -> Result<usize> {
    // SAFETY: the caller's promise.
    unsafe {
        let copied = if list.is_null() {
            0
        } else {
            get(count)?.min(all.len())
        };
        for (index, &entry) in all[..copied].iter().enumerate() {
            put(list.add(index), entry)?;
        }
        put(count, all.len()).map(|()| copied)
    }
}
