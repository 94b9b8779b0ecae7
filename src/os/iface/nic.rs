//! What `fi_info` says about the card behind an address.

use std::path::Path;
use std::{fmt, fs};

use super::inventory::Device;

/// How the PCI class of every network controller begins.
const NETWORK_CLASS: &[u8] = b"0x02";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Nic {
    pub name: Option<String>,
    /// The next four come from sysfs, and only hardware has them.
    pub device_id: Option<String>,
    pub version: Option<String>,
    pub vendor_id: Option<String>,
    pub driver: Option<String>,
    pub pci: Option<Pci>,
    /// As `ip link` shows it.
    pub address: Option<String>,
    pub mtu: usize,
    /// In bit/s, or 0 if it is unknown.
    pub speed: usize,
    pub network_type: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pci {
    pub domain: u16,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl Pci {
    /// Reads a name such as `0000:3b:00.1`.
    fn parse(name: &str) -> Option<Self> {
        let (domain, rest) = name.split_once(':')?;
        let (bus, rest) = rest.split_once(':')?;
        let (device, function) = rest.split_once('.')?;
        let byte = |text| u8::from_str_radix(text, 16).ok();
        Some(Self {
            domain: u16::from_str_radix(domain, 16).ok()?,
            bus: byte(bus)?,
            device: byte(device)?,
            function: byte(function)?,
        })
    }
}

impl fmt::Display for Pci {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:04x}:{:02x}:{:02x}.{:x}",
            self.domain, self.bus, self.device, self.function
        )
    }
}

impl Nic {
    /// `speed` is in Mbit/s.
    pub(super) fn of(device: &Device, speed: u32) -> Self {
        let hardware = fs::canonicalize(format!("/sys/class/net/{}/device", device.name)).ok();
        // A virtio card is a child of its PCI function.
        let slot = |path: &Path| Some((path.to_owned(), Pci::parse(path.file_name()?.to_str()?)?));
        let slot = (hardware.as_ref()).and_then(|path| path.ancestors().find_map(slot));
        // That of a USB card is its controller's.
        let is_other = |path: &Path| {
            fs::read(path.join("class")).is_ok_and(|it| !it.starts_with(NETWORK_CLASS))
        };
        let slot = slot.filter(|slot| !is_other(&slot.0));
        let read = |file| {
            let text = fs::read_to_string(slot.as_ref()?.0.join(file)).ok()?;
            Some(text.trim().to_owned())
        };
        let driver = hardware.and_then(|path| fs::read_link(path.join("driver")).ok());
        let bytes = device.address.iter().map(|byte| format!("{byte:02x}"));
        Self {
            name: Some(device.name.clone()),
            device_id: read("device"),
            version: read("revision"),
            vendor_id: read("vendor"),
            driver: driver.and_then(|path| Some(path.file_name()?.to_str()?.to_owned())),
            pci: slot.as_ref().map(|slot| slot.1),
            address: Some(Vec::from_iter(bytes).join(":")).filter(|text| !text.is_empty()),
            mtu: device.mtu as usize,
            speed: speed as usize * 1_000_000,
            network_type: match device.hardware {
                libc::ARPHRD_ETHER => Some("Ethernet".into()),
                libc::ARPHRD_INFINIBAND => Some("InfiniBand".into()),
                libc::ARPHRD_LOOPBACK => Some("Loopback".into()),
                _ => None,
            },
        }
    }
}
