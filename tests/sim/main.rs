//! The engine without a kernel: simulations, properties and recorded bytes.

mod bundle;
mod codec;
mod harness;
mod matching;
mod recorded;
mod replies;
mod seeds;
mod tls;
