//! The `fid_nic` of an `fi_info`, which libfabric copies, prints and frees through its operations.
//!
//! Utility providers put these operations into copies of their own. So they rely on nothing but the
//! public layout, with every part from `malloc`.

use std::ffi::{c_char, c_int, c_void};
use std::fmt::Write;
use std::ptr::NonNull;

use super::convert::{put, put_text};
use super::guard;
use super::handle::INERT_OPS;
use super::string::{duplicate_string, read_string};
use crate::error::{Errno, Result};
use crate::os::iface::{Nic, Pci};
use crate::sys::*;

static OPS: fi_ops = fi_ops {
    close,
    control,
    tostr,
    ..INERT_OPS
};

/// Frees it when dropped.
pub struct OwnedNic(NonNull<fid_nic>);

/// # Safety
/// All zeros is a valid `T`.
unsafe fn zeroed<T>() -> Result<NonNull<T>> {
    // SAFETY: the call has no preconditions.
    NonNull::new(unsafe { libc::calloc(1, size_of::<T>()) }.cast()).ok_or(Errno::NOMEM)
}

impl OwnedNic {
    pub fn new(nic: &Nic) -> Result<Self> {
        let text = |text: &Option<String>| duplicate_string(text.as_deref());
        // SAFETY: all hold only numbers and pointers. Each part is stored at once, so that `owned`
        // frees it after a later failure.
        unsafe {
            let owned = Self(zeroed()?);
            let head = &mut *owned.0.as_ptr();
            (head.fid.fclass, head.fid.ops) = (FI_CLASS_NIC, &OPS);
            head.device_attr = zeroed()?.as_ptr();
            head.bus_attr = zeroed()?.as_ptr();
            head.link_attr = zeroed()?.as_ptr();
            let (device, link) = (&mut *head.device_attr, &mut *head.link_attr);
            device.name = text(&nic.name)?;
            device.device_id = text(&nic.device_id)?;
            device.device_version = text(&nic.version)?;
            device.vendor_id = text(&nic.vendor_id)?;
            device.driver = text(&nic.driver)?;
            link.address = text(&nic.address)?;
            link.network_type = text(&nic.network_type)?;
            // No other is offered.
            (link.mtu, link.speed, link.state) = (nic.mtu, nic.speed, FI_LINK_UP);
            if let Some(pci) = nic.pci {
                (*head.bus_attr).bus_type = FI_BUS_PCI;
                (*head.bus_attr).attr = fi_pci_attr {
                    domain_id: pci.domain,
                    bus_id: pci.bus,
                    device_id: pci.device,
                    function_id: pci.function,
                };
            }
            Ok(owned)
        }
    }

    /// Hands it to a C owner, who frees it with `fi_close`, as `fi_freeinfo` does.
    pub fn into_raw(self) -> *mut fid_nic {
        std::mem::ManuallyDrop::new(self).0.as_ptr()
    }
}

impl Drop for OwnedNic {
    fn drop(&mut self) {
        // SAFETY: this owns it, and each part is null or from the C allocator.
        unsafe {
            let head = self.0.read();
            let device = head.device_attr.as_ref().map(|it| {
                [
                    it.name,
                    it.device_id,
                    it.device_version,
                    it.vendor_id,
                    it.driver,
                    it.firmware,
                ]
            });
            let link = (head.link_attr.as_ref()).map(|it| [it.address, it.network_type]);
            for text in device
                .into_iter()
                .flatten()
                .chain(link.into_iter().flatten())
            {
                libc::free(text.cast());
            }
            libc::free(head.device_attr.cast());
            libc::free(head.bus_attr.cast());
            libc::free(head.link_attr.cast());
            libc::free(self.0.as_ptr().cast());
        }
    }
}

/// # Safety
/// `fid` is that of a `fid_nic` which has all its attributes.
unsafe fn read(fid: *const fid) -> Nic {
    // SAFETY: the caller's promise, and each string is null or a C string.
    unsafe {
        let head = &*fid.cast::<fid_nic>();
        let (device, bus, link) = (*head.device_attr, *head.bus_attr, *head.link_attr);
        Nic {
            name: read_string(device.name),
            device_id: read_string(device.device_id),
            version: read_string(device.device_version),
            vendor_id: read_string(device.vendor_id),
            driver: read_string(device.driver),
            pci: (bus.bus_type == FI_BUS_PCI).then_some(Pci {
                domain: bus.attr.domain_id,
                bus: bus.attr.bus_id,
                device: bus.attr.device_id,
                function: bus.attr.function_id,
            }),
            address: read_string(link.address),
            mtu: link.mtu,
            speed: link.speed,
            network_type: read_string(link.network_type),
        }
    }
}

unsafe extern "C" fn close(fid: *mut fid) -> c_int {
    drop(NonNull::new(fid.cast()).map(OwnedNic));
    0
}

unsafe extern "C" fn control(fid: *mut fid, command: c_int, arg: *mut c_void) -> c_int {
    guard::call(|| match command {
        // SAFETY: only a `fid_nic` has these operations, and the command passes a place for the copy.
        FI_DUP if !arg.is_null() => unsafe {
            put(arg.cast(), OwnedNic::new(&read(fid))?.into_raw())
        },
        _ => Err(Errno::NOSYS),
    })
}

/// Appends to the text in `buffer`.
unsafe extern "C" fn tostr(fid: *const fid, buffer: *mut c_char, room: usize) -> c_int {
    guard::call(|| {
        // SAFETY: as in `control`, and the buffer has that much room.
        unsafe {
            let used = libc::strnlen(buffer, room);
            put_text(
                buffer.add(used),
                room - used,
                describe(read(fid)).as_bytes(),
            );
        }
        Ok(())
    })
}

/// In the form that `fi_info -v` has for the other attributes.
fn describe(nic: Nic) -> String {
    let mut text = String::from("    nic:\n");
    let mut section = |title: &str, fields: &[(&str, Option<String>)]| {
        let _ = writeln!(text, "        {title}:");
        for (name, value) in fields {
            let _ = writeln!(
                text,
                "            {name}: {}",
                value.as_deref().unwrap_or("(null)")
            );
        }
    };
    let device = [
        ("name", nic.name),
        ("device_id", nic.device_id),
        ("device_version", nic.version),
        ("vendor_id", nic.vendor_id),
        ("driver", nic.driver),
    ];
    section("fi_device_attr", &device);
    let bus_type = nic.pci.map_or("FI_BUS_UNKNOWN", |_| "FI_BUS_PCI");
    let mut bus = vec![("bus_type", Some(bus_type.into()))];
    bus.extend(nic.pci.map(|pci| ("pci", Some(pci.to_string()))));
    section("fi_bus_attr", &bus);
    let link = [
        ("address", nic.address),
        ("mtu", Some(nic.mtu.to_string())),
        ("speed", Some(nic.speed.to_string())),
        ("state", Some("FI_LINK_UP".into())),
        ("network_type", nic.network_type),
    ];
    section("fi_link_attr", &link);
    text
}
