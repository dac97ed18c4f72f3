//! `gfxpatch rewrite` on named files.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use gfxpatch::Target;
use gfxpatch_testkit::Builder;

use crate::{EXAMPLE, Sandbox, UNFIXABLE, assert_says, fixed, for_machine, refused};

#[test]
fn writes_what_the_library_gives_and_sums_it_up() {
    let sandbox = Sandbox::with(&[("a.co", EXAMPLE)]);
    let outcome = sandbox.rewrite("a.co -o b.co", 0);
    assert_eq!((sandbox.read("a.co"), sandbox.read("b.co")), (EXAMPLE.to_vec(), fixed()));
    assert_eq!(outcome.stdout, "");
    for part in ["1 rewritten", "1 clause, 1 ds2, 1 setreg, 1 tensor", "trampolines  0", "MB/s"] {
        assert_says(&outcome.stderr, part);
    }
    assert_says(&sandbox.rewrite("b.co -o c.co", 0).stderr, "1 unchanged");
    assert_eq!(sandbox.read("c.co"), fixed());
}

#[test]
fn shows_each_patch_in_a_dry_run() {
    let sandbox = Sandbox::with(&[("a.co", EXAMPLE)]);
    let shown = sandbox.rewrite("a.co --dry-run --show --rules ds2,clause", 0).stdout;
    let expected = "\
a.co: sum_columns
  0x1508  clause
    - s_clause 0x2
    + s_nop 0
  0x1548  ds2
    - ds_load_2addr_b32 v[2:3], v1 offset1:32
    + ds_load_b32 v2, v1
    + ds_load_b32 v3, v1 offset:128
    + s_wait_dscnt 0x0
";
    assert_eq!(shown.to_lowercase(), expected);
    assert_eq!((sandbox.names(""), sandbox.read("a.co")), (vec!["a.co".into()], EXAMPLE.to_vec()));
}

#[test]
fn a_bad_file_gives_one_line_and_no_output() {
    let cases: [(&[u8], &str); 5] = [
        (&EXAMPLE[..1000], "truncated"),
        (b"hello", "not an AMD GPU code object"),
        (b"", "empty"),
        (&for_machine(0xfe), "unknown GPU"),
        (b"__CLANG_OFFLOAD_BUNDLE__", "offload bundle"),
    ];
    for (bytes, cause) in cases {
        let sandbox = Sandbox::with(&[("a.co", bytes)]);
        for (input, cause) in [("a.co", cause), ("absent.co", "No such file")] {
            let outcome = sandbox.rewrite(&format!("{input} -o b.co"), 2);
            assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
            assert_says(&outcome.stderr, &format!("error: {input}: "));
            assert_says(&outcome.stderr, cause);
            assert_eq!(sandbox.names(""), ["a.co"]);
        }
    }
}

#[test]
fn every_refused_site_is_named_and_can_be_allowed() {
    let sandbox = Sandbox::with(&[("a.co", &refused())]);
    let site = format!("in stuck: `{UNFIXABLE}`");
    let messages = sandbox.rewrite("a.co -o b.co", 1).stderr;
    assert_eq!(messages.matches(&site).count(), 2, "{messages}");
    assert_eq!(sandbox.names(""), ["a.co"]);

    let messages = sandbox.rewrite("a.co -o b.co --allow ds2", 0).stderr;
    assert_eq!(messages.matches(&site).count(), 2, "{messages}");
    assert_says(&messages, "2 left unfixed");
    assert_eq!(sandbox.read("b.co"), refused());
}

#[test]
fn other_targets_pass_through() {
    let has_default = |target: &&Target| target.rule_sets().iter().any(|set| set.is_default);
    let target = Target::all().find(|target| !has_default(target)).unwrap();
    let object = for_machine(target.machine());
    let sandbox = Sandbox::with(&[("a.co", &object)]);
    let messages = sandbox.rewrite("a.co -o b.co", 0).stderr;
    assert_says(&messages, "1 passed through");
    assert_says(&messages, &format!("1 for {}", target.name()));
    target.rule_sets().iter().for_each(|set| assert_says(&messages, set.name));
    assert_eq!(sandbox.read("b.co"), object);
}

#[test]
fn wrong_usage_writes_nothing() {
    let sandbox = Sandbox::with(&[("a.co", EXAMPLE)]);
    sandbox.link("same.co", "a.co");
    for (arguments, cause) in [
        ("a.co", "--in-place"),
        ("a.co -o b.co --in-place", "cannot be used"),
        ("a.co -o b.co -j 0", "invalid value"),
        ("a.co -o b.co --rules ds3", "unknown rule"),
        ("a.co -o ./a.co", "both input and output"),
        ("a.co -o same.co", "both input and output"),
        ("a.co -o .", "both input and output"),
        ("a.co -o absent/b.co", "cannot write"),
    ] {
        assert_says(&sandbox.rewrite(arguments, 2).stderr, cause);
        assert_eq!(sandbox.names(""), ["a.co", "same.co"]);
        assert_eq!(sandbox.read("a.co"), EXAMPLE);
    }
}

#[test]
fn in_place_spares_hard_links_and_unchanged_files() {
    let sandbox = Sandbox::with(&[("a.co", EXAMPLE)]);
    fs::hard_link(sandbox.path("a.co"), sandbox.path("cached.co")).unwrap();
    sandbox.link("link.co", "a.co");
    sandbox.set_mode("a.co", 0o751);
    assert_says(&sandbox.rewrite("link.co a.co --in-place", 0).stderr, "1 rewritten\n");
    assert_eq!((sandbox.read("a.co"), sandbox.read("cached.co")), (fixed(), EXAMPLE.to_vec()));
    assert!(sandbox.path("link.co").is_symlink());
    assert_eq!(sandbox.mode("a.co"), 0o751);

    let inode = || sandbox.path("a.co").metadata().unwrap().ino();
    let before = inode();
    sandbox.rewrite("a.co --in-place", 0);
    assert_eq!(inode(), before);
}

#[test]
fn names_cannot_reach_the_terminal() {
    let clause = "s_clause 1\ns_nop 0\ns_nop 0\ns_endpgm";
    let object = Builder::named("gfx1250").kernel("red\x1b[31m", clause).build().bytes;
    let sandbox = Sandbox::with(&[("in/\x1b[2J.co", &object), ("in/\u{9b}\n.co", &object[..99])]);
    let outcome = sandbox.rewrite("in --dry-run --show", 2);
    assert_says(&outcome.stdout, r"in/\u{1b}[2J.co: red\u{1b}[31m");
    assert_says(&outcome.stderr, r"in/\u{9b}\n.co: truncated");
}

#[test]
fn a_closed_pipe_does_not_stop_it() {
    let sandbox = Sandbox::with(&[("a.co", EXAMPLE)]);
    let (_, writer) = std::io::pipe().unwrap();
    let mut command =
        sandbox.command(env!("CARGO_BIN_EXE_gfxpatch"), "rewrite a.co -o b.co --show");
    let status = command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
    assert_eq!((status.code(), sandbox.read("b.co")), (Some(0), fixed()));
}

#[test]
fn reads_from_a_pipe_and_writes_to_one() {
    let sandbox = Sandbox::with(&[]);
    let mut command =
        sandbox.command(env!("CARGO_BIN_EXE_gfxpatch"), "rewrite /dev/fd/0 -o /dev/fd/1");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(EXAMPLE).unwrap();
    assert_eq!(child.wait_with_output().unwrap().stdout, fixed());
}

#[test]
fn generic_code_is_fixed_like_that_of_a_gpu_on_which_it_loads() {
    const FLAGS: usize = 48;
    let machine = gfxpatch::Target::named("gfx12-5-generic").unwrap().machine();
    let mut expected = fixed();
    expected[FLAGS] = machine;
    let sandbox = Sandbox::with(&[("old", &for_machine(machine))]);
    sandbox.rewrite("old -o new", 0);
    assert!(sandbox.read("new") == expected);
    assert_eq!(sandbox.run(env!("CARGO_BIN_EXE_gfxpatch"), "verify old new --check").status, 0);

    let name = "amdgcn-amd-amdhsa--gfx12-5-generic";
    sandbox.run(env!("CARGO_BIN_EXE_hotswap-rewrite"), &format!("old {name} {name} --output hot"));
    assert!(sandbox.read("hot") == expected);
}
