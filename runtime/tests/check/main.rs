//! Waits, hazards and async marks, through the public API.

mod cures;
mod findings;
mod marks;
mod recall;

use gfxpatch::check::{Finding, check};
use gfxpatch::{Rewriter, Verifier};
use gfxpatch_testkit::Builder;

/// The findings of an object, but for the kernel prologue that these snippets leave out.
fn findings(object: &[u8]) -> Vec<Finding> {
    let mut findings = check(object).unwrap().findings;
    findings.retain(|finding| finding.kind != "entry");
    findings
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
