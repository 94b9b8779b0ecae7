//! Threads and forks, in a process that belongs to the application.

pub mod cancel;

use std::io;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};
use std::thread::{self, JoinHandle};

use crate::mem::heap;

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Records which process created an object, so that a forked child can tell that it has only
/// inherited it. A child shares the parent's sockets but has none of its threads, and may have
/// inherited a lock that one of them held.
#[derive(Clone, Copy, Debug)]
pub struct Origin(u32);

impl Origin {
    /// The calling process.
    pub fn here() -> Self {
        extern "C" fn forked() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        // A child could inherit a `Once` that is still running, so this is a flag. Two threads
        // may then both register the handler, but counting a fork twice does no harm.
        static WATCHING: AtomicBool = AtomicBool::new(false);
        if !WATCHING.load(Ordering::Acquire)
            // SAFETY: the handler only touches an atomic, and the library is never unmapped.
            && unsafe { libc::pthread_atfork(None, None, Some(forked)) } == 0
        {
            WATCHING.store(true, Ordering::Release);
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether the caller is that process, rather than a forked child of it.
    #[inline]
    pub fn is_here(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

/// Initialises lazy statics in advance, so that no fork finds a thread halfway through one.
pub fn prepare_for_forks() {
    Origin::here();
    // The seed that all hash tables share is made under a spin lock.
    foldhash::SharedSeed::global_random();
}

/// A static of which each process has its own: a forked child starts from the default, whatever
/// state the parent's threads had left it in. Values are never dropped.
pub struct ProcessLocal<T> {
    newest: AtomicPtr<Generation<T>>,
    _value: PhantomData<T>,
}

struct Generation<T> {
    origin: Origin,
    value: T,
    /// Never dereferenced. It keeps the parent's value reachable for a leak checker.
    _inherited: *mut Generation<T>,
}

impl<T: Default + Sync + Send> ProcessLocal<T> {
    pub const fn new() -> Self {
        Self {
            newest: AtomicPtr::new(std::ptr::null_mut()),
            _value: PhantomData,
        }
    }

    pub fn get(&self) -> &T {
        loop {
            let newest = self.newest.load(Ordering::Acquire);
            // SAFETY: a generation that has been published is never changed or freed.
            if let Some(generation) = unsafe { newest.as_ref() }
                && generation.origin.is_here()
            {
                return &generation.value;
            }
            let own = Box::into_raw(Box::new(Generation {
                origin: Origin::here(),
                value: T::default(),
                _inherited: newest,
            }));
            let (won, lost) = (Ordering::Release, Ordering::Relaxed);
            if (self.newest.compare_exchange(newest, own, won, lost)).is_err() {
                // SAFETY: another thread came first, so nobody has seen this box.
                drop(unsafe { Box::from_raw(own) });
            }
        }
    }
}

impl<T: Default + Sync + Send> Default for ProcessLocal<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// Tells the calling thread from all others that are alive.
#[inline(always)]
pub fn thread_id() -> usize {
    // SAFETY: the call only reads a register.
    unsafe { libc::pthread_self() as usize }
}

/// Starts a thread that takes none of the application's signals.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // `std` takes a thread's handle from `malloc`, not from our allocator, and aborts without it.
    heap::probe().map_err(|error| io::Error::from_raw_os_error(error.0))?;
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read. The new thread inherits the mask.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let thread = thread::Builder::new().name(name.into()).spawn(|| {
        ask_for_short_slices();
        body();
    });
    // SAFETY: the first call has filled `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    thread
}

/// Asks the scheduler for short time slices. From Linux 6.12, the thread then runs as soon as it
/// wakes, even on the core of an application that spins. Older kernels ignore the request.
fn ask_for_short_slices() {
    const SIZE: usize = size_of::<libc::sched_attr>();
    // SAFETY: all zeros is a valid `sched_attr`, and both calls stay within its size.
    unsafe {
        let mut attr: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, SIZE, 0) == 0
            && attr.sched_policy == libc::SCHED_OTHER as u32
        {
            attr.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[test]
    fn a_child_gets_a_fresh_value() {
        static VALUE: ProcessLocal<Mutex<u32>> = ProcessLocal::new();
        let mut held = VALUE.get().lock().unwrap();
        *held = 7;
        let mut status = -1;
        // SAFETY: the child only allocates, which glibc allows, and leaves by `_exit`.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let fresh = VALUE.get().try_lock().is_ok_and(|value| *value == 0);
                libc::_exit(i32::from(!fresh));
            }
            libc::waitpid(child, &raw mut status, 0);
        }
        drop(held);
        assert_eq!((status, *VALUE.get().lock().unwrap()), (0, 7));
    }
}
