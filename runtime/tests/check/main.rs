//! Waits, hazards and async marks, through the public API.

mod cases;
mod cures;
mod duals;
mod errata;
mod findings;
mod forwarding;
mod marks;
mod patches;
mod random;
mod recall;

use gfxpatch::check::{Finding, check};
use gfxpatch::{Rewriter, Verifier};
use gfxpatch_testkit::Builder;

fn findings(object: &[u8]) -> Vec<Finding> {
    check(object).unwrap().findings
}

fn kernel(target: &str, text: &str) -> Vec<u8> {
    Builder::named(target).kernel("k", format!("{text}\n s_endpgm")).build().bytes
}

fn kinds(object: &[u8]) -> Vec<&'static str> {
    findings(object).iter().map(|finding| finding.kind).collect()
}

/// Applies the set, and asserts what holds for every input.
#[track_caller]
fn cured(input: &[u8]) -> Vec<u8> {
    let rewriter = Rewriter::new().rules(["hazards"]).unwrap();
    let output = rewriter.rewrite(input).unwrap().bytes.into_owned();
    let left = check(&output).unwrap().findings;
    assert!(left.is_empty(), "{left:#x?}");
    assert!(!rewriter.rewrite(&output).unwrap().report.changed);
    Verifier::new().rules(["hazards"]).unwrap().verify(input, &output).unwrap();
    output
}
