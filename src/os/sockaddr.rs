//! Socket addresses as the bytes of their C structures.

use std::net::SocketAddr;
use std::{ptr, slice};

use arrayvec::ArrayVec;
use socket2::SockAddr;

use crate::error::{Errno, Result};

/// The size of a socket address whose first two bytes hold `family`.
pub fn size(family: u16) -> Result<usize> {
    match i32::from(family) {
        libc::AF_INET => Ok(size_of::<libc::sockaddr_in>()),
        libc::AF_INET6 => Ok(size_of::<libc::sockaddr_in6>()),
        _ => Err(Errno::INVAL),
    }
}

/// The bytes of a `sockaddr_in` or `sockaddr_in6`.
pub fn to_bytes(addr: SocketAddr) -> ArrayVec<u8, { size_of::<libc::sockaddr_in6>() }> {
    let addr = SockAddr::from(addr);
    // SAFETY: that many bytes of its storage are initialised.
    let bytes = unsafe { slice::from_raw_parts(addr.as_ptr().cast(), addr.len() as usize) };
    bytes.iter().copied().collect()
}

/// Reads the `sockaddr_in` or `sockaddr_in6` at the start of `bytes`.
pub fn from_bytes(bytes: &[u8]) -> Result<SocketAddr> {
    let family = u16::from_ne_bytes(*bytes.first_chunk().ok_or(Errno::INVAL)?);
    let bytes = bytes.get(..size(family)?).ok_or(Errno::INVAL)?;
    // SAFETY: the storage has room for any address, and gets all the bytes that this family has.
    let ((), addr) = unsafe {
        SockAddr::try_init(|storage, len| {
            ptr::copy_nonoverlapping(bytes.as_ptr(), storage.cast(), bytes.len());
            *len = bytes.len() as _;
            Ok(())
        })
    }?;
    addr.as_socket().ok_or(Errno::INVAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_round_trip_and_short_ones_are_refused() {
        let socket = |text: &str| text.parse::<SocketAddr>().unwrap();
        assert_eq!(
            to_bytes(socket("1.2.3.4:258"))[2..],
            [1, 2, 1, 2, 3, 4, 0, 0, 0, 0, 0, 0, 0, 0]
        );
        for (text, len) in [("1.2.3.4:258", 16), ("[fe80::1%2]:7", 28)] {
            let bytes = to_bytes(socket(text));
            assert_eq!((bytes.len(), from_bytes(&bytes)), (len, Ok(socket(text))));
            assert!((0..len).all(|cut| from_bytes(&bytes[..cut]).is_err()));
        }
        assert!(from_bytes(&[0; 28]).is_err());
    }
}
