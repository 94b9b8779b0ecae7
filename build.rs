fn main() {
    // libfabric unloads providers with objects still open: a live thread must keep its code, and
    // a leak report its symbols.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
