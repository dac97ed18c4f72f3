//! Development tasks: `cargo xtask --help`.

mod generate;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Development tasks for gfxpatch.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Generate the runtime's tables and rules from isa-spec/spec
    Gen(generate::Options),
}

/// The spec directory, from the workspace root.
const SPEC: &str = "isa-spec/spec";

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Gen(options) => generate::run(&options),
    }
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
