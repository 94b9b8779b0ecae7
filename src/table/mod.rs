//! Tables that a whole domain shares.
pub mod av;
pub mod mr;
