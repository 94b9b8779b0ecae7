//! Checks that the source keeps to the rules of structure in `docs/contributing.md`.

mod examples;
mod parse;
mod resolve;
mod rules;

use std::fs;
use std::path::Path;

use parse::Crate;

#[test]
fn the_source_keeps_to_the_rules() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let read = |file: &str| fs::read_to_string(src.join(file)).ok();
    let mut findings = rules::check_library(&Crate::parse("lib.rs", &read));
    for program in fs::read_dir(src.join("bin")).unwrap() {
        let main = format!("bin/{}/main.rs", program.unwrap().file_name().display());
        findings.extend(rules::check_program(&Crate::parse(&main, &read)));
    }
    assert!(findings.is_empty(), "in src/:\n{}", findings.join("\n"));
}
