//! Triggered operations and deferred work.

use super::*;

/// The union in [`fi_triggered_context`]. Only its threshold member is served.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct fi_trigger {
    pub threshold: fi_trigger_threshold,
    pub reserved: usize,
}

layouts! {
    struct fi_trigger_threshold {
        cntr: *mut fid_cntr,
        threshold: usize,
    }

    struct fi_triggered_context {
        event_type: u32,
        trigger: fi_trigger,
    }

    struct fi_op_msg {
        ep: *mut fid_ep,
        msg: fi_msg,
        flags: u64,
    }

    struct fi_op_tagged {
        ep: *mut fid_ep,
        msg: fi_msg_tagged,
        flags: u64,
    }

    struct fi_op_rma {
        ep: *mut fid_ep,
        msg: fi_msg_rma,
        flags: u64,
    }

    struct fi_op_atomic {
        ep: *mut fid_ep,
        msg: fi_msg_atomic,
        flags: u64,
    }

    struct fi_op_fetch_atomic {
        ep: *mut fid_ep,
        msg: fi_msg_atomic,
        fetch: fi_msg_fetch,
        flags: u64,
    }

    struct fi_op_compare_atomic {
        ep: *mut fid_ep,
        msg: fi_msg_atomic,
        fetch: fi_msg_fetch,
        compare: fi_msg_compare,
        flags: u64,
    }

    struct fi_op_cntr {
        cntr: *mut fid_cntr,
        value: u64,
    }

    struct fi_deferred_work {
        context: fi_context2,
        threshold: u64,
        triggering_cntr: *mut fid_cntr,
        completion_cntr: *mut fid_cntr,
        op_type: u32,
        op: *mut c_void,
    }
}
