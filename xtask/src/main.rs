//! Development tasks: `cargo xtask --help`.

mod compare;
mod delegate;
mod generate;
mod hazards;
mod import;
mod install;
mod oracle;
mod probe;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xtask_support::{CLI, workspace};

/// Development tasks for gfxpatch.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Generate the runtime's tables and rules from isa-spec/spec
    Gen(generate::Options),
    /// Download real code objects into corpus/
    Corpus(delegate::Arguments),
    /// Run the tests that need LLVM and the corpus
    LlvmTests(delegate::Arguments),
    /// Run random sites and programs before and after their rewrite
    Prove(delegate::Arguments),
    /// Check and cure the whole corpus, and measure the checker's recall
    Hazards,
    /// Install the commands from git and from packages, and build a crate on the library
    Install,
    /// Time each feature through each interface, beside LLVM and a plain copy
    Compare(compare::Options),
    /// Rewrite and verify very large objects, and check the time and memory
    Scale(delegate::Arguments),
    /// Feed the library damaged input, guided by coverage
    Fuzz(delegate::Arguments),
    /// Draft a spec folder's opcode files from the installed LLVM
    Import(import::Options),
    /// Check every opcode of the spec against LLVM, with random operands
    Oracle(oracle::Options),
}

/// The spec directory, from the workspace root.
const SPEC: &str = "isa-spec/spec";

fn run(task: Task) -> Result<()> {
    match task {
        Task::Gen(options) => generate::run(&options),
        Task::Corpus(arguments) => delegate::run("xtask-corpus", &[CLI], &arguments),
        Task::LlvmTests(arguments) => {
            // With the last, cargo picks the features of `cargo test`, and keeps its library.
            let programs = [CLI, "gfxpatch-c", "gfxpatch-hsa", "gfxpatch-prove", "xtask-corpus"];
            delegate::run("xtask-llvm-tests", &programs, &arguments)
        }
        Task::Prove(arguments) => delegate::run("gfxpatch-prove", &[], &arguments),
        Task::Hazards => hazards::run(),
        Task::Install => install::check(),
        Task::Compare(options) => compare::run(&options),
        Task::Scale(arguments) => delegate::run("xtask-scale", &[], &arguments),
        Task::Fuzz(arguments) => delegate::run("xtask-fuzz", &[], &arguments),
        Task::Import(options) => import::run(&options),
        Task::Oracle(options) => oracle::run(&options),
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
