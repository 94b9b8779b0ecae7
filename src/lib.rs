//! A `tcp` provider for libfabric. `docs/architecture.md` describes the layers.
//!
//! Its interface is the C ABI. The modules are private, so that the compiler finds unused code.

#![cfg_attr(
    feature = "simulation",
    expect(
        clippy::len_without_is_empty,
        reason = "the types are exported only to tests"
    )
)]

mod abi;
mod addr;
mod engine;
mod error;
mod info;
mod list;
mod lock;
mod mem;
mod net;
mod object;
mod os;
mod progress;
mod proto;
mod queue;
mod settings;
mod slab;
mod sys;
mod table;
mod time;
mod transport;
mod wire;

#[doc(hidden)]
pub mod for_check;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod for_simulation;
