//! Tables that a whole domain shares.
