//! Operation tables of the provider and of everything but endpoints.

use super::*;

pub type fi_profile_callback = unsafe extern "C" fn(
    *mut fid_profile,
    *mut fi_profile_desc,
    *mut c_void,
    usize,
    *mut c_void,
) -> c_int;

layouts! {
    struct fi_provider {
        version: u32,
        fi_version: u32,
        context: fi_context,
        name: *const c_char,
        getinfo: unsafe extern "C" fn(
            u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info,
        ) -> c_int,
        fabric: unsafe extern "C" fn(
            *mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void,
        ) -> c_int,
        cleanup: unsafe extern "C" fn(),
    }

    struct fi_ops {
        size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, c_int, *mut c_void) -> c_int,
        ops_open: unsafe extern "C" fn(
            *mut fid, *const c_char, u64, *mut *mut c_void, *mut c_void,
        ) -> c_int,
        tostr: unsafe extern "C" fn(*const fid, *mut c_char, usize) -> c_int,
        ops_set: unsafe extern "C" fn(
            *mut fid, *const c_char, u64, *mut c_void, *mut c_void,
        ) -> c_int,
    }

    struct fi_ops_fabric {
        size: usize,
        domain: unsafe extern "C" fn(
            *mut fid_fabric, *mut fi_info, *mut *mut fid_domain, *mut c_void,
        ) -> c_int,
        passive_ep: unsafe extern "C" fn(
            *mut fid_fabric, *mut fi_info, *mut *mut fid_pep, *mut c_void,
        ) -> c_int,
        eq_open: unsafe extern "C" fn(
            *mut fid_fabric, *mut fi_eq_attr, *mut *mut fid_eq, *mut c_void,
        ) -> c_int,
        wait_open: unsafe extern "C" fn(
            *mut fid_fabric, *mut fi_wait_attr, *mut *mut fid_wait,
        ) -> c_int,
        trywait: unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int,
        domain2: unsafe extern "C" fn(
            *mut fid_fabric, *mut fi_info, *mut *mut fid_domain, u64, *mut c_void,
        ) -> c_int,
    }

    struct fi_ops_domain {
        size: usize,
        av_open: unsafe extern "C" fn(
            *mut fid_domain, *mut fi_av_attr, *mut *mut fid_av, *mut c_void,
        ) -> c_int,
        cq_open: unsafe extern "C" fn(
            *mut fid_domain, *mut fi_cq_attr, *mut *mut fid_cq, *mut c_void,
        ) -> c_int,
        endpoint: unsafe extern "C" fn(
            *mut fid_domain, *mut fi_info, *mut *mut fid_ep, *mut c_void,
        ) -> c_int,
        scalable_ep: unsafe extern "C" fn(
            *mut fid_domain, *mut fi_info, *mut *mut fid_ep, *mut c_void,
        ) -> c_int,
        cntr_open: unsafe extern "C" fn(
            *mut fid_domain, *mut fi_cntr_attr, *mut *mut fid_cntr, *mut c_void,
        ) -> c_int,
        poll_open: unsafe extern "C" fn(
            *mut fid_domain, *mut fi_poll_attr, *mut *mut fid_poll,
        ) -> c_int,
        stx_ctx: unsafe extern "C" fn(
            *mut fid_domain, *mut fi_tx_attr, *mut *mut fid_stx, *mut c_void,
        ) -> c_int,
        srx_ctx: unsafe extern "C" fn(
            *mut fid_domain, *mut fi_rx_attr, *mut *mut fid_ep, *mut c_void,
        ) -> c_int,
        query_atomic: unsafe extern "C" fn(
            *mut fid_domain, u32, u32, *mut fi_atomic_attr, u64,
        ) -> c_int,
        query_collective: unsafe extern "C" fn(*mut fid_domain, u32, *mut c_void, u64) -> c_int,
        endpoint2: unsafe extern "C" fn(
            *mut fid_domain, *mut fi_info, *mut *mut fid_ep, u64, *mut c_void,
        ) -> c_int,
        #[since(2, 7)] xpu_ctx: Unsupported,
    }

    struct fi_ops_mr {
        size: usize,
        reg: unsafe extern "C" fn(
            *mut fid, *const c_void, usize, u64, u64, u64, u64, *mut *mut fid_mr, *mut c_void,
        ) -> c_int,
        regv: unsafe extern "C" fn(
            *mut fid, *const iovec, usize, u64, u64, u64, u64, *mut *mut fid_mr, *mut c_void,
        ) -> c_int,
        regattr: unsafe extern "C" fn(*mut fid, *const fi_mr_attr, u64, *mut *mut fid_mr) -> c_int,
    }

    struct fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(
            *mut fid_av, *const c_void, usize, *mut fi_addr_t, u64, *mut c_void,
        ) -> c_int,
        insertsvc: unsafe extern "C" fn(
            *mut fid_av, *const c_char, *const c_char, *mut fi_addr_t, u64, *mut c_void,
        ) -> c_int,
        insertsym: unsafe extern "C" fn(
            *mut fid_av, *const c_char, usize, *const c_char, usize, *mut fi_addr_t, u64,
            *mut c_void,
        ) -> c_int,
        remove: unsafe extern "C" fn(*mut fid_av, *mut fi_addr_t, usize, u64) -> c_int,
        lookup: unsafe extern "C" fn(*mut fid_av, fi_addr_t, *mut c_void, *mut usize) -> c_int,
        straddr: unsafe extern "C" fn(
            *mut fid_av, *const c_void, *mut c_char, *mut usize,
        ) -> *const c_char,
        av_set: unsafe extern "C" fn(
            *mut fid_av, *mut c_void, *mut *mut c_void, *mut c_void,
        ) -> c_int,
        #[since(1, 20)] insert_auth_key: unsafe extern "C" fn(
            *mut fid_av, *const c_void, usize, *mut fi_addr_t, u64,
        ) -> c_int,
        #[since(1, 20)] lookup_auth_key: unsafe extern "C" fn(
            *mut fid_av, fi_addr_t, *mut c_void, *mut usize,
        ) -> c_int,
        #[since(1, 20)] set_user_id: unsafe extern "C" fn(*mut fid_av, fi_addr_t, fi_addr_t, u64) -> c_int,
        #[since(2, 7)] lookup2: Unsupported,
    }

    struct fi_ops_eq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_eq, *mut u32, *mut c_void, usize, u64) -> isize,
        readerr: unsafe extern "C" fn(*mut fid_eq, *mut fi_eq_err_entry, u64) -> isize,
        write: unsafe extern "C" fn(*mut fid_eq, u32, *const c_void, usize, u64) -> isize,
        sread: unsafe extern "C" fn(
            *mut fid_eq, *mut u32, *mut c_void, usize, c_int, u64,
        ) -> isize,
        strerror: unsafe extern "C" fn(
            *mut fid_eq, c_int, *const c_void, *mut c_char, usize,
        ) -> *const c_char,
    }

    struct fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut c_void, usize) -> isize,
        readfrom: unsafe extern "C" fn(*mut fid_cq, *mut c_void, usize, *mut fi_addr_t) -> isize,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
        sread: unsafe extern "C" fn(
            *mut fid_cq, *mut c_void, usize, *const c_void, c_int,
        ) -> isize,
        sreadfrom: unsafe extern "C" fn(
            *mut fid_cq, *mut c_void, usize, *mut fi_addr_t, *const c_void, c_int,
        ) -> isize,
        signal: unsafe extern "C" fn(*mut fid_cq) -> c_int,
        strerror: unsafe extern "C" fn(
            *mut fid_cq, c_int, *const c_void, *mut c_char, usize,
        ) -> *const c_char,
        #[since(2, 7)] export_xpu: Unsupported,
    }

    struct fi_ops_cntr {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cntr) -> u64,
        readerr: unsafe extern "C" fn(*mut fid_cntr) -> u64,
        add: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        set: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        wait: unsafe extern "C" fn(*mut fid_cntr, u64, c_int) -> c_int,
        adderr: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        seterr: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        #[since(2, 7)] export_xpu: Unsupported,
    }

    struct fi_ops_wait {
        size: usize,
        wait: unsafe extern "C" fn(*mut fid_wait, c_int) -> c_int,
    }

    struct fi_ops_poll {
        size: usize,
        poll: unsafe extern "C" fn(*mut fid_poll, *mut *mut c_void, c_int) -> c_int,
        poll_add: unsafe extern "C" fn(*mut fid_poll, *mut fid, u64) -> c_int,
        poll_del: unsafe extern "C" fn(*mut fid_poll, *mut fid, u64) -> c_int,
    }

    #[since(1, 20)]
    struct fi_profile_ops {
        size: usize,
        reset: unsafe extern "C" fn(*mut fid_profile, u64),
        query_vars: unsafe extern "C" fn(
            *mut fid_profile, *mut fi_profile_desc, *mut usize,
        ) -> isize,
        query_events: unsafe extern "C" fn(
            *mut fid_profile, *mut fi_profile_desc, *mut usize,
        ) -> isize,
        read_var: unsafe extern "C" fn(*mut fid_profile, u32, *mut c_void, *mut usize) -> isize,
        reg_callback: unsafe extern "C" fn(
            *mut fid_profile, u32, Option<fi_profile_callback>, *mut c_void,
        ) -> c_int,
        start_reads: unsafe extern "C" fn(*mut fid_profile, u64),
        end_reads: unsafe extern "C" fn(*mut fid_profile, u64),
    }
}
