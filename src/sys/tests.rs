//! Checks every layout and constant against real headers, by compiling static assertions.
//!
//! `TCP_FI_HEADERS` lists include directories, separated by colons; the default is the system's.
//! `CC` names the compiler for the target. A claim that none of those headers is new enough for
//! fails, unless `newer.txt` records that it has been compiled elsewhere.

use std::io::Write;
use std::ops::Range;
use std::process::{Command, Stdio};

use super::*;
use crate::error::Errno;

pub struct Layout {
    pub name: &'static str,
    pub since: u32,
    pub align: usize,
    pub fields: &'static [Field],
}

pub struct Field {
    pub name: &'static str,
    pub since: u32,
    pub offset: usize,
    pub size: usize,
}

// Constants that only tests use.
constants! {
    u64 { FI_HMEM = 1 << 47, }
    c_int { FI_MR_LOCAL = 1 << 2, }
}

const RECORD: &str = include_str!("newer.txt");

const PRELUDE: &str = "
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>
#include <rdma/providers/fi_log.h>
#define HOST FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)
#if HOST >= FI_VERSION(1, 20)
#define container_of(pointer, type, member) 0 /* used, but not defined, by this header */
#include <rdma/fi_profile.h>
#endif
";

pub fn assertion(when: &str, claim: &str) -> String {
    format!("#if {when}\n_Static_assert({claim}, \"{claim}\");\n#endif\n")
}

/// A C expression that must be true with the headers of a range of libfabric versions.
struct Claim {
    versions: Range<u32>,
    text: String,
}

impl Claim {
    fn since(version: u32, text: String) -> Self {
        let versions = version..u32::MAX;
        Self { versions, text }
    }

    fn assertion(&self) -> String {
        let Range { start, end } = self.versions;
        assertion(&format!("HOST >= {start} && HOST < {end}"), &self.text)
    }
}

fn layout_claims(layout: &Layout) -> Vec<Claim> {
    let name = format!("struct {}", layout.name);
    let mut claims = Vec::new();
    for (index, field) in layout.fields.iter().enumerate() {
        let Field { offset, size, .. } = field;
        let member = field.name.trim_start_matches("r#");
        let since = field.since.max(layout.since);
        let text = format!("offsetof({name}, {member}) == {offset}");
        claims.push(Claim::since(since, text));
        if *size > 0 {
            let text = format!("sizeof((({name} *) 0)->{member}) == {size}");
            claims.push(Claim::since(since, text));
        }
        // The structure ends with the last field that the host has.
        let next = layout.fields.get(index + 1).map_or(u32::MAX, |f| f.since);
        let end = (offset + size).next_multiple_of(layout.align);
        claims.push(Claim {
            versions: since..next,
            text: format!("sizeof({name}) == {end}"),
        });
    }
    claims
}

/// The compiler's complaints, if it has any.
fn complaints(include: &str, assertions: &str) -> Option<String> {
    let mut compiler = Command::new(std::env::var("CC").unwrap_or("cc".into()))
        .args(["-fsyntax-only", "-w", "-I", include, "-x", "c", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("a C compiler");
    let mut input = compiler.stdin.take().unwrap();
    let source = format!("{PRELUDE}{assertions}");
    std::thread::spawn(move || input.write_all(source.as_bytes()));
    let output = compiler.wait_with_output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

fn version_of(include: &str) -> u32 {
    let path = format!("{include}/rdma/fabric.h");
    let header = std::fs::read_to_string(&path).expect(&path);
    let part = |name| {
        let value = |line: &str| line.strip_prefix(name)?.trim().parse().ok();
        header.lines().find_map(value).expect(name)
    };
    FI_VERSION(
        part("#define FI_MAJOR_VERSION"),
        part("#define FI_MINOR_VERSION"),
    )
}

/// The claims that none of `versions` compiles and that the record lacks. A structure's size
/// before it last grew follows from its fields.
fn unchecked<'a>(claims: &'a [Claim], versions: &[u32]) -> Vec<&'a str> {
    let is_checked = |claim: &&Claim| {
        claim.versions.end < u32::MAX
            || versions.iter().any(|v| claim.versions.contains(v))
            || RECORD.lines().any(|line| line == claim.text)
    };
    let left = claims.iter().filter(|claim| !is_checked(claim));
    left.map(|claim| claim.text.as_str()).collect()
}

fn check_claims(claims: &[Claim]) {
    check(&claims.iter().map(Claim::assertion).collect::<String>());
    // The system's headers alone may be of any age.
    if let Ok(includes) = std::env::var("TCP_FI_HEADERS") {
        let versions: Vec<_> = includes.split(':').map(version_of).collect();
        let left = unchecked(claims, &versions).join("\n");
        assert!(left.is_empty(), "never compiled; see newer.txt:\n{left}");
    }
}

pub fn check(assertions: &str) {
    let includes = std::env::var("TCP_FI_HEADERS").unwrap_or("/usr/include".into());
    for include in includes.split(':') {
        assert!(version_of(include) >= FI_VERSION(1, 17));
        if let Some(text) = complaints(include, assertions) {
            panic!("against {include}:\n{text}");
        }
        let wrong = complaints(include, &assertion("1", "FI_MSG == 1"));
        assert!(wrong.is_some_and(|text| text.contains("FI_MSG == 1")));
    }
}

#[test]
fn layouts_match_the_headers() {
    let modules = [
        base::LAYOUTS,
        collective::LAYOUTS,
        endpoint::LAYOUTS,
        fabric::LAYOUTS,
        profile::LAYOUTS,
        queues::LAYOUTS,
        tables::LAYOUTS,
        transfers::LAYOUTS,
        trigger::LAYOUTS,
    ];
    let layouts = modules.into_iter().flatten();
    check_claims(&layouts.flat_map(layout_claims).collect::<Vec<_>>());
}

#[test]
fn constants_match_the_headers() {
    let equal = |&(name, since, value): &(&str, u32, u64)| {
        Claim::since(since, format!("{name} == {value}ULL"))
    };
    let all = constants::CONSTANTS.iter().chain(CONSTANTS);
    check_claims(&all.map(equal).collect::<Vec<_>>());
}

#[test]
fn error_numbers_match_the_headers() {
    macro_rules! errors {
        ($($name:ident)*) => { [$((stringify!($name), Errno::$name),)*] };
    }
    let errors = errors!(
        ACCES ADDRINUSE ADDRNOTAVAIL AGAIN BUSY CANCELED CONNABORTED CONNREFUSED CONNRESET
        HOSTUNREACH INVAL IO MSGSIZE NODATA NOENT NOMEM NOMSG NOPROTOOPT NOSYS NOTCONN
        OPNOTSUPP TIMEDOUT OTHER TOOSMALL OPBADSTATE AVAIL BADFLAGS NOEQ NOCQ TRUNC NOKEY OVERRUN
        FIREWALLADDR
    );
    let equal = |(name, errno): (&str, Errno)| {
        let since = match errno {
            Errno::FIREWALLADDR => FI_VERSION(2, 2),
            _ => 0,
        };
        Claim::since(since, format!("FI_E{name} == {}", errno.0))
    };
    check_claims(&errors.map(equal));
}

#[test]
fn a_claim_that_nothing_compiles_is_noticed() {
    let claims = [
        Claim::since(FI_VERSION(2, 1), "FI_OLD == 1".into()),
        Claim::since(FI_VERSION(2, 2), "FI_NEW == 1".into()),
    ];
    let versions = [FI_VERSION(1, 17), FI_VERSION(2, 1)];
    assert_eq!(unchecked(&claims, &versions), ["FI_NEW == 1"]);
}
