//! Finds the installed LLVM, and builds small C++ programs against it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// An LLVM installation.
pub struct Llvm {
    config: String,
}

impl Llvm {
    /// Takes `$LLVM_CONFIG`, or else LLVM 22, or else the default LLVM on the path.
    pub fn find() -> Result<Self> {
        let candidates = match std::env::var("LLVM_CONFIG") {
            Ok(chosen) => vec![chosen],
            Err(_) => vec!["llvm-config-22".into(), "llvm-config".into()],
        };
        let mut found = candidates.into_iter().map(|config| Self { config });
        found.find(|llvm| llvm.query(&["--version"]).is_ok()).context(
            "LLVM is missing: install clang-22, lld-22, llvm-22, llvm-22-tools and llvm-22-dev, \
             or set LLVM_CONFIG",
        )
    }

    /// What `llvm-config` prints for `arguments`.
    pub fn query(&self, arguments: &[&str]) -> Result<String> {
        let output = Command::new(&self.config).args(arguments).output()?;
        ensure!(output.status.success(), "{} {arguments:?} failed", self.config);
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }

    /// The folder of its tools.
    pub fn tools(&self) -> Result<PathBuf> {
        self.query(&["--bindir"]).map(PathBuf::from)
    }

    /// Compiles a C++ file of the workspace against this LLVM, unless that is already done.
    pub fn build(&self, source: &str) -> Result<PathBuf> {
        let source = crate::workspace().join(source);
        let directory = crate::workspace().join("target/llvm").join(self.query(&["--version"])?);
        let program = directory.join(source.file_stem().context("the source has no name")?);
        let modified = |path: &Path| path.metadata().and_then(|data| data.modified()).ok();
        if modified(&program) <= modified(&source) {
            std::fs::create_dir_all(&directory)?;
            let status = Command::new("c++")
                .args(self.query(&["--cxxflags"])?.split_whitespace())
                .args(["-O2".as_ref(), source.as_os_str(), "-o".as_ref(), program.as_os_str()])
                .args(self.query(&["--ldflags", "--libs"])?.split_whitespace())
                .status()
                .context("cannot run the C++ compiler `c++`")?;
            ensure!(status.success(), "cannot compile {}", source.display());
        }
        Ok(program)
    }
}
