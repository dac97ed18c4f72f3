//! The library's own proof, and the growth of code, over the corpus.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use gfxpatch::isa::Instruction;
use gfxpatch::{Rewriter, Target, Verifier};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, elf};
use xtask_support::corpus::{JAX_PJRT, JAX_PLUGIN};

/// How much code may grow beyond the inserted instructions, as a share of what there was.
const MOST_WASTE: f64 = 0.05;

/// Every combination of rule sets gives an output that is proved, and that a second run keeps.
pub fn holds_for_all_sets(path: &Path) -> Result<()> {
    let old = std::fs::read(path)?;
    let sets = Target::of(&old)?.rule_sets();
    for choice in 1..1 << sets.len() {
        let chosen = sets.iter().enumerate().filter(|(index, _)| choice >> index & 1 == 1);
        let names: Vec<_> = chosen.map(|(_, set)| set.name).collect();
        let rewriter = Rewriter::new().rules(&names)?;
        let run = || {
            let new = rewriter.rewrite(&old)?.bytes;
            Verifier::from(&rewriter).verify(&old, &new)?;
            ensure!(!rewriter.rewrite(&new)?.report.changed, "a second run changes the output");
            Ok(())
        };
        run().with_context(|| format!("with --rules {}", names.join(",")))?;
    }
    Ok(())
}

fn executable_bytes(file: &[u8]) -> Result<i64> {
    let sections = elf::FileHeader64::parse(file)?.section_headers(LittleEndian, file)?;
    let code =
        sections.iter().filter(|one| one.sh_flags(LittleEndian).0 & elf::SHF_EXECINSTR.0 != 0);
    Ok(code.map(|section| section.sh_size(LittleEndian) as i64).sum())
}

pub fn jax_grows_little() -> Result<()> {
    let rewriter = Rewriter::new().record_patches(true);
    let (mut before, mut after, mut inserted) = (0, 0, 0);
    let size = |instruction: &Instruction| size_of_val(instruction.words()) as i64;
    for path in [JAX_PJRT.objects()?, JAX_PLUGIN.objects()?].concat() {
        let old = std::fs::read(path)?;
        let new = rewriter.rewrite(&old)?;
        before += executable_bytes(&old)?;
        after += executable_bytes(&new.bytes)?;
        for patch in &new.report.patches {
            inserted +=
                patch.after.iter().map(size).sum::<i64>() - patch.before.as_ref().map_or(0, size);
        }
    }
    let waste = (after - before - inserted) as f64 / before as f64;
    let text = format!(
        "{before} executable bytes became {after}: {inserted} were inserted, and the rest is {:+.2}%",
        100.0 * waste
    );
    ensure!(inserted > 0 && waste <= MOST_WASTE, text);
    println!("{text}");
    Ok(())
}
