//! libfabric's C layouts and constants, under their C names.
//!
//! Each structure has its newest layout. `#[since(major, minor)]` marks what libfabric 1.17 lacks:
//! such a field exists only if the structure's owner is that new, so **never read, write or borrow
//! a whole structure that has one**. A union appears as the member that this provider uses.

#![allow(non_camel_case_types, unsafe_code)]

use std::ffi::{c_char, c_int, c_void};

pub use libc::{iovec, pollfd};

/// Defines structures, and lists them for the check against the headers.
macro_rules! layouts {
    ($(
        $(#[since($major:literal, $minor:literal)])?
        struct $name:ident {
            $($(#[since($fmajor:literal, $fminor:literal)])? $field:ident: $type:ty,)*
        }
    )*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy, Debug)]
            pub struct $name {
                $(pub $field: $type,)*
            }
        )*

        #[cfg(test)]
        pub(super) const LAYOUTS: &[super::tests::Layout] = &[$(super::tests::Layout {
            name: stringify!($name),
            since: 0 $(+ FI_VERSION($major, $minor))?,
            align: align_of::<$name>(),
            fields: &[$(super::tests::Field {
                name: stringify!($field),
                since: 0 $(+ FI_VERSION($fmajor, $fminor))?,
                offset: std::mem::offset_of!($name, $field),
                size: size_of::<$type>(),
            },)*],
        },)*];
    };
}

/// Defines constants, grouped by type, and lists them for the check against the headers.
macro_rules! constants {
    ($($type:ty {
        $($(#[since($major:literal, $minor:literal)])? $name:ident = $value:expr,)*
    })*) => {
        $($(pub const $name: $type = $value;)*)*

        /// Name, first version and value.
        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, u32, u64)] = &[$($(
            (stringify!($name), 0 $(+ FI_VERSION($major, $minor))?, $name as u64),
        )*)*];
    };
}

mod base;
mod collective;
mod constants;
mod endpoint;
mod fabric;
mod profile;
mod queues;
mod tables;
#[cfg(test)]
pub(crate) mod tests;
mod transfers;
mod trigger;

pub use base::*;
pub use collective::*;
pub use constants::*;
pub use endpoint::*;
pub use fabric::*;
pub use profile::*;
pub use queues::*;
pub use tables::*;
pub use transfers::*;
pub use trigger::*;

pub type fi_addr_t = u64;

/// An entry of an operation table that only ever holds a stub. The C calling convention lets the
/// stub ignore the arguments, and a negative `isize` reads the same as an `int`.
pub type Unsupported = unsafe extern "C" fn() -> isize;

#[allow(non_snake_case)]
pub const fn FI_VERSION(major: u32, minor: u32) -> u32 {
    (major << 16) | minor
}
