//! Names and connection management. Active and passive endpoints share the table.

use std::ffi::{c_int, c_void};

use super::convert::{cm_data, operations, put_sized, sockaddr};
use super::handle::check;
use crate::addr::to_sockaddr;
use crate::error::Errno;
use crate::object::{Endpoint, Pep};
use crate::sys::*;

operations!(OPS: fi_ops_cm {
    fn setname(fid: *mut fid, address: *mut c_void, len: usize) -> c_int {
        let (name, _) = sockaddr(address, len)?;
        match check::<Pep>(fid) {
            Ok(pep) => pep.set_name(name),
            Err(_) => check::<Endpoint>(fid)?.set_name(name),
        }
    }
    fn getname(fid: *mut fid, address: *mut c_void, len: *mut usize) -> c_int {
        let name = check::<Pep>(fid).map(|pep| pep.name()).or_else(|_| check::<Endpoint>(fid)?.name())?;
        put_sized(address, len, &to_sockaddr(name))
    }
    fn getpeer(ep: *mut fid_ep, address: *mut c_void, len: *mut usize) -> c_int {
        put_sized(address, len, &to_sockaddr(check::<Endpoint>(ep)?.peer()?))
    }
    fn connect(ep: *mut fid_ep, address: *const c_void, data: *const c_void, len: usize) -> c_int {
        let endpoint = check::<Endpoint>(ep)?;
        let to = match endpoint.info.dest_addr {
            Some(dest) if address.is_null() => dest,
            _ => sockaddr(address, usize::MAX)?.0,
        };
        endpoint.connect(to, cm_data(data, len)?)
    }
    fn listen(pep: *mut fid_pep) -> c_int {
        check::<Pep>(pep)?.listen()
    }
    fn accept(ep: *mut fid_ep, data: *const c_void, len: usize) -> c_int {
        check::<Endpoint>(ep)?.accept(cm_data(data, len)?)
    }
    fn reject(pep: *mut fid_pep, handle: *mut fid, data: *const c_void, len: usize) -> c_int {
        check::<Pep>(pep)?.reject(handle.addr(), cm_data(data, len)?)
    }
    fn shutdown(ep: *mut fid_ep, _: u64) -> c_int {
        check::<Endpoint>(ep)?.shutdown()
    }
    fn join(_: *mut fid_ep, _: *const c_void, _: u64, _: *mut *mut c_void, _: *mut c_void) -> c_int {
        Err::<(), _>(Errno::NOSYS)
    }
});
