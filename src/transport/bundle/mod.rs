//! Several connections that carry one stream, in chunks that name their offsets.
//!
//! The reader takes the chunks in order, and leaves early ones in their sockets. So the stream keeps
//! every order that one connection gives, and no byte is copied to put it back in line.

mod lane;
mod stream;
mod stripe;

pub use self::lane::{Lane, Role};
pub use self::stream::Bundle;
