//! `disasm` beside llvm-objdump, and `asm` beside llvm-mc. Each runs on one core.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::Result;
use xtask_support::corpus::MAIN_TARGET;
use xtask_support::llvm::Llvm;

/// Each side shows its best of so many runs.
const RUNS: usize = 3;
/// About how many instructions are assembled. They are spread over all the objects.
const SAMPLE: usize = 500_000;
const FEATURES: &str = "--mattr=+real-true16";

pub fn run(gfxpatch: &Path, objects: &[PathBuf], scratch: &Path) -> Result<()> {
    let tools = Llvm::find()?.tools()?;
    let disasm = || {
        let mut command = Command::new(gfxpatch);
        command.arg("disasm").args(objects);
        command
    };
    println!("\n{:<26}{:>10}{:>10}{:>18}", "", "best s", "LLVM's", "speed over LLVM");
    let mut objdump = Command::new(tools.join("llvm-objdump"));
    row("disasm, llvm-objdump", &mut disasm(), objdump.args(["-d", FEATURES]).args(objects))?;

    let listing = xtask_support::capture(disasm().args(["--no-labels", "--no-words"]))?.stdout;
    let lines = listing.split_inclusive(|&byte| byte == b'\n');
    let lines = lines.filter(|line| line.starts_with(b"\t") && !line.starts_with(b"\t."));
    let step = (lines.clone().count() / SAMPLE).max(1);
    let source = scratch.join("sample.s");
    std::fs::write(&source, lines.step_by(step).collect::<Vec<_>>().concat())?;
    let (mut asm, mut mc) = (Command::new(gfxpatch), Command::new(tools.join("llvm-mc")));
    asm.args(["asm", "--target", MAIN_TARGET]).arg(&source);
    mc.args(["--triple=amdgcn-amd-amdhsa", "--filetype=obj", "--mcpu", MAIN_TARGET, FEATURES]);
    row("asm, llvm-mc", &mut asm, mc.arg(&source))
}

fn row(name: &str, ours: &mut Command, theirs: &mut Command) -> Result<()> {
    let mut best = [f64::MAX; 2];
    for _ in 0..RUNS {
        for (best, command) in best.iter_mut().zip([&mut *ours, &mut *theirs]) {
            let start = Instant::now();
            xtask_support::run(command.stdout(Stdio::null()))?;
            *best = best.min(start.elapsed().as_secs_f64());
        }
    }
    let [ours, theirs] = best;
    println!("{name:<26}{ours:>10.3}{theirs:>10.3}{:>17.1}x", theirs / ours);
    Ok(())
}
