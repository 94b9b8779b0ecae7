//! libfabric's error numbers.

use std::io;

/// The result of anything that can fail with an `FI_E*` code.
pub type Result<T> = std::result::Result<T, Errno>;

/// A positive `FI_E*` code. Below 256 these are the system's own numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.describe())]
pub struct Errno(pub i32);

impl Errno {
    pub const ACCES: Self = Self(libc::EACCES);
    pub const ADDRINUSE: Self = Self(libc::EADDRINUSE);
    pub const ADDRNOTAVAIL: Self = Self(libc::EADDRNOTAVAIL);
    pub const AGAIN: Self = Self(libc::EAGAIN);
    pub const BUSY: Self = Self(libc::EBUSY);
    pub const CANCELED: Self = Self(libc::ECANCELED);
    pub const CONNABORTED: Self = Self(libc::ECONNABORTED);
    pub const CONNREFUSED: Self = Self(libc::ECONNREFUSED);
    pub const CONNRESET: Self = Self(libc::ECONNRESET);
    pub const HOSTUNREACH: Self = Self(libc::EHOSTUNREACH);
    pub const INVAL: Self = Self(libc::EINVAL);
    pub const IO: Self = Self(libc::EIO);
    pub const MSGSIZE: Self = Self(libc::EMSGSIZE);
    pub const NETUNREACH: Self = Self(libc::ENETUNREACH);
    pub const NODATA: Self = Self(libc::ENODATA);
    pub const NOENT: Self = Self(libc::ENOENT);
    pub const NOMEM: Self = Self(libc::ENOMEM);
    pub const NOMSG: Self = Self(libc::ENOMSG);
    pub const NOPROTOOPT: Self = Self(libc::ENOPROTOOPT);
    pub const NOSYS: Self = Self(libc::ENOSYS);
    pub const NOTCONN: Self = Self(libc::ENOTCONN);
    pub const OPNOTSUPP: Self = Self(libc::EOPNOTSUPP);
    pub const PIPE: Self = Self(libc::EPIPE);
    pub const TIMEDOUT: Self = Self(libc::ETIMEDOUT);
    pub const OTHER: Self = Self(256);
    pub const TOOSMALL: Self = Self(257);
    pub const OPBADSTATE: Self = Self(258);
    pub const AVAIL: Self = Self(259);
    pub const BADFLAGS: Self = Self(260);
    pub const NOEQ: Self = Self(261);
    pub const NOCQ: Self = Self(263);
    pub const TRUNC: Self = Self(265);
    pub const NOKEY: Self = Self(266);
    pub const OVERRUN: Self = Self(268);
    pub const FIREWALLADDR: Self = Self(271);

    fn describe(self) -> String {
        if self.0 < Self::OTHER.0 {
            io::Error::from_raw_os_error(self.0).to_string()
        } else {
            format!("libfabric error {}", self.0)
        }
    }
}

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        error.raw_os_error().map_or(Self::IO, Self)
    }
}

impl From<std::collections::TryReserveError> for Errno {
    fn from(_: std::collections::TryReserveError) -> Self {
        Self::NOMEM
    }
}
