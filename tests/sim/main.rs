//! The engine without a kernel: simulations, properties and recorded bytes.

mod bundle;
mod codec;
mod collective;
mod harness;
mod matching;
mod recorded;
mod replies;
mod seeds;
mod tls;
