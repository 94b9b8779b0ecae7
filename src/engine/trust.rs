//! Whether a connection proves a key in the clear, or does that and all else under TLS.

use std::io;

use super::endpoint::Options;
use crate::net::Stream;
use crate::proto::{Fault, SharedKey};
use crate::transport::Tls;

pub struct Trust {
    pub key: Option<SharedKey>,
    pub encrypts: bool,
}

impl Trust {
    pub fn of(options: &Options) -> Self {
        Self {
            key: options.key.clone(),
            encrypts: options.encrypts,
        }
    }

    /// The stream for the handshake, and the key that is left for that to prove.
    pub fn apply(
        self,
        stream: Box<dyn Stream>,
        wrap: fn(Box<dyn Stream>, SharedKey) -> io::Result<Tls>,
    ) -> io::Result<(Box<dyn Stream>, Option<SharedKey>)> {
        match (self.encrypts, self.key) {
            (false, key) => Ok((stream, key)),
            (true, Some(key)) => Ok((Box::new(wrap(stream, key)?), None)),
            (true, None) => Err(Fault::Unencrypted("this endpoint has no key").into()),
        }
    }
}
