//! Everything that is a `fid_ep`.
//!
//! An [`Endpoint`] is what a handle owns. It passes each call on to one of these:
//!
//! | Type | Opened by | Made of |
//! |---|---|---|
//! | `MsgEp` | `fi_endpoint` | an `ActiveEp` and a `CmState` |
//! | `RdmEp` | `fi_endpoint` | an `ActiveEp` and a `ListenSocket` |
//! | `ScalableEp` | `fi_scalable_ep` | an `RdmEp`, and the list of its open contexts |
//! | `Context` | `fi_tx_context`, `fi_rx_context` | a `Transmitter` or a `Receiver` |
//! | `SharedRx` | `fi_srx_context` | a `Receiver` |
//!
//! Each only collects `Bindings` until it is enabled. Enabling puts it into an engine, and creates
//! the `Transmitter` and the `Receiver` that transfers go through.

mod active;
mod bindings;
mod cm;
mod collector;
mod config;
mod context;
mod direction;
mod dispatch;
mod entry;
mod listen_socket;
mod msg;
mod observer;
mod rdm;
mod receiver;
mod scalable;
mod shared_rx;
mod transmitter;

pub use bindings::Resource;
pub(super) use config::requested_addr;
pub use direction::Direction;
pub use dispatch::Endpoint;
