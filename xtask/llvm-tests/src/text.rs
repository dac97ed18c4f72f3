//! Compares `gfxpatch disasm` with llvm-objdump on real code, and assembles its text again.

use std::collections::hash_map::{Entry, HashMap};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use gfxpatch::Target;
use xtask_support::{capture, sibling};

use crate::listing::{Line, Listing};

pub fn equals_llvms(object: &Path, theirs: &Listing) -> Result<()> {
    let target = Target::of(&std::fs::read(object)?)?;
    let mut disasm = Command::new(sibling("gfxpatch")?);
    let ours = capture(disasm.args(["disasm", "--no-labels"]).arg(object))?.stdout;
    let ours = Listing::parse(str::from_utf8(&ours)?)?;
    let (mut assembled, mut is_lost, mut has_lost_banks) = (HashMap::new(), false, false);
    for line in ours.0.iter().filter(|line| !line.text.starts_with(".fill")) {
        let is_canonical = match assembled.entry((&line.text, &line.words)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(place) => *place.insert(assemble_back(line, target)? == line.words),
        };
        let is_read = |other: &&Line| other.words == line.words && !other.text.starts_with('.');
        let Some(other) = theirs.at(line.address).filter(is_read) else {
            // LLVM rejects some values of ignored bits, and then reads operands as instructions.
            ensure!(is_lost || !is_canonical, "LLVM reads something else than {line}");
            (is_lost, has_lost_banks) = (true, true);
            continue;
        };
        is_lost = false;
        has_lost_banks &= line.mnemonic() != "s_set_vgpr_msb";
        let is_same = match has_lost_banks {
            true => without_comments(&line.text, "/*") == without_comments(&other.text, "/*"),
            false => {
                line.text == other.text || line.text == without_comments(&other.text, "/*Invalid")
            }
        };
        ensure!(is_same, "{line} is `{}` for LLVM", other.text);
    }
    Ok(())
}

/// Fails unless the words differ only in ignored bits.
fn assemble_back(line: &Line, target: &Target) -> Result<Vec<u32>> {
    let (isa, wave) = (target.isa(), target.default_wave());
    let bytes: Vec<_> = line.words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let old = isa.decode(&bytes, wave).with_context(|| format!("{line} does not decode"))?;
    let new = isa.assemble(&line.text, wave).map_err(|error| anyhow!("{line}: {error}"))?;
    let mut words = old.words().iter().zip(new.words()).zip(old.ignored_bits());
    let is_same = words.all(|((old, new), ignored)| (old ^ new) & !ignored == 0);
    ensure!(is_same && old.size() == new.size(), "{line} is assembled as {new:?}");
    Ok(new.words().to_vec())
}

fn without_comments(text: &str, opening: &str) -> String {
    let mut parts = text.split(opening);
    let first = parts.next().unwrap_or_default().trim_end();
    let others = parts.map(|part| part.split_once("*/").map_or(part, |(_, rest)| rest).trim_end());
    others.fold(first.to_owned(), |all, part| all + part)
}
