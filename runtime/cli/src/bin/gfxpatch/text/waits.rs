//! `gfxpatch waits`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use gfxpatch::assembly::lines;
use gfxpatch::{AsyncMarks, Target};
use gfxpatch_cli::terminal;

use super::with_bytes;
use crate::{Status, catalog};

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
    let target = options.target.as_deref().map(catalog::target).transpose()?;
    with_bytes(Some(&options.listing), |bytes| {
        lower(bytes, target).with_context(|| options.listing.display().to_string())
    })
}

/// Every other byte is passed on, so text in another encoding cannot be taken.
fn lower(bytes: &[u8], target: Option<&Target>) -> Result<Status> {
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let listing = valid.split('\0').next().unwrap_or_default();
    let bad_line = || lines(&format!("{listing}.")).count();
    ensure!(listing.len() == bytes.len(), "line {} is no assembly text in UTF-8", bad_line());
    let lowered = AsyncMarks::lower_listing(listing, target)?;
    // A file or a pipe gets every byte, and a terminal nothing that it would act on.
    if io::stdout().is_terminal() {
        let lines = lines(&lowered).map(|line| line.split('\t').map(terminal::printable));
        terminal::result(
            &lines.map(|line| Vec::from_iter(line).join("\t") + "\n").collect::<String>(),
        )?;
    } else {
        terminal::result(&lowered)?;
    }
    let added = lines(&lowered).count() - lines(listing).count();
    terminal::message(format_args!("added {added} wait{}", if added == 1 { "" } else { "s" }));
    Ok(Status::Done)
}
