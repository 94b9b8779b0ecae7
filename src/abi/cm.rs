//! Names and connection management. Active and passive endpoints share the table.

use std::ffi::{c_int, c_void};

use super::av_set;
use super::convert::{cm_data, get_sockaddr, put_sized};
use super::handle::{check, downcast};
use super::operations::operations;
use crate::error::Errno;
use crate::object::{Endpoint, Pep};
use crate::os::sockaddr;
use crate::sys::*;

operations!(OPS: fi_ops_cm {
    fn setname(fid: *mut fid, address: *mut c_void, len: usize) -> c_int {
        let (name, _) = get_sockaddr(address, len)?;
        match downcast::<Pep>(fid) {
            Ok(pep) => pep.set_name(name),
            Err(_) => downcast::<Endpoint>(fid)?.set_name(name),
        }
    }
    fn getname(fid: *mut fid, address: *mut c_void, len: *mut usize) -> c_int {
        let name = downcast::<Pep>(fid).map(|pep| pep.name()).or_else(|_| downcast::<Endpoint>(fid)?.name())?;
        put_sized(address, len, &sockaddr::to_bytes(name))
    }
    fn getpeer(ep: *mut fid_ep, address: *mut c_void, len: *mut usize) -> c_int {
        put_sized(address, len, &sockaddr::to_bytes(check(ep)?.msg()?.peer()?))
    }
    fn connect(ep: *mut fid_ep, address: *const c_void, data: *const c_void, len: usize) -> c_int {
        let endpoint = check(ep)?;
        let to = match endpoint.info().dest_addr {
            Some(dest) if address.is_null() => dest,
            _ => get_sockaddr(address, usize::MAX)?.0,
        };
        let data = cm_data(data, len)?;
        endpoint.msg()?.connect(to, data)
    }
    fn listen(pep: *mut fid_pep) -> c_int {
        check(pep)?.listen()
    }
    fn accept(ep: *mut fid_ep, data: *const c_void, len: usize) -> c_int {
        let (endpoint, data) = (check(ep)?, cm_data(data, len)?);
        endpoint.msg()?.accept(data)
    }
    fn reject(pep: *mut fid_pep, handle: *mut fid, data: *const c_void, len: usize) -> c_int {
        check(pep)?.reject(handle.addr(), cm_data(data, len)?)
    }
    fn shutdown(ep: *mut fid_ep, _: u64) -> c_int {
        check(ep)?.msg()?.shutdown()
    }
    fn join(ep: *mut fid_ep, address: *const c_void, flags: u64, out: *mut *mut fid_mc, context: *mut c_void) -> c_int {
        av_set::join(check(ep).map_err(|_| Errno::NOSYS)?, (address, flags), out, context)
    }
});
