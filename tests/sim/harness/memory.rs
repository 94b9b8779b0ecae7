//! The applications' buffers. They outlive their loans, so a late access shows as wrong bytes.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const CHUNK: usize = 1 << 20;
const ALIGNMENT: usize = 64;
const POISON: u8 = 0xa5;

/// Memory that earlier simulations have finished with. A thread-local list would be dropped at exit,
/// before LeakSanitizer looks.
static SPARE: Mutex<Vec<&'static [AtomicU8]>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Default)]
pub struct Buffer(pub &'static [AtomicU8]);

impl Buffer {
    pub fn read(self) -> Vec<u8> {
        self.0.iter().map(|cell| cell.load(Relaxed)).collect()
    }

    pub fn poison(self) {
        self.0.iter().for_each(|cell| cell.store(POISON, Relaxed));
    }

    pub fn is_poisoned(self) -> bool {
        self.0.iter().all(|cell| cell.load(Relaxed) == POISON)
    }

    /// The `len` bytes at `address`, which must lie inside.
    pub fn part(self, address: usize, len: usize) -> Self {
        match len {
            0 => Self::default(),
            _ => Self(&self.0[address - self.0.as_ptr() as usize..][..len]),
        }
    }
}

#[derive(Default)]
pub struct Arena {
    chunks: Vec<&'static [AtomicU8]>,
    free: &'static [AtomicU8],
    /// Every buffer, with the guard behind it.
    lent: Vec<Buffer>,
}

impl Arena {
    pub fn poisoned(&mut self, len: usize) -> Buffer {
        if self.free.len() <= len {
            // A header's padding depends on its payload's address, and a seed must repeat its run.
            let fresh = || {
                let cells = &*Vec::leak((0..CHUNK).map(|_| AtomicU8::new(0)).collect());
                &cells[cells.as_ptr().align_offset(ALIGNMENT)..][..CHUNK - ALIGNMENT]
            };
            self.free = SPARE.lock().unwrap().pop().unwrap_or_else(fresh);
            self.chunks.push(self.free);
        }
        let (guarded, rest) = self.free.split_at(len + 1);
        self.free = rest;
        Buffer(guarded).poison();
        self.lent.push(Buffer(guarded));
        Buffer(&guarded[..len])
    }

    pub fn holding(&mut self, bytes: &[u8]) -> Buffer {
        let buffer = self.poisoned(bytes.len());
        for (cell, &byte) in buffer.0.iter().zip(bytes) {
            cell.store(byte, Relaxed);
        }
        buffer
    }

    /// Each buffer is poisoned when its loan ends, so nothing else may be left in the end.
    pub fn is_clean(&self) -> bool {
        self.lent.iter().all(|buffer| buffer.is_poisoned())
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        SPARE.lock().unwrap().append(&mut self.chunks);
    }
}

/// Bytes that start with `id`, and differ from those of other ids and at other offsets.
pub fn pattern(id: usize, len: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(len + 4);
    let mut word = id as u32;
    while bytes.len() < len {
        bytes.extend_from_slice(&word.to_le_bytes());
        word = word.wrapping_mul(0x2c92_77b5).wrapping_add(0xac56_4b05);
    }
    bytes.truncate(len);
    bytes
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}
