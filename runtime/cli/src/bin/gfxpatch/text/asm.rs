//! `gfxpatch asm`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use gfxpatch::assembly::{self, Assembly, AssemblyError};
use gfxpatch_cli::terminal::printable;

use super::{Sink, WaveOption, with_text};
use crate::{Status, catalog};

/// How many bad lines are also shown underlined.
const MOST_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Options {
    /// Assembly in LLVM's syntax [default: stdin]
    file: Option<PathBuf>,
    /// The GPU, as `gfxpatch targets` names it
    #[arg(long, value_name = "T")]
    target: String,
    #[command(flatten)]
    wave: WaveOption,
}

pub fn run(options: &Options) -> Result<Status> {
    let target = catalog::target(&options.target)?;
    let wave = options.wave.or_default(target)?;
    with_text(options.file.as_deref(), |text| {
        let assembly = Assembly::new(target, wave, text);
        let status = Sink::fill(|sink| {
            assembly.statements().try_for_each(|statement| match statement {
                Ok(words) => {
                    sink.words(words);
                    sink.end_line()
                }
                Err(error) => sink.bad_line(error),
            })
        });
        let name = options.file.as_ref().map_or("<stdin>".into(), |path| printable(path.display()));
        for error in assembly.statements().filter_map(Result::err).take(MOST_SHOWN) {
            let line = assembly::lines(text).nth(error.line - 1).unwrap_or_default();
            let _ = io::stderr().write_all(underlined(&name, line, error).as_bytes());
        }
        status
    })
}

fn underlined(file: &str, line: &str, error: &AssemblyError) -> String {
    let shown = |end: usize| printable(line.get(..end).unwrap_or(line).replace('\t', " "));
    let [start, end] = [error.span.start, error.span.end].map(|at| shown(at).chars().count());
    format!(
        "{file}:{}:{}: {}\n  {}\n  {}{}\n",
        error.line,
        error.span.start + 1,
        printable(&error.message),
        shown(line.len()),
        " ".repeat(start),
        "^".repeat(end.saturating_sub(start).max(1)),
    )
}
