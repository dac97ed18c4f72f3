//! `cargo xtask import`: drafts the opcode files of a spec folder from the installed LLVM.
//!
//! The folder's encodings are written by hand. For each of their opcode numbers, the importer
//! changes one field at a time and sees from LLVM's text which operand or modifier it feeds.

mod corrections;
mod draft;
mod form;
mod image;
mod merge;
mod operand;
mod text;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gfxpatch_isa::{Isa, WaveSize};
use gfxpatch_spec::isa::Description;
use gfxpatch_spec::{Diagnostics, Folder};

use crate::probe::Probe;
use xtask_support::llvm::Llvm;

/// Where a folder keeps the files that this command drafts.
const OPCODES: &str = "isa/opcodes";

#[derive(clap::Args)]
pub struct Options {
    /// The folder under isa-spec/spec. Its first processor is the one that LLVM is asked about
    folder: String,
    /// Write the drafts here, replacing any files of the same names [default: the folder's
    /// isa/opcodes, if that does not exist yet]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// LLVM, and what is needed to predict its text.
struct Session {
    probe: Probe,
    /// For the other wave size, which shows the operands whose width depends on it.
    other: Probe,
    /// Tables with syntaxes and registers, but no opcodes.
    isa: &'static Isa,
    /// The numbers that LLVM gives to the types of single and double sources.
    float_types: Vec<u8>,
}

pub fn run(options: &Options) -> Result<()> {
    let spec = crate::workspace().join(crate::SPEC);
    let own = spec.join(&options.folder).join(OPCODES);
    ensure!(
        options.out.is_some() || !own.exists(),
        "{} exists and may have been edited: pass `--out DIR` and compare",
        own.display()
    );
    let (processor, description) = load(&spec, &options.folder, &own)?;
    let mut session = Session::start(processor, &description)?;
    let out = options.out.as_ref().unwrap_or(&own);
    let mut files = Vec::new();
    for family in &description.families {
        let opcodes = merge::sweep(&mut session, family, &description)?;
        eprintln!("{}: {} opcodes", family.name, opcodes.len());
        files.extend(
            draft::file(family, &opcodes, processor)
                .map(|text| (format!("{}.ron", family.name), text)),
        );
    }
    fs::create_dir_all(out)?;
    files.iter().try_for_each(|(name, text)| fs::write(out.join(name), text))?;
    eprintln!("wrote {} files to {}", files.len(), out.display());
    Ok(())
}

/// The folder's first processor, and its description without the opcode files in `own`.
fn load(spec: &Path, name: &str, own: &Path) -> Result<(&'static str, Description)> {
    let mut diagnostics = Diagnostics::default();
    let folders = Folder::load_all(spec, &mut diagnostics);
    let found = folders.iter().find(|folder| folder.name == name).map(|folder| {
        let mut layers = folder.layers("isa");
        layers
            .iter_mut()
            .for_each(|files| files.retain(|file| !Path::new(file.path).starts_with(own)));
        (
            folder.processors.first().map(|processor| processor.name),
            Description::load(&layers, &mut diagnostics),
        )
    });
    let (processor, description) = diagnostics
        .into_result(found)?
        .with_context(|| format!("there is no spec folder `{name}`"))?;
    processor.zip(description).with_context(|| format!("`{name}` has no processor"))
}

impl Session {
    /// The operand code of a named register.
    fn code(&self, name: &str) -> Option<u32> {
        self.isa
            .registers
            .named
            .iter()
            .find(|named| named.name == name)
            .map(|named| named.code.into())
    }

    fn start(processor: &str, description: &Description) -> Result<Self> {
        let llvm = Llvm::find()?;
        let isa = description.syntax_tables();
        let encodings = description
            .families
            .iter()
            .flat_map(|family| &family.forms)
            .flat_map(|form| &form.encodings);
        let has_halves = encodings
            .flat_map(|encoding| &encoding.places)
            .any(|(_, place)| place.spec.half.exists());
        let (wave, other) = match isa.waves[0] {
            WaveSize::Wave32 => (WaveSize::Wave32, WaveSize::Wave64),
            WaveSize::Wave64 => (WaveSize::Wave64, WaveSize::Wave32),
        };
        let mut probe = Probe::start(&llvm, processor, wave, has_halves)?;
        let mut float_types = Vec::new();
        for line in corrections::FLOAT_SOURCES {
            let words = probe.assemble(line)?.map_err(anyhow::Error::msg)?;
            let decoded = probe
                .decode([words[0], 0, 0, 0, 0])?
                .context("LLVM cannot decode its own output")?;
            float_types.push(probe.describe(&decoded.name)?.operands[1].0);
        }
        Ok(Self {
            probe,
            other: Probe::start(&llvm, processor, other, has_halves)?,
            isa,
            float_types,
        })
    }
}
