//! Tiny crates that show each rule fail, and what it lets pass.

use crate::parse::Crate;
use crate::rules::{check_library, check_program};

fn parse(files: &[(&str, &str)]) -> Crate {
    let read = |name: &str| Some(files.iter().find(|file| file.0 == name)?.1.to_owned());
    Crate::parse(files[0].0, &read)
}

/// The findings in a library whose root is the first file.
fn findings(files: &[(&str, &str)]) -> Vec<String> {
    check_library(&parse(files))
}

const NONE: [&str; 0] = [];

#[test]
fn a_module_uses_only_those_below_it() {
    let with_wire = |wire| {
        findings(&[
            ("lib.rs", "mod engine; mod wire; mod error;"),
            ("engine.rs", "pub use crate::error::Errno; pub fn run() {}"),
            ("wire.rs", wire),
            ("error.rs", "pub struct Errno;"),
        ])
    };
    for upward in [
        "use crate::engine::run;",
        "use crate::engine::*;",
        "use crate::engine::Errno;",
        "pub use crate::engine::run;",
        "fn f() { super::engine::run() }",
        "fn f() { assert!(crate::engine::run()) }",
        "macro_rules! m { () => { $crate::engine::run() } }",
    ] {
        let expected = ["layers: wire.rs: engine is not below wire"];
        assert_eq!(with_wire(upward), expected, "{upward}");
    }
    assert_eq!(with_wire("use crate::error::Errno;"), NONE);
    let in_a_test = "#[cfg(test)] mod tests { use crate::engine::run; }";
    assert_eq!(with_wire(in_a_test), NONE);
}

#[test]
fn every_top_level_module_is_a_layer() {
    let found = findings(&[("lib.rs", "mod util;"), ("util/mod.rs", "")]);
    assert_eq!(found, ["layers: util/mod.rs: util is not a known layer"]);
}

#[test]
fn files_form_no_cycle() {
    let with_b = |b| {
        findings(&[
            ("lib.rs", "mod os;"),
            ("os/mod.rs", "mod a; mod b; pub use a::*; pub use b::B;"),
            ("os/a.rs", "pub fn first(_: super::B) {}"),
            ("os/b.rs", &format!("pub struct B; {b}")),
        ])
    };
    for back in [
        "use super::a::first;",
        "use super::{first as other};",
        "use super::*; fn f() { first(B) }",
        "use super::a; fn f() { a::first(B) }",
        "fn f() { vec![crate::os::first(B)]; }",
    ] {
        let expected = "cycle: os/a.rs, os/b.rs
    os/a.rs uses B of os/b.rs
    os/b.rs uses first of os/a.rs";
        assert_eq!(with_b(back), [expected], "{back}");
    }
    assert_eq!(with_b(""), NONE);
    assert_eq!(with_b("use super::*; fn f(first: u8) { first; }"), NONE);
}

#[test]
fn a_cycle_is_reported_with_all_of_its_items_and_no_others() {
    let found = findings(&[
        ("lib.rs", "mod os { mod a; mod b; mod c; mod d; }"),
        ("os/a.rs", "pub struct A(super::b::B, super::b::Other);"),
        ("os/b.rs", "pub struct B(super::c::C); pub struct Other;"),
        ("os/c.rs", "pub struct C(super::a::A, super::d::D);"),
        ("os/d.rs", "pub struct D;"),
    ]);
    let expected = "cycle: os/a.rs, os/b.rs, os/c.rs
    os/a.rs uses B, Other of os/b.rs
    os/b.rs uses C of os/c.rs
    os/c.rs uses A of os/a.rs";
    assert_eq!(found, [expected]);
}

#[test]
fn a_parent_is_in_a_cycle_only_if_it_uses_its_child() {
    let with_parent = |code| {
        let parent = format!("mod a; pub use a::A; macro_rules! m {{ () => {{}} }} {code}");
        let child = ("os/a.rs", "pub struct A; m!();");
        findings(&[("lib.rs", "mod os;"), ("os.rs", &parent), child])
    };
    assert_eq!(with_parent(""), NONE);
    assert!(with_parent("fn f(_: A) {}")[0].starts_with("cycle: os.rs, os/a.rs"));
}

#[test]
fn types_that_macros_declare_count() {
    let found = findings(&[
        ("lib.rs", "mod sys { mod a; mod b; use a::*; use b::*; }"),
        ("sys/a.rs", "use super::*; m! { struct A { b: *mut B } }"),
        ("sys/b.rs", "use super::*; m! { struct B { a: *mut A } }"),
    ]);
    assert!(found[0].starts_with("cycle: sys/a.rs, sys/b.rs"));
}

#[test]
fn a_program_may_use_its_main_file() {
    let with_a = |a| {
        let main = ("main.rs", "mod a; struct Main; fn main() { a::run() }");
        check_program(&parse(&[main, ("a.rs", a)]))
    };
    assert_eq!(with_a("pub fn run(_: crate::Main) {}"), NONE);
    let expected = ["impl: a.rs: Main is defined in main.rs"];
    assert_eq!(with_a("impl crate::Main {}"), expected);
}

#[test]
fn methods_are_in_the_file_of_their_type() {
    let with_os = |os| {
        let net = ("net.rs", "pub struct Net<T>(T); impl<T> Net<T> {}");
        findings(&[("lib.rs", "mod os; mod net;"), ("os.rs", os), net])
    };
    let expected = ["impl: os.rs: Net is defined in net.rs"];
    assert_eq!(with_os("use crate::net::*; impl Net<u8> {}"), expected);
    assert_eq!(with_os("impl Send for crate::net::Net<u8> {}"), NONE);
}

#[test]
fn fields_are_all_public_or_all_private() {
    let with_os = |os| findings(&[("lib.rs", "mod os;"), ("os.rs", os)]);
    for mixed in [
        "struct S { pub a: u8, b: u8 }",
        "struct S(u8, pub(super) u8);",
    ] {
        let expected = ["fields: os.rs: S mixes public and private"];
        assert_eq!(with_os(mixed), expected);
    }
    assert_eq!(
        with_os("struct S(pub u8, pub(crate) u8); struct T(u8);"),
        NONE
    );
}

#[test]
fn the_protocol_only_computes() {
    let with_proto = |proto| {
        findings(&[
            ("lib.rs", "mod proto; mod queue; mod lock;"),
            ("proto.rs", proto),
            ("queue.rs", "pub struct Report; pub struct Cq;"),
            ("lock.rs", ""),
        ])
    };
    for (code, name) in [
        ("use crate::lock;", "lock"),
        (
            "use crate::queue::*; fn f(_: Cq, _: Report) {}",
            "queue::Cq",
        ),
        ("fn f() { tracing::warn!() }", "tracing::warn"),
        (
            "use std::{net::TcpStream, time::Duration};",
            "std::net::TcpStream",
        ),
        (
            "fn f() { std::thread::yield_now() }",
            "std::thread::yield_now",
        ),
        ("use std::fs as files;", "std::fs"),
        (
            "use std::time::Instant; fn f() { Instant::now(); }",
            "std::time::Instant::now",
        ),
        ("use std::sync::*; fn f(_: Mutex<u8>) {}", "Mutex"),
        ("use std::sync::RwLock;", "std::sync::RwLock"),
        ("fn f() { assert!(libc::getpid() > 0) }", "libc::getpid"),
        ("use libc::EPIPE;", "libc::EPIPE"),
    ] {
        assert_eq!(with_proto(code), [format!("proto: proto.rs: names {name}")]);
    }
    let pure = "use crate::queue::Report; use std::net::SocketAddr;";
    assert_eq!(with_proto(pure), NONE);
}
