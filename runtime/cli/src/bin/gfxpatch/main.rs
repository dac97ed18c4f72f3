//! The `gfxpatch` command. Each subcommand is a module with `Options` and `run`.

mod catalog;
mod check;
mod completions;
mod extract;
mod inspect;
mod rewrite;
mod show;
mod table;
mod text;
mod verify;

use std::process::ExitCode;

use clap::Parser;
use gfxpatch_cli::terminal;

/// Reads, checks and rewrites compiled AMD GPU code, without LLVM.
#[derive(Parser)]
#[command(name = "gfxpatch", version, after_help = AFTER_HELP)]
enum Command {
    /// Patch code objects, libraries that hold them, or whole folders
    Rewrite(rewrite::Options),
    /// Verify that NEW is a faithful rewrite of OLD
    Verify(verify::Options),
    /// Show each change from OLD to NEW, with its rule
    Diff(verify::DiffOptions),
    /// Find missing waits, hazards and untrue descriptors
    Check(check::Options),
    /// Print an assembly listing with its async marks lowered to waits
    Waits(text::waits::Options),
    /// Write the code objects of a library or another container to a folder
    Extract(extract::Options),
    /// Print a script that completes these commands in a shell
    Completions(completions::Options),
    /// List kernels with their registers, occupancy and sites per rule
    Inspect(inspect::Options),
    /// Disassemble code objects, or lines of words
    Disasm(text::disasm::Options),
    /// Assemble text into lines of words
    Asm(text::asm::Options),
    /// List the rule sets and their rules, or show one
    Rules(catalog::RuleOptions),
    /// List the GPUs that the spec describes
    Targets,
}

const AFTER_HELP: &str = "\
Examples:
  gfxpatch rewrite kernel.co -o fixed.co
  gfxpatch rewrite --help

Exit status:
  0  done
  1  a refused site, a finding, a failed verification or a bad line
  2  wrong usage, or a file that cannot be read or written";

/// How a command ends. Of several, the last one listed here wins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    #[default]
    Done = 0,
    Findings = 1,
    Trouble = 2,
}

fn main() -> ExitCode {
    let status = match Command::parse() {
        Command::Rewrite(options) => rewrite::run(&options),
        Command::Verify(options) => verify::run(&options),
        Command::Diff(options) => verify::diff(&options),
        Command::Check(options) => check::run(&options),
        Command::Waits(options) => text::waits::run(&options),
        Command::Extract(options) => extract::run(&options),
        Command::Completions(options) => completions::run(&options),
        Command::Inspect(options) => inspect::run(&options),
        Command::Disasm(options) => text::disasm::run(&options),
        Command::Asm(options) => text::asm::run(&options),
        Command::Rules(options) => catalog::rules(&options),
        Command::Targets => catalog::targets(),
    };
    let status = status.unwrap_or_else(|error| {
        terminal::message(format_args!("error: {error:#}"));
        Status::Trouble
    });
    ExitCode::from(status as u8)
}
