//! A run that is killed, or that runs out of space, damages nothing.

use std::fs;
use std::process::Stdio;
use std::time::Instant;

use gfxpatch_testkit::Random;
use gfxpatch_testkit::formats::bundle;

use crate::containers::growing;
use crate::{Sandbox, assert_says};

const FILES: usize = 12;

/// A folder of bundles that take a while to write, and a bundle's bytes before and after.
fn install() -> (Sandbox, [Vec<u8>; 2]) {
    let filler = vec![7; 1 << 19];
    let states = growing().map(|object| bundle(&[("gfx1250", &object), ("filler", &filler)]));
    let sandbox = Sandbox::with(&[("in/notes", b"text")]);
    (sandbox, states)
}

fn reset(sandbox: &Sandbox, old: &[u8]) {
    (0..FILES).for_each(|index| fs::write(sandbox.path(&format!("in/{index}")), old).unwrap());
}

/// How many files are new. The others must be old.
fn count_new(sandbox: &Sandbox, [old, new]: &[Vec<u8>; 2]) -> usize {
    let files = (0..FILES).map(|index| sandbox.read(&format!("in/{index}")));
    files.inspect(|file| assert!(file == old || file == new)).filter(|file| file == new).count()
}

fn finish(sandbox: &Sandbox, states: &[Vec<u8>; 2]) {
    sandbox.rewrite("in --in-place", 0);
    assert_eq!(count_new(sandbox, states), FILES);
    assert_eq!(sandbox.names("in").len(), FILES + 1);
}

#[test]
fn a_kill_leaves_each_file_old_or_new_and_the_next_run_finishes() {
    let (sandbox, states) = install();
    reset(&sandbox, &states[0]);
    let start = Instant::now();
    sandbox.rewrite("in --in-place", 0);
    let (duration, mut random, mut caught_midway) = (start.elapsed(), Random::new(7), 0);
    for _ in 0..300 {
        reset(&sandbox, &states[0]);
        let mut command = sandbox.command(env!("CARGO_BIN_EXE_gfxpatch"), "rewrite in --in-place");
        let mut child = command.stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(duration * random.below(100) / 100);
        child.kill().unwrap();
        child.wait().unwrap();
        caught_midway += usize::from((1..FILES).contains(&count_new(&sandbox, &states)));
        finish(&sandbox, &states);
        if caught_midway == 8 {
            return;
        }
    }
    panic!("only {caught_midway} kills came in the middle of a run");
}

/// A limit on the size of files fails a write halfway, as a full disk does, and needs no privilege.
#[test]
fn a_write_that_fails_halfway_leaves_the_old_file() {
    let (sandbox, states) = install();
    reset(&sandbox, &states[0]);
    let script = "trap '' XFSZ; ulimit -f 100; exec \"$0\" rewrite in --in-place";
    let mut command = sandbox.command("sh", "-c");
    let output = command.args([script, env!("CARGO_BIN_EXE_gfxpatch")]).output().unwrap();
    assert_says(&String::from_utf8_lossy(&output.stderr), "in/11: cannot replace it");
    assert_eq!((output.status.code(), count_new(&sandbox, &states)), (Some(2), 0));
    assert_eq!(sandbox.names("in").len(), FILES + 1);
    fs::write(sandbox.path("in/.gfxpatch-a1b2c3.partial"), &states[1][..5000]).unwrap();
    finish(&sandbox, &states);
}

#[cfg(unix)]
#[test]
fn a_temporary_that_another_run_is_writing_is_kept() {
    let sandbox = Sandbox::with(&[("in/a", crate::EXAMPLE), ("in/.gfxpatch-a1b2c3.partial", b"")]);
    let folder = fs::File::open(sandbox.path("in")).unwrap();
    folder.lock_shared().unwrap();
    sandbox.rewrite("in/a -o in/b", 0);
    assert_eq!(sandbox.names("in").len(), 3);
    folder.unlock().unwrap();
    sandbox.rewrite("in/a -o in/b", 0);
    assert_eq!(sandbox.names("in").len(), 2);
}

#[test]
fn a_file_that_only_resembles_a_temporary_is_kept() {
    let sandbox =
        Sandbox::with(&[("in/a", crate::EXAMPLE), ("in/.gfxpatch-my-notes.partial", b"mine")]);
    sandbox.rewrite("in --in-place", 0);
    assert_eq!(sandbox.read("in/.gfxpatch-my-notes.partial"), b"mine");
}

#[cfg(unix)]
#[test]
fn in_place_keeps_extended_attributes() {
    let sandbox = Sandbox::with(&[("a", crate::EXAMPLE)]);
    xattr::set(sandbox.path("a"), "user.origin", b"wheel")
        .expect("TMPDIR must allow extended attributes");
    sandbox.rewrite("a --in-place", 0);
    assert!(sandbox.read("a") != crate::EXAMPLE);
    assert_eq!(xattr::get(sandbox.path("a"), "user.origin").unwrap().unwrap(), b"wheel");
}
