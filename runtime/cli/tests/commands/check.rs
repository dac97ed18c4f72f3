//! `gfxpatch check` and `gfxpatch waits`.

use gfxpatch_testkit::Builder;

use crate::{EXAMPLE, Outcome, Sandbox, assert_says, fixed, for_machine};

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
    assert_says(
        &run(&sandbox, "check a.co --kernel other", 2).stderr,
        "no kernel or function matches",
    );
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

#[test]
fn a_listing_in_another_encoding_is_refused_at_its_line() {
    let sandbox = Sandbox::with(&[("a.s", b"s_nop 0\r\n; caf\xe9\n")]);
    assert_says(&run(&sandbox, "waits a.s", 2).stderr, "line 2 is no assembly text in UTF-8");
}

#[test]
fn every_reading_command_names_a_chosen_gpu_that_it_did_not_meet() {
    let sandbox = Sandbox::with(&[("a.co", EXAMPLE), ("b.co", &fixed())]);
    for command in
        ["inspect b.co", "disasm b.co", "check b.co", "verify a.co b.co", "extract b.co -o out"]
    {
        let said = "no code for gfx125; the input has gfx1250";
        assert_says(&run(&sandbox, &format!("{command} --target gfx125"), 2).stderr, said);
        let both = format!("{command} --target GFX1250,gfx125");
        let outcome = sandbox.run(env!("CARGO_BIN_EXE_gfxpatch"), &both);
        assert!(outcome.status < 2, "{both}");
        assert_says(&outcome.stderr, &format!("warning: {said}"));
    }
}

#[test]
fn a_truncated_object_is_extracted_and_reported() {
    let sandbox = Sandbox::with(&[("a.co", &EXAMPLE[..1000])]);
    assert_says(&run(&sandbox, "extract a.co -o out", 2).stderr, "truncated");
    assert_eq!(sandbox.names("out").len(), 1);
}
