//! Flow control. A sender spends [`Credit`], which its receiver [`Grant`]s out of a [`Budget`].

mod budget;
mod credit;
mod grant;

pub use self::budget::{Budget, MAX_SLOTS, MIN_SLOTS, SMALL, Usage};
pub use self::credit::Credit;
pub use self::grant::Grant;

/// A request that needs an answer waits while this many are logged or unanswered. That bounds the
/// peer's replies.
pub const MAX_IN_FLIGHT: usize = 1024;
