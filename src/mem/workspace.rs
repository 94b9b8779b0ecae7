//! The memory of one collective operation: the application's two buffers, and scratch of our own.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;
#[cfg(feature = "simulation")]
use std::sync::atomic::AtomicU8;

use libc::iovec;

use super::atomic::Atomic;
use super::buffer::{Sink, Source, piece};
use crate::error::Result;

/// Arithmetic copies this much at a time, which stays in the cache. Every element size divides it.
const CHUNK: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    Input,
    Output,
    Scratch,
}

/// Some bytes of a workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    buffer: Buffer,
    offset: usize,
    len: usize,
}

impl Span {
    pub const EMPTY: Self = Self::new(Buffer::Scratch, 0..0);

    pub const fn new(buffer: Buffer, bytes: Range<usize>) -> Self {
        Self {
            buffer,
            offset: bytes.start,
            len: bytes.end - bytes.start,
        }
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn part(self, bytes: Range<usize>) -> Self {
        assert!(bytes.end <= self.len);
        Self::new(
            self.buffer,
            self.offset + bytes.start..self.offset + bytes.end,
        )
    }
}

/// The application's buffers.
pub struct Operands {
    input: Source,
    output: Sink,
}

impl Operands {
    pub fn none() -> Self {
        let (input, output) = Default::default();
        Self { input, output }
    }

    /// # Safety
    /// `input` must stay readable and `output` writable until the result, or the workspace that is
    /// made from it, is gone.
    pub unsafe fn new(input: iovec, output: iovec) -> Result<Self> {
        // SAFETY: the caller's promise. A source refuses the null address that a sink would skip.
        unsafe {
            Ok(Self {
                input: Source::new(&[input])?,
                output: Source::new(&[output]).and_then(|_| Sink::new(&[output]))?,
            })
        }
    }

    #[cfg(feature = "simulation")]
    pub fn of_cells(input: &'static [AtomicU8], output: &'static [AtomicU8]) -> Self {
        let (input, output) = (input.into(), output.into());
        Self { input, output }
    }

    /// Where the two are.
    pub fn addresses(&self) -> [Range<usize>; 2] {
        let (input, output) = (&self.input, &self.output);
        [
            input.address()..input.address() + input.len(),
            output.address()..output.address() + output.len(),
        ]
    }
}

/// A span that lies outside its buffer is a bug, and panics.
///
/// A [`Source`] or [`Sink`] of it must not outlive it, so their reports each hold a reference.
pub struct Workspace {
    /// The address and the length of each [`Buffer`].
    buffers: [(usize, usize); 3],
    /// Only its capacity is used, and that only through the address above.
    scratch: Vec<u8>,
}

impl Workspace {
    pub fn new(operands: Operands, mut scratch: Vec<u8>) -> Self {
        let [input, output] = operands.addresses().map(|at| (at.start, at.len()));
        let own = (scratch.as_mut_ptr() as usize, scratch.capacity());
        Self {
            buffers: [input, output, own],
            scratch,
        }
    }

    pub fn into_scratch(self) -> Vec<u8> {
        self.scratch
    }

    fn locate(&self, span: Span) -> *mut u8 {
        let (base, len) = self.buffers[span.buffer as usize];
        assert!(span.offset + span.len <= len);
        // Not even an empty copy may use a null pointer.
        (base + span.offset).max(1) as *mut u8
    }

    fn locate_mut(&self, span: Span) -> *mut u8 {
        assert_ne!(span.buffer, Buffer::Input);
        self.locate(span)
    }

    pub fn source(&self, span: Span) -> Result<Source> {
        // SAFETY: the span is readable while the workspace lives.
        unsafe { Source::new(&[piece(self.locate(span), span.len)]) }
    }

    pub fn sink(&self, span: Span) -> Result<Sink> {
        // SAFETY: the span is writable while the workspace lives.
        unsafe { Sink::new(&[piece(self.locate_mut(span), span.len)]) }
    }

    /// The two may overlap.
    pub fn copy(&self, from: Span, to: Span) {
        assert_eq!(from.len, to.len);
        // SAFETY: both lie in their buffers.
        unsafe { ptr::copy(self.locate(from), self.locate_mut(to), to.len) }
    }

    pub fn zero(&self, span: Span) {
        // SAFETY: it lies in a buffer that is writable.
        unsafe { self.locate_mut(span).write_bytes(0, span.len) }
    }

    /// Reads a word that has been written.
    pub fn load(&self, span: Span) -> u64 {
        assert_eq!(span.len, size_of::<u64>());
        // SAFETY: it lies in its buffer.
        unsafe { self.locate(span).cast::<u64>().read_unaligned() }
    }

    pub fn store(&self, span: Span, word: u64) {
        assert_eq!(span.len, size_of::<u64>());
        // SAFETY: it lies in a buffer that is writable.
        unsafe { self.locate_mut(span).cast::<u64>().write_unaligned(word) }
    }

    /// Stores in `to` what `atomic` makes of the target `left` and the operand `right`. It may be
    /// either of them.
    pub fn combine(&self, atomic: Atomic, (left, right): (Span, Span), to: Span) {
        assert!(left.len == to.len && right.len == to.len);
        let mut chunks = [const { MaybeUninit::<[u8; CHUNK]>::uninit() }; 2];
        let [target, operand] = chunks.each_mut().map(|it| it.as_mut_ptr().cast::<u8>());
        let (left, right, out) = (self.locate(left), self.locate(right), self.locate_mut(to));
        for offset in (0..to.len).step_by(CHUNK) {
            let len = CHUNK.min(to.len - offset);
            // SAFETY: the spans lie in their buffers, and the slices cover what has just been copied.
            unsafe {
                ptr::copy_nonoverlapping(left.add(offset), target, len);
                ptr::copy_nonoverlapping(right.add(offset), operand, len);
                atomic.apply(
                    std::slice::from_raw_parts_mut(target, len),
                    std::slice::from_raw_parts(operand, len),
                    &[],
                );
                ptr::copy_nonoverlapping(target, out.add(offset), len);
            }
        }
    }
}
