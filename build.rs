macro_rules! cancellation_points {
    ($($name:ident)*) => {
        const CANCELLATION_POINTS: &[&str] = &[$(stringify!($name)),*];
    };
}
include!("src/os/process/cancellation_points.rs");

fn main() {
    // libfabric unloads providers with objects still open: a live thread must keep its code, and
    // a leak report its symbols.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // Sends every call, also those of `std` and other crates, through src/os/process/cancel.rs.
    for name in CANCELLATION_POINTS {
        println!("cargo::rustc-link-arg-cdylib=-Wl,--wrap={name}");
    }
    // Installed beside a libfabric, as in a conda environment, fi_tcp_check must check that one.
    println!("cargo::rustc-link-arg-bins=-Wl,--enable-new-dtags,-rpath,$ORIGIN/../lib");
    println!("cargo::rerun-if-changed=build.rs");
}
