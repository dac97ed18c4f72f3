//! The errata of stepping A0 that stop a wave here. Those that change a value are modelled where
//! the value is computed.

use std::ops::Range;

use gfxpatch::isa::Instruction;

use super::control::writes_mode;
use super::matrix::Shape;
use super::{Fault, Wave, bits};

/// What must follow the matrix instructions that have just run.
#[derive(Default)]
pub struct Owed {
    no_ops: u32,
    /// The results that no wait has covered yet.
    unfinished: Vec<Range<usize>>,
}

impl Wave {
    pub(super) fn check_errata(&mut self, instruction: &Instruction) {
        let result = check_opcode(instruction)
            .and_then(|()| self.check_mode_write(instruction))
            .and_then(|()| self.check_integer_spacing(instruction))
            .and_then(|()| self.check_matrix_wait(instruction));
        if let Err(erratum) = result {
            self.fail(Fault::Erratum(erratum));
        }
    }

    fn check_mode_write(&self, instruction: &Instruction) -> Result<(), &'static str> {
        let no_ops = self.trace.iter().rev().take_while(|step| step.1.mnemonic() == "v_nop");
        match writes_mode(instruction) && no_ops.count() < 2 {
            true => Err("a write to MODE does not follow two v_nop"),
            false => Ok(()),
        }
    }

    fn check_integer_spacing(&mut self, instruction: &Instruction) -> Result<(), &'static str> {
        self.owed.no_ops = match instruction.mnemonic() {
            "v_nop" => self.owed.no_ops.saturating_sub(1),
            _ if self.owed.no_ops > 0 => return Err("too few v_nop follow an integer product"),
            "v_wmma_i32_16x16x64_iu8" => 9,
            "v_swmmac_i32_16x16x128_iu8" => 8,
            _ => 0,
        };
        Ok(())
    }

    fn check_matrix_wait(&mut self, instruction: &Instruction) -> Result<(), &'static str> {
        let is_safe = match instruction.mnemonic() {
            "s_wait_xcnt" | "s_set_vgpr_msb" => true,
            "s_wait_alu" if bits(instruction, 12, 4) == 0 => {
                self.owed.unfinished.clear();
                true
            }
            name if Shape::of(name).is_some() => {
                let ranges: Vec<_> = instruction
                    .operands()
                    .filter_map(|one| {
                        self.physical(&one).map(|at| at..at + usize::from(one.dwords))
                    })
                    .collect();
                let is_ready = |source: &Range<usize>| {
                    let mut results = self.owed.unfinished.iter();
                    results.all(|result| result.end <= source.start || source.end <= result.start)
                };
                let is_safe = ranges[1..].iter().all(is_ready);
                self.owed.unfinished.push(ranges[0].clone());
                is_safe
            }
            _ => self.owed.unfinished.is_empty(),
        };
        if is_safe { Ok(()) } else { Err("no wait follows a low-precision product") }
    }
}

fn check_opcode(instruction: &Instruction) -> Result<(), &'static str> {
    const UNUSED_SOURCE: u32 = 0x100;
    let name = instruction.mnemonic();
    let Some(shape) = Shape::of(name) else {
        return match name {
            "s_clause" => Err("a clause can fault"),
            "s_monitor_sleep" if bits(instruction, 15, 1) != 0 => Err("a sleep has no limit"),
            "s_add_pc_i64" => Err("s_add_pc_i64 can fault"),
            _ => Ok(()),
        };
    };
    let body = instruction.words().len() * 32 - 64;
    if bits(instruction, body + 16, 8) >= 0x80 {
        Err("A0 lacks this opcode")
    } else if shape.scale_block.is_none() && name.ends_with("f8f6f4") {
        Err("a trap cannot resume a mixed-format product that has no prefix")
    } else if shape.scale_block.is_some() && bits(instruction, 50, 9) != UNUSED_SOURCE {
        Err("the unused source of the prefix stalls the scalar unit")
    } else {
        Ok(())
    }
}
