//! The rules. Each finding starts with the name of its rule and a file.

use std::collections::{BTreeMap, BTreeSet};

use crate::parse::{Crate, Path};
use crate::resolve::{Target, resolve, uses};

/// The top-level modules. Each may use only those that follow it.
const LAYERS: &[&str] = &[
    "for_check",
    "for_simulation",
    "abi",
    "object",
    "info",
    "progress",
    "engine",
    "transport",
    "proto",
    "table",
    "queue",
    "wire",
    "os",
    "net",
    "mem",
    "settings",
    "addr",
    "time",
    "list",
    "slab",
    "lock",
    "error",
    "sys",
];

/// The plain values of `queue` and `table` that `proto` may name.
const PROTO_MAY_NAME: &[&str] = &[
    "Completion",
    "Failure",
    "Part",
    "Report",
    "Style",
    "RegionId",
    "RegionSink",
    "RegionSource",
];

/// The modules of which `proto` may name nothing.
const IMPURE_LAYERS: &[&str] = &["progress", "os", "net", "lock"];

/// What `proto` may not name of other crates, apart from locks.
const PROTO_MAY_NOT_NAME: &[&str] = &[
    "libc",
    "mio",
    "rustix",
    "socket2",
    "tracing",
    "std::fs",
    "std::net::TcpListener",
    "std::net::TcpStream",
    "std::net::UdpSocket",
    "std::thread",
    "std::time::Instant::now",
];

/// For each file, the files whose items it uses, and those items.
type Graph<'a> = BTreeMap<&'a str, BTreeMap<&'a str, BTreeSet<String>>>;

pub fn check_library(all: &Crate) -> Vec<String> {
    let cycles = cycles(&graph(all));
    [layers(all), cycles, impls(all), fields(all), purity(all)].concat()
}

/// A program has no layers, and its modules may use what its main file defines.
pub fn check_program(all: &Crate) -> Vec<String> {
    let mut graph = graph(all);
    graph.remove(all.0[&Path::new()].file.as_str());
    [cycles(&graph), impls(all), fields(all)].concat()
}

fn layers(all: &Crate) -> Vec<String> {
    let rank = |name: &String| LAYERS.iter().position(|layer| layer == name);
    let mut findings = BTreeSet::new();
    for (path, module) in &all.0 {
        let (Some(own), file) = (path.first(), &module.file) else {
            continue;
        };
        if rank(own).is_none() {
            findings.insert(format!("layers: {file}: {own} is not a known layer"));
            continue;
        }
        for target in uses(all, path) {
            if let Target::Module(home) | Target::Item(home, _) = target
                && let Some(other) = home.first()
                && rank(other) < rank(own)
            {
                findings.insert(format!("layers: {file}: {other} is not below {own}"));
            }
        }
    }
    findings.into_iter().collect()
}

fn graph(all: &Crate) -> Graph<'_> {
    let mut graph = Graph::new();
    for (path, module) in &all.0 {
        for target in uses(all, path) {
            if let Target::Item(home, name) = target
                && all.0[&home].file != module.file
            {
                let edges = graph.entry(&module.file).or_default();
                edges.entry(&all.0[&home].file).or_default().insert(name);
            }
        }
    }
    graph
}

/// One finding for each group of files that all reach each other, with the uses among them.
fn cycles(graph: &Graph) -> Vec<String> {
    let reached: BTreeMap<_, _> = graph.keys().map(|&f| (f, reach(graph, f))).collect();
    let group_of = |file: &str| -> Vec<&str> {
        let leads_back = |other: &&str| reached.get(other).is_some_and(|r| r.contains(file));
        reached[file].iter().copied().filter(leads_back).collect()
    };
    let groups: BTreeSet<_> = graph.keys().map(|file| group_of(file)).collect();
    let describe = |group: &Vec<&str>| {
        let mut text = format!("cycle: {}", group.join(", "));
        for from in group {
            for (to, items) in graph[from].iter().filter(|(to, _)| group.contains(to)) {
                let items = Vec::from_iter(items.iter().cloned()).join(", ");
                text += &format!("\n    {from} uses {items} of {to}");
            }
        }
        text
    };
    let groups = groups.iter().filter(|group| !group.is_empty());
    groups.map(describe).collect()
}

/// The files to which one or more uses lead from `start`.
fn reach<'a>(graph: &Graph<'a>, start: &'a str) -> BTreeSet<&'a str> {
    let (mut reached, mut left) = (BTreeSet::new(), vec![start]);
    while let Some(file) = left.pop() {
        let next = graph.get(file).into_iter().flat_map(BTreeMap::keys);
        left.extend(next.filter(|&&next| reached.insert(next)));
    }
    reached
}

fn impls(all: &Crate) -> Vec<String> {
    let mut findings = Vec::new();
    for (path, module) in &all.0 {
        for own in &module.impls {
            if let Target::Item(home, name) = resolve(all, path, own)
                && let (file, home) = (&module.file, &all.0[&home].file)
                && file != home
            {
                findings.push(format!("impl: {file}: {name} is defined in {home}"));
            }
        }
    }
    findings
}

fn fields(all: &Crate) -> Vec<String> {
    let mut findings = Vec::new();
    for module in all.0.values() {
        for name in &module.mixed_structs {
            let file = &module.file;
            findings.push(format!("fields: {file}: {name} mixes public and private"));
        }
    }
    findings
}

/// The protocol only computes: it makes no system call, takes no lock and writes no log.
fn purity(all: &Crate) -> Vec<String> {
    let mut findings = Vec::new();
    for (path, module) in (all.0.iter()).filter(|(path, _)| layer(path) == "proto") {
        for name in uses(all, path).iter().filter_map(impure_name) {
            findings.push(format!("proto: {}: names {name}", module.file));
        }
    }
    findings
}

fn layer(path: &Path) -> &str {
    path.first().map_or("", String::as_str)
}

/// The name of `target`, if `proto` may not use it.
fn impure_name(target: &Target) -> Option<String> {
    match target {
        Target::Module(home) => (IMPURE_LAYERS.contains(&layer(home))).then(|| home.join("::")),
        Target::Item(home, name) => match layer(home) {
            "queue" | "table" => !PROTO_MAY_NAME.contains(&name.as_str()),
            other => IMPURE_LAYERS.contains(&other),
        }
        .then(|| format!("{}::{name}", home.join("::"))),
        Target::External(path) => {
            let name = path.join("::");
            let is_within = |outer: &&str| format!("{name}::").starts_with(&format!("{outer}::"));
            let is_lock = |part: &String| part.starts_with("Mutex") || part.starts_with("RwLock");
            let impure = PROTO_MAY_NOT_NAME.iter().any(is_within) || path.iter().any(is_lock);
            impure.then_some(name)
        }
    }
}
