//! `gfxpatch disasm`.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use gfxpatch::read;
use gfxpatch_cli::names::KernelFilter;
use gfxpatch_cli::terminal;
use gfxpatch_cli::walk::{Filter, Inputs, Object};

use super::listing::{Listing, Style};
use super::recent::Recent;
use super::{Sink, WaveOption, hex, with_text};
use crate::{Status, catalog};

#[derive(clap::Args)]
pub struct Options {
    /// Code objects, containers, or folders to search for them
    #[arg(value_name = "INPUT", required_unless_present = "hex")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    kernels: KernelFilter,
    /// Read text from stdin or INPUT: one instruction a line, as "D8E00301 00000002"
    #[arg(long, requires = "target", conflicts_with = "kernel")]
    hex: bool,
    #[command(flatten)]
    wave: WaveOption,
    #[command(flatten)]
    style: Style,
}

pub fn run(options: &Options) -> Result<Status> {
    if let Some(name) = options.filter.target.as_ref().filter(|_| options.hex) {
        ensure!(options.paths.len() <= 1, "--hex reads one file");
        let target = catalog::target(name)?;
        let (wave, file) = (options.wave.or_default(target)?, options.paths.first());
        return with_text(file.map(PathBuf::as_path), |text| hex::run(target, wave, text));
    }
    let inputs = Inputs { paths: options.paths.clone(), filter: options.filter.clone() };
    let (mut is_empty, mut seen) = (true, HashMap::<_, Recent>::new());
    let status = Sink::fill(|sink| {
        for object in inputs.objects() {
            let failure = match &object {
                Ok(object) => match options.open(object) {
                    Ok(listing) => {
                        is_empty &= listing.is_empty() && options.kernels.kernel.is_some();
                        let recent = seen.entry(listing.target().name()).or_default();
                        listing.write(&object.path, recent, sink)?;
                        continue;
                    }
                    Err(error) => format!("{}: {error:#}", object.path),
                },
                Err(failure) => failure.to_string(),
            };
            sink.status = Status::Trouble;
            sink.flush()?;
            terminal::message(format_args!("error: {failure}"));
        }
        Ok(())
    })?;
    if status == Status::Done {
        inputs.filter.account()?;
        options.kernels.account(!is_empty)?;
    }
    Ok(status)
}

impl Options {
    fn open<'a>(&'a self, object: &'a Object) -> Result<Listing<'a>> {
        let object = read::Object::parse(object.bytes())?;
        let wave = self.wave.chosen(object.target())?;
        let mut chosen = object.functions().to_vec();
        chosen.retain(|function| self.kernels.takes(&function.name));
        chosen.iter_mut().for_each(|function| function.wave = wave.unwrap_or(function.wave));
        Ok(Listing::new(&object, chosen, &self.style))
    }
}
