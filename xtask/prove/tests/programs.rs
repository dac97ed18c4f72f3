//! A quick run of the random programs, and evidence that their test can fail.

use gfxpatch_prove::Nans;
use gfxpatch_prove::programs::{Campaign, Program};
use gfxpatch_prove::wave::Stepping;
use gfxpatch_prove::whole::Original;
use gfxpatch_testkit::object_of;

#[test]
fn random_programs_pass_their_differential_test() {
    let campaign = Campaign::run(0..300);
    assert_eq!(campaign.total.failed, 0, "{campaign}");
    assert!(campaign.total.unverified <= 1, "{campaign}");
    assert!(campaign.shapes.len() >= 40, "{campaign}");
    assert!((100..200).contains(&campaign.total.known), "{campaign}");
}

#[test]
fn programs_with_rare_shapes_pass_it_too() {
    let rare = [
        (27599, "a return from a function without a symbol, which is found late"),
        (28118, "a call that never runs, before a constant that does not decode"),
        (30577, "a tail call after a return that has passed over a constant"),
        (42292, "a function that only dead code calls"),
        (48618, "a tail call from such a function"),
        (61511, "an address that is built on a path which only a pointer leads to"),
        (80986, "a branch from a function that only dead code calls"),
        (83440, "a subroutine whose first word a constant hides from the scan"),
        (86639, "a jump table in a function without a symbol"),
        (87016, "an indexed load from the words after a call, in an opaque function"),
        (89554, "a callee that jumps through a table of its own"),
        (92583, "a call from code that only a computed jump leads to"),
        (93581, "the address of a jump table, which stays in lanes"),
        (8006852, "an address that is the base of a jump, and stays in a register"),
    ];
    for (seed, shape) in rare {
        let campaign = Campaign::run(seed..seed + 1);
        assert_eq!(campaign.total.failed, 0, "{shape}: {campaign}");
    }
}

fn fails_unpatched(program: &Program) -> bool {
    let object = object_of(&program.source);
    Original::new(&object, Nans::Exact).unwrap().compare(&object, Stepping::A0).is_err()
}

#[test]
fn most_programs_go_wrong_on_a0_unless_they_are_rewritten() {
    let wrong = (0..100).filter(|&seed| fails_unpatched(&Program::new(seed))).count();
    assert!(wrong >= 80, "{wrong}");
}

#[test]
fn a_skipped_instruction_is_noticed() {
    let mut tried = 0;
    for source in (0..200).map(|seed| Program::new(seed).source) {
        // Most subroutines and device functions begin by leaving a mark in the result.
        let skipping = source.replace(":\nv_add_nc_u32 v8, 0x", ":\nv_add_nc_u32 v7, 0x");
        let call = source.split_once("k1:\ns_call_i64").and_then(|(_, rest)| rest.lines().next());
        let callee = call.and_then(|call| call.rsplit(' ').next());
        if callee.is_some_and(|callee| skipping.contains(&format!("\n{callee}:\nv_add_nc_u32 v7")))
        {
            let (object, skipping) = (object_of(&source), object_of(&skipping));
            let original = Original::new(&object, Nans::Exact).unwrap();
            assert!(original.compare(&object, Stepping::B0).is_ok());
            assert!(original.compare(&skipping, Stepping::B0).is_err(), "{source}");
            tried += 1;
        }
    }
    assert!(tried >= 3, "{tried}");
}

#[test]
fn a_failing_program_shrinks() {
    let lines = |program: &Program| program.source.lines().count();
    let seeds = (0..30).filter(|&seed| fails_unpatched(&Program::new(seed)));
    let [mut before, mut after] = [0, 0];
    for seed in seeds {
        let small = Program::shrunk(seed, fails_unpatched);
        assert!(fails_unpatched(&small));
        before += lines(&Program::new(seed));
        after += lines(&small);
    }
    assert!(3 * after < before, "{after} lines of {before}");
}
