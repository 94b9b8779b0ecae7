//! Endpoints, with their attributes and operation tables.

use super::*;

/// A collective call with an input and a result, which has these arguments between the group and the flags.
macro_rules! collective {
    ($($own:ty),*) => {
        unsafe extern "C" fn(
            *mut fid_ep, *const c_void, usize, *mut c_void, *mut c_void, *mut c_void, fi_addr_t,
            $($own,)* u64, *mut c_void,
        ) -> isize
    };
}

layouts! {
    struct fid_ep {
        fid: fid,
        ops: *const fi_ops_ep,
        cm: *const fi_ops_cm,
        msg: *const fi_ops_msg,
        rma: *const fi_ops_rma,
        tagged: *const fi_ops_tagged,
        atomic: *const fi_ops_atomic,
        collective: *const fi_ops_collective,
    }

    struct fid_pep {
        fid: fid,
        ops: *const fi_ops_ep,
        cm: *const fi_ops_cm,
    }

    struct fid_stx {
        fid: fid,
        ops: *const fi_ops_ep,
    }

    struct fi_tx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        inject_size: usize,
        size: usize,
        iov_limit: usize,
        rma_iov_limit: usize,
        tclass: u32,
    }

    struct fi_rx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        total_buffered_recv: usize,
        size: usize,
        iov_limit: usize,
    }

    struct fi_ep_attr {
        r#type: u32,
        protocol: u32,
        protocol_version: u32,
        max_msg_size: usize,
        msg_prefix_size: usize,
        max_order_raw_size: usize,
        max_order_war_size: usize,
        max_order_waw_size: usize,
        mem_tag_format: u64,
        tx_ctx_cnt: usize,
        rx_ctx_cnt: usize,
        auth_key_size: usize,
        auth_key: *mut u8,
    }

    struct fi_ops_ep {
        size: usize,
        cancel: unsafe extern "C" fn(*mut fid, *mut c_void) -> isize,
        getopt: unsafe extern "C" fn(*mut fid, c_int, c_int, *mut c_void, *mut usize) -> c_int,
        setopt: unsafe extern "C" fn(*mut fid, c_int, c_int, *const c_void, usize) -> c_int,
        tx_ctx: unsafe extern "C" fn(
            *mut fid_ep, c_int, *mut fi_tx_attr, *mut *mut fid_ep, *mut c_void,
        ) -> c_int,
        rx_ctx: unsafe extern "C" fn(
            *mut fid_ep, c_int, *mut fi_rx_attr, *mut *mut fid_ep, *mut c_void,
        ) -> c_int,
        rx_size_left: unsafe extern "C" fn(*mut fid_ep) -> isize,
        tx_size_left: unsafe extern "C" fn(*mut fid_ep) -> isize,
        #[since(2, 7)] export_xpu: Unsupported,
    }

    struct fi_ops_cm {
        size: usize,
        setname: unsafe extern "C" fn(*mut fid, *mut c_void, usize) -> c_int,
        getname: unsafe extern "C" fn(*mut fid, *mut c_void, *mut usize) -> c_int,
        getpeer: unsafe extern "C" fn(*mut fid_ep, *mut c_void, *mut usize) -> c_int,
        connect: unsafe extern "C" fn(*mut fid_ep, *const c_void, *const c_void, usize) -> c_int,
        listen: unsafe extern "C" fn(*mut fid_pep) -> c_int,
        accept: unsafe extern "C" fn(*mut fid_ep, *const c_void, usize) -> c_int,
        reject: unsafe extern "C" fn(*mut fid_pep, *mut fid, *const c_void, usize) -> c_int,
        shutdown: unsafe extern "C" fn(*mut fid_ep, u64) -> c_int,
        join: unsafe extern "C" fn(
            *mut fid_ep, *const c_void, u64, *mut *mut fid_mc, *mut c_void,
        ) -> c_int,
    }

    struct fi_ops_msg {
        size: usize,
        recv: unsafe extern "C" fn(
            *mut fid_ep, *mut c_void, usize, *mut c_void, fi_addr_t, *mut c_void,
        ) -> isize,
        recvv: unsafe extern "C" fn(
            *mut fid_ep, *const iovec, *mut *mut c_void, usize, fi_addr_t, *mut c_void,
        ) -> isize,
        recvmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg, u64) -> isize,
        send: unsafe extern "C" fn(
            *mut fid_ep, *const c_void, usize, *mut c_void, fi_addr_t, *mut c_void,
        ) -> isize,
        sendv: unsafe extern "C" fn(
            *mut fid_ep, *const iovec, *mut *mut c_void, usize, fi_addr_t, *mut c_void,
        ) -> isize,
        sendmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg, u64) -> isize,
        inject: unsafe extern "C" fn(*mut fid_ep, *const c_void, usize, fi_addr_t) -> isize,
        senddata: unsafe extern "C" fn(
            *mut fid_ep, *const c_void, usize, *mut c_void, u64, fi_addr_t, *mut c_void,
        ) -> isize,
        injectdata: unsafe extern "C" fn(
            *mut fid_ep, *const c_void, usize, u64, fi_addr_t,
        ) -> isize,
    }

    struct fi_ops_tagged {
        size: usize,
        recv: unsafe extern "C" fn(
            *mut fid_ep, *mut c_void, usize, *mut c_void, fi_addr_t, u64, u64, *mut c_void,
        ) -> isize,
        recvv: unsafe extern "C" fn(
            *mut fid_ep, *const iovec, *mut *mut c_void, usize, fi_addr_t, u64, u64, *mut c_void,
        ) -> isize,
        recvmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_tagged, u64) -> isize,
        send: unsafe extern "C" fn(
            *mut fid_ep, *const c_void, usize, *mut c_void, fi_addr_t, u64, *mut c_void,
        ) -> isize,
        sendv: unsafe extern "C" fn(
            *mut fid_ep, *const iovec, *mut *mut c_void, usize, fi_addr_t, u64, *mut c_void,
        ) -> isize,
        sendmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_tagged, u64) -> isize,
        inject: unsafe extern "C" fn(*mut fid_ep, *const c_void, usize, fi_addr_t, u64) -> isize,
        senddata: unsafe extern "C" fn(
            *mut fid_ep, *const c_void, usize, *mut c_void, u64, fi_addr_t, u64, *mut c_void,
        ) -> isize,
        injectdata: unsafe extern "C" fn(
            *mut fid_ep, *const c_void, usize, u64, fi_addr_t, u64,
        ) -> isize,
    }

    struct fi_ops_rma {
        size: usize,
        read: unsafe extern "C" fn(
            *mut fid_ep, *mut c_void, usize, *mut c_void, fi_addr_t, u64, u64, *mut c_void,
        ) -> isize,
        readv: unsafe extern "C" fn(
            *mut fid_ep, *const iovec, *mut *mut c_void, usize, fi_addr_t, u64, u64, *mut c_void,
        ) -> isize,
        readmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_rma, u64) -> isize,
        write: unsafe extern "C" fn(
            *mut fid_ep, *const c_void, usize, *mut c_void, fi_addr_t, u64, u64, *mut c_void,
        ) -> isize,
        writev: unsafe extern "C" fn(
            *mut fid_ep, *const iovec, *mut *mut c_void, usize, fi_addr_t, u64, u64, *mut c_void,
        ) -> isize,
        writemsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_rma, u64) -> isize,
        inject: unsafe extern "C" fn(
            *mut fid_ep, *const c_void, usize, fi_addr_t, u64, u64,
        ) -> isize,
        writedata: unsafe extern "C" fn(
            *mut fid_ep, *const c_void, usize, *mut c_void, u64, fi_addr_t, u64, u64, *mut c_void,
        ) -> isize,
        injectdata: unsafe extern "C" fn(
            *mut fid_ep, *const c_void, usize, u64, fi_addr_t, u64, u64,
        ) -> isize,
    }

    struct fi_ops_atomic {
        size: usize,
        write: unsafe extern "C" fn(
            *mut fid_ep, *const c_void, usize, *mut c_void, fi_addr_t, u64, u64, u32, u32,
            *mut c_void,
        ) -> isize,
        writev: unsafe extern "C" fn(
            *mut fid_ep, *const fi_ioc, *mut *mut c_void, usize, fi_addr_t, u64, u64, u32, u32,
            *mut c_void,
        ) -> isize,
        writemsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_atomic, u64) -> isize,
        inject: unsafe extern "C" fn(
            *mut fid_ep, *const c_void, usize, fi_addr_t, u64, u64, u32, u32,
        ) -> isize,
        readwrite: unsafe extern "C" fn(
            *mut fid_ep, *const c_void, usize, *mut c_void, *mut c_void, *mut c_void, fi_addr_t,
            u64, u64, u32, u32, *mut c_void,
        ) -> isize,
        readwritev: unsafe extern "C" fn(
            *mut fid_ep, *const fi_ioc, *mut *mut c_void, usize, *mut fi_ioc, *mut *mut c_void,
            usize, fi_addr_t, u64, u64, u32, u32, *mut c_void,
        ) -> isize,
        readwritemsg: unsafe extern "C" fn(
            *mut fid_ep, *const fi_msg_atomic, *mut fi_ioc, *mut *mut c_void, usize, u64,
        ) -> isize,
        compwrite: unsafe extern "C" fn(
            *mut fid_ep, *const c_void, usize, *mut c_void, *const c_void, *mut c_void, *mut c_void,
            *mut c_void, fi_addr_t, u64, u64, u32, u32, *mut c_void,
        ) -> isize,
        compwritev: unsafe extern "C" fn(
            *mut fid_ep, *const fi_ioc, *mut *mut c_void, usize, *const fi_ioc, *mut *mut c_void,
            usize, *mut fi_ioc, *mut *mut c_void, usize, fi_addr_t, u64, u64, u32, u32, *mut c_void,
        ) -> isize,
        compwritemsg: unsafe extern "C" fn(
            *mut fid_ep, *const fi_msg_atomic, *const fi_ioc, *mut *mut c_void, usize, *mut fi_ioc,
            *mut *mut c_void, usize, u64,
        ) -> isize,
        writevalid: unsafe extern "C" fn(*mut fid_ep, u32, u32, *mut usize) -> c_int,
        readwritevalid: unsafe extern "C" fn(*mut fid_ep, u32, u32, *mut usize) -> c_int,
        compwritevalid: unsafe extern "C" fn(*mut fid_ep, u32, u32, *mut usize) -> c_int,
    }

    struct fi_ops_collective {
        size: usize,
        barrier: unsafe extern "C" fn(*mut fid_ep, fi_addr_t, *mut c_void) -> isize,
        broadcast: unsafe extern "C" fn(
            *mut fid_ep, *mut c_void, usize, *mut c_void, fi_addr_t, fi_addr_t, u32, u64, *mut c_void,
        ) -> isize,
        alltoall: collective!(u32),
        allreduce: collective!(u32, u32),
        allgather: collective!(u32),
        reduce_scatter: collective!(u32, u32),
        reduce: collective!(fi_addr_t, u32, u32),
        scatter: collective!(fi_addr_t, u32),
        gather: collective!(fi_addr_t, u32),
        msg: unsafe extern "C" fn(
            *mut fid_ep, *const fi_msg_collective, *mut fi_ioc, *mut *mut c_void, usize, u64,
        ) -> isize,
        barrier2: unsafe extern "C" fn(*mut fid_ep, fi_addr_t, u64, *mut c_void) -> isize,
    }
}
