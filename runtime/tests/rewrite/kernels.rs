//! Kernels are repacked, and what no longer fits goes to a new segment.

use gfxpatch_testkit::{Loaded, Padding, kernel};

use crate::support::*;

fn code_segments(object: &Loaded) -> usize {
    object.segments.iter().filter(|segment| segment.is_code()).count()
}

fn growing(number: usize, count: usize) -> gfxpatch_testkit::Function {
    kernel(format!("k{number}"), format!("{}\n {}\n s_endpgm", sites(count), note(number)))
}

#[test]
fn kernels_that_grow_into_their_padding_stay() {
    for padding in [Padding::Zeros, Padding::NoOps, Padding::Filler] {
        let input = gfx1250().padding(padding).with_all((0..4).map(|number| growing(number, 3)));
        let patched = patch(&input.build());
        (0..4).for_each(|number| patched.assert_runs_alike(&format!("k{number}")));
        assert_eq!((patched.report.moved_functions, code_segments(&patched.after)), (0, 1));
    }
}

#[test]
fn what_no_longer_fits_goes_to_a_new_segment() {
    let input = gfx1250().with_all((0..20).map(|number| growing(number, 10 * number)));
    let patched = patch(&input.variable("after", &[7; 64]).build());
    (0..20).for_each(|number| patched.assert_runs_alike(&format!("k{number}")));
    assert_eq!(code_segments(&patched.after), 2);
    assert_eq!(patched.report.trampolines, 0);
    assert_eq!(count(&patched.after.code(), "s_branch"), 0);
}

#[test]
fn the_old_code_range_is_used_again() {
    // Each kernel grows from 4 to 5 blocks of 256 bytes.
    let text = format!("{}\n {}\n s_endpgm", sites(4), work(247));
    let kernels = (0..100).map(|number| kernel(format!("k{number}"), &*text));
    let after = patch(&gfx1250().with_all(kernels).build()).after;
    let size: u64 = after.sections.iter().filter(|one| one.is_code()).map(|one| one.size).sum();
    assert!(size <= 100 * 5 * 256 * 105 / 100, "the code takes {size} bytes");
}

#[test]
fn vacated_bytes_become_filler() {
    let input = gfx1250().with(growing(0, 1000)).variable("after", &[7; 4]).build();
    let patched = patch(&input);
    let old = patched.before.symbol("k0");
    assert!(!patched.keeps_address("k0"));
    let vacated = patched.after.lines(old.address..old.address + old.size);
    assert_eq!(count(&vacated, "s_code_end"), vacated.len());
}

#[test]
fn an_object_that_has_a_new_segment_can_gain_another() {
    let text = format!(".fill 1000, {SET_MODE}\n {}\n s_endpgm", sites(1000));
    let first = patch_with(&gfxpatch::Rewriter::new().rules(["ds2"]).unwrap(), &one_kernel(text));
    let second = patch_and_run(&first.bytes);
    assert_eq!(second.report.sites, [("setreg", 1000)]);
}

#[test]
fn kernels_joined_by_a_branch_move_together() {
    let input = gfx1250()
        .with(growing(0, 30))
        .kernel("k", format!("{}\n s_branch other.shared", sites(30)))
        .kernel("other", format!("{SITE}\n shared: {}\n {SITE}\n s_endpgm", note(1)));
    patch_and_run(&input.build()).assert_runs_alike("other");
}

#[test]
fn a_kernel_that_runs_into_the_next_still_does() {
    let input = gfx1250()
        .kernel("k", format!("{}\n {}", sites(20), note(1)))
        .kernel("next", format!("{SITE}\n {}\n s_endpgm", note(2)));
    patch_and_run(&input.build()).assert_runs_alike("next");
}

#[test]
fn stripped_objects_and_those_without_metadata_are_rewritten() {
    let input = gfx1250().with(growing(0, 100)).with(growing(1, 100));
    for input in [input.clone().stripped(), input.clone().without_metadata(), input.version(4)] {
        let patched = patch(&input.build());
        patched.assert_runs_alike("k0");
        patched.assert_runs_alike("k1");
    }
}
