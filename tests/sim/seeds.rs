//! Runs the simulations. `TCP_FI_SEEDS=N` runs N of each kind, and `TCP_FI_SEEDS=A..B` those seeds.

use std::ops::Range;
use std::panic::catch_unwind;

use crate::harness::dice::Dice;
use crate::harness::scenario::{self, Tally};
use crate::harness::stranger;

const DEFAULT: Range<u64> = 0..600;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("TCP_FI_SEEDS") else {
        return DEFAULT;
    };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let number = |text: &str| text.parse().expect("TCP_FI_SEEDS is N or A..B");
    number(first)..number(end)
}

fn for_each_seed<T>(run: fn(u64) -> T, mut take: impl FnMut(T)) {
    let failures = seeds().filter(|&seed| {
        let result = catch_unwind(|| run(seed)).map(&mut take);
        result
            .inspect_err(|_| eprintln!("TCP_FI_SEEDS={seed}..{} repeats this\n", seed + 1))
            .is_err()
    });
    let failed: Vec<u64> = failures.take(20).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

/// Runs all seeds, among which each of the `cases` must have happened.
fn simulate(run: fn(u64) -> Tally, cases: &[&str]) {
    let mut total = Tally::new();
    for_each_seed(run, |tally| {
        for (what, count) in tally {
            *total.entry(what).or_default() += count;
        }
    });
    // A few seeds are run to repeat a failure, and cannot cover everything.
    if seeds().count() >= DEFAULT.count() {
        for case in cases {
            let count = total.get(*case).copied().unwrap_or(0);
            assert!(count >= 10, "{count} times {case}, in {total:#?}");
        }
    }
}

#[test]
fn engines_keep_their_promises() {
    let cases = [
        "a buffer reused on a later entry",
        "a cancelled transmit",
        "a claim",
        "a connection that fails with 13",
        "a connection that fails with 111",
        "a further stream in Calm weather",
        "a further stream in Lossy weather",
        "a gap",
        "a message",
        "a network with NAT",
        "a notice",
        "a process that leaves progress to its thread",
        "a remote access ordered after a message",
        "a resumption in Calm weather",
        "a resumption in Closing weather",
        "a transmit that fails with 13",
        "a transmit that fails with 22",
        "a transmit that fails with 95",
        "a transmit that fails with 104",
        "a transmit that fails with 111",
        "a transmit that fails with 113",
        "a truncated message",
        "an exit that lingers",
    ];
    simulate(scenario::run, &cases);
}

#[test]
fn completed_sends_survive_their_sender() {
    simulate(
        scenario::run_one_way,
        &["a kill with bytes unsent", "a message"],
    );
}

#[test]
fn injects_need_no_further_call() {
    simulate(scenario::run_absent, &["an inject left to the thread"]);
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..10 {
        assert_eq!(scenario::run(seed), scenario::run(seed));
    }
}

#[test]
fn an_engine_survives_a_stranger() {
    simulate(
        |seed| stranger::simulate(&Dice::Seeded(seed).bytes(1500)),
        &["a resumption in Hostile weather"],
    );
}

#[test]
fn collectives_end_with_their_results_or_an_error() {
    let cases = [
        "a join has failed for some only",
        "an operation has failed",
        "long data has arrived",
    ];
    simulate(crate::collective::run, &cases);
}
