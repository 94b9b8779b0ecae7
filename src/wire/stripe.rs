//! What the further connections of a session carry: a greeting, and then chunks of its stream.

use std::ops::Range;

use bytes::{Buf, BufMut};

/// The dialler sends it once it has the response, and the acceptor once it has that.
pub const GREETING: u8 = b'L';
pub const HEADER_SIZE: usize = 12;
/// The length of a chunk that goes on until its connection ends.
const OPEN: u32 = u32::MAX;

/// The header of a chunk with these offsets in the stream. An open one ends at `u64::MAX`.
pub fn encode(chunk: &Range<u64>) -> [u8; HEADER_SIZE] {
    let mut header = [0; HEADER_SIZE];
    let mut bytes = &mut header[..];
    bytes.put_u64(chunk.start);
    bytes.put_u32(u32::try_from(chunk.end - chunk.start).unwrap_or(OPEN));
    header
}

pub fn decode(header: &[u8; HEADER_SIZE]) -> Range<u64> {
    let mut bytes = &header[..];
    match (bytes.get_u64(), bytes.get_u32()) {
        (start, OPEN) => start..u64::MAX,
        (start, len) => start..start.saturating_add(len.into()),
    }
}
