//! `gfxpatch verify` and `gfxpatch diff`.

use crate::*;

impl Sandbox {
    #[track_caller]
    fn prove(&self, arguments: &str, status: i32) -> Outcome {
        let outcome = self.run(env!("CARGO_BIN_EXE_gfxpatch"), arguments);
        assert_eq!(outcome.status, status, "{arguments}: {}", outcome.stderr);
        outcome
    }
}

#[test]
fn the_status_tells_a_proof_from_a_failure_and_from_bad_input() {
    let sandbox = Sandbox::with(&[("old", EXAMPLE), ("new", &fixed()), ("text", b"hello")]);
    let outcome = sandbox.prove("verify old new", 0);
    assert_says(&outcome.stderr, "verified 1 of 1 object");
    assert_eq!(outcome.stdout, "");
    assert_says(&sandbox.prove("verify old old", 1).stderr, "from rule `");
    sandbox.prove("verify new old", 1);
    sandbox.prove("verify old new --rules clause", 1);
    assert_says(&sandbox.prove("verify old text", 2).stderr, "not an ELF file");
    assert_says(&sandbox.prove("verify old missing", 2).stderr, "missing");
    assert_says(&sandbox.prove("verify old .", 2).stderr, "two files or two folders");
    assert_says(&sandbox.prove("verify old new --rules nope", 2).stderr, "unknown rule");
}

#[test]
fn other_sets_are_worked_out_but_never_stand_in_for_the_default() {
    let sandbox = Sandbox::with(&[("old", EXAMPLE)]);
    sandbox.rewrite("old -o both --rules b0-to-a0,entry", 0);
    assert_says(&sandbox.prove("verify old both", 0).stderr, "(b0-to-a0, entry)");
    sandbox.rewrite("old -o one --rules entry", 0);
    assert_says(&sandbox.prove("verify old one", 1).stderr, "by `entry` alone");
    sandbox.prove("verify old one --rules ENTRY", 0);
}

#[test]
fn folders_are_paired_by_name() {
    let (new, refused) = (fixed(), refused());
    let sandbox = Sandbox::with(&[
        ("old/a", &refused),
        ("old/b/c", EXAMPLE),
        ("old/notes", b"hello"),
        ("new/b/c", &new),
        ("new/d", &new),
    ]);
    let outcome = sandbox.prove("verify old new", 1);
    assert_says(&outcome.stderr, "old/a: NEW has no such object");
    assert_says(&outcome.stderr, "new/d: OLD has no such object");
    assert_says(&outcome.stderr, "verified 1 of 3 objects");
}

#[test]
fn a_refused_site_passes_only_if_it_is_allowed() {
    let sandbox = Sandbox::with(&[("old", &refused())]);
    sandbox.rewrite("old -o new --allow ds2", 0);
    assert_says(&sandbox.prove("verify old new", 1).stderr, "it has no rewrite");
    assert_says(&sandbox.prove("verify old new --allow ds2", 0).stderr, "left at 0x");
}

#[test]
fn diff_shows_what_rewrite_shows_with_the_new_addresses() {
    let sandbox = Sandbox::with(&[("old", EXAMPLE)]);
    let shown = sandbox.rewrite("old -o new --show", 0).stdout;
    let diff = sandbox.prove("diff old new", 0).stdout;
    let code = |text: &str| {
        Vec::from_iter(text.lines().filter(|line| line.starts_with("    ")).map(String::from))
    };
    assert!(!code(&diff).is_empty());
    assert_eq!(code(&diff), code(&shown));
    assert_eq!(diff.lines().next(), shown.lines().next());
    assert!(diff.lines().any(|line| line.contains(" -> 0x") && line.ends_with("  ds2")), "{diff}");
    assert!(!diff.contains('\x1b'));
    assert_says(&sandbox.prove("diff old new --color always", 0).stdout, "\x1b[32m    + ds_");
}
