//! Times LLVM's decode pass, which a rewriter built on LLVM makes before it patches anything.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::llvm::Llvm;

/// `benches/mc-baseline.cpp`, compiled.
pub struct Baseline(PathBuf);

impl Baseline {
    /// Compiles it against the installed LLVM.
    pub fn build() -> Result<Self> {
        Llvm::find()?.build("benches/mc-baseline.cpp").map(Self)
    }

    /// The time of one pass over the objects, without start-up and file reading.
    pub fn decode(&self, target: &str, objects: &[PathBuf]) -> Result<Duration> {
        let output = crate::capture(Command::new(&self.0).arg(target).args(objects))?;
        let line = String::from_utf8(output.stdout)?;
        let (_, seconds) =
            line.split_once("\"decode_seconds\": ").context("no time was printed")?;
        Ok(Duration::from_secs_f64(seconds.trim_end_matches(['}', '\n']).parse()?))
    }
}
