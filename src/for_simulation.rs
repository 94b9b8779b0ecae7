//! What `tests/sim` and `fuzz` drive: everything from the scheduler down. It is no stable interface.

pub use crate::error::{Errno, Result};
pub use crate::lock::lock;
pub use crate::settings::Settings;

pub mod engine {
    pub use crate::engine::*;
}

pub mod mem {
    pub use crate::mem::*;
}

pub mod net {
    pub use crate::net::*;
}

pub mod progress {
    pub use crate::progress::*;
}

pub mod proto {
    pub use crate::proto::*;
}

pub mod queue {
    pub use crate::queue::*;
}

pub mod sys {
    pub use crate::sys::*;
}

pub mod table {
    pub use crate::table::*;
}

pub mod transport {
    pub use crate::transport::*;
}

pub mod wire {
    pub use crate::wire::*;
}
