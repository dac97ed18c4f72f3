//! `cargo xtask fuzz`: runs the cargo-fuzz targets, one after the other.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use wait4::Wait4;
use xtask_fuzz::{ALL, Fuzzer};
use xtask_support::{capture, cargo, run, workspace};

/// Feeds the library damaged input, guided by coverage. It needs cargo-fuzz and a C++ compiler.
#[derive(Parser)]
#[command(bin_name = "cargo xtask fuzz")]
struct Options {
    /// The fuzzers to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(ALL.iter().map(|fuzzer| fuzzer.name)))]
    fuzzers: Vec<String>,
    /// How long each runs
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// The most memory that one may take
    #[arg(long, value_name = "MIB", default_value_t = 2048)]
    memory: u32,
    /// The most time that one input may take
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    timeout: u32,
    /// Also start from the files in this folder
    #[arg(long, value_name = "FOLDER")]
    seeds: Vec<PathBuf>,
    /// Only check these inputs, which needs no cargo-fuzz
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "fuzzers")]
    replay: Vec<PathBuf>,
    /// More options for libFuzzer
    #[arg(last = true)]
    libfuzzer: Vec<String>,
}

/// Builds a target, and gives its path.
fn build(fuzzer: &Fuzzer, folder: &Path) -> Result<PathBuf> {
    let version = String::from_utf8(capture(cargo().arg("-vV"))?.stdout)?;
    let host = version.lines().find_map(|line| line.strip_prefix("host: "));
    let host = host.context("cargo does not name its host")?;
    let mut build = cargo();
    build.current_dir(workspace()).args(["fuzz", "build", fuzzer.name, "--fuzz-dir=xtask/fuzz"]);
    // Sanitizers need nightly Rust, and the library's only unsafe code is a prefetch.
    build.args(["--dev", "--sanitizer=none", "--target", host]);
    build.args(["--no-default-features", "--features=libfuzzer"]);
    run(build.arg("--target-dir").arg(folder)).context(
        "cannot build the target; `cargo install --locked cargo-fuzz` installs its driver",
    )?;
    Ok(folder.join(host).join("debug").join(fuzzer.name))
}

/// Runs a fuzzer and prints a row for it. Tells whether it found no fault.
fn fuzz(fuzzer: &Fuzzer, options: &Options) -> Result<bool> {
    let root = workspace().join("target/fuzz");
    let program = build(fuzzer, &root.join("build"))?;
    let folder = root.join(fuzzer.name);
    let [corpus, faults, log] = ["corpus", "faults", "log"].map(|name| folder.join(name));
    [&corpus, &faults].into_iter().try_for_each(fs::create_dir_all)?;
    for (index, seed) in (fuzzer.seeds)().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed)?;
    }
    let mut command = Command::new(program);
    command.arg(corpus).args(&options.seeds).stderr(File::create(&log)?).args([
        format!("-max_total_time={}", options.seconds),
        format!("-rss_limit_mb={}", options.memory),
        format!("-timeout={}", options.timeout),
        format!("-artifact_prefix={}/", faults.display()),
        "-print_final_stats=1".into(),
    ]);
    let start = Instant::now();
    let outcome = command.args(&options.libfuzzer).spawn()?.wait4()?;
    let (wall, cpu) = (start.elapsed(), outcome.rusage.utime + outcome.rusage.stime);
    let text = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
    let last = |key: &str| text.rsplit_once(key).and_then(|it| it.1.split_whitespace().next());
    let [inputs, edges] = ["executed_units:", " cov:"].map(|key| last(key).unwrap_or("?"));
    let (name, wall, cpu) = (fuzzer.name, wall.as_secs(), cpu.as_secs());
    println!("{name:<10} {wall:>5} s wall {cpu:>5} s CPU {inputs:>10} inputs {edges:>6} edges");
    if !outcome.status.success() {
        let input = last("written to ").unwrap_or("FILE");
        println!("  see {}, and run `cargo xtask fuzz {name} --replay {input}`", log.display());
    }
    Ok(outcome.status.success())
}

fn replay(fuzzer: &Fuzzer, path: &Path) -> Result<bool> {
    let input = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let outcome = std::panic::catch_unwind(|| fuzzer.check(&input));
    let word = outcome.as_ref().map_or("FAULT", |&it| if it { "accepted" } else { "refused" });
    println!("{word}: {}", path.display());
    Ok(outcome.is_ok())
}

fn main() -> Result<()> {
    let options = Options::parse();
    let is_chosen =
        |name| options.fuzzers.is_empty() || options.fuzzers.iter().any(|it| it == name);
    let mut is_clean = true;
    for fuzzer in ALL.iter().filter(|fuzzer| is_chosen(fuzzer.name)) {
        for path in &options.replay {
            is_clean &= replay(fuzzer, path)?;
        }
        if options.replay.is_empty() {
            is_clean &= fuzz(fuzzer, &options)?;
        }
    }
    ensure!(is_clean, "a fault was found");
    Ok(())
}
