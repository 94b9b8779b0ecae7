//! A `tcp` provider for libfabric. `docs/architecture.md` describes the layers.

pub mod error;
