//! This host's network interfaces, and which of their addresses to publish.

mod cards;
mod choice;
mod inventory;
mod ioctl;
mod link;
mod netlink;
mod nic;
mod reach;
mod selection;
mod survey;

pub use cards::cards;
pub use choice::{Choice, choose};
pub use link::Links;
pub use nic::{Nic, Pci};
pub use survey::{Interface, has_ipv6};
