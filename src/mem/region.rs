//! Memory that the application has opened to peers.

use std::ops::Range;
#[cfg(feature = "simulation")]
use std::sync::atomic::AtomicU8;

use super::buffer::{Sink, Source, piece};
use crate::error::{Errno, Result};

/// A registered range. Peers name its first byte `start`.
#[derive(Debug)]
pub struct Memory {
    base: usize,
    len: usize,
    start: u64,
}

impl Memory {
    /// # Safety
    /// Whatever peers may access of the range must stay valid until the result and every buffer
    /// made from it are gone.
    pub unsafe fn new(base: usize, len: usize, start: u64) -> Self {
        Self { base, len, start }
    }

    #[cfg(feature = "simulation")]
    pub fn of_cells(cells: &'static [AtomicU8]) -> Self {
        Self {
            base: cells.as_ptr() as usize,
            len: cells.len(),
            start: 0,
        }
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    fn locate(&self, addr: u64, len: u64) -> Result<Range<usize>> {
        let locate = || {
            let offset = usize::try_from(addr.checked_sub(self.start)?).ok()?;
            let end = offset.checked_add(len.try_into().ok()?)?;
            (end <= self.len).then_some(self.base.checked_add(offset)?..self.base.checked_add(end)?)
        };
        locate().ok_or(Errno::ACCES)
    }

    fn piece(&self, addr: u64, len: u64) -> Result<libc::iovec> {
        let range = self.locate(addr, len)?;
        Ok(piece(range.start as *mut u8, range.len()))
    }

    /// Adds a part of the range to `source`, if it lies inside.
    pub fn extend_source(&self, source: &mut Source, addr: u64, len: u64) -> Result<()> {
        source
            .0
            .push(self.piece(addr, len)?)
            .map_err(|_| Errno::ACCES)
    }

    /// Adds a part of the range to `sink`, if it lies inside.
    pub fn extend_sink(&self, sink: &mut Sink, addr: u64, len: u64) -> Result<()> {
        sink.0
            .push(self.piece(addr, len)?)
            .map_err(|_| Errno::ACCES)
    }

    /// Writes a part of the range through to the storage behind it.
    pub fn persist(&self, addr: u64, len: u64) -> Result<()> {
        let range = self.locate(addr, len)?;
        // SAFETY: neither call reads or writes memory of the process.
        let status = unsafe {
            let start = range.start & !(libc::sysconf(libc::_SC_PAGESIZE) as usize - 1);
            libc::msync(start as *mut _, range.end - start, libc::MS_SYNC)
        };
        match status {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error().into()),
        }
    }
}
