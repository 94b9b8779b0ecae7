//! Streams that are made of other streams: TLS over one, and a bundle of several.

mod bundle;
mod spans;
mod tls;

pub use self::bundle::{Bundle, Lane, Role};
pub use self::tls::Tls;
