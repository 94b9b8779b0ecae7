//! What `fi_tcp_check` shares with the provider. It is no stable interface.

pub use crate::abi::string::{c_string, read_string};
pub use crate::error::{Errno, Result};
pub use crate::info::{AuthKey, Info, PROVIDER_VERSION};
pub use crate::settings::{Settings, VARIABLES};

pub mod ext {
    pub use crate::abi::ext::*;
    pub use crate::abi::stats::{NAME as STATS_OPS_NAME, NAME_V2 as STATS_OPS_NAME_V2};
}

pub mod host {
    pub use crate::abi::host::{find, get, version};
    pub use crate::abi::info::read as read_info;
    pub use crate::abi::params::text as read_variable;
}

pub mod iface {
    pub use crate::os::iface::{Choice, Interface, Links, cards, choose};
}

pub mod sockaddr {
    pub use crate::os::sockaddr::{from_bytes, to_bytes};
}

pub mod sys {
    pub use crate::sys::{
        FI_ADDR_UNSPEC, FI_CQ_FORMAT_TAGGED, FI_ENABLE, FI_EP_RDM, FI_RECV, FI_SOURCE, FI_TAGGED,
        FI_TRANSMIT, FI_VERSION, FI_WAIT_UNSPEC, fi_addr_t, fi_cq_attr, fi_cq_err_entry,
        fi_cq_tagged_entry, fi_fabric_attr, fi_info, fi_provider, fid, fid_av, fid_cq, fid_ep,
        fid_fabric,
    };
}
