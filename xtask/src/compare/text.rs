//! `disasm` beside llvm-objdump, and `asm` beside llvm-mc.

use std::path::Path;

use anyhow::Result;
use xtask_support::capture;

use super::{Input, Programs, Table, time};

/// About how many instructions are assembled at most. They are spread over all the objects.
const SAMPLE: usize = 500_000;
const FEATURES: &str = "--mattr=+real-true16";
const OBJDUMP: &str = "`llvm-objdump -d`";
const MC: &str = "`llvm-mc`";

pub fn add<'a>(
    table: &mut Table<'a>,
    programs: &'a Programs,
    input: &'a Input,
    scratch: &Path,
) -> Result<()> {
    let Input { objects, target, .. } = input;
    table.add(OBJDUMP, &[], move || {
        time(programs.llvm("llvm-objdump").args(["-d", FEATURES]).args(objects))
    });
    table.add("`gfxpatch disasm`", &[OBJDUMP], move || {
        time(programs.gfxpatch(&["disasm"]).args(objects))
    });

    let listing =
        capture(programs.gfxpatch(&["disasm", "--no-labels", "--no-words"]).args(objects))?.stdout;
    let lines = listing.split_inclusive(|&byte| byte == b'\n');
    let lines = lines.filter(|line| line.starts_with(b"\t") && !line.starts_with(b"\t."));
    let step = (lines.clone().count() / SAMPLE).max(1);
    let (mut lines, source) = (lines.step_by(step).collect::<Vec<_>>(), scratch.join("sample.s"));
    std::fs::write(&source, lines.concat())?;
    let (ours, prefix) = (source.clone(), format!("{}:", source.display()));
    let mc = move || {
        let mut mc = programs.llvm("llvm-mc");
        mc.args(["--triple=amdgcn-amd-amdhsa", "--filetype=obj", "--mcpu", target, FEATURES])
            .arg(&source);
        mc
    };
    // Hand-written code has lines that llvm-mc refuses. Neither side gets those.
    let errors = String::from_utf8(mc().output()?.stderr)?;
    let refused = errors
        .lines()
        .filter_map(|error| error.strip_prefix(&prefix)?.split(':').next()?.parse().ok());
    refused.for_each(|number: usize| lines[number - 1] = b"");
    std::fs::write(&ours, lines.concat())?;
    table.add(MC, &[], move || time(&mut mc()));
    table.add("`gfxpatch asm`", &[MC], move || {
        time(programs.gfxpatch(&["asm", "--target", target]).arg(&ours))
    });
    Ok(())
}
