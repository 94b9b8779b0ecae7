//! The provider, fabrics, domains and `fi_info`, which all refer to each other.

use super::*;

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

    struct fi_info {
        next: *mut fi_info,
        caps: u64,
        mode: u64,
        addr_format: u32,
        src_addrlen: usize,
        dest_addrlen: usize,
        src_addr: *mut c_void,
        dest_addr: *mut c_void,
        handle: *mut fid,
        tx_attr: *mut fi_tx_attr,
        rx_attr: *mut fi_rx_attr,
        ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr,
        fabric_attr: *mut fi_fabric_attr,
        nic: *mut fid_nic,
    }

    struct fid_nic {
        fid: fid,
        device_attr: *mut fi_device_attr,
        bus_attr: *mut fi_bus_attr,
        link_attr: *mut fi_link_attr,
        prov_attr: *mut c_void,
    }

    struct fi_device_attr {
        name: *mut c_char,
        device_id: *mut c_char,
        device_version: *mut c_char,
        vendor_id: *mut c_char,
        driver: *mut c_char,
        firmware: *mut c_char,
    }

    struct fi_bus_attr {
        bus_type: c_int,
        attr: fi_pci_attr,
    }

    struct fi_pci_attr {
        domain_id: u16,
        bus_id: u8,
        device_id: u8,
        function_id: u8,
    }

    struct fi_link_attr {
        address: *mut c_char,
        mtu: usize,
        speed: usize,
        state: c_int,
        network_type: *mut c_char,
    }

    struct fi_eq_cm_entry {
        fid: *mut fid,
        info: *mut fi_info,
        data: [u8; 0],
    }

    struct fid_fabric {
        fid: fid,
        ops: *const fi_ops_fabric,
        api_version: u32,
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

    struct fi_fabric_attr {
        fabric: *mut fid_fabric,
        name: *mut c_char,
        prov_name: *mut c_char,
        prov_version: u32,
        api_version: u32,
    }

    struct fid_domain {
        fid: fid,
        ops: *const fi_ops_domain,
        mr: *const fi_ops_mr,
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
        query_collective: unsafe extern "C" fn(*mut fid_domain, u32, *mut fi_collective_attr, u64) -> c_int,
        endpoint2: unsafe extern "C" fn(
            *mut fid_domain, *mut fi_info, *mut *mut fid_ep, u64, *mut c_void,
        ) -> c_int,
        #[since(2, 7)] xpu_ctx: Unsupported,
    }

    struct fi_domain_attr {
        domain: *mut fid_domain,
        name: *mut c_char,
        threading: u32,
        control_progress: u32,
        data_progress: u32,
        resource_mgmt: u32,
        av_type: u32,
        mr_mode: c_int,
        mr_key_size: usize,
        cq_data_size: usize,
        cq_cnt: usize,
        ep_cnt: usize,
        tx_ctx_cnt: usize,
        rx_ctx_cnt: usize,
        max_ep_tx_ctx: usize,
        max_ep_rx_ctx: usize,
        max_ep_stx_ctx: usize,
        max_ep_srx_ctx: usize,
        cntr_cnt: usize,
        mr_iov_limit: usize,
        caps: u64,
        mode: u64,
        auth_key: *mut u8,
        auth_key_size: usize,
        max_err_data: usize,
        mr_cnt: usize,
        tclass: u32,
        #[since(1, 20)] max_ep_auth_key: usize,
        #[since(2, 0)] max_group_id: u32,
        #[since(2, 5)] max_cntr_value: u64,
        #[since(2, 5)] max_err_cntr_value: u64,
    }

    struct fi_atomic_attr {
        count: usize,
        size: usize,
    }

    struct fi_collective_attr {
        op: u32,
        datatype: u32,
        datatype_attr: fi_atomic_attr,
        max_members: usize,
        mode: u64,
    }
}
