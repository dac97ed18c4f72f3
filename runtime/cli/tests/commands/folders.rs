//! `gfxpatch rewrite` on folders and on several inputs.

use std::path::Path;

use crate::{EXAMPLE, Sandbox, assert_says, fixed, for_machine, refused};

#[test]
fn a_folder_is_mirrored_whole() {
    let sandbox = Sandbox::with(&[
        ("in/deep/er/kernel", EXAMPLE),
        ("in/.hidden", b""),
        ("in/run.sh", b"#!/bin/sh"),
        ("outside/a.co", &fixed()),
    ]);
    std::fs::create_dir(sandbox.path("in/empty")).unwrap();
    let links = [("dangling", "nowhere"), ("loop", "."), ("away", "../outside")];
    links.iter().for_each(|(name, text)| sandbox.link(&format!("in/{name}"), text));
    let modes = [("run.sh", 0o755), ("deep/er/kernel", 0o440), ("deep", 0o710)];
    modes.iter().for_each(|(name, mode)| sandbox.set_mode(&format!("in/{name}"), *mode));

    // The second run finds everything there already.
    for _ in 0..2 {
        assert_says(&sandbox.rewrite("in -o out", 0).stderr, "5 copied");
        assert_eq!(sandbox.names("out"), sandbox.names("in"));
        assert_eq!(sandbox.read("out/deep/er/kernel"), fixed());
        assert_eq!(sandbox.read("out/run.sh"), b"#!/bin/sh");
        for (name, text) in links {
            assert_eq!(sandbox.path("out").join(name).read_link().unwrap(), Path::new(text));
        }
        modes
            .iter()
            .for_each(|(name, mode)| assert_eq!(sandbox.mode(&format!("out/{name}")), *mode));
    }
    sandbox.rewrite("in --in-place", 0);
    assert_eq!(sandbox.read("in/deep/er/kernel"), fixed());
}

#[test]
fn bad_files_fail_the_run_and_the_rest_go_on_in_any_thread_count() {
    let sandbox = Sandbox::with(&[
        ("in/1-refused", &refused()),
        ("in/2-good", EXAMPLE),
        ("in/3-bundle", b"CCOB"),
        ("in/4-cut", &EXAMPLE[..700]),
        ("in/5-unknown", &for_machine(0xfe)),
        ("in/6-good", EXAMPLE),
    ]);
    let runs = [1, 4].map(|jobs| {
        let outcome = sandbox.rewrite(&format!("in -o out{jobs} -j {jobs} --show"), 2);
        assert_eq!(sandbox.names(&format!("out{jobs}")), ["2-good", "6-good"]);
        assert_eq!(sandbox.read(&format!("out{jobs}/6-good")), fixed());
        (outcome.stdout, outcome.stderr.split_once("\nspeed").unwrap().0.to_owned())
    });
    assert_eq!(runs[0], runs[1]);
    let blamed: Vec<_> =
        runs[0].1.lines().filter_map(|line| line.strip_prefix("error: in/")?.get(..1)).collect();
    assert_eq!(blamed, ["1", "1", "3", "4", "5"]);
    assert_says(&runs[0].1, "2 rewritten, 1 refused");
    assert_says(&runs[0].1, "3 failed");
}

#[test]
fn inputs_go_into_an_output_folder_under_their_names() {
    let sandbox = Sandbox::with(&[("a.co", EXAMPLE), ("more/b.co", EXAMPLE)]);
    sandbox.rewrite("a.co more/ -o both", 0);
    sandbox.rewrite("a.co -o new/", 0);
    sandbox.rewrite("more/b.co -o new", 0);
    for output in ["both/a.co", "both/more/b.co", "new/a.co", "new/b.co"] {
        assert_eq!(sandbox.read(output), fixed(), "{output}");
    }
}

#[test]
fn a_new_output_may_lie_inside_its_input() {
    let sandbox = Sandbox::with(&[("a.co", EXAMPLE)]);
    for _ in 0..3 {
        assert_says(&sandbox.rewrite(". -o out", 0).stderr, "1 rewritten");
        assert_eq!(sandbox.names("out"), [".gfxpatch-output", "a.co"]);
        assert_eq!(sandbox.read("out/a.co"), fixed());
    }
    let sandbox = Sandbox::with(&[("in/a.co", EXAMPLE), ("b.co", EXAMPLE)]);
    for _ in 0..3 {
        assert_says(&sandbox.rewrite("b.co in -o in/deep/out", 0).stderr, "2 rewritten");
        assert_eq!(sandbox.read("in/deep/out/in/a.co"), fixed());
    }
}

#[test]
fn no_link_leads_from_a_mirror_back_to_its_original() {
    let sandbox = Sandbox::with(&[("in/lib/a.co", EXAMPLE), ("in/bin/b", b""), ("other", b"")]);
    let absolute = |name| sandbox.path(name).display().to_string();
    sandbox.link("alias", "in");
    for (name, text) in [
        ("in/bin/absolute", absolute("in/lib/a.co")),
        ("in/bin/around", "../../in/lib/a.co".into()),
        ("in/bin/aliased", absolute("alias/lib/a.co")),
        ("in/bin/chain", "absolute".into()),
        ("in/top", absolute("in")),
        ("in/away", absolute("other")),
    ] {
        sandbox.link(name, &text);
    }
    sandbox.rewrite("in -o out", 0);
    for name in ["bin/absolute", "bin/around", "bin/aliased", "bin/chain", "top/lib/a.co"] {
        assert!(sandbox.read(&format!("out/{name}")) == fixed(), "{name}");
    }
    assert_eq!(sandbox.path("out/bin/chain").read_link().unwrap(), Path::new("absolute"));
    assert_eq!(sandbox.path("out/away").read_link().unwrap(), sandbox.path("other"));
}

#[test]
fn no_output_replaces_an_input_or_another_output() {
    let sandbox =
        Sandbox::with(&[("in/a.co", EXAMPLE), ("in/in/a.co", b"precious"), ("trap/b", b"")]);
    sandbox.link("trap/in", "../in");
    for (arguments, cause) in [
        ("in -o in", "both input and output"),
        ("in -o in/in", "would replace the input"),
        ("in -o .", "would replace the input"),
        ("in -o trap", "exists and is not one"),
        ("in -o trap/b", "exists and is not one"),
        ("in/a.co in/in/a.co -o out", "would both be written"),
    ] {
        assert_says(&sandbox.rewrite(arguments, 2).stderr, cause);
        assert_eq!(sandbox.names(""), ["in", "trap"]);
        assert_eq!(sandbox.names("trap"), ["b", "in"]);
        assert_eq!(sandbox.read("in/a.co"), EXAMPLE);
        assert_eq!(sandbox.read("in/in/a.co"), b"precious");
    }
}
