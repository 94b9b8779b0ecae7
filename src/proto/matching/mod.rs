//! Finds the oldest receive for a message, and the oldest message for a receive.
//!
//! Receives that ignore the same tag bits, and either all or none of which name a source, form a
//! class. Within a class matching is equality, so each has a hash table. Programs use few classes;
//! beyond 64 the search is linear. Tables are filled on demand, so traffic that
//! matches in order hashes nothing.

mod label;
mod posted;
mod unexpected;

pub use self::label::{Label, Pattern};
pub use self::posted::Posted;
pub use self::unexpected::Unexpected;
