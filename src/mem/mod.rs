//! Memory that the application owns, and arithmetic on it.

#![allow(unsafe_code)]
pub mod atomic;
