//! The two sides of one vectored system call.

use std::io::{self, IoSlice};
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr;

use arrayvec::ArrayVec;
use libc::iovec;

use super::buffer::{IOV_LIMIT, Sink, Source, piece};

const GATHER_PIECES: usize = 128;

/// The buffers that one write sends.
#[derive(Default)]
pub struct Gather<'a> {
    pieces: ArrayVec<iovec, GATHER_PIECES>,
    /// Another thread may unmap it at any moment.
    is_racing: bool,
    borrows: PhantomData<&'a [u8]>,
}

impl<'a> Gather<'a> {
    pub fn len(&self) -> usize {
        self.pieces.iter().map(|piece| piece.iov_len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// Whether a slice, a source and another slice may be added.
    pub fn has_room(&self) -> bool {
        self.pieces.remaining_capacity() >= IOV_LIMIT + 2
    }

    #[inline]
    pub fn push_bytes(&mut self, bytes: &'a [u8]) {
        if !bytes.is_empty() {
            let base = bytes.as_ptr().cast_mut();
            self.pieces.push(piece(base, bytes.len()));
        }
    }

    /// The kernel reads it first, so one that an exiting program has unmapped fails the write.
    #[inline]
    pub fn push_source(&mut self, source: &'a Source) {
        self.pieces.extend(source.0.all().iter().copied());
    }

    /// Adds as much of a `range` of `other` as there is room for.
    pub fn push_part(&mut self, other: &'a Gather<'_>, range: Range<usize>) {
        let room = self.pieces.remaining_capacity();
        self.pieces.extend(other.part(range).take(room));
        self.is_racing |= other.is_racing;
    }

    /// Says whether the application runs beside the caller, and may unmap the pieces.
    #[inline]
    pub fn set_racing(&mut self, is_racing: bool) {
        self.is_racing = is_racing;
    }

    /// They are readable for as long as it lives.
    #[inline]
    pub fn pieces(&self) -> &[iovec] {
        &self.pieces
    }

    /// Whether the application has unmapped none of it.
    pub fn is_mapped(&self) -> bool {
        // SAFETY: the call has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        self.pieces.iter().all(|piece| {
            let offset = piece.iov_base.addr() % page;
            let (base, len) = (
                piece.iov_base.wrapping_byte_sub(offset),
                piece.iov_len + offset,
            );
            // SAFETY: with this flag it only looks the pages up.
            let status = unsafe { libc::msync(base, len, libc::MS_ASYNC) };
            status == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ENOMEM)
        })
    }

    /// The pieces that make up a `range` of it.
    #[inline]
    fn part(&self, range: Range<usize>) -> impl Iterator<Item = iovec> {
        let (mut skip, mut left) = (range.start, range.len());
        self.pieces.iter().filter_map(move |whole| {
            let len = whole.iov_len.saturating_sub(skip).min(left);
            let base = whole.iov_base.cast::<u8>().wrapping_add(skip);
            (skip, left) = (skip.saturating_sub(whole.iov_len), left - len);
            (len > 0).then(|| piece(base, len))
        })
    }

    /// Lends a `range` of it to `copy`, for a stream that is no socket. As a system call would, it
    /// fails if a racing application has unmapped that.
    #[inline]
    pub fn read<T>(
        &self,
        range: Range<usize>,
        copy: impl FnOnce(&[IoSlice<'_>]) -> io::Result<T>,
    ) -> io::Result<T> {
        if self.is_racing {
            let mut bytes = Vec::new();
            return match self.try_append_to(range, &mut bytes) {
                true => copy(&[IoSlice::new(&bytes)]),
                false => Err(io::Error::from_raw_os_error(libc::EFAULT)),
            };
        }
        let mut slices = ArrayVec::<_, GATHER_PIECES>::new();
        slices.extend(self.part(range).map(|piece| {
            // SAFETY: the piece is readable, and the slice ends with the call.
            IoSlice::new(unsafe {
                std::slice::from_raw_parts(piece.iov_base.cast(), piece.iov_len)
            })
        }));
        copy(&slices)
    }

    /// Copies a part that is mapped, as is one that the kernel has just read.
    #[inline]
    pub fn append_to(&self, range: Range<usize>, bytes: &mut Vec<u8>) {
        bytes.reserve(range.len());
        for piece in self.part(range) {
            // SAFETY: the piece is readable, and has room in `bytes`.
            unsafe {
                let end = bytes.as_mut_ptr().add(bytes.len());
                ptr::copy_nonoverlapping(piece.iov_base.cast(), end, piece.iov_len);
                bytes.set_len(bytes.len() + piece.iov_len);
            }
        }
    }

    /// The same for a part that another thread may unmap at any moment, so the kernel copies it.
    /// Returns false, and adds nothing, if it has gone.
    #[cold]
    pub fn try_append_to(&self, range: Range<usize>, bytes: &mut Vec<u8>) -> bool {
        let from: ArrayVec<iovec, GATHER_PIECES> = self.part(range.clone()).collect();
        bytes.reserve(range.len());
        let to = piece(bytes.spare_capacity_mut().as_mut_ptr().cast(), range.len());
        // SAFETY: there is room for that much, and the kernel checks the pieces that it reads.
        let count = unsafe {
            libc::process_vm_readv(libc::getpid(), &to, 1, from.as_ptr(), from.len() as _, 0)
        };
        if count == range.len() as isize {
            // SAFETY: the kernel has written that much.
            unsafe { bytes.set_len(bytes.len() + range.len()) };
            return true;
        }
        // A sandbox may deny the call.
        let is_denied =
            count < 0 && io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT);
        (is_denied && self.is_mapped())
            .then(|| self.append_to(range, bytes))
            .is_some()
    }
}

/// Where a payload goes.
pub enum Target<'a> {
    /// Bytes that do not fit are dropped.
    Sink(&'a mut Sink),
    Bytes(&'a mut Vec<u8>),
    Nowhere,
}

impl Target<'_> {
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) {
        match self {
            Self::Sink(sink) => sink.write(bytes),
            Self::Bytes(vec) => vec.extend_from_slice(bytes),
            Self::Nowhere => {}
        }
    }

    pub fn room(&self) -> usize {
        match self {
            Self::Sink(sink) => sink.len(),
            Self::Bytes(vec) => vec.capacity() - vec.len(),
            Self::Nowhere => 0,
        }
    }
}

/// What one read fills: a payload in place, then a buffer for what follows it.
pub struct Scatter<'a> {
    target: Target<'a>,
    direct: usize,
    ahead: &'a mut [u8],
}

impl<'a> Scatter<'a> {
    /// At most `limit` bytes go to `target`.
    pub fn new(target: Target<'a>, limit: usize, ahead: &'a mut [u8]) -> Self {
        let direct = target.room().min(limit);
        Self {
            target,
            direct,
            ahead,
        }
    }

    /// How many bytes go to the target before any goes to the buffer.
    pub fn direct(&self) -> usize {
        self.direct
    }

    pub fn capacity(&self) -> usize {
        self.direct + self.ahead.len()
    }

    /// Cuts a payload that is longer than `limit` short. Nothing is then read behind it.
    pub fn shorten(&mut self, limit: usize) {
        if self.direct > limit {
            (self.direct, self.ahead) = (limit, &mut []);
        }
    }

    /// Calls `recv` with the pieces, which are writable during the call.
    ///
    /// # Safety
    /// `recv` must have written as many bytes as it reports.
    #[inline]
    pub unsafe fn fill<E>(
        mut self,
        recv: impl FnOnce(&mut [iovec]) -> Result<usize, E>,
    ) -> Result<usize, E> {
        let mut pieces = ArrayVec::<iovec, { IOV_LIMIT + 1 }>::new();
        match &mut self.target {
            _ if self.direct == 0 => {}
            Target::Sink(sink) => pieces.extend(sink.0.front(self.direct)),
            Target::Bytes(vec) => pieces.push(piece(
                vec.spare_capacity_mut().as_mut_ptr().cast(),
                self.direct,
            )),
            Target::Nowhere => {}
        }
        // One piece takes a cheaper system call.
        if !self.ahead.is_empty() {
            pieces.push(piece(self.ahead.as_mut_ptr(), self.ahead.len()));
        }
        let count = recv(&mut pieces)?;
        let direct = count.min(self.direct);
        match self.target {
            Target::Sink(sink) => sink.advance(direct),
            // SAFETY: that much of the spare capacity has been written.
            Target::Bytes(vec) => unsafe { vec.set_len(vec.len() + direct) },
            Target::Nowhere => {}
        }
        Ok(count)
    }

    /// Copies as much of `bytes` as there is room for, and goes on behind that.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> usize {
        let bytes = &bytes[..bytes.len().min(self.capacity())];
        let (direct, rest) = bytes.split_at(bytes.len().min(self.direct));
        self.target.write(direct);
        self.ahead[..rest.len()].copy_from_slice(rest);
        self.advance(bytes.len());
        bytes.len()
    }

    /// Has `recv` fill at most `limit` bytes, and goes on behind them.
    pub fn fill_part(
        &mut self,
        limit: usize,
        recv: impl FnOnce(Scatter<'_>) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let direct = self.direct.min(limit);
        let ahead = self.ahead.len().min(limit - direct);
        let target = match &mut self.target {
            Target::Sink(sink) => Target::Sink(sink),
            Target::Bytes(vec) => Target::Bytes(vec),
            Target::Nowhere => Target::Nowhere,
        };
        let count = recv(Scatter::new(target, direct, &mut self.ahead[..ahead]))?;
        self.advance(count);
        Ok(count)
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        let direct = count.min(self.direct);
        self.direct -= direct;
        self.ahead = &mut std::mem::take(&mut self.ahead)[count - direct..];
    }
}
