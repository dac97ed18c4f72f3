//! Choosing rules, and what comes back.

use std::borrow::Cow;

use gfxpatch::{Error, Rewriter, Target};
use gfxpatch_testkit::{Builder, Object};

use crate::support::*;

fn mixed() -> Object {
    one_kernel(format!("{SET_MODE}\n s_clause 1\n first: {SITE}\n {SITE}\n s_endpgm"))
}

fn sorted_sites(rewriter: &Rewriter, input: &[u8]) -> Vec<(&'static str, usize)> {
    let mut sites = patch_with(rewriter, input).report.sites;
    sites.sort_unstable();
    sites
}

#[test]
fn rules_are_chosen_singly_or_by_set() {
    let all = [("clause", 1), ("ds2", 2), ("setreg", 1)];
    let chosen = |names: &[&str]| sorted_sites(&Rewriter::new().rules(names).unwrap(), &mixed());
    assert_eq!(sorted_sites(&Rewriter::new(), &mixed()), all);
    assert_eq!(chosen(&["b0-to-a0"]), all);
    assert_eq!(chosen(&["SETREG"]), [all[2]]);
    assert_eq!(chosen(&["ds2", "clause", "ds2"]), all[..2]);
    assert_eq!(chosen(&[]), []);
}

#[test]
fn an_unknown_name_is_an_error_that_lists_the_known_ones() {
    for result in [Rewriter::new().rules(["ds3"]), Rewriter::new().allow(["ds3"])] {
        let Err(Error::UnknownRule { name, known }) = result else { panic!("{result:?}") };
        assert!(name == "ds3" && known.contains(&"ds2") && known.contains(&"b0-to-a0"));
    }
}

#[test]
fn every_refusal_is_listed_in_address_order() {
    let input = gfx1250()
        .kernel("k", format!("a: {HOPELESS}\n {SITE}\n b: s_add_pc_i64 s[0:1]\n s_endpgm"))
        .function("f", format!("a: {HOPELESS}\n b: {UNDECODABLE}\n {RETURN}"))
        .build();
    let found = refusals(&input);
    let places: Vec<_> = found.iter().map(|one| (&*one.function, one.address, one.rule)).collect();
    let expected = [
        ("k", input.address("k.a"), "barrier-state"),
        ("k", input.address("k.b"), "add-pc"),
        ("f", input.address("f.a"), "barrier-state"),
        ("f", input.address("f.b"), "decode"),
    ];
    assert_eq!(places, expected);
    assert_eq!(found[0].instruction, HOPELESS);
    assert!(found[3].instruction.to_lowercase().contains("ffffffff"));
    for one in &found {
        let (line, address) = (one.to_string(), format!("{:#x}", one.address));
        let parts = [&*one.function, &address, &one.instruction, one.rule, &one.reason];
        assert!(parts.iter().all(|part| !part.is_empty() && line.contains(part)), "{line}");
    }
}

#[test]
fn a_refusal_leaves_no_output() {
    let mut output = vec![1, 2, 3];
    let input = one_kernel(format!("{SITE}\n {HOPELESS}\n s_endpgm"));
    assert!(Rewriter::new().rewrite_into(&input, &mut output).is_err());
    assert!(output.is_empty());
}

#[test]
fn an_allowed_site_is_copied_and_listed() {
    let text = |site| format!("{site}\n kept: {HOPELESS}\n s_endpgm");
    let input = one_kernel(text(SITE));
    let patched = patch_with(&Rewriter::new().allow(["barrier-state"]).unwrap(), &input);
    assert_code(&patched.after.body("k"), &text(SPLIT));
    assert_eq!(patched.report.allowed, refusals(&input));
    assert_eq!(patched.report.sites, [("ds2", 1)]);
    assert!(try_patch(&Rewriter::new().allow(["ds2"]).unwrap(), &input).is_err());
}

#[test]
fn allowing_a_rule_does_not_switch_it_off() {
    let patched = patch_with(&Rewriter::new().allow(["ds2"]).unwrap(), &mixed());
    assert_eq!((patched.bytes, patched.report.allowed), (patch(&mixed()).bytes, vec![]));
}

#[test]
fn patches_are_recorded_on_request() {
    let input = mixed();
    assert!(patch(&input).report.patches.is_empty());
    let patches = patch_with(&Rewriter::new().record_patches(true), &input).report.patches;
    assert_eq!(
        patches.iter().map(|one| one.rule).collect::<Vec<_>>(),
        ["setreg", "clause", "ds2", "ds2"]
    );
    let split = &patches[2];
    assert_eq!((&*split.function, split.address), ("k", input.address("k.first")));
    assert_eq!(split.before.unwrap().to_string(), SITE);
    assert_eq!(split.after.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n "), SPLIT);
}

#[test]
fn an_object_with_nothing_to_update_comes_back_borrowed() {
    let mut inputs = vec![gfx1250().build(), one_kernel(format!("{SPLIT}\n s_endpgm"))];
    inputs.extend(Target::all().map(|target| Builder::new(target).kernel("k", "s_endpgm").build()));
    for input in inputs {
        let output = Rewriter::new().rewrite(&input).unwrap();
        assert!(matches!(output.bytes, Cow::Borrowed(bytes) if std::ptr::eq(bytes, &*input)));
        assert!(!output.report.changed && output.report.sites.is_empty());
    }
}

#[test]
fn a_target_without_the_chosen_rules_is_passed_through() {
    let rewriter = Rewriter::new().rules(["b0-to-a0"]).unwrap();
    for target in Target::all() {
        let input = Builder::new(target).kernel("k", "s_endpgm").build();
        let report = rewriter.rewrite(&input).unwrap().report;
        assert_eq!(report.target.name(), target.name());
        let runs_on_a0 = ["gfx1250", "gfx12-5-generic"].contains(&target.name());
        assert_eq!(report.rules_apply, runs_on_a0, "{target:?}");
    }
}

#[test]
fn one_rewriter_gives_the_same_bytes_on_every_thread() {
    fn shared<T: Send + Sync>(value: T) -> T {
        value
    }
    let (rewriter, input) = (shared(Rewriter::new()), mixed());
    let expected = shared(rewriter.rewrite(&input)).unwrap().bytes;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(rewriter.rewrite(&input).unwrap().bytes, expected));
        }
    });
}

#[test]
fn neither_a_used_buffer_nor_the_inputs_alignment_shows_in_the_output() {
    let input = one_kernel(format!("{}\n s_endpgm", sites(500)));
    let (shifted, mut output) = ([&[0], &*input].concat(), vec![0xaa; 1 << 16]);
    assert!(Rewriter::new().rewrite_into(&shifted[1..], &mut output).unwrap().changed);
    assert_eq!(output, patch(&input).bytes);
}
