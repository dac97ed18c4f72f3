//! Stores a compact set of the instances on which LLVM agrees.

use std::collections::HashSet;
use std::fs;

use anyhow::Result;
use gfxpatch_isa::Instruction;
use xtask_support::workspace;

use super::hex;

const DIRECTORY: &str = "runtime/tests/isa/vectors";

/// Keeps an instance only if it is the first of its opcode, or of its operands and encoding.
pub fn store(processor: &str, witnesses: &[Instruction]) -> Result<()> {
    let (mut opcodes, mut layouts) = (HashSet::new(), HashSet::new());
    let mut text =
        "# Words and text on which LLVM agrees. Written by `cargo xtask oracle --store`.\n"
            .to_owned();
    for witness in witnesses {
        let form = witness.isa().forms[usize::from(witness.form().0)];
        let is_new = [
            opcodes.insert(Some(witness.opcode())),
            opcodes.insert(witness.second_opcode()),
            layouts.insert((form.layout, witness.encoding())),
        ];
        if is_new.contains(&true) {
            text.push_str(&format!("{}\t{witness}\n", hex(witness.words())));
        }
    }
    let directory = workspace().join(DIRECTORY);
    fs::create_dir_all(&directory)?;
    Ok(fs::write(directory.join(format!("{processor}.txt")), text)?)
}
