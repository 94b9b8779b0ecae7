//! A `tcp` provider for libfabric. `docs/architecture.md` describes the layers.

pub mod abi;
pub mod addr;
pub mod engine;
pub mod error;
pub mod info;
pub mod list;
pub mod lock;
pub mod mem;
pub mod net;
pub mod object;
pub mod os;
pub mod progress;
pub mod proto;
pub mod queue;
pub mod settings;
pub mod slab;
pub mod sys;
pub mod table;
pub mod wire;
