//! `cargo xtask oracle`: checks the spec and the engine against LLVM's assembler and disassembler.

mod agreement;
mod differences;
mod random;
mod sweep;
mod vectors;

use anyhow::{Result, ensure};
use gfxpatch_isa::Isa;
use gfxpatch_spec::{Diagnostics, Folder};
use xtask_support::llvm::Llvm;
use xtask_support::workspace;

use crate::probe::Probe;
use differences::Differences;

/// With these, every listed difference that is not marked as rare occurs.
const SAMPLES: usize = 32;
const SEED: u64 = 1;

#[derive(clap::Args)]
pub struct Options {
    /// A spec folder or a processor [default: the first processor of every folder]
    target: Option<String>,
    /// How many random instances of each form to try
    #[arg(long, default_value_t = SAMPLES)]
    samples: usize,
    /// Where the random numbers start
    #[arg(long, default_value_t = SEED)]
    seed: u64,
    /// Store instances on which LLVM agrees, for `cargo test` to replay
    #[arg(long)]
    store: bool,
    /// Only compare what the two assemblers reject
    #[arg(long, conflicts_with = "store")]
    limits: bool,
    /// Show every unlisted difference, instead of one for each check and mnemonic
    #[arg(long)]
    all: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let llvm = Llvm::find()?;
    let folders = load()?;
    let names: Vec<_> = folders.iter().map(|(folder, _)| folder.name).collect();
    let mut differences = Differences::load(&names)?;
    let spec_names: Vec<_> = (folders.iter().filter_map(|(_, isa)| *isa))
        .flat_map(|isa| {
            let aliases = isa.aliases.iter().map(|(alias, _)| alias.as_str());
            isa.mnemonics().map(|(_, name)| name).chain(aliases)
        })
        .collect();
    let mut unlisted = 0;
    for (processor, folder, isa) in targets(&folders, options.target.as_deref())? {
        let lineage = [&folder.ancestors[..], &[folder.name]].concat();
        let has_halves = isa.operands.iter().any(|spec| spec.half.exists());
        for (index, &wave) in isa.waves.iter().enumerate() {
            let mut probe = Probe::start(&llvm, processor, wave, has_halves)?;
            let mut report = differences.report(processor, &lineage);
            let mut random = random::Random::new(options.seed);
            let (samples, mut witnesses) = (options.samples, Vec::new());
            if !options.limits {
                witnesses =
                    agreement::check(&mut probe, isa, wave, samples, &mut random, &mut report)?;
            }
            let crowded = if options.limits { samples } else { samples.div_ceil(4) };
            agreement::check_limits(&mut probe, isa, wave, crowded, &mut random, &mut report)?;
            if index == 0 && !options.limits {
                sweep::neighbours(&mut probe, &witnesses, &mut report)?;
                sweep::opcode_space(&mut probe, isa, wave, &mut report)?;
                sweep::mnemonics(&mut probe, isa, &spec_names, &mut report)?;
                if options.store {
                    vectors::store(processor, &witnesses)?;
                }
            }
            unlisted += report.print(wave, witnesses.len(), options.all);
        }
    }
    if options.target.is_none()
        && !options.limits
        && (options.samples, options.seed) == (SAMPLES, SEED)
    {
        differences.require_all_seen()?;
    }
    ensure!(
        unlisted == 0,
        "{unlisted} differences from LLVM are not listed in {}",
        differences::FILE
    );
    Ok(())
}

/// Every spec folder, with its tables if it has a processor.
fn load() -> Result<Vec<(Folder, Option<&'static Isa>)>> {
    let mut diagnostics = Diagnostics::default();
    let folders = Folder::load_all(&workspace().join(crate::SPEC), &mut diagnostics);
    let with_tables = |folder: Folder| {
        let lower = |_| gfxpatch_spec::isa::lower(&folder.layers("isa"), &mut diagnostics);
        let isa = folder.processors.first().and_then(lower);
        (folder, isa)
    };
    let folders: Vec<_> = folders.into_iter().map(with_tables).collect();
    Ok(diagnostics.into_result(folders)?)
}

fn targets<'a>(
    folders: &'a [(Folder, Option<&'static Isa>)],
    wanted: Option<&str>,
) -> Result<Vec<(&'static str, &'a Folder, &'static Isa)>> {
    let targets = folders.iter().filter_map(|(folder, isa)| {
        let is_whole = wanted.is_none_or(|name| name == folder.name);
        let mut names = folder.processors.iter().map(|processor| processor.name);
        Some((names.find(|&name| is_whole || wanted == Some(name))?, folder, (*isa)?))
    });
    let targets: Vec<_> = targets.collect();
    ensure!(
        !targets.is_empty(),
        "the spec has no folder or processor `{}`",
        wanted.unwrap_or_default()
    );
    Ok(targets)
}

/// The words of an instruction, padded for the probe.
fn padded(words: &[u32]) -> gfxpatch_isa::Words {
    std::array::from_fn(|index| words.get(index).copied().unwrap_or(0))
}

fn hex(words: &[u32]) -> String {
    words.iter().map(|word| format!("{word:08X}")).collect::<Vec<_>>().join(" ")
}
