//! `cargo xtask compare`.

mod text;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use xtask_support::baseline::Baseline;
use xtask_support::corpus::{JAX_PJRT, MAIN_TARGET};

#[derive(clap::Args)]
pub struct Options {
    /// How often each command runs. LLVM's pass runs a fifth as often
    #[arg(long, default_value = "15")]
    runs: NonZeroUsize,
    /// The folder, on a tmpfs, that holds the input and the output
    #[arg(long, default_value = "/dev/shm")]
    scratch: PathBuf,
}

struct Row<'a> {
    name: String,
    runs: usize,
    measure: Box<dyn Fn() -> Result<Duration> + 'a>,
}

pub fn run(options: &Options) -> Result<()> {
    let objects = JAX_PJRT.objects()?;
    let baseline = Baseline::build()?;
    let gfxpatch = xtask_support::release_gfxpatch()?;

    let scratch =
        tempfile::tempdir_in(&options.scratch).context("choose a tmpfs with --scratch")?;
    let (input, output) = (&scratch.path().join("input"), &scratch.path().join("output"));
    xtask_support::run(Command::new("cp").arg("-r").arg(JAX_PJRT.folder(MAIN_TARGET)).arg(input))?;
    let runs = options.runs.get();
    let rewrite = |jobs: usize| {
        let gfxpatch = &gfxpatch;
        let measure = move || {
            let mut command = Command::new(gfxpatch);
            time_writing(
                command.args(["rewrite", "-j", &jobs.to_string()]).arg(input).arg("-o"),
                output,
            )
        };
        Row { name: format!("gfxpatch rewrite -j {jobs}"), runs, measure: Box::new(measure) }
    };
    let fixed = &scratch.path().join("fixed");
    xtask_support::capture(Command::new(&gfxpatch).arg("rewrite").arg(input).arg("-o").arg(fixed))?;
    let verify = |jobs: usize| {
        let gfxpatch = &gfxpatch;
        let measure = move || {
            time(
                Command::new(gfxpatch)
                    .args(["verify", "-j", &jobs.to_string()])
                    .args([input, fixed]),
            )
        };
        Row { name: format!("gfxpatch verify -j {jobs}"), runs, measure: Box::new(measure) }
    };
    let cores = std::thread::available_parallelism()?.get();
    // The corpus has findings, for which the status is 1.
    let check = Box::new(|| {
        let start = Instant::now();
        let run = Command::new(&gfxpatch).args(["check", "-j", "1"]).arg(input).output()?;
        ensure!(
            matches!(run.status.code(), Some(0 | 1)),
            "check failed: {}",
            String::from_utf8_lossy(&run.stderr)
        );
        Ok(start.elapsed())
    });
    let decode = Box::new(|| baseline.decode(&objects));
    let copy = Box::new(|| time_writing(Command::new("cp").arg("-r").arg(input), output));
    let rows = [
        Row { name: "LLVM's decode pass alone".into(), runs: runs.div_ceil(5), measure: decode },
        rewrite(1),
        rewrite(cores),
        verify(1),
        verify(cores),
        Row { name: "gfxpatch check -j 1".into(), runs: runs.div_ceil(3), measure: check },
        Row { name: "cp -r".into(), runs, measure: copy },
    ];

    let sizes = objects.iter().map(|object| Ok(object.metadata()?.len()));
    let megabytes = sizes.sum::<Result<u64>>()? as f64 / 1e6;
    println!("{} objects of {}, {megabytes:.1} MB\n", objects.len(), JAX_PJRT.name);
    print_table(&rows, megabytes)?;
    text::run(&gfxpatch, &objects, scratch.path())
}

/// The time of a whole process.
fn time(command: &mut Command) -> Result<Duration> {
    let start = Instant::now();
    xtask_support::capture(command)?;
    Ok(start.elapsed())
}

/// The same for one that gets `output` as its last argument.
fn time_writing(command: &mut Command, output: &Path) -> Result<Duration> {
    let elapsed = time(command.arg(output))?;
    std::fs::remove_dir_all(output)?;
    Ok(elapsed)
}

/// Compares each row with the first and the last.
fn print_table(rows: &[Row], megabytes: f64) -> Result<()> {
    // The rows take turns, so that a busy moment of the machine falls on all of them.
    let mut times = vec![Vec::new(); rows.len()];
    for round in 0..rows.iter().map(|row| row.runs).max().unwrap_or(0) {
        for (row, times) in rows.iter().zip(&mut times).filter(|(row, _)| round < row.runs) {
            times.push((row.measure)()?.as_secs_f64());
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    let median = |times: &[f64]| times[times.len() / 2];
    let (first, last) = (median(&times[0]), median(&times[rows.len() - 1]));
    println!(
        "{:<26}{:>10}{:>10}{:>8}{:>18}{:>16}",
        "", "median s", "best s", "MB/s", "speed over LLVM", "time over cp"
    );
    for (row, times) in rows.iter().zip(&times) {
        let (name, seconds, best) = (&row.name, median(times), times[0]);
        let (rate, speed, cost) = (megabytes / seconds, first / seconds, seconds / last);
        println!("{name:<26}{seconds:>10.3}{best:>10.3}{rate:>8.0}{speed:>17.1}x{cost:>15.2}x");
    }
    Ok(())
}
