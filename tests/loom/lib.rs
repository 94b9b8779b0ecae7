//! Every interleaving of the threads around a `Signal`. A lost wake-up shows as a deadlock.

#![cfg(test)]

#[path = "../../src/queue/signal.rs"]
mod signal;

mod os {
    pub mod wait {
        use loom::sync::{Condvar, Mutex};

        /// As with poll(2), a sleeper goes on only if it finds it still raised.
        #[derive(Default)]
        pub struct EventFd(Mutex<bool>, Condvar);

        impl EventFd {
            pub fn raise(&self) {
                *self.0.lock().unwrap() = true;
                self.1.notify_all();
            }

            pub fn lower(&self) {
                *self.0.lock().unwrap() = false;
            }

            pub fn poll(&self) {
                let mut raised = self.0.lock().unwrap();
                while !*raised {
                    raised = self.1.wait(raised).unwrap();
                }
            }
        }
    }
}

use std::collections::TryReserveError;
use std::sync::Arc;

use loom::sync::atomic::{AtomicUsize, Ordering};
use loom::thread;

use self::os::wait::EventFd;
use self::signal::{Signal, Waiting, Wakeups};

fn waker(signal: &Signal) -> &EventFd {
    signal
        .application_waker(|| Ok::<_, ()>(EventFd::default()))
        .unwrap()
}

/// A counter, and the two ways to wait for it.
#[derive(Default)]
struct Counter {
    value: AtomicUsize,
    signal: Signal,
    wakeups: Wakeups,
}

impl Counter {
    fn add(&self) {
        self.value.fetch_add(1, Ordering::Release);
        self.signal.notify();
    }

    /// `block` gets the epoch from before the last look.
    fn until(&self, value: usize, block: impl Fn(signal::Epoch)) {
        loop {
            let seen = self.signal.epoch();
            if self.value.load(Ordering::Acquire) >= value {
                return;
            }
            block(seen);
            // Waking early is allowed, and loom must let the others run then.
            thread::yield_now();
        }
    }

    fn sleep(&self, seen: signal::Epoch) {
        let make = || Ok::<_, TryReserveError>(EventFd::default());
        if let Some(listener) = self.signal.listen(seen, make).unwrap() {
            listener.waker().unwrap().poll();
        }
    }

    /// As `fi_cntr_wait` does.
    fn wait(&self, value: usize) {
        self.until(value, |seen| self.sleep(seen));
    }

    /// As a wait does that times out or is cancelled.
    fn give_up(&self) {
        let make = || Ok::<_, TryReserveError>(EventFd::default());
        let _waiting = self.enter();
        drop(self.signal.listen(self.signal.epoch(), make).unwrap());
    }

    fn enter(&self) -> Waiting<'_, EventFd> {
        self.wakeups.enter(&self.signal)
    }

    /// As `fi_cq_signal` does.
    fn wake(&self) {
        self.wakeups.raise(&self.signal);
    }

    /// As `fi_cq_sread` does on an empty queue.
    fn read(&self, mut waiting: Waiting<'_, EventFd>) {
        loop {
            let seen = self.signal.epoch();
            if waiting.is_woken() {
                return;
            }
            self.sleep(seen);
            thread::yield_now();
        }
    }

    /// As an application does, with `fi_trywait` and poll(2).
    fn poll(&self, value: usize) {
        self.until(value, |seen| {
            if self.signal.arm(seen) {
                waker(&self.signal).poll();
            }
        });
    }
}

fn explore(threads: &'static [fn(&Counter)]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    model.check(move || {
        let counter = Arc::new(Counter::default());
        waker(&counter.signal);
        let spawn = |&run: &fn(&Counter)| {
            let counter = counter.clone();
            thread::spawn(move || run(&counter))
        };
        let others: Vec<_> = threads[1..].iter().map(spawn).collect();
        threads[0](&counter);
        others.into_iter().for_each(|other| other.join().unwrap());
    });
}

#[test]
fn a_sleeper_hears_two_producers() {
    explore(&[|counter| counter.wait(2), Counter::add, Counter::add]);
}

#[test]
fn an_application_hears_two_producers() {
    explore(&[|counter| counter.poll(2), Counter::add, Counter::add]);
}

#[test]
fn a_sleeper_does_not_rob_another() {
    explore(&[
        Counter::add,
        |counter| counter.wait(2),
        |counter| {
            counter.wait(1);
            counter.add();
        },
    ]);
}

#[test]
fn an_application_does_not_rob_a_sleeper() {
    explore(&[
        Counter::add,
        |counter| counter.poll(2),
        |counter| {
            counter.wait(1);
            counter.add();
        },
    ]);
}

#[test]
fn a_sleeper_does_not_rob_an_application() {
    explore(&[
        Counter::add,
        |counter| counter.wait(2),
        |counter| {
            counter.poll(1);
            counter.add();
        },
    ]);
}

#[test]
fn a_sleeper_that_leaves_does_not_disarm_another() {
    explore(&[Counter::add, |counter| counter.wait(1), Counter::give_up]);
}

#[test]
fn a_wake_up_ends_every_wait_that_has_begun() {
    fn read(counter: &Counter) {
        let waiting = counter.enter();
        counter.value.fetch_add(1, Ordering::SeqCst);
        counter.read(waiting);
    }
    explore(&[
        |counter| {
            let waiting = counter.enter();
            while counter.value.load(Ordering::SeqCst) == 0 {
                thread::yield_now();
            }
            counter.wake();
            counter.read(waiting);
        },
        read,
    ]);
}

#[test]
fn a_wait_that_ends_otherwise_passes_its_wake_up_on() {
    explore(&[Counter::wake, Counter::give_up, |counter| {
        counter.read(counter.enter())
    }]);
}
