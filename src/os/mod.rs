//! What the provider needs from the operating system.

#![allow(unsafe_code)]
pub mod iface;
pub mod resolve;
pub mod shm;
