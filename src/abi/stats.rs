//! The statistics that `fi_open_ops` offers.

use std::ffi::CStr;

/// `FI_TCP_STATS_OPS` in the header.
pub const NAME: &CStr = c"fi_tcp_stats_ops_v1";
