//! A `tcp` provider for libfabric. `docs/architecture.md` describes the layers.

pub mod abi;
pub mod addr;
pub mod error;
pub mod info;
pub mod mem;
pub mod os;
pub mod settings;
pub mod sys;
pub mod table;
