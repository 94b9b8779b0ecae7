//! An RDM endpoint that owns the buffers of its operations.

use std::ffi::{CStr, c_void};
use std::mem;
use std::net::SocketAddr;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use slab::Slab;
use tcp_fi::for_check::ext::*;
use tcp_fi::for_check::sockaddr;
use tcp_fi::for_check::sys::*;
use tcp_fi::for_check::{Errno, Result};

use super::checked;
use super::library::{Entry, Library};

pub enum Completion {
    Sent(Vec<u8>),
    Received {
        tag: u64,
        len: usize,
        buffer: Vec<u8>,
    },
}

/// Open objects, which close in reverse order.
struct Objects(Vec<*mut fid>);

impl Objects {
    fn open<T>(&mut self, open: impl FnOnce(*mut *mut T) -> i32) -> Result<*mut T> {
        let mut object = null_mut();
        checked(open(&mut object))?;
        self.0.push(object.cast());
        Ok(object)
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        for &object in self.0.iter().rev() {
            // SAFETY: each is open, and nothing that depends on it is.
            unsafe { ((*(*object).ops).close)(object) };
        }
    }
}

pub struct Endpoint {
    name: SocketAddr,
    ep: *mut fid_ep,
    av: *mut fid_av,
    cq: *mut fid_cq,
    /// Before the buffers, so that it is dropped while they still exist.
    _objects: Objects,
    /// An operation's context is its index here.
    buffers: Slab<Vec<u8>>,
}

// SAFETY: the domain is FI_THREAD_SAFE, and this is the only owner of its objects.
unsafe impl Send for Endpoint {}

impl Endpoint {
    pub fn open(library: &Library, entry: Entry) -> Result<Self> {
        let fabric = library.fabric(&entry)?;
        let mut objects = Objects(vec![fabric.cast()]);
        let (info, none) = (entry.raw(), null_mut());
        // SAFETY: each call gets objects that have just been opened, and attributes for which zero
        // is a valid value.
        unsafe {
            let domain = objects.open(|out| ((*(*fabric).ops).domain)(fabric, info, out, none))?;
            let ops = (*domain).ops;
            let mut cq_attr = fi_cq_attr {
                format: FI_CQ_FORMAT_TAGGED,
                wait_obj: FI_WAIT_UNSPEC,
                ..mem::zeroed()
            };
            let cq = objects.open(|out| ((*ops).cq_open)(domain, &mut cq_attr, out, none))?;
            let av = objects.open(|out| ((*ops).av_open)(domain, &mut mem::zeroed(), out, none))?;
            let ep = objects.open(|out| ((*ops).endpoint)(domain, info, out, none))?;
            let ops = (*ep).fid.ops;
            checked(((*ops).bind)(ep.cast(), av.cast(), 0))?;
            checked(((*ops).bind)(ep.cast(), cq.cast(), FI_TRANSMIT | FI_RECV))?;
            checked(((*ops).control)(ep.cast(), FI_ENABLE, none))?;
            let mut name = [0u8; size_of::<libc::sockaddr_in6>()];
            let mut len = name.len();
            checked(((*(*ep).cm).getname)(
                ep.cast(),
                name.as_mut_ptr().cast(),
                &mut len,
            ))?;
            Ok(Self {
                name: sockaddr::from_bytes(&name)?,
                ep,
                av,
                cq,
                _objects: objects,
                buffers: Slab::new(),
            })
        }
    }

    pub fn name(&self) -> SocketAddr {
        self.name
    }

    pub fn insert(&mut self, address: SocketAddr) -> Result<fi_addr_t> {
        // A listener on the IPv6 wildcard has IPv4 clients too.
        let address = match address {
            SocketAddr::V4(v4) if self.name.is_ipv6() => {
                (v4.ip().to_ipv6_mapped(), v4.port()).into()
            }
            address => address,
        };
        let (bytes, mut index) = (sockaddr::to_bytes(address), 0);
        // SAFETY: one address goes in, and one index comes out.
        let count = checked(unsafe {
            ((*(*self.av).ops).insert)(self.av, bytes.as_ptr().cast(), 1, &mut index, 0, null_mut())
        })?;
        (count == 1).then_some(index).ok_or(Errno::INVAL)
    }

    pub fn send(&mut self, to: fi_addr_t, tag: u64, buffer: Vec<u8>) -> Result<()> {
        let ep = self.ep;
        // SAFETY: `post` keeps the buffer until its completion.
        self.post(buffer, |data, len, context| unsafe {
            ((*(*ep).tagged).send)(ep, data, len, null_mut(), to, tag, context)
        })
    }

    /// Posts a receive for any tag from anyone.
    pub fn receive(&mut self, buffer: Vec<u8>) -> Result<()> {
        let ep = self.ep;
        // SAFETY: `post` keeps the buffer until its completion.
        self.post(buffer, |data, len, context| unsafe {
            ((*(*ep).tagged).recv)(ep, data, len, null_mut(), FI_ADDR_UNSPEC, 0, !0, context)
        })
    }

    fn post(
        &mut self,
        buffer: Vec<u8>,
        call: impl FnOnce(*mut c_void, usize, *mut c_void) -> isize,
    ) -> Result<()> {
        let index = self.buffers.insert(buffer);
        let buffer = &mut self.buffers[index];
        checked(call(
            buffer.as_mut_ptr().cast(),
            buffer.len(),
            index as *mut c_void,
        ))
        .map(drop)
    }

    /// The next completion. It polls at first, as programs that care about latency do.
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion> {
        const POLLING: Duration = Duration::from_micros(500);
        const NAP_MS: i32 = 50;
        let start = Instant::now();
        // SAFETY: both entries hold only numbers and pointers, and are what the CQ's calls write.
        let entry = unsafe {
            let (cq, ops) = (self.cq, (*self.cq).ops);
            let mut entry: fi_cq_tagged_entry = mem::zeroed();
            loop {
                let out = (&raw mut entry).cast();
                let status = match start.elapsed() {
                    waited if waited > timeout => return Err(Errno::TIMEDOUT),
                    waited if waited < POLLING => ((*ops).read)(cq, out, 1),
                    _ => ((*ops).sread)(cq, out, 1, null(), NAP_MS),
                };
                match checked(status) {
                    Ok(_) => break entry,
                    Err(Errno::AGAIN | Errno(libc::EINTR)) => std::thread::yield_now(),
                    Err(Errno::AVAIL) => {
                        let mut error: fi_cq_err_entry = mem::zeroed();
                        checked(((*ops).readerr)(cq, &mut error, 0))?;
                        return Err(Errno(error.err));
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        let buffer = self.buffers.remove(entry.op_context as usize);
        let (tag, len) = (entry.tag, entry.len);
        Ok(match entry.flags & FI_RECV {
            0 => Completion::Sent(buffer),
            _ => Completion::Received { tag, len, buffer },
        })
    }

    pub fn first_peer(&self) -> Result<fi_tcp_peer_stats_v2> {
        let (ep, mut ops) = (self.ep.cast::<fid>(), null_mut());
        // SAFETY: these are the calls that `fi_ext_tcp.h` declares, with room for one peer.
        unsafe {
            let mut open = |name: &CStr| {
                checked(((*(*ep).ops).ops_open)(
                    ep,
                    name.as_ptr(),
                    0,
                    &mut ops,
                    null_mut(),
                ))
                .map(|_| ops)
            };
            let mut peer = fi_tcp_peer_stats_v2 {
                streams: 1,
                cards: 1,
                ..mem::zeroed()
            };
            let count = checked(match open(STATS_OPS_NAME_V2) {
                Ok(ops) => ((*ops.cast::<fi_tcp_stats_ops_v2>()).peers)(ep, &mut peer, 1),
                // libfabric may have loaded an earlier release, which has one plain connection.
                Err(_) => {
                    ((*open(STATS_OPS_NAME)?.cast::<fi_tcp_stats_ops>()).peers)(ep, &mut peer.v1, 1)
                }
            })?;
            (count > 0).then_some(peer).ok_or(Errno::NOTCONN)
        }
    }
}
