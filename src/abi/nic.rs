//! The `fid_nic` of an `fi_info`, which libfabric copies, prints and frees through its operations.

use std::ffi::{CString, c_char, c_int, c_void};
use std::fmt::Write;
use std::ptr;

use super::convert::{put, put_text};
use super::guard;
use super::handle::INERT_OPS;
use super::string::c_string;
use crate::error::{Errno, Result};
use crate::mem::heap;
use crate::os::iface::Nic;
use crate::sys::*;

/// The C structures point into it, so it stays in its box.
#[repr(C)]
struct Owned {
    head: fid_nic,
    device: fi_device_attr,
    bus: fi_bus_attr,
    link: fi_link_attr,
    _strings: Vec<CString>,
    nic: Nic,
}

static OPS: fi_ops = fi_ops {
    close,
    control,
    tostr,
    ..INERT_OPS
};

/// Its owner frees it with `fi_close`, as `fi_freeinfo` does.
pub fn create(nic: &Nic) -> Result<*mut fid_nic> {
    heap::check()?;
    let mut strings = Vec::new();
    let mut keep = |text: Option<&str>| {
        strings.extend(text.map(c_string));
        let kept = strings.last().filter(|_| text.is_some());
        kept.map_or(ptr::null_mut(), |kept| kept.as_ptr().cast_mut())
    };
    let owned = Box::into_raw(Box::new(Owned {
        head: fid_nic {
            fid: fid {
                fclass: FI_CLASS_NIC,
                context: ptr::null_mut(),
                ops: &OPS,
            },
            device_attr: ptr::null_mut(),
            bus_attr: ptr::null_mut(),
            link_attr: ptr::null_mut(),
            prov_attr: ptr::null_mut(),
        },
        device: fi_device_attr {
            name: keep(Some(&nic.name)),
            device_id: keep(nic.device_id.as_deref()),
            device_version: keep(nic.version.as_deref()),
            vendor_id: keep(nic.vendor_id.as_deref()),
            driver: keep(nic.driver.as_deref()),
            firmware: ptr::null_mut(),
        },
        bus: fi_bus_attr {
            bus_type: nic.pci.map_or(FI_BUS_UNKNOWN, |_| FI_BUS_PCI),
            attr: fi_pci_attr {
                domain_id: nic.pci.map_or(0, |pci| pci.domain),
                bus_id: nic.pci.map_or(0, |pci| pci.bus),
                device_id: nic.pci.map_or(0, |pci| pci.device),
                function_id: nic.pci.map_or(0, |pci| pci.function),
            },
        },
        link: fi_link_attr {
            address: keep(nic.address.as_deref()),
            mtu: nic.mtu,
            speed: nic.speed,
            // No other is offered.
            state: FI_LINK_UP,
            network_type: keep(nic.network_type),
        },
        _strings: strings,
        nic: nic.clone(),
    }));
    // SAFETY: the box is new, and nothing else has it yet.
    unsafe {
        (*owned).head.device_attr = &raw mut (*owned).device;
        (*owned).head.bus_attr = &raw mut (*owned).bus;
        (*owned).head.link_attr = &raw mut (*owned).link;
    }
    Ok(owned.cast())
}

unsafe extern "C" fn close(fid: *mut fid) -> c_int {
    // SAFETY: only what `create` makes has these operations.
    drop(unsafe { Box::from_raw(fid.cast::<Owned>()) });
    0
}

unsafe extern "C" fn control(fid: *mut fid, command: c_int, arg: *mut c_void) -> c_int {
    guard::call(|| match command {
        // SAFETY: as in `close`, and this command passes a place for the copy.
        FI_DUP if !arg.is_null() => unsafe {
            put(arg.cast(), create(&(*fid.cast::<Owned>()).nic)?)
        },
        _ => Err(Errno::NOSYS),
    })
}

/// Appends to the text in `buffer`.
unsafe extern "C" fn tostr(fid: *const fid, buffer: *mut c_char, room: usize) -> c_int {
    guard::call(|| {
        // SAFETY: as in `close`, and the buffer has that much room.
        unsafe {
            let (text, used) = (
                describe(&(*fid.cast::<Owned>()).nic),
                libc::strnlen(buffer, room),
            );
            put_text(buffer.add(used), room - used, text.as_bytes());
        }
        Ok(())
    })
}

/// In the form that `fi_info -v` has for the other attributes.
fn describe(nic: &Nic) -> String {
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
        ("name", Some(nic.name.clone())),
        ("device_id", nic.device_id.clone()),
        ("device_version", nic.version.clone()),
        ("vendor_id", nic.vendor_id.clone()),
        ("driver", nic.driver.clone()),
    ];
    section("fi_device_attr", &device);
    let bus_type = nic.pci.map_or("FI_BUS_UNKNOWN", |_| "FI_BUS_PCI");
    let mut bus = vec![("bus_type", Some(bus_type.into()))];
    bus.extend(nic.pci.map(|pci| {
        let slot = format!(
            "{:04x}:{:02x}:{:02x}.{:x}",
            pci.domain, pci.bus, pci.device, pci.function
        );
        ("pci", Some(slot))
    }));
    section("fi_bus_attr", &bus);
    let link = [
        ("address", nic.address.clone()),
        ("mtu", Some(nic.mtu.to_string())),
        ("speed", Some(nic.speed.to_string())),
        ("state", Some("FI_LINK_UP".into())),
        ("network_type", nic.network_type.map(String::from)),
    ];
    section("fi_link_attr", &link);
    text
}
