//! `gfxpatch waits`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result};
use gfxpatch::assembly::lines;
use gfxpatch::{AsyncMarks, Target};
use gfxpatch_cli::input::Input;
use gfxpatch_cli::terminal;

use crate::Status;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gfxpatch waits kernel.s > lowered.s
  gfxpatch waits --target TARGET fragment.s")]
pub struct Options {
    /// A compiler's assembly listing, with `asyncmark` and `wait_asyncmark(N)` lines
    listing: PathBuf,
    /// The GPU [default: the listing's `.amdgcn_target`]
    #[arg(long, value_name = "T")]
    target: Option<String>,
}

pub fn run(options: &Options) -> Result<Status> {
    let path = options.listing.display();
    let named = |name: &String| {
        Target::named(name).with_context(|| format!("unknown GPU `{name}`; see `gfxpatch targets`"))
    };
    let target = options.target.as_ref().map(named).transpose()?;
    let input = Input::open(&options.listing).with_context(|| format!("cannot read {path}"))?;
    let listing = str::from_utf8(input.load()).ok().filter(|text| !text.contains('\0'));
    let listing = listing.with_context(|| format!("{path} is no assembly listing in UTF-8"))?;
    let lowered = AsyncMarks::lower_listing(listing, target).with_context(|| path.to_string())?;
    // A file or a pipe gets every byte, and a terminal nothing that it would act on.
    let written = if io::stdout().is_terminal() {
        let lines = lines(&lowered).map(|line| line.split('\t').map(terminal::printable));
        terminal::result(
            &lines.map(|line| Vec::from_iter(line).join("\t") + "\n").collect::<String>(),
        )
    } else {
        terminal::result(&lowered)
    };
    written.context("cannot write to stdout")?;
    let added = lines(&lowered).count() - lines(listing).count();
    terminal::message(format_args!("added {added} wait{}", if added == 1 { "" } else { "s" }));
    Ok(Status::Done)
}
