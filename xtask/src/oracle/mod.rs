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

/// With these, every listed difference occurs. Some are too rare for that to hold with any others.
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
    let mut differences = Differences::load()?;
    let mut unlisted = 0;
    for (processor, isa) in targets(options.target.as_deref())? {
        let has_halves = isa.operands.iter().any(|spec| spec.half.exists());
        for (index, &wave) in isa.waves.iter().enumerate() {
            let mut probe = Probe::start(&llvm, processor, wave, has_halves)?;
            let mut report = differences.report(processor);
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

fn targets(wanted: Option<&str>) -> Result<Vec<(&'static str, &'static Isa)>> {
    let mut diagnostics = Diagnostics::default();
    let folders = Folder::load_all(&workspace().join(crate::SPEC), &mut diagnostics);
    let targets = folders.iter().filter_map(|folder| {
        let is_whole = wanted.is_none_or(|name| name == folder.name);
        let processor = folder
            .processors
            .iter()
            .find(|processor| is_whole || wanted == Some(processor.name))?;
        Some((processor.name, gfxpatch_spec::isa::lower(&folder.layers("isa"), &mut diagnostics)?))
    });
    let targets: Vec<_> = targets.collect();
    let targets = diagnostics.into_result(targets)?;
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
