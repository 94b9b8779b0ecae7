//! The C boundary: entry points, operation tables and conversions.

#![allow(unsafe_code)]

mod av;
mod cm;
mod cntr;
mod convert;
mod cq;
mod domain;
mod endpoint;
mod eq;
pub mod ext;
mod fabric;
pub mod guard;
mod handle;
pub mod host;
pub mod info;
pub mod log;
mod mr;
pub mod params;
#[cfg(plant)]
mod plant;
mod profile;
pub mod provider;
pub mod stats;
mod transfer;
pub mod unsupported;
mod wait;
