//! Runs the tasks that are packages of their own. They have heavy dependencies or need the library,
//! and this program must build quickly, even while the library's generated code is broken.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;
use xtask_support::cargo_build;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Arguments {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

/// Builds `package` and those whose programs it runs, and runs it.
pub fn run(package: &str, programs: &[&str], arguments: &Arguments) -> Result<()> {
    let packages = programs.iter().chain([&package]).map(|name| format!("--package={name}"));
    xtask_support::run(cargo_build().args(packages))?;
    let program = xtask_support::sibling(package)?;
    let status = Command::new(program).args(&arguments.arguments).status()?;
    // It has said what went wrong.
    if !status.success() {
        std::process::exit(status.code().unwrap_or(1));
    }
    Ok(())
}
