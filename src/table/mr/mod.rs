//! A domain's memory regions. There is one table however many engines serve the domain.

mod buffer;
mod region;
mod table;

pub use self::buffer::{RegionSink, RegionSource};
pub use self::region::{Region, RegionId};
pub use self::table::MrTable;
