//! What the provider needs from the operating system.

#![allow(unsafe_code)]
pub mod iface;
pub mod poller;
pub mod process;
pub mod resolve;
pub mod ring;
pub mod shm;
pub mod sockaddr;
pub mod socket;
pub mod stderr;
pub mod wait;
