//! The C boundary: entry points, operation tables and conversions.

#![allow(unsafe_code)]

pub mod unsupported;
