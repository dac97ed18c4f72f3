//! Hand-written code that no compiler's habits describe. The files lie in `tests/cases`.

use std::collections::BTreeSet;

use gfxpatch::Rewriter;
use gfxpatch::isa::{File, Register, Value};
use gfxpatch_prove::Nans;
use gfxpatch_prove::wave::{Event, LOAD_ADDRESS, State, Stepping, Wave};
use gfxpatch_prove::whole::{Original, launch_state};
use gfxpatch_testkit::{Builder, Object, function, kernel, object_of};

use crate::support::*;

macro_rules! source {
    ($name:literal) => {
        include_str!(concat!("../cases/", $name, ".s"))
    };
}

/// Rewrites, and gives the waves of the output on A0, which do what the input's do on B0.
#[track_caller]
fn rewritten_from(input: &Object, states: &[State]) -> (Patched, Vec<Wave>) {
    let patched = patch(input);
    let original = Original::launched_with(input, states, Nans::Exact).unwrap();
    let waves = original.compare(&patched.bytes, Stepping::A0).unwrap();
    (patched, waves)
}

/// The same, once with each value of SCC.
#[track_caller]
fn rewritten(input: &Object) -> (Patched, Vec<Wave>) {
    rewritten_from(input, &[false, true].map(|scc| State { scc, ..launch_state() }))
}

/// The first word of the first store.
fn stored(wave: &Wave) -> u32 {
    let Some(Event::Store { data, .. }) = wave.events.first() else { panic!("nothing is stored") };
    data[0][0]
}

fn visits(wave: &Wave, address: u64) -> bool {
    wave.trace.iter().any(|step| step.0 == address)
}

#[test]
fn the_target_of_an_absolute_call_keeps_its_instruction() {
    let source = source!("absolute-call");
    let target = object_of(source).address("k + 0x10");
    let patched = patch(&object_of(&source.replace("0x1010", &format!("{target:#x}"))));
    assert_eq!(patched.report.sites, [("ds2", 1)]);
    assert_eq!(patched.before.line(target).mnemonic(), "s_endpgm");
    assert_eq!(patched.after.line(target), patched.before.line(target));
    assert!(patched.keeps_address("k"));
}

#[test]
fn a_constant_that_reads_as_a_site_is_kept() {
    let (patched, waves) = rewritten(&object_of(source!("constant-after-end")));
    assert!(!patched.report.changed);
    assert_eq!(stored(&waves[0]), 0xbf85_0001);
}

#[test]
fn a_patch_keeps_to_the_constant_bus() {
    let source = source!("constant-bus");
    let storing = source.replace("s_endpgm", "global_store_b64 v2, v[0:1], s[0:1]\ns_endpgm");
    for source in [source, &storing] {
        let (patched, _) = rewritten(&object_of(source));
        assert_eq!(patched.report.sites, [("flatbase", 1)]);
        let mut body = patched.after.body("k").into_iter().flat_map(|line| line.content);
        let product = body.find(|one| one.mnemonic() == "v_mad_co_u64_u32").unwrap();
        let scalars = product.operands().skip(2).filter_map(|source| match source.value {
            Value::Register(Register { file: File::Scalar, index, count, .. }) => {
                Some((index, count))
            }
            Value::Special(code) => Some((code.into(), 0)),
            _ => None,
        });
        assert!(BTreeSet::from_iter(scalars).len() <= 2, "{product}");
    }
}

#[test]
fn a_workgroup_in_cu_mode_still_fits() {
    let each = |line: fn(u32) -> String| (0..96).map(line).collect::<String>();
    let text = each(|number| format!("v_mov_b32 v{number}, {}\n", number % 60))
        + "v_mad_u64_u32 v[2:3], null, v3, v4, 0\n"
        + &each(|number| format!("global_store_b32 v0, v{number}, s[0:1]\n"))
        + "s_endpgm";
    let input = Builder::named("gfx1100").with(kernel("k", text).lanes(1024).cu_mode()).build();
    let patched = patch_with(&Rewriter::new().rules(["mad-overlap"]).unwrap(), &input);
    assert_eq!(patched.report.sites, [("mad-overlap", 1)]);
    assert_eq!(patched.after.descriptor("k").vgprs, 96);
}

#[test]
fn a_register_that_only_a_data_word_names_is_not_allocated() {
    let (patched, _) = rewritten(&object_of(source!("data-word")));
    assert_eq!(patched.report.sites, [("addtid", 1)]);
}

#[test]
fn a_load_is_guarded_wherever_a_computed_jump_lands() {
    let [on_the_guard, on_the_load] = [12, 16].map(|distance| {
        let mut state = launch_state();
        state.scalars[12] = distance;
        state
    });
    let input = object_of(source!("guard-bypassed"));
    let (patched, _) = rewritten_from(&input, &[on_the_guard, on_the_load]);
    assert_eq!(patched.report.sites, [("tensor", 1)]);
    assert!(patched.keeps_address("k"));
}

#[test]
fn a_jump_through_the_return_pair_is_no_return() {
    let input = object_of(source!("jump-through-return-pair"));
    let (_, waves) = rewritten(&input);
    assert_eq!(waves[0].state.vectors[0][0], 0x10003);
    assert!(visits(&waves[0], input.address("f..Lcase")));
}

/// The interpreter stops a wave that changes an input of a store which may be replayed.
#[test]
fn a_patch_waits_before_it_changes_m0() {
    let (patched, _) = rewritten(&object_of(source!("m0-replay")));
    assert_eq!(patched.report.sites, [("cluster", 1)]);
}

#[test]
fn a_prefetched_address_is_still_an_argument() {
    let (patched, waves) = rewritten(&object_of(source!("prefetched-pointer")));
    let State { scalars, vectors, .. } = &waves[0].state;
    let h = patched.after.symbol("h").address;
    assert_eq!(u64::from(scalars[5]) << 32 | u64::from(scalars[4]), LOAD_ADDRESS + h);
    assert_eq!([vectors[0][0]], patched.before.body("h")[0].words());
}

#[test]
fn a_patch_fits_every_kernel_that_runs_it() {
    let (patched, waves) = rewritten(&object_of(source!("run-on")));
    assert_eq!((patched.report.sites, waves.len()), (vec![("addtid", 1)], 4));
}

#[test]
fn a_table_of_distances_still_leads_to_its_case() {
    for source in [source!("table-call"), source!("table-vector-add")] {
        let input = object_of(source);
        let (_, waves) = rewritten(&input);
        assert_eq!(stored(&waves[0]), 42);
        assert!(visits(&waves[0], input.address("k..Lcase")));
    }
}

#[test]
fn sites_that_may_be_a_table_are_refused() {
    let input = object_of(source!("table-in-text"));
    let found = Vec::from_iter(refusals(&input).iter().map(|refusal| refusal.address));
    assert_eq!(found, ["k..Lcase0", "k..Lcase1"].map(|place| input.address(place)));
}

#[test]
fn a_sleep_without_a_limit_gets_one() {
    let (patched, _) = rewritten(&object_of(source!("monitor-sleep")));
    assert_code(&patched.after.body("k"), "s_monitor_sleep 127\n s_endpgm");
}

#[test]
fn kernels_of_tensiles_kind_are_patched_inline() {
    for source in [source!("signed-long-jump"), source!("subroutines")] {
        let (patched, _) = rewritten(&object_of(source));
        assert_eq!((patched.report.sites, patched.report.trampolines), (vec![("ds2", 1)], 0));
    }
}

/// What clang makes of `return lds[i] + lds[i + 7]`. They fill more than a short branch can cross.
#[test]
fn many_device_functions_need_no_kernel() {
    const COUNT: usize = 8000;
    let text = format!(
        "s_wait_loadcnt_dscnt 0\n s_wait_kmcnt 0\n v_lshl_add_u32 v0, v1, 2, v0
         ds_load_2addr_b32 v[0:1], v0 offset1:7\n s_wait_dscnt 0\n v_add_f32 v0, v0, v1\n {RETURN}"
    );
    let one = function("", text);
    let input = gfx1250().with_all((0..COUNT).map(|number| one.renamed(format!("f{number}"))));
    let patched = patch(&input.build());
    assert_eq!(patched.report.sites, [("ds2", COUNT)]);
    for name in [0, COUNT / 2, COUNT - 1].map(|number| format!("f{number}")) {
        assert!(patched.keeps_address(&name));
        let start = patched.before.symbol(&name).address;
        let [old, new] = [(&patched.before, Stepping::B0), (&patched.after, Stepping::A0)].map(
            |(object, stepping)| {
                Wave::run_function(object, start, stepping, launch_state()).unwrap()
            },
        );
        assert_eq!(new.state.vectors[0], old.state.vectors[0]);
    }
}

#[test]
fn a_branch_past_a_constant_that_reads_as_padding_is_rewritten() {
    let (patched, waves) = rewritten(&object_of(source!("label-in-padding")));
    assert_eq!(patched.report.sites, [("ds2", 1)]);
    assert!(waves.iter().any(|wave| !wave.events.is_empty() && stored(wave) == 0xbf80_0000));
}

#[test]
fn constants_are_kept_however_a_load_comes_to_them() {
    for source in [
        source!("vector-load-offset"),
        source!("vector-load-kernel"),
        source!("vector-load-return"),
        source!("vector-load-biased"),
        source!("index-other-kernel"),
    ] {
        let input = object_of(source);
        let tested = Original::new(&input, Nans::Exact).unwrap().test(&["b0-to-a0"]);
        assert!(tested.is_ok(), "{tested:?}\n{source}");
    }
}

#[test]
fn a_site_that_a_vector_load_reads_is_refused() {
    let input = object_of(source!("vector-load-site"));
    let found = Vec::from_iter(refusals(&input).iter().map(|refusal| refusal.address));
    assert_eq!(found, [input.address("f")]);
}

#[test]
fn a_lane_number_wraps_at_the_wave_size() {
    assert_eq!(rewritten(&object_of(source!("lane-wraps"))).0.report.sites, [("ds2", 2)]);
}
