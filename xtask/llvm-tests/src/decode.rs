//! Compares the project's decoder with LLVM's on real code.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use gfxpatch::Target;
use gfxpatch::isa::WaveSize;

use crate::listing::{Listing, WORD};

/// Every instruction decodes, is rebuilt to the same words, and ends where LLVM's does.
pub fn agrees_with_llvm(object: &Path, listing: &Listing) -> Result<()> {
    let isa = Target::of(&std::fs::read(object)?)?.isa();
    for section in listing.0.chunk_by(|line, next| line.end() == next.address) {
        let words = section.iter().flat_map(|line| &line.words);
        let bytes: Vec<_> = words.flat_map(|word| word.to_le_bytes()).collect();
        let (mut offset, mut lines) = (0, section.iter().peekable());
        // After a word that it does not know, LLVM reads operands as instructions for a while.
        let mut is_llvm_lost = false;
        while offset < bytes.len() {
            let address = section[0].address + offset as u64;
            let ours = isa.decode(&bytes[offset..], WaveSize::Wave32);
            let ours = ours.with_context(|| format!("the words at {address:#x} do not decode"))?;
            let rebuilt = ours.rebuild().map_err(|error| anyhow!("{ours:?}: {error}"))?;
            ensure!(rebuilt.words() == ours.words(), "{ours:?} is rebuilt as {rebuilt:?}");
            while lines.next_if(|line| line.address < address).is_some() {}
            match lines.next_if(|line| line.address == address) {
                Some(line) => {
                    // Of a scaled WMMA that it does not know, LLVM shows the first half.
                    let is_half = line.text.starts_with("v_wmma_ld_scale")
                        && lines.peek().is_some_and(|next| next.is_unknown());
                    is_llvm_lost = line.is_unknown() || is_half;
                    ensure!(
                        is_llvm_lost || line.words == ours.words(),
                        "{line} is read as {ours:?}"
                    );
                }
                None => ensure!(is_llvm_lost, "LLVM has no instruction at {address:#x}"),
            }
            offset += ours.words().len() * WORD as usize;
        }
    }
    Ok(())
}
