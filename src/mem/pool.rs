//! Reuse of the provider's own byte buffers.

use super::heap;
use crate::error::{Errno, Result};

const SMALLEST: usize = 64;
const LARGEST: usize = 8 << 20;
/// Sizes per doubling. Rounding up wastes at most a quarter.
const STEPS: usize = 4;

#[derive(Debug)]
pub struct Pool {
    classes: Vec<Vec<Vec<u8>>>,
    idle: usize,
    idle_limit: usize,
}

/// The class that serves `len` bytes, and its capacity.
fn class(len: usize) -> (usize, usize) {
    let last = len.max(SMALLEST) - 1;
    let shift = last.ilog2() - STEPS.ilog2();
    let steps = last >> shift;
    (shift as usize * STEPS + steps, (steps + 1) << shift)
}

impl Pool {
    /// Keeps at most `idle_limit` bytes that nobody uses.
    pub fn new(idle_limit: usize) -> Self {
        Self {
            classes: vec![Vec::new(); class(LARGEST).0 + 1],
            idle: 0,
            idle_limit,
        }
    }

    /// An empty buffer with room for `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<Vec<u8>> {
        self.reuse(len).map_or_else(|| Self::allocate(len), Ok)
    }

    /// The same, for a caller that must not meet page faults later.
    pub fn take_resident(&mut self, len: usize) -> Result<Vec<u8>> {
        self.reuse(len).map_or_else(
            || {
                let mut bytes = Self::allocate(len)?;
                // Zeros would let the compiler ask for untouched pages.
                bytes.resize(len, 1);
                bytes.clear();
                Ok(bytes)
            },
            Ok,
        )
    }

    #[inline]
    fn reuse(&mut self, len: usize) -> Option<Vec<u8>> {
        let (index, capacity) = (1..=LARGEST).contains(&len).then(|| class(len))?;
        self.classes[index].pop().inspect(|_| self.idle -= capacity)
    }

    fn allocate(len: usize) -> Result<Vec<u8>> {
        let len = if len == 0 { 0 } else { Self::capacity_for(len) };
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len)?;
        // The reserve is for allocations that cannot fail.
        match heap::is_reserve(bytes.as_ptr()) {
            true => Err(Errno::NOMEM),
            false => Ok(bytes),
        }
    }

    /// The memory that a buffer for `len` bytes takes.
    pub fn capacity_for(len: usize) -> usize {
        if len <= LARGEST { class(len).1 } else { len }
    }

    /// The bytes that it keeps for reuse.
    pub fn idle(&self) -> usize {
        self.idle
    }

    pub fn clear(&mut self) {
        self.classes.fill_with(Vec::new);
        self.idle = 0;
    }

    #[inline]
    pub fn give(&mut self, mut bytes: Vec<u8>) {
        let len = bytes.capacity();
        if len <= LARGEST && self.idle + len <= self.idle_limit && class(len).1 == len {
            let class = &mut self.classes[class(len).0];
            if class.try_reserve(1).is_ok() {
                bytes.clear();
                self.idle += len;
                class.push(bytes);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_buffer_fits_wastes_little_and_comes_back(len in 1..=LARGEST) {
            let mut pool = Pool::new(LARGEST);
            let bytes = pool.take(len).unwrap();
            assert!((len..=SMALLEST.max(len + len / STEPS)).contains(&bytes.capacity()));
            let address = bytes.as_ptr();
            pool.give(bytes);
            assert_eq!(pool.idle, class(len).1);
            let again = pool.take(len).unwrap();
            assert_eq!(again.as_ptr(), address);
        }
    }
}
