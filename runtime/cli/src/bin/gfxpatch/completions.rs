//! `gfxpatch completions`.

use anyhow::Result;
use clap::CommandFactory;
use gfxpatch_cli::terminal;

use crate::{Command, Status};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(gfxpatch completions bash)
  gfxpatch completions fish > ~/.config/fish/completions/gfxpatch.fish")]
pub struct Options {
    /// The shell that will read it
    shell: clap_complete::Shell,
}

pub fn run(options: &Options) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut Command::command(), "gfxpatch", &mut script);
    terminal::result(&String::from_utf8(script)?)?;
    Ok(Status::Done)
}
