//! Links the binary at a fixed address. Otherwise the loader rewrites 1.5 MiB of its tables, which each sidecar would
//! then hold a copy of.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|environment| environment == "gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
