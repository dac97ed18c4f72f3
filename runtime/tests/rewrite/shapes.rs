//! Small versions of the objects that `cargo xtask scale` times.

use gfxpatch::Report;
use gfxpatch_testkit::SHAPES;

use crate::support::*;

fn run(name: &str, size: usize) -> Report {
    let shape = SHAPES.iter().find(|shape| shape.name == name).unwrap();
    let patched = patch(&(shape.build)(size).build());
    patched.assert_runs_alike("k0");
    patched.report
}

#[test]
fn a_huge_kernel_without_free_registers() {
    assert!(run("huge-kernel", 200_000).relaxed_branches > 100);
}

#[test]
fn many_tiny_kernels() {
    assert!(run("tiny-kernels", 2000).moved_functions >= 1000);
}

#[test]
fn many_packed_functions() {
    assert!(run("tiny-functions", 8000).moved_functions >= 7999);
}

#[test]
fn a_library_with_calls_through_pointers() {
    assert!(run("library", 2_000_000).moved_functions > 200);
}

#[test]
fn many_kernels_that_run_on() {
    assert_eq!(run("run-on-kernels", 500).sites, [("tensor", 500)]);
}
