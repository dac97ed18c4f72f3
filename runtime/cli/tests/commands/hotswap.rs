//! `hotswap-rewrite`, against the lines and statuses of AMD's program.

use gfxpatch::Target;

use crate::{EXAMPLE, Outcome, Sandbox, UNFIXABLE, assert_says, fixed, for_machine, refused};

const SUCCESS: &str = "RESULT: SUCCESS\n";
const INVALID: &str = "RESULT: INVALID_ARGUMENT\n";

fn sandbox() -> Sandbox {
    let other = Target::all().find(|target| target.name() != "gfx1250").unwrap();
    let no_text = EXAMPLE
        .windows(6)
        .position(|name| name == b".text\0")
        .map(|at| [&EXAMPLE[..at], b".code", &EXAMPLE[at + 5..]].concat());
    Sandbox::with(&[
        ("old", EXAMPLE),
        ("fixed", &fixed()),
        ("refused", &refused()),
        ("other", &for_machine(other.machine())),
        ("no-text", &no_text.unwrap()),
        ("cut", &EXAMPLE[..1000]),
        ("text", b"hello"),
        ("empty", b""),
    ])
}

/// `@` stands for the start of an ISA name, `ANY` for gfx1250, and `A0` and `B0` for its steppings.
#[track_caller]
fn expect(sandbox: &Sandbox, arguments: &str, stdout: &str, status: i32) -> Outcome {
    let arguments = arguments
        .replace("A0", "ANY:gfx1250-b0-specific-")
        .replace("B0", "ANY:gfx1250-b0-specific+")
        .replace("ANY", "@gfx1250")
        .replace('@', "amdgcn-amd-amdhsa--");
    let outcome = sandbox.run(env!("CARGO_BIN_EXE_hotswap-rewrite"), &arguments);
    let is_expected =
        outcome.stdout == stdout || stdout.ends_with(' ') && outcome.stdout.starts_with(stdout);
    assert!(is_expected, "{arguments}: {}{}", outcome.stdout, outcome.stderr);
    assert_eq!(outcome.status, status, "{arguments}");
    outcome
}

#[test]
fn each_outcome_has_its_line_and_status() {
    let sandbox = sandbox();
    let before = sandbox.names("");
    let grown = format!("FAILED: output size {} != input size {}\n", fixed().len(), EXAMPLE.len());
    for (arguments, stdout, status) in [
        ("", "NULL_ARGS: INVALID_ARGUMENT\n", 0),
        ("old ANY", "FAILED: usage: ", 1),
        ("absent ANY ANY", "FAILED: fopen : absent\n", 1),
        ("empty ANY ANY", "FAILED: fread\n", 1),
        ("old ANY ANY --expect-status SUCCESS --output out", SUCCESS, 0),
        ("refused ANY ANY --expect-status ERROR", "RESULT: ERROR\n", 0),
        (
            "old ANY ANY --expect-status ERROR",
            "RESULT: SUCCESS\nFAILED: expected status ERROR, saw SUCCESS\n",
            1,
        ),
        ("text ANY ANY --output out", INVALID, 0),
        ("refused ANY ANY --output out", "FAILED: unexpected error status ERROR\n", 1),
        ("old ANY ANY --check-idempotent", "REWRITE: SUCCESS\nIDEMPOTENT: YES\n", 0),
        ("fixed ANY ANY", SUCCESS, 0),
        ("old ANY ANY", &grown, 1),
    ] {
        expect(&sandbox, arguments, stdout, status);
    }
    assert_eq!(sandbox.names(""), before);
    assert_says(&expect(&sandbox, "refused ANY ANY", "FAILED: ", 1).stderr, UNFIXABLE);
}

#[test]
fn a_change_of_the_same_size_is_a_difference() {
    let clause = "s_clause 1\ns_nop 0\ns_nop 0\ns_endpgm";
    let object = gfxpatch_testkit::Builder::named("gfx1250").kernel("k", clause).build().bytes;
    let sandbox = Sandbox::with(&[("old", &object)]);
    expect(&sandbox, "old ANY ANY", "FAILED: output content differs from input\n", 1);
}

#[test]
fn unknown_arguments_go_to_stderr() {
    for argument in ["--output=out", "--output", "--help", "stray"] {
        let outcome = expect(&sandbox(), &format!("absent ANY ANY {argument}"), "", 1);
        assert_eq!(outcome.stderr, format!("error: unknown argument: {argument}\n"));
    }
}

#[test]
fn the_last_output_wins_over_a_dump() {
    let sandbox = Sandbox::with(&[("old", EXAMPLE)]);
    expect(&sandbox, "old ANY ANY --output a --dump b --output c --check-idempotent", SUCCESS, 0);
    expect(&sandbox, "old ANY ANY --dump d", "REWRITE: SUCCESS\n", 0);
    assert_eq!(sandbox.names(""), ["c", "d", "old"]);
    assert_eq!((sandbox.read("c"), sandbox.read("d")), (fixed(), fixed()));
}

#[test]
fn the_steppings_choose_the_rules() {
    let sandbox = sandbox();
    for names in ["ANY ANY", "B0 A0", "ANY A0 --strict-mode", "B0:xnack+ ANY:sramecc-"] {
        expect(&sandbox, &format!("old {names} --output out"), SUCCESS, 0);
        assert_eq!(sandbox.read("out"), fixed(), "{names}");
    }
    // With nothing selected, even a file that is no object comes back as it is.
    for names in ["ANY B0", "B0 B0", "A0 A0", "A0 ANY --strict-mode", "A0 B0"] {
        expect(&sandbox, &format!("old {names}"), SUCCESS, 0);
        expect(&sandbox, &format!("text {names}"), SUCCESS, 0);
    }
}

#[test]
fn bad_names_options_and_inputs_are_invalid() {
    let sandbox = sandbox();
    for arguments in [
        "old gfx1250 ANY",
        "old ANY @gfx1251",
        "old @gfx1200 @gfx1200",
        "old @gfx1251:gfx1250-b0-specific+ @gfx1251",
        "old B0:gfx1250-b0-specific+ ANY",
        "old ANY:xnack ANY",
        "old ANY ANY:turbo+",
        "old ANY ANY --zero-size",
        "old A0 A0 --zero-size",
        "old ANY ANY --bad-options-size",
        "old ANY ANY --bad-options-flags",
        "other ANY ANY",
        "no-text ANY ANY",
        "cut ANY ANY",
    ] {
        assert_says(&expect(&sandbox, arguments, INVALID, 0).stderr, "hotswap: ");
    }
}
