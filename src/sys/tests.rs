//! Checks every layout and constant against real headers, by compiling static assertions.
//!
//! `TCP_FI_HEADERS` lists include directories, separated by colons; the default is the system's.
//! `CC` names the compiler for the target.

use std::io::Write;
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

fn layout_assertions(layout: &Layout) -> String {
    let name = format!("struct {}", layout.name);
    let mut source = String::new();
    for (index, field) in layout.fields.iter().enumerate() {
        let Field { offset, size, .. } = field;
        let member = field.name.trim_start_matches("r#");
        let present = format!("HOST >= {}", field.since.max(layout.since));
        source += &assertion(&present, &format!("offsetof({name}, {member}) == {offset}"));
        if *size > 0 {
            let claim = format!("sizeof((({name} *) 0)->{member}) == {size}");
            source += &assertion(&present, &claim);
        }
        // The structure ends with the last field that the host has.
        let next = layout.fields.get(index + 1).map_or(u32::MAX, |f| f.since);
        let end = (offset + size).next_multiple_of(layout.align);
        let last = format!("{present} && HOST < {next}");
        source += &assertion(&last, &format!("sizeof({name}) == {end}"));
    }
    source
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

pub fn check(assertions: &str) {
    let includes = std::env::var("TCP_FI_HEADERS").unwrap_or("/usr/include".into());
    for include in includes.split(':') {
        let header = format!("{include}/rdma/fabric.h");
        assert!(std::path::Path::new(&header).exists(), "no {header}");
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
        control_ops::LAYOUTS,
        endpoint_ops::LAYOUTS,
        info::LAYOUTS,
        objects::LAYOUTS,
        transfers::LAYOUTS,
    ];
    let layouts = modules.into_iter().flatten();
    check(&layouts.map(layout_assertions).collect::<String>());
}

#[test]
fn constants_match_the_headers() {
    let equal = |&(name, since, value): &(&str, u32, u64)| {
        assertion(
            &format!("HOST >= {since}"),
            &format!("{name} == {value}ULL"),
        )
    };
    check(&constants::CONSTANTS.iter().map(equal).collect::<String>());
}

#[test]
fn error_numbers_match_the_headers() {
    macro_rules! errors {
        ($($name:ident)*) => { [$((stringify!($name), Errno::$name),)*] };
    }
    let errors = errors!(
        ACCES ADDRINUSE ADDRNOTAVAIL AGAIN BUSY CANCELED CONNABORTED CONNREFUSED CONNRESET
        HOSTUNREACH INVAL IO ISCONN MSGSIZE NODATA NOENT NOMEM NOMSG NOPROTOOPT NOSPC NOSYS NOTCONN
        OPNOTSUPP TIMEDOUT OTHER TOOSMALL OPBADSTATE AVAIL BADFLAGS NOEQ NOCQ TRUNC NOKEY NOAV
        FIREWALLADDR
    );
    let equal = |(name, errno): (&str, Errno)| {
        let since = match errno {
            Errno::FIREWALLADDR => FI_VERSION(2, 2),
            _ => 0,
        };
        assertion(
            &format!("HOST >= {since}"),
            &format!("FI_E{name} == {}", errno.0),
        )
    };
    check(&errors.map(equal).concat());
}
