//! Memory that processes share by name.

mod file;
mod indexes;
mod mapping;

pub use file::{FileLock, SharedFile};
pub use indexes::IndexArray;
