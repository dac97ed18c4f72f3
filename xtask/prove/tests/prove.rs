//! A quick run of the proof, and evidence that it can fail.

use std::path::Path;

use gfxpatch_prove::{Case, SUBJECTS, Subject, Verdict, prove, target, vectors};
use gfxpatch_testkit::{Line, Loaded, assemble};

const SEED: u64 = 1;
const CASES: usize = 120;

#[test]
fn the_interpreter_reproduces_the_recorded_results() {
    let replay = vectors::replay(&Path::new(env!("CARGO_MANIFEST_DIR")).join("vectors")).unwrap();
    assert_eq!(replay.mismatches, [""; 0]);
    assert!(replay.lacking.is_empty() && replay.ran > 500, "{replay:?}");
}

#[test]
fn every_rule_holds_and_is_needed() {
    let failures = SUBJECTS.iter().filter_map(|subject| prove(subject, SEED, CASES).err());
    let failures: Vec<_> = failures.map(|error| format!("{error:#}")).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

/// Breaks the first place that `sabotage` gives new words for, in each rewritten case of `rule`.
/// Returns how many cases had such a place, and how many of those the proof caught.
fn broken(rule: &str, sabotage: fn(&[Line]) -> Option<Vec<u32>>) -> (usize, usize) {
    let (mut tried, mut caught) = (0, 0);
    for number in 0..CASES {
        let case = Case::new(Subject::named(rule).unwrap(), SEED, number).unwrap();
        let Verdict::Proved { mut bytes, .. } = case.prove().unwrap() else { continue };
        let object = Loaded::new(&bytes);
        let code = object.code();
        let Some((address, words)) =
            code.windows(3).find_map(|at| Some((at[0].address, sabotage(at)?)))
        else {
            continue;
        };
        let section = object
            .sections
            .iter()
            .find(|one| one.addresses().contains(&address) && one.is_code())
            .unwrap();
        let new: Vec<_> = words.into_iter().flat_map(u32::to_le_bytes).collect();
        bytes[(address - section.address + section.offset) as usize..][..new.len()]
            .copy_from_slice(&new);
        tried += 1;
        caught += usize::from(case.catches(&bytes));
    }
    assert!(tried >= 5, "only {tried} cases have a place to break");
    (tried, caught)
}

fn assert_all_caught((tried, caught): (usize, usize)) {
    assert_eq!(caught, tried);
}

/// With no lane on, or a result that is never read, some damage does no harm.
fn assert_most_caught((tried, caught): (usize, usize)) {
    assert!(2 * caught > tried, "caught {caught} of {tried}");
}

fn begins_with(lines: &[Line], stems: &[&str]) -> bool {
    lines.iter().zip(stems).all(|(line, stem)| line.mnemonic().starts_with(stem))
}

fn no_op() -> Vec<u32> {
    assemble(target(), "s_nop 0")
}

#[test]
fn swapped_halves_are_caught() {
    assert_most_caught(broken("ds2", |lines| {
        let (&[a0, a1], &[b0, b1]) = (lines[0].words(), lines[1].words()) else { return None };
        (begins_with(lines, &["ds_", "ds_"]) && a0 != b0).then(|| vec![b0, a1, a0, b1])
    }));
}

#[test]
fn a_wrong_bank_is_caught() {
    assert_most_caught(broken("ds2", |lines| {
        let is_switch = begins_with(lines, &["s_wait_xcnt", "s_set_vgpr_msb", "ds_"]);
        // The high byte holds the banks from before, so this undoes the switch.
        let switch = lines[1].words()[0];
        is_switch.then(|| vec![lines[0].words()[0], switch & !0xff | switch >> 8 & 0xff])
    }));
}

#[test]
fn banks_that_are_not_restored_are_caught() {
    assert_all_caught(broken("ds2", |lines| {
        begins_with(lines, &["s_wait_xcnt", "s_set_vgpr_msb", "s_"])
            .then(|| [lines[0].words(), &no_op()].concat())
    }));
}

#[test]
fn a_dropped_restore_is_caught() {
    assert_most_caught(broken("tensor", |lines| {
        begins_with(lines, &["tensor_load", "s_wait_xcnt", "s_mov_b32"])
            .then(|| [lines[0].words(), lines[1].words(), &no_op()].concat())
    }));
}

#[test]
fn a_restore_without_its_wait_is_caught() {
    assert_all_caught(broken("tensor", |lines| {
        begins_with(lines, &["tensor_load", "s_wait_xcnt", "s_mov_b32"])
            .then(|| [lines[0].words(), &no_op()].concat())
    }));
}

#[test]
fn a_scratch_register_with_a_load_in_flight_is_caught() {
    let (_, caught) = broken("tensor", |lines| begins_with(lines, &["s_wait_idle"]).then(no_op));
    assert!(caught > 0);
}

#[test]
fn a_missing_v_nop_is_caught() {
    assert_all_caught(broken("setreg", |lines| {
        begins_with(lines, &["v_nop", "v_nop", "s_setreg"]).then(no_op)
    }));
}

#[test]
fn a_second_run_changes_nothing_in_any_combination_of_sets() {
    let (sets, mut failures) = (target().rule_sets(), Vec::new());
    for (subject, number) in SUBJECTS.iter().flat_map(|one| (300..312).map(move |at| (one, at))) {
        let case = Case::new(subject, SEED, number).unwrap();
        for chosen in 1..1 << sets.len() {
            let indexes = (0..sets.len()).filter(|index| chosen >> index & 1 != 0);
            let names: Vec<_> = indexes.map(|index| sets[index].name).collect();
            let rewriter = gfxpatch::Rewriter::new().rules(&names).unwrap();
            let name = format!("{} case {number}, with {names:?}", subject.name);
            let first = match rewriter.rewrite(case.original()) {
                Ok(first) => first,
                Err(gfxpatch::Error::Refused(_)) if case.may_be_refused() => continue,
                Err(error) => {
                    failures.push(format!("{name}: {error}"));
                    continue;
                }
            };
            let second = rewriter.rewrite(&first.bytes).map(|second| second.report);
            if !second.as_ref().is_ok_and(|report| !report.changed) {
                let sites = second.map(|report| report.sites);
                failures.push(format!("{name}: {sites:?}"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
