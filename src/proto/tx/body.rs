//! Payloads on their way out.

use crate::error::Result;
use crate::mem::{Gather, Pool, Source};
use crate::table::mr::{RegionId, RegionSource};

/// The part of a payload that has not been sent.
pub enum Body {
    /// In the application's buffer.
    Lent(Source),
    /// In a region that a peer reads.
    Region(RegionSource),
    Copied {
        bytes: Vec<u8>,
        sent: usize,
    },
}

enum View<'a> {
    /// The application's memory.
    Borrowed(&'a Source),
    Owned(&'a [u8]),
}

impl Default for Body {
    fn default() -> Self {
        Self::Lent(Source::default())
    }
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Copied { bytes, sent: 0 }
    }
}

impl Body {
    #[inline(always)]
    fn view(&self) -> View<'_> {
        match self {
            Self::Lent(source) => View::Borrowed(source),
            Self::Region(region) => View::Borrowed(region.source()),
            Self::Copied { bytes, sent } => View::Owned(&bytes[*sent..]),
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        match self.view() {
            View::Borrowed(source) => source.len(),
            View::Owned(bytes) => bytes.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it still needs memory of the application's.
    pub fn is_borrowed(&self) -> bool {
        matches!(self.view(), View::Borrowed(source) if !source.is_empty())
    }

    /// Where it is in the application's memory.
    pub fn address(&self) -> Option<usize> {
        match self.view() {
            View::Borrowed(source) => Some(source.address()),
            View::Owned(_) => None,
        }
    }

    pub fn is_in_region(&self) -> bool {
        matches!(self, Self::Region(_))
    }

    pub fn uses(&self, id: RegionId) -> bool {
        matches!(self, Self::Region(region) if region.uses(id))
    }

    #[inline(always)]
    pub fn append_to(&self, out: &mut Vec<u8>) {
        match self.view() {
            View::Borrowed(source) => source.append_to(out),
            View::Owned(bytes) => out.extend_from_slice(bytes),
        }
    }

    pub fn gather<'a>(&'a self, into: &mut Gather<'a>) {
        match self.view() {
            View::Borrowed(source) => into.push_source(source),
            View::Owned(bytes) => into.push_bytes(bytes),
        }
    }

    pub fn advance(&mut self, count: usize) {
        match self {
            Self::Lent(source) => source.advance(count),
            Self::Region(region) => region.advance(count),
            Self::Copied { sent, .. } => *sent += count,
        }
    }

    /// Copies what is left, so that it no longer needs the application's memory.
    pub fn copy(&mut self, pool: &mut Pool) -> Result<()> {
        self.copy_with(&Source::default(), pool)
    }

    /// Like [`Self::copy`], and appends `more`.
    pub fn copy_with(&mut self, more: &Source, pool: &mut Pool) -> Result<()> {
        if let View::Borrowed(source) = self.view() {
            let mut bytes = pool.take(source.len() + more.len())?;
            source.append_to(&mut bytes);
            *self = bytes.into();
        }
        if let Self::Copied { bytes, .. } = self {
            more.append_to(bytes);
        }
        Ok(())
    }

    /// Gives a copy's buffer back for reuse, and leaves it empty.
    #[inline(always)]
    pub fn recycle(&mut self, pool: &mut Pool) {
        if let Self::Copied { bytes, sent } = self {
            *sent = 0;
            pool.give(std::mem::take(bytes));
        }
    }
}
