//! Builds all that is timed, as users get it.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use xtask_support::baseline::Baseline;
use xtask_support::llvm::Llvm;
use xtask_support::{CLI, cargo_build, run, workspace};

pub struct Programs {
    gfxpatch: PathBuf,
    pub hotswap: PathBuf,
    /// `benches/time_library.rs`.
    pub library: PathBuf,
    /// `benches/embedded.cpp`, which loads one of the next two.
    pub host: PathBuf,
    pub c: PathBuf,
    pub hsa: PathBuf,
    pub baseline: Baseline,
    llvm_tools: PathBuf,
}

impl Programs {
    pub fn build() -> Result<Self> {
        let packages = [CLI, "gfxpatch-c", "gfxpatch-hsa", "gfxpatch-benches"];
        run(cargo_build().arg("--release").args(packages.map(|name| format!("--package={name}"))))?;
        let program = |name| xtask_support::sibling(&format!("../release/{name}"));
        let (gfxpatch, host) = (program("gfxpatch")?, program("embedded")?);
        let shared = |name| gfxpatch.with_file_name(format!("{DLL_PREFIX}{name}{DLL_SUFFIX}"));
        let mut compiler = Command::new("c++");
        compiler
            .args(["-O2", "-w", "-DAMD_INTERNAL_BUILD"])
            .arg(workspace().join("benches/embedded.cpp"));
        run(compiler.args(["-ldl", "-o"]).arg(&host))?;
        Ok(Self {
            hotswap: program("hotswap-rewrite")?,
            library: program("time-library")?,
            c: shared("gfxpatch"),
            hsa: shared("gfxpatch_hsa"),
            baseline: Baseline::build()?,
            llvm_tools: Llvm::find()?.tools()?,
            gfxpatch,
            host,
        })
    }

    pub fn gfxpatch(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.gfxpatch);
        command.args(arguments);
        command
    }

    pub fn llvm(&self, tool: &str) -> Command {
        Command::new(self.llvm_tools.join(tool))
    }
}
