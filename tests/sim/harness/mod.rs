//! Whole engines on a network in memory. The tests and the fuzz targets share it.
//!
//! `world` sets up the hosts, `control` and `post` play their applications, and `check` judges what
//! these get to see. `process` plays their threads.
//! `scenario` lets engines talk to each other, and `stranger` to arbitrary bytes.

mod check;
mod control;
pub mod dice;
pub mod frames;
mod memory;
pub mod net;
pub mod parsers;
mod post;
mod process;
pub mod scenario;
pub mod stranger;
mod world;
