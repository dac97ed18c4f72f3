//! `cargo xtask hazards`: holds the checker and its cures to the whole corpus.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use xtask_support::corpus::{self, AITER, JAX_PJRT, MAIN_TARGET, TARGETS, objects_in};
use xtask_support::{capture, cargo, workspace};

/// The kinds of finding that compiled code may have. docs/checking.md shows why each is real.
const EXPLAINED: &str =
    "dual-forwarding,expert-mode,first-access,matrix-overlap-a0,replay,unchecked";

pub fn run() -> Result<()> {
    JAX_PJRT.objects()?;
    let gfxpatch = &xtask_support::release_gfxpatch()?;
    for target in TARGETS {
        let parts = corpus::root().join(target).read_dir()?.map(|entry| Ok(entry?.path()));
        let mut parts = parts.collect::<Result<Vec<_>>>()?;
        parts.sort();
        for part in &parts {
            println!("{}", part.strip_prefix(corpus::root())?.display());
            cure(gfxpatch, part, target)?;
        }
        println!("{target}: recall");
        let mut recall = cargo();
        recall.current_dir(workspace()).env("GFXPATCH_CORPUS", JAX_PJRT.folder(target));
        recall.args("test --package gfxpatch --test check -- --ignored --nocapture".split(' '));
        let output = String::from_utf8(capture(&mut recall)?.stdout)?;
        output.lines().filter(|line| line.contains(" kernels: ")).for_each(|it| println!("  {it}"));
    }
    Ok(())
}

fn cure(gfxpatch: &Path, input: &Path, target: &str) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let [once, twice, ported] = &["once", "twice", "ported"].map(|name| scratch.path().join(name));
    let command = |words: &str, paths: &[&Path]| {
        let mut command = Command::new(gfxpatch);
        command.args(words.split(' ')).args(paths);
        command
    };
    let findings = command("check", &[input]).output()?;
    println!("  {}", String::from_utf8_lossy(&findings.stderr).lines().next().unwrap_or_default());
    if !input.ends_with(AITER.name) {
        capture(&mut command(&format!("check --allow {EXPLAINED}"), &[input]))?;
    }

    capture(&mut command("rewrite --rules hazards -o", &[once, input]))?;
    capture(&mut command("check", &[once]))?;
    capture(&mut command("verify --rules hazards", &[input, once]))?;
    capture(&mut command("rewrite --rules hazards -o", &[twice, once]))?;
    let (once, twice) = (objects_in(once)?, objects_in(twice)?);
    ensure!(
        once.len() == twice.len() && once.len() == objects_in(input)?.len(),
        "objects are missing"
    );
    for (once, twice) in once.iter().zip(&twice) {
        let is_same = std::fs::read(once)? == std::fs::read(twice)?;
        ensure!(is_same, "a second run changes {}", once.display());
    }
    println!("  cured: clean, verified, and unchanged by a second run");

    if target == MAIN_TARGET {
        capture(&mut command("rewrite -o", &[ported, input]))?;
        capture(&mut command("verify --check", &[input, ported]))?;
        println!("  the default rules add no finding");
    }
    Ok(())
}
