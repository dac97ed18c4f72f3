//! Links that lead out of a folder.

use std::path::Path;

use serde_json::Value;

use crate::{EXAMPLE, Outcome, Sandbox, assert_says, fixed, refused};

/// The folder `env` with these links, beside a `store` that needs fixing and a `clean` that does not.
/// `/` stands for the sandbox.
fn linked(links: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::with(&[
        ("env/own.co", EXAMPLE),
        ("env/sub/notes", b"text"),
        ("store/lib.so", EXAMPLE),
        ("store/deep/lib.so", EXAMPLE),
        ("store/readme", b"text"),
        ("clean/lib.so", &fixed()),
        ("clean/readme", b"text"),
    ]);
    for (name, text) in links {
        let absolute = text.strip_prefix('/').map(|it| sandbox.path(it).display().to_string());
        sandbox.link(name, absolute.as_deref().unwrap_or(text));
    }
    sandbox
}

fn run(sandbox: &Sandbox, arguments: &str) -> Outcome {
    sandbox.run(env!("CARGO_BIN_EXE_gfxpatch"), arguments)
}

fn assert_store_is_untouched(sandbox: &Sandbox) {
    assert!(["store/lib.so", "store/deep/lib.so"].iter().all(|it| sandbox.read(it) == EXAMPLE));
}

/// Links, and the path in `env` at which the first of them shows unfixed code.
const OUTWARD: [(&[(&str, &str)], &str); 9] = [
    (&[("env/a", "../store/lib.so")], "a"),
    (&[("env/sub/a", "/store/lib.so")], "sub/a"),
    (&[("env/a", "../store")], "a/deep/lib.so"),
    (&[("env/a", "/store/")], "a/lib.so"),
    (&[("env/a", "sub/b"), ("env/sub/b", "../../store/lib.so")], "a"),
    (&[("env/a", "../hop"), ("hop", "store/lib.so")], "a"),
    (&[("env/a", "b/../lib.so"), ("env/b", "../store/deep")], "a"),
    (&[("env/a", "../clean"), ("clean/on", "../store"), ("store/back", "../clean")], "a/on/lib.so"),
    (&[("env/a", "..")], "a/store/lib.so"),
];

#[test]
fn a_link_to_code_that_needs_fixing_fails_the_run_and_is_named() {
    for (links, _) in OUTWARD {
        let (sandbox, link) = (linked(links), links[0].0);
        for mode in ["--dry-run", "-o out", "--in-place"] {
            let messages = sandbox.rewrite(&format!("env {mode} --report report"), 1).stderr;
            assert_says(&messages, &format!("error: {link}: this link leads out"));
            assert_says(&messages, "--follow-links");
            let report: Value = serde_json::from_slice(&sandbox.read("report")).unwrap();
            let entry = report["objects"].as_array().unwrap().iter().find(|it| it["path"] == link);
            assert!(entry.unwrap()["leads_to"].as_str().unwrap().ends_with("lib.so"));
        }
        assert!(sandbox.path(link).is_symlink());
        assert!(!sandbox.path(&link.replace("env", "out")).is_symlink());
        assert!(sandbox.read("env/own.co") == fixed() && sandbox.read("out/own.co") == fixed());
        assert_store_is_untouched(&sandbox);
    }
}

#[test]
fn a_followed_link_gives_way_to_a_fixed_copy() {
    for (links, path) in OUTWARD {
        for (mode, folder) in [("-o out", "out"), ("--in-place", "env")] {
            let sandbox = linked(links);
            let names = sandbox.names("env");
            sandbox.rewrite("env --follow-links --dry-run", 0);
            assert!(sandbox.read(&format!("env/{path}")) == EXAMPLE);
            for _ in 0..2 {
                sandbox.rewrite(&format!("env --follow-links {mode}"), 0);
                assert!(sandbox.read(&format!("{folder}/{path}")) == fixed(), "{links:?} {mode}");
                assert_eq!(sandbox.names(folder), names);
            }
            assert_store_is_untouched(&sandbox);
            assert!(
                !sandbox.rewrite(&format!("{folder} --dry-run"), 0).stderr.contains("would change")
            );
        }
    }
}

#[test]
fn a_copy_keeps_other_files_modes_and_chains() {
    let sandbox = linked(&[
        ("env/dir", "../store"),
        ("env/lib.so", "lib.so.1"),
        ("env/lib.so.1", "../store/lib.so"),
        ("store/alias", "/store/deep/lib.so"),
        ("store/home", "/env/own.co"),
    ]);
    sandbox.set_mode("store/lib.so", 0o555);
    sandbox.set_mode("store/deep", 0o750);
    // Links that lie at the destination must not be written through.
    std::fs::create_dir(sandbox.path("old")).unwrap();
    sandbox.link("old/dir", "../store");
    sandbox.link("old/lib.so.1", "../store/lib.so");
    for (mode, folder) in [("-o out", "out"), ("-o old", "old"), ("--in-place", "env")] {
        sandbox.rewrite(&format!("env --follow-links {mode}"), 0);
        let text = |name| sandbox.path(folder).join(name).read_link().unwrap();
        assert_eq!(text("lib.so"), Path::new("lib.so.1"));
        assert_eq!(text("dir/alias"), Path::new("deep/lib.so"));
        assert_eq!(text("dir/home"), Path::new("../own.co"));
        assert_eq!(sandbox.read(&format!("{folder}/dir/readme")), b"text");
        assert_eq!(sandbox.mode(&format!("{folder}/lib.so.1")), 0o555);
        assert_eq!(sandbox.mode(&format!("{folder}/dir/deep")), 0o750);
        assert_store_is_untouched(&sandbox);
    }
}

#[test]
fn other_links_are_no_failure_and_stay() {
    let links = [
        ("env/file", "../clean/lib.so"),
        ("env/folder", "../clean"),
        ("env/text", "../store/readme"),
        ("env/dangling", "../nowhere"),
        ("env/below-a-file", "../store/readme/x"),
        ("env/self", "self"),
        ("env/ping", "../pong"),
        ("pong", "env/ping"),
        ("env/here", "."),
        ("clean/again", "."),
    ];
    let sandbox = linked(&links);
    for mode in ["--dry-run", "-o out", "--in-place"] {
        sandbox.rewrite(&format!("env {mode}"), 0);
        sandbox.rewrite(&format!("env {mode} --follow-links"), 0);
    }
    for (name, text) in links {
        for name in [name, &name.replace("env", "out")] {
            assert_eq!(sandbox.path(name).read_link().unwrap(), Path::new(text));
        }
    }
    assert_eq!(run(&sandbox, "verify env out").status, 0);
    // What needs fixing depends on the rules.
    linked(&[("env/a", "../store")]).rewrite("env --dry-run --rules sethalt", 0);
}

#[test]
fn a_link_to_another_input_follows_that_input() {
    let sandbox = linked(&[("env/a", "/store/lib.so")]);
    sandbox.rewrite("env store -o out", 0);
    assert_eq!(sandbox.path("out/env/a").read_link().unwrap(), Path::new("../store/lib.so"));
    sandbox.rewrite("env store/lib.so --in-place", 0);
    assert!(sandbox.path("env/a").is_symlink() && sandbox.read("env/a") == fixed());
}

#[test]
fn a_way_back_into_the_input_counts_only_from_a_mirror() {
    let sandbox = linked(&[("env/a", "../clean"), ("clean/back", "../env/own.co")]);
    sandbox.rewrite("env -o out", 1);
    sandbox.rewrite("env -o out --follow-links", 0);
    assert!(sandbox.read("out/a/back") == fixed());
    sandbox.rewrite("env --in-place", 0);
}

#[test]
fn a_link_stays_if_its_copy_cannot_be_fixed() {
    let sandbox = linked(&[("env/file", "../store/bad"), ("env/folder", "../store")]);
    for (content, status) in [(&*refused(), 1), (&EXAMPLE[..700], 2)] {
        std::fs::write(sandbox.path("store/bad"), content).unwrap();
        for mode in ["--in-place", "--in-place --follow-links"] {
            assert_says(&sandbox.rewrite(&format!("env {mode}"), status).stderr, "error: env/file");
            assert_eq!(sandbox.names("env"), ["file", "folder", "own.co", "sub"]);
            assert!(
                sandbox.path("env/file").is_symlink() && sandbox.path("env/folder").is_symlink()
            );
        }
    }
}

#[test]
fn nothing_is_written_where_a_link_leads() {
    let sandbox = linked(&[("env/lib.so", "../store/lib.so"), ("env/readme", "../store/readme")]);
    assert_says(&sandbox.rewrite("env -o store --follow-links", 2).stderr, "would replace");
    sandbox.rewrite("env/lib.so --in-place --follow-links", 0);
    assert!(!sandbox.path("env/lib.so").is_symlink() && sandbox.read("env/lib.so") == fixed());
    assert_says(&sandbox.rewrite("env -o store", 2).stderr, "would replace");
    assert_store_is_untouched(&sandbox);
    assert_eq!(sandbox.read("store/readme"), b"text");
}

#[test]
fn an_unfinished_copy_is_cleared_away() {
    let sandbox = Sandbox::with(&[("env/a", EXAMPLE), ("env/.gfxpatch-a1b2c3.partial/b", b"CCOB")]);
    assert_eq!(run(&sandbox, "inspect env").status, 0);
    sandbox.rewrite("env --in-place", 0);
    assert_eq!(sandbox.names("env"), ["a"]);
}

#[test]
fn the_reading_commands_see_what_lies_behind_a_link() {
    let sandbox = linked(&[
        ("env/a", "../store/lib.so"),
        ("env/alias", "a"),
        ("env/b", "/store/deep"),
        ("env/inside", "own.co"),
        ("store/deep/loop", "."),
    ]);
    let files = ["env/a", "env/b/lib.so", "env/own.co"];
    for command in ["inspect env", "extract env -o objects"] {
        let text = run(&sandbox, command).stdout;
        assert_eq!(
            Vec::from_iter(text.split_whitespace().filter(|it| it.starts_with("env/"))),
            files
        );
    }
    for command in ["inspect env --json", "disasm env"] {
        let text = run(&sandbox, command).stdout;
        files.iter().for_each(|file| assert_says(&text, file));
    }
    assert_says(&run(&sandbox, "check env").stderr, "3 objects");

    sandbox.rewrite("env -o whole --follow-links", 0);
    let outcome = run(&sandbox, "verify env whole");
    assert_says(&outcome.stderr, "3 of 3");
    assert_eq!(outcome.status, 0);
    sandbox.rewrite("env -o partial", 1);
    sandbox.link("partial/a", "../store/lib.so");
    let outcome = run(&sandbox, "verify env partial");
    assert_says(&outcome.stderr, "error: partial/a");
    assert_eq!(outcome.status, 1);
}
