//! Deliberate bugs, which prove that the sanitizers are watching. `ci/provider --plant` builds
//! them in, and `TCP_FI_PLANT` chooses one.

use std::hint::black_box;
use std::{env, mem, thread};

#[cfg(not(debug_assertions))]
compile_error!("a release build cannot have planted bugs");

pub fn misbehave() {
    match env::var("TCP_FI_PLANT").as_deref() {
        Ok("leak") => leak(),
        Ok("use-after-free") => use_after_free(),
        Ok("race") => race(),
        _ => {}
    }
}

/// Several blocks, since a stale copy of a pointer on the stack can hide one.
#[inline(never)]
fn leak() {
    for _ in 0..4 {
        mem::forget(black_box(vec![1_u8; 64]));
    }
}

#[inline(never)]
fn use_after_free() {
    let block = black_box(Box::new(1_u64));
    let stale = black_box(&raw const *block);
    drop(block);
    // SAFETY: none, on purpose.
    black_box(unsafe { stale.read_volatile() });
}

#[inline(never)]
fn race() {
    static mut SHARED: u64 = 0;
    // SAFETY: none, on purpose.
    let write = || unsafe { (&raw mut SHARED).write_volatile(1) };
    thread::scope(|scope| {
        scope.spawn(write);
        write();
    });
}
