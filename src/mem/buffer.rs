//! The application's buffers.
//!
//! They never become slices: such memory may be uninitialised, overlap or change under us.

use std::ptr;
#[cfg(feature = "simulation")]
use std::sync::atomic::AtomicU8;

use libc::iovec;

use crate::error::{Errno, Result};

/// The most pieces in one buffer.
pub const IOV_LIMIT: usize = 4;

/// What is left of a buffer: `pieces[first..end]`, none of them empty.
#[derive(Debug)]
pub(super) struct Pieces {
    pieces: [iovec; IOV_LIMIT],
    first: u8,
    end: u8,
    len: usize,
}

// SAFETY: the constructors' callers lend the memory to the provider, not to one thread.
unsafe impl Send for Pieces {}

impl Default for Pieces {
    fn default() -> Self {
        Self {
            pieces: [piece(ptr::null_mut(), 0); IOV_LIMIT],
            first: 0,
            end: 0,
            len: 0,
        }
    }
}

pub(super) fn piece(base: *mut u8, len: usize) -> iovec {
    iovec {
        iov_base: base.cast(),
        iov_len: len,
    }
}

/// The length of a buffer of `len` bytes once `piece` is added to it, if both are in range.
#[inline(always)]
fn len_with(len: usize, piece: iovec) -> Result<usize> {
    let base = piece.iov_base as usize;
    if base == 0 || base.checked_add(piece.iov_len).is_none() {
        return Err(Errno::INVAL);
    }
    let len = len.checked_add(piece.iov_len);
    len.filter(|&len| isize::try_from(len).is_ok())
        .ok_or(Errno::MSGSIZE)
}

/// What to do with a piece that has a length but a null address.
#[derive(Clone, Copy, PartialEq)]
enum Null {
    Refuse,
    Skip,
}

impl Pieces {
    /// Checks `pieces` and passes them to `wrap`.
    ///
    /// The usual buffer has one piece, and is built in place in one go. Copying a value that has
    /// just been written field by field would stall the processor.
    #[inline(always)]
    fn build<T>(pieces: &[iovec], null: Null, wrap: impl FnOnce(Self) -> T) -> Result<T> {
        if let &[only] = pieces
            && let Ok(len @ 1..) = len_with(0, only)
        {
            let none = piece(ptr::null_mut(), 0);
            return Ok(wrap(Self {
                pieces: [only, none, none, none],
                first: 0,
                end: 1,
                len,
            }));
        }
        Self::collect(pieces, null).map(wrap)
    }

    #[inline(never)]
    fn collect(pieces: &[iovec], null: Null) -> Result<Self> {
        let mut all = Self::default();
        for &piece in pieces {
            if null == Null::Refuse || !piece.iov_base.is_null() {
                all.push(piece)?;
            }
        }
        Ok(all)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, piece: iovec) -> Result<()> {
        if piece.iov_len > 0 {
            self.len = len_with(self.len, piece)?;
            let next = self.pieces.get_mut(usize::from(self.end));
            *next.ok_or(Errno::INVAL)? = piece;
            self.end += 1;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn all(&self) -> &[iovec] {
        &self.pieces[self.first.into()..self.end.into()]
    }

    #[inline]
    fn address(&self) -> usize {
        self.all()
            .first()
            .map_or(0, |piece| piece.iov_base as usize)
    }

    /// The pieces that make up the first `limit` bytes.
    #[inline]
    pub(super) fn front(&self, mut limit: usize) -> impl Iterator<Item = iovec> {
        self.all().iter().map_while(move |whole| {
            let len = whole.iov_len.min(limit);
            limit -= len;
            (len > 0).then(|| piece(whole.iov_base.cast(), len))
        })
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        let mut count = count.min(self.len);
        self.len -= count;
        while count > 0 {
            let next = &mut self.pieces[usize::from(self.first)];
            let step = count.min(next.iov_len);
            *next = piece(
                next.iov_base.cast::<u8>().wrapping_add(step),
                next.iov_len - step,
            );
            self.first += u8::from(next.iov_len == 0);
            count -= step;
        }
    }

    #[cfg(feature = "simulation")]
    fn of_cells(cells: &'static [AtomicU8]) -> Self {
        let whole = piece(cells.as_ptr().cast_mut().cast(), cells.len());
        Self::collect(&[whole], Null::Refuse).unwrap_or_default()
    }
}

/// The application's bytes that are still to be sent. Dropping it ends all access to them.
#[derive(Debug, Default)]
pub struct Source(pub(super) Pieces);

impl Source {
    /// # Safety
    /// The pieces must stay readable for as long as the result lives.
    #[inline(always)]
    pub unsafe fn new(pieces: &[iovec]) -> Result<Self> {
        Pieces::build(pieces, Null::Refuse, Self)
    }

    pub fn len(&self) -> usize {
        self.0.len
    }

    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    pub fn address(&self) -> usize {
        self.0.address()
    }

    /// Takes up to `count` bytes off the front.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }

    #[inline(always)]
    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.len());
        for piece in self.0.all() {
            // SAFETY: the piece is readable, and there is room for all of them.
            unsafe {
                let end = bytes.as_mut_ptr().add(bytes.len());
                ptr::copy_nonoverlapping(piece.iov_base.cast(), end, piece.iov_len);
                bytes.set_len(bytes.len() + piece.iov_len);
            }
        }
    }
}

/// The application's memory that is still to be received into. Dropping it ends all access to it.
#[derive(Debug, Default)]
pub struct Sink(pub(super) Pieces);

impl Sink {
    /// # Safety
    /// The pieces must stay writable for as long as the result, or any part split from it, lives.
    #[inline(always)]
    pub unsafe fn new(pieces: &[iovec]) -> Result<Self> {
        // Programs that expect only empty messages post null buffers of any length.
        Pieces::build(pieces, Null::Skip, Self)
    }

    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Where the next byte would go, for completions to report.
    pub fn address(&self) -> usize {
        self.0.address()
    }

    pub(super) fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }

    /// Stores as much of `bytes` as fits, and advances past it.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) {
        let done = self.overwrite(bytes);
        self.0.advance(done);
    }

    /// Like [`Self::write`], but does not advance. Returns how many bytes it has stored.
    #[inline(always)]
    pub fn overwrite(&mut self, bytes: &[u8]) -> usize {
        let mut done = 0;
        for piece in self.0.front(bytes.len()) {
            let part = &bytes[done..done + piece.iov_len];
            // SAFETY: the piece is writable, and a slice of ours is not the application's memory.
            unsafe { ptr::copy_nonoverlapping(part.as_ptr(), piece.iov_base.cast(), part.len()) };
            done += part.len();
        }
        done
    }

    /// Stores the elements of `size` bytes in which `new` differs from `old`. Storing the others
    /// could undo what the application's own threads have written meanwhile.
    pub fn write_changes(&mut self, old: &[u8], new: &[u8], size: usize) {
        for (old, new) in old.chunks(size).zip(new.chunks(size)) {
            if old != new {
                self.overwrite(new);
            }
            self.advance(size);
        }
    }

    /// Whether the unwritten parts of the two sinks have a byte in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        let range = |piece: &iovec| (piece.iov_base.addr(), piece.iov_base.addr() + piece.iov_len);
        self.0.all().iter().map(range).any(|(start, end)| {
            let mut others = other.0.all().iter().map(range);
            others.any(|(other_start, other_end)| start < other_end && other_start < end)
        })
    }

    /// Takes up to `len` bytes off the front, and returns them as a sink of their own.
    pub fn split(&mut self, len: usize) -> Self {
        let mut front = Pieces::default();
        for piece in self.0.front(len) {
            front.pieces[usize::from(front.end)] = piece;
            front.end += 1;
            front.len += piece.iov_len;
        }
        self.0.advance(len);
        Self(front)
    }
}

#[cfg(feature = "simulation")]
impl From<&'static [AtomicU8]> for Source {
    fn from(cells: &'static [AtomicU8]) -> Self {
        Self(Pieces::of_cells(cells))
    }
}

#[cfg(feature = "simulation")]
impl From<&'static [AtomicU8]> for Sink {
    fn from(cells: &'static [AtomicU8]) -> Self {
        Self(Pieces::of_cells(cells))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lengths of a source and of a sink that are made of these addresses and lengths.
    fn lengths(pieces: &[(usize, usize)]) -> [Result<usize>; 2] {
        let pieces = Vec::from_iter(pieces.iter().map(|&(at, len)| piece(at as *mut u8, len)));
        // SAFETY: nothing is read or written.
        let (source, sink) = unsafe { (Source::new(&pieces), Sink::new(&pieces)) };
        [source.map(|it| it.len()), sink.map(|it| it.len())]
    }

    #[test]
    fn one_piece_is_checked_like_several() {
        let most = isize::MAX as usize;
        for (only, expected) in [
            ((8, 5), [Ok(5); 2]),
            ((8, most), [Ok(most); 2]),
            ((8, 0), [Ok(0); 2]),
            ((0, 0), [Ok(0); 2]),
            ((0, 5), [Err(Errno::INVAL), Ok(0)]),
            ((usize::MAX, 1), [Err(Errno::INVAL); 2]),
            ((8, most + 1), [Err(Errno::MSGSIZE); 2]),
        ] {
            assert_eq!(lengths(&[only]), expected, "{only:?}");
            assert_eq!(lengths(&[(8, 0), only]), expected, "{only:?}");
        }
        assert_eq!(lengths(&[(8, most), (8, 1)]), [Err(Errno::MSGSIZE); 2]);
        assert_eq!(lengths(&[(8, 1); IOV_LIMIT]), [Ok(IOV_LIMIT); 2]);
        assert_eq!(lengths(&[(8, 1); IOV_LIMIT + 1]), [Err(Errno::INVAL); 2]);
    }
}
