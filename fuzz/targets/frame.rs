#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| harness::parsers::frame(input));
