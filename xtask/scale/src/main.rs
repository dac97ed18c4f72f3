//! `cargo xtask scale`: rewrites and proves very large objects, and holds the cost to its limits.

use std::io::Read;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use gfxpatch_testkit::{SHAPES, Shape};
use wait4::Wait4;

/// How much more time ten times the input may take.
const MOST_GROWTH: f64 = 12.0;
/// The shape with limits of its own: seconds, and peak memory over the file's size.
const LIBRARY: (&str, f64, f64) = ("library", 3.0, 2.5);

/// Rewrites and proves each shape of object at its full size, and at a tenth of that.
#[derive(Parser)]
#[command(bin_name = "cargo xtask scale")]
struct Options {
    /// Run only these shapes
    #[arg(value_parser = PossibleValuesParser::new(SHAPES.map(|shape| shape.name)))]
    shapes: Vec<String>,
    /// How often each rewrite runs. The best counts
    #[arg(long, default_value = "5")]
    runs: NonZeroUsize,
    /// Make everything this many times smaller, for a quick look
    #[arg(long, default_value = "1", value_name = "TIMES")]
    shrink: NonZeroUsize,
    /// The folder, on a tmpfs with 2 GB free, that holds the input and the output
    #[arg(long, default_value = "/dev/shm")]
    scratch: PathBuf,
    /// Only write the object of the first shape to this file
    #[arg(long, value_name = "FILE", requires = "shapes")]
    write: Option<PathBuf>,
}

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    /// Resident bytes, with the mapped input.
    peak: f64,
}

impl Cost {
    fn of(command: &mut Command) -> Result<Self> {
        let start = Instant::now();
        let mut child = command.stderr(Stdio::piped()).spawn()?;
        let mut messages = String::new();
        child.stderr.take().context("no stderr")?.read_to_string(&mut messages)?;
        let used = child.wait4()?;
        let seconds = start.elapsed().as_secs_f64();
        let first_lines = Vec::from_iter(messages.lines().take(5)).join("\n");
        ensure!(used.status.success(), "{command:?} failed ({})\n{first_lines}", used.status);
        let cpu_seconds = (used.rusage.utime + used.rusage.stime).as_secs_f64();
        Ok(Self { seconds, cpu_seconds, peak: used.rusage.maxrss as f64 })
    }

    fn best(self, other: Self) -> Self {
        Self {
            seconds: self.seconds.min(other.seconds),
            cpu_seconds: self.cpu_seconds.min(other.cpu_seconds),
            peak: self.peak.max(other.peak),
        }
    }
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let is_chosen = |name| options.shapes.is_empty() || options.shapes.iter().any(|it| it == name);
    let mut shapes = SHAPES.iter().filter(|shape| is_chosen(shape.name));
    if let Some(file) = &options.write {
        let shape = shapes.next().context("no such shape")?;
        let size = shape.full_size.div_ceil(options.shrink.get());
        return Ok(std::fs::write(file, (shape.build)(size).build().bytes)?);
    }
    let gfxpatch = xtask_support::release_gfxpatch()?;
    println!(
        "{:<16}{:>22}{:>9}{:>11}{:>9}{:>13}{:>14}",
        "", "size", "MB", "rewrite s", "CPU s", "memory/file", "verify CPU s"
    );
    let mut misses = Vec::new();
    for shape in shapes {
        let shrink = options.shrink.get();
        let (_, small) = measure(options, &gfxpatch, shape, shrink * 10)?;
        let (bytes, large) = measure(options, &gfxpatch, shape, shrink)?;
        let growth = large.cpu_seconds / small.cpu_seconds;
        println!("{:<16}ten times the input takes {growth:.1} times the CPU time\n", "");
        let mut limits = vec![("growth of the time", growth, MOST_GROWTH)];
        if let (name, seconds, memory) = LIBRARY
            && name == shape.name
            && shrink == 1
        {
            ensure!(bytes >= shape.full_size as f64, "the library has only {bytes} bytes");
            limits.push(("time", large.seconds, seconds));
            limits.push(("memory over the file's size", large.peak / bytes, memory));
        }
        misses.extend(limits.iter().filter(|limit| limit.1 > limit.2).map(
            |(what, found, most)| format!("{}: the {what} is {found:.2}, above {most}", shape.name),
        ));
    }
    ensure!(misses.is_empty(), misses.join("\n"));
    Ok(())
}

/// Prints one row, and gives the size of the file and the cost of its rewrite.
fn measure(
    options: &Options,
    gfxpatch: &Path,
    shape: &Shape,
    shrink: usize,
) -> Result<(f64, Cost)> {
    let scratch =
        tempfile::tempdir_in(&options.scratch).context("choose a tmpfs with --scratch")?;
    let (old, new) = (scratch.path().join("old.co"), scratch.path().join("new.co"));
    // A child's peak memory counts its parent's, so this process must stay small.
    let mut writer = Command::new(std::env::current_exe()?);
    xtask_support::run(
        writer.args([shape.name, "--shrink", &shrink.to_string(), "--write"]).arg(&old),
    )?;
    let rewrite = || {
        // Freeing an earlier output is no part of the work.
        let _ = std::fs::remove_file(&new);
        Cost::of(Command::new(gfxpatch).arg("rewrite").arg(&old).arg("-o").arg(&new))
    };
    let mut cost = rewrite()?;
    for _ in 1..options.runs.get() {
        cost = cost.best(rewrite()?);
    }
    let proof = Cost::of(Command::new(gfxpatch).arg("verify").arg(&old).arg(&new))?;
    let bytes = old.metadata()?.len() as f64;
    println!(
        "{:<16}{:>22}{:>9.1}{:>11.3}{:>9.3}{:>13.2}{:>14.3}",
        shape.name,
        format!("{} {}", shape.full_size.div_ceil(shrink), shape.unit),
        bytes / 1e6,
        cost.seconds,
        cost.cpu_seconds,
        cost.peak / bytes,
        proof.cpu_seconds
    );
    Ok((bytes, cost))
}
