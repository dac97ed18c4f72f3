//! `gfxpatch inspect`, `targets` and `rules`.

use gfxpatch::Target;
use gfxpatch_testkit::formats::bundle;
use gfxpatch_testkit::{Builder, kernel};
use serde_json::{Value, json};

use crate::containers::foreign;
use crate::text::pipe;
use crate::{EXAMPLE, Sandbox, assert_says, refused};

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_kernel_table_shows_resources_and_sites() {
    // 40 workgroups of one wave fit in the LDS, over four SIMDs.
    let row = "5 17 -/- 0 8192 32 10 (lds) 128 clause 1, ds2 1, setreg 1, tensor 1 sum_columns";
    assert_says(&words(&pipe("inspect in", EXAMPLE, 0).stdout), row);
    let verbose = words(&pipe("inspect in -v --rules ds2", EXAMPLE, 0).stdout);
    for part in ["128 ds2 1 sum_columns", "48 8 global_buffer sums", "kernarg_size 0x38"] {
        assert_says(&verbose, part);
    }
    assert_says(&words(&pipe("inspect in", refused(), 0).stdout), "ds2 2 refused stuck");
}

#[test]
fn json_holds_every_object_and_every_failure() {
    let wide = kernel("_Z4widei", "s_endpgm").vgprs(200).private_bytes(16);
    let other = Builder::named("gfx1200").with(wide).function("é\u{9b}", "s_endpgm").build().bytes;
    let sandbox = Sandbox::with(&[("a", EXAMPLE), ("b", &other), ("c", &EXAMPLE[..99])]);
    let outcome = sandbox.run(env!("CARGO_BIN_EXE_gfxpatch"), "inspect a b c --json");
    assert_eq!(outcome.status, 2);
    assert!(outcome.stdout.is_ascii());
    let document: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let expected = [
        ("/objects/0/sites", json!({"clause": 1, "ds2": 1, "setreg": 1, "tensor": 1})),
        ("/objects/0/kernels/0/metadata/.args/2/.name", json!("sums")),
        ("/objects/0/kernels/0/descriptor/inst_pref_size", json!(1)),
        ("/objects/1/target", json!("gfx1200")),
        ("/objects/1/kernels/0/demangled", json!("wide(int)")),
        ("/objects/1/kernels/0/scratch_bytes", json!(16)),
        ("/objects/1/kernels/0/occupancy", json!(7)),
        ("/objects/1/kernels/0/occupancy_limit", json!("vgprs")),
        ("/objects/1/functions/0/name", json!("é\u{9b}")),
        ("/errors/0/path", json!("c")),
    ];
    for (pointer, value) in expected {
        assert_eq!(document.pointer(pointer), Some(&value), "{pointer}");
    }
    let chosen = sandbox.run(env!("CARGO_BIN_EXE_gfxpatch"), "inspect a b --kernel wide(int)");
    assert!(chosen.stdout.starts_with("b: gfx1200") && !chosen.stdout.contains("a: "));
}

#[test]
fn a_gpu_without_a_spec_still_shows_its_kernels() {
    let library = bundle(&[("gfx1250", EXAMPLE), ("gfx9999", &foreign())]);
    let objects = |arguments: &str, input: &[u8]| {
        let document: Value = serde_json::from_str(&pipe(arguments, input, 0).stdout).unwrap();
        document["objects"].clone()
    };
    let known = &objects("inspect in --json", EXAMPLE)[0]["kernels"][0];
    for (options, input) in [
        ("--target gfx9999", &library),
        ("--target gfx9999 --kernel sum", &library),
        ("", &foreign()),
    ] {
        let object = &objects(&format!("inspect in --json {options}"), input)[0];
        let kernel = &object["kernels"][0];
        for key in ["name", "address", "code_bytes", "vgprs", "lds_bytes", "wave_size", "metadata"]
        {
            assert!(kernel[key] == known[key] && !kernel[key].is_null(), "{key}");
        }
        assert!(
            [&object["sites"], &kernel["occupancy"], &kernel["descriptor"]]
                .iter()
                .all(|it| it.is_null())
        );
    }
    let text = words(&pipe("inspect in -v --target gfx9999", &library, 0).stdout);
    for part in ["sites: unknown", "5 17 -/- 0 8192 32 - 128 - sum_columns", "global_buffer sums"] {
        assert_says(&text, part);
    }
    let cut = bundle(&[("gfx9999", &foreign()[..999])]);
    assert_says(&pipe("inspect in --json", cut, 2).stderr, "truncated");
}

#[test]
fn every_target_set_and_rule_is_listed() {
    let (targets, rules) = (pipe("targets", "", 0).stdout, words(&pipe("rules", "", 0).stdout));
    for target in Target::all() {
        let row = format!("{target:?} {} {:#04x}", target.family(), target.machine());
        assert_says(&words(&targets), &row);
        target.rule_sets().iter().for_each(|set| assert_says(&rules, set.summary));
        target.rules().for_each(|it| assert_says(&rules, &format!("{} {}", it.name, it.reason)));
    }
    assert_says(&words(&pipe("rules CLAUSE", "", 0).stdout), "0x8 becomes s_nop 0");
    assert!(!pipe("rules --target gfx1200", "", 0).stdout.contains("b0-to-a0"));
    assert_says(&pipe("rules ds3", "", 2).stderr, "ds2");
}
