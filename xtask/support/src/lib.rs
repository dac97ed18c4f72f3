//! What the development tasks, the LLVM tests and the benchmarks share.

pub mod baseline;
pub mod corpus;
pub mod llvm;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};

/// The root of the repository.
pub fn workspace() -> &'static Path {
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    folders.nth(2).expect("this package lies two folders below the root")
}

/// The committed example.
pub fn example() -> PathBuf {
    workspace().join("docs/example/tile.co")
}

/// A program that cargo has built beside the running one.
pub fn sibling(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(format!("{name}{}", std::env::consts::EXE_SUFFIX)))
}

/// The package of the commands.
pub const CLI: &str = "gfxpatch-cli";

/// The cargo that runs this program.
pub fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// `cargo build`, in the workspace.
pub fn cargo_build() -> Command {
    let mut command = cargo();
    command.current_dir(workspace()).arg("build");
    command
}

/// Builds `gfxpatch` as users get it, and gives its path.
pub fn release_gfxpatch() -> Result<PathBuf> {
    run(cargo_build().args(["--release", "--package", CLI]))?;
    sibling("../release/gfxpatch")
}

/// Runs a command that must succeed, and gives what it printed.
pub fn capture(command: &mut Command) -> Result<Output> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed ({})\n{}", output.status, messages.trim());
    Ok(output)
}

/// Runs a command that must succeed, and lets it print.
pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}
