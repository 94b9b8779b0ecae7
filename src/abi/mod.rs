//! The C boundary: entry points, operation tables and conversions.

#![allow(unsafe_code)]

pub mod ext;
pub mod guard;
pub mod host;
pub mod info;
pub mod log;
pub mod params;
#[cfg(plant)]
mod plant;
pub mod provider;
pub mod stats;
pub mod unsupported;
