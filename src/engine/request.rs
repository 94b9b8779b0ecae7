//! A connection whose request has arrived, and has yet to be answered.

use std::io;
use std::net::SocketAddr;

use super::carrier::Carrier;
use crate::mem::Gather;
use crate::net::Stream;
use crate::proto::SharedKey;
use crate::wire::hello::{Extension, Features, Hello, Kind};

/// Who has connected to a listener, and what it has said and proved.
pub struct Requester {
    pub addr: SocketAddr,
    pub request: Hello,
    pub key: Option<SharedKey>,
}

/// Dropping it hangs up.
pub struct ConnRequest {
    stream: Carrier,
    requester: Box<Requester>,
}

impl ConnRequest {
    pub(super) fn new(stream: Carrier, requester: Box<Requester>) -> Self {
        Self { stream, requester }
    }

    pub fn peer(&self) -> SocketAddr {
        self.requester.addr
    }

    /// The `auth_key` that the peer has proved.
    pub fn key(&self) -> Option<&SharedKey> {
        self.requester.key.as_ref()
    }

    pub fn data(&self) -> &[u8] {
        &self.requester.request.payload
    }

    pub fn stream(&self) -> &dyn Stream {
        &*self.stream
    }

    pub fn reject(mut self, data: &[u8]) {
        // A peer that has gone needs no answer.
        let _ = send(
            &mut *self.stream,
            &Hello::new(Kind::Reject, Extension::default(), data),
        );
    }

    /// Tells the peer to ask again.
    pub(super) fn put_off(mut self) {
        let _ = send(&mut *self.stream, &Hello::dismissal(Features::RETRY));
    }

    pub(super) fn hello(&self) -> &Hello {
        &self.requester.request
    }

    pub(super) fn into_parts(self) -> (Carrier, Box<Requester>) {
        (self.stream, self.requester)
    }
}

/// Sends a message in one write, as C peers require. A new connection always has room for it.
pub fn send(stream: &mut dyn Stream, hello: &Hello) -> io::Result<()> {
    let (bytes, mut gather) = (hello.encode(), Gather::default());
    gather.push_bytes(&bytes);
    match stream.send(&gather)? == bytes.len() && stream.held() == 0 {
        true => Ok(()),
        false => Err(io::Error::from_raw_os_error(libc::ENOBUFS)),
    }
}
