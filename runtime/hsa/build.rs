//! Keeps the library mapped for the life of the process.
//!
//! The runtime closes its tools at shutdown, while programs and other tools still hold copies of
//! its tables, with pointers to the hooks in them.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
}
