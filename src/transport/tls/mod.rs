//! TLS 1.3 from rustls, between peers that share a key and have no certificates.

mod config;
mod handshake;
mod records;
mod stream;

pub use self::stream::Tls;
