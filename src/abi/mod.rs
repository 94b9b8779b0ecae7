//! The C boundary: entry points, operation tables and conversions.

#![allow(unsafe_code)]

mod alert;
mod av;
mod av_set;
mod cm;
mod cntr;
mod convert;
mod cq;
mod domain;
mod endpoint;
mod eq;
pub mod ext;
mod fabric;
mod guard;
mod handle;
pub mod host;
pub mod info;
mod log;
mod mr;
mod nic;
mod operations;
pub mod params;
#[cfg(plant)]
mod plant;
mod profile;
mod provider;
mod registration;
pub mod stats;
pub mod string;
mod transfer;
mod unsupported;
mod wait;
