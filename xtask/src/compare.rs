//! `cargo xtask compare`: each feature through each interface, beside its baseline.

mod inputs;
mod programs;
mod table;
mod text;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use xtask_support::capture;
use xtask_support::corpus::MAIN_TARGET;

use inputs::Input;
use programs::Programs;
use table::Table;

#[derive(clap::Args)]
pub struct Options {
    /// Time only the inputs whose names contain this
    input: Option<String>,
    /// How often each command runs. One that takes a second runs a fifth as often
    #[arg(long, default_value = "15")]
    runs: NonZeroUsize,
    /// The folder, on a tmpfs, that holds the input and the output
    #[arg(long, default_value = "/dev/shm")]
    scratch: PathBuf,
}

const LLVM: &str = "LLVM's decode pass";
const COPY: &str = "`cp -r`";
const ONE_CORE: &str = "`gfxpatch rewrite -j 1`";

pub fn run(options: &Options) -> Result<()> {
    let programs = Programs::build()?;
    let mut inputs = inputs::all(&programs)?;
    inputs.retain(|input| options.input.as_ref().is_none_or(|word| input.name.contains(word)));
    ensure!(!inputs.is_empty(), "no input has such a name");
    for input in inputs {
        let scratch =
            tempfile::tempdir_in(&options.scratch).context("choose a tmpfs with --scratch")?;
        let input = input.copied_to(&scratch.path().join("input"))?;
        let (scratch, mut table) = (scratch.path(), Table::default());
        add_rewriting(&mut table, &programs, &input, scratch);
        add_reading(&mut table, &programs, &input, scratch)?;
        text::add(&mut table, &programs, &input, scratch)?;
        println!("\n{input}\n");
        table.print(options.runs.get())?;
    }
    Ok(())
}

fn add_rewriting<'a>(
    table: &mut Table<'a>,
    programs: &'a Programs,
    input: &'a Input,
    scratch: &'a Path,
) {
    let Input { objects, rules, target, .. } = input;
    table.add(LLVM, &[], || programs.baseline.decode(target, objects));
    table
        .add(COPY, &[], || time_writing(Command::new("cp").arg("-r").arg(input.folder()), scratch));
    table.add("Rust library", &[LLVM], move || {
        reported(Command::new(&programs.library).arg(rules).args(objects))
    });
    let rewrite = move |jobs: &str| {
        let mut command = programs.gfxpatch(&["rewrite", "--rules", rules, "-j", jobs]);
        time_writing(command.arg(input.folder()).arg("-o"), scratch)
    };
    table.add(ONE_CORE, &[LLVM, COPY], move || rewrite("1"));
    table.add("`gfxpatch rewrite -j 2`", &[ONE_CORE], move || rewrite("2"));
    if *target != MAIN_TARGET {
        return;
    }
    for (name, kind, library) in
        [("C library", "c", &programs.c), ("HSA tool", "hsa", &programs.hsa)]
    {
        table.add(name, &[LLVM], move || {
            reported(Command::new(&programs.host).arg(kind).arg(library).args(objects))
        });
    }
    table.add("`hotswap-rewrite`, once for each", &[LLVM], move || {
        let isa = format!("amdgcn-amd-amdhsa--{target}");
        let one = |object| {
            time_writing(
                Command::new(&programs.hotswap).arg(object).args([&isa, &isa, "--output"]),
                scratch,
            )
        };
        objects.iter().map(one).sum()
    });
}

fn add_reading<'a>(
    table: &mut Table<'a>,
    programs: &'a Programs,
    input: &'a Input,
    scratch: &Path,
) -> Result<()> {
    let (rules, old, new) = (input.rules, input.folder(), scratch.join("rewritten"));
    capture(programs.gfxpatch(&["rewrite", "--rules", rules]).arg(old).arg("-o").arg(&new))?;
    table.add("`gfxpatch verify -j 1`", &[LLVM], move || {
        time(programs.gfxpatch(&["verify", "--rules", rules, "-j", "1"]).args([old, &new]))
    });
    table.add("`gfxpatch check -j 1`", &[LLVM], move || {
        let start = Instant::now();
        let run =
            programs.gfxpatch(&["check", "-j", "1"]).arg(old).stdout(Stdio::null()).output()?;
        // Real code has findings, for which the status is 1.
        ensure!(matches!(run.status.code(), Some(0 | 1)), "check failed: {run:?}");
        Ok(start.elapsed())
    });
    table
        .add("`gfxpatch inspect`", &[LLVM], move || time(programs.gfxpatch(&["inspect"]).arg(old)));
    Ok(())
}

/// The time of a whole process.
fn time(command: &mut Command) -> Result<Duration> {
    let start = Instant::now();
    capture(command.stdout(Stdio::null()))?;
    Ok(start.elapsed())
}

/// The same for one that gets a new path as its last argument.
fn time_writing(command: &mut Command, scratch: &Path) -> Result<Duration> {
    let folder = tempfile::tempdir_in(scratch)?;
    time(command.arg(folder.path().join("output")))
}

/// The time that a process prints.
fn reported(command: &mut Command) -> Result<Duration> {
    Ok(Duration::from_secs_f64(String::from_utf8(capture(command)?.stdout)?.trim().parse()?))
}
