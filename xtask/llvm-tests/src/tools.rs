//! Runs LLVM's programs.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask_support::llvm::Llvm;
use xtask_support::{capture, workspace};

use crate::listing::Listing;

pub const LIT_CONFIG: &str = "lit.cfg";
const NEEDED: [&str; 7] =
    ["clang", "ld.lld", "llvm-objcopy", "llvm-objdump", "llvm-readelf", "FileCheck", "lit"];

pub fn lit_folder() -> PathBuf {
    workspace().join("xtask/llvm-tests/lit")
}

pub struct Tools {
    folder: PathBuf,
}

impl Tools {
    pub fn find() -> Result<Self> {
        let folder = Llvm::find()?.tools()?;
        let missing: Vec<_> =
            NEEDED.into_iter().filter(|name| !folder.join(name).exists()).collect();
        ensure!(
            missing.is_empty(),
            "{} lacks {}: install clang-22, lld-22, llvm-22 and llvm-22-tools",
            folder.display(),
            missing.join(", ")
        );
        Ok(Self { folder })
    }

    pub fn command(&self, name: &str) -> Command {
        Command::new(self.folder.join(name))
    }

    /// What a tool prints about a file. A warning is a failure.
    pub fn read(&self, tool: &str, arguments: &[String], file: &Path) -> Result<String> {
        let output = capture(self.command(tool).args(arguments).arg(file))?;
        let warnings = String::from_utf8_lossy(&output.stderr);
        ensure!(warnings.is_empty(), "{tool} warns: {}", warnings.trim());
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    pub fn disassemble(&self, file: &Path) -> Result<Listing> {
        let arguments = ["-d", "--disassemble-zeroes", "--mattr=+real-true16"].map(String::from);
        Listing::parse(&self.read("llvm-objdump", &arguments, file)?)
    }

    /// Runs one lit test. It is copied beside the configuration, where lit looks for that.
    pub fn lit(&self, test: &Path) -> Result<()> {
        let suite = tempfile::tempdir()?;
        let copy = suite.path().join(test.file_name().context("the test has no name")?);
        std::fs::copy(test, &copy).with_context(|| format!("cannot read {}", test.display()))?;
        std::fs::copy(lit_folder().join(LIT_CONFIG), suite.path().join(LIT_CONFIG))?;
        let mut lit = self.command("lit");
        lit.arg(format!("--param=llvm={}", self.folder.display()));
        lit.arg(format!("--param=root={}", workspace().display()));
        lit.arg(format!("--param=checker={}", std::env::current_exe()?.display()));
        let output = lit.arg("--verbose").arg(copy).output().context("cannot run lit")?;
        let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        // lit also exits with 0 for a test that it skips.
        ensure!(
            output.status.success() && log.lines().any(|line| line.starts_with("PASS: ")),
            "{log}"
        );
        Ok(())
    }
}
