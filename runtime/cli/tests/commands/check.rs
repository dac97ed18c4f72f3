//! `gfxpatch check` and `gfxpatch waits`.

use gfxpatch_testkit::Builder;

use crate::{Outcome, Sandbox, assert_says, for_machine};

#[track_caller]
fn run(sandbox: &Sandbox, arguments: &str, status: i32) -> Outcome {
    let outcome = sandbox.run(env!("CARGO_BIN_EXE_gfxpatch"), arguments);
    assert_eq!(outcome.status, status, "{arguments}: {}", outcome.stderr);
    outcome
}

#[test]
fn a_finding_is_shown_muted_or_cured() {
    let text = "ds_load_b32 v1, v0\n v_not_b32 v2, v1\n s_endpgm";
    let object = Builder::named("gfx1200").kernel("hasty", text).build();
    let sandbox = Sandbox::with(&[("a.co", &object.bytes)]);
    let shown = run(&sandbox, "check a.co", 1).stdout;
    for part in ["missing-wait", "hasty", "ds_load_b32", "v_not_b32", "v1: insert `s_wait_dscnt"] {
        assert_says(&shown, part);
    }
    assert_says(&run(&sandbox, "check a.co --json", 1).stdout, r#""register":"v1""#);
    assert_says(&run(&sandbox, "check a.co --allow Missing-Wait", 0).stderr, "allowed: 1");
    assert_says(&run(&sandbox, "check a.co --allow nothing", 2).stderr, "unknown kind");
    assert_says(&run(&sandbox, "check a.co --kernel other", 2).stderr, "no function matches");
    run(&sandbox, "rewrite a.co -o b.co --rules hazards", 0);
    run(&sandbox, "verify a.co b.co --check", 0);
    assert_says(&run(&sandbox, "check b.co", 0).stderr, "no findings");
}

#[test]
fn a_gpu_without_checks_never_reads_as_clean() {
    let sandbox = Sandbox::with(&[("a.co", &for_machine(0x3f))]);
    assert_says(&run(&sandbox, "check a.co", 1).stderr, "unchecked: 1 object");
    run(&sandbox, "check a.co --allow unchecked", 0);
}

#[test]
fn marks_are_lowered() {
    let listing = "\ttensor_load_to_lds s[0:3], s[4:11]\n\tasyncmark\n\twait_asyncmark(0)\n";
    let sandbox = Sandbox::with(&[("a.s", listing.as_bytes())]);
    let lowered = run(&sandbox, "waits a.s --target gfx1250", 0).stdout;
    assert_eq!(lowered, format!("{listing}\ts_wait_tensorcnt 0x0\n"));
    assert_says(&run(&sandbox, "waits a.s", 2).stderr, "amdgcn_target");
}
