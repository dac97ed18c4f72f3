//! DPP forms, whose first source comes from other lanes.

use gfxpatch::isa::Instruction;

use super::registers::{is_set, modifier};
use super::{LANES, Lanes, per_lane};

const ROW: usize = 16;

/// What the DPP word of one instruction does.
pub struct Dpp {
    /// The lane that each lane reads. Without one it reads 0.
    sources: [Option<usize>; LANES],
    /// The lanes that may write their result.
    pub written: u32,
}

impl Dpp {
    pub fn of(instruction: &Instruction, exec: u32) -> Option<Self> {
        let field = |name| modifier(instruction, name) as usize;
        let is_readable = |lane: &usize| is_set(instruction, "fi") || exec >> lane & 1 != 0;
        if instruction.modifier("dpp8").is_some() {
            let source = |lane| lane & !7 | field("dpp8") >> (3 * (lane & 7)) & 7;
            let sources = per_lane(|lane| Some(source(lane)).filter(is_readable));
            return Some(Self { sources, written: u32::MAX });
        }
        instruction.modifier("dpp_ctrl")?;
        let source = |lane| Some(lane / ROW * ROW + within_row(field("dpp_ctrl"), lane % ROW)?);
        let sources = per_lane(|lane| source(lane).filter(is_readable));
        let writes = |&lane: &usize| {
            field("row_mask") >> (lane / ROW) & field("bank_mask") >> (lane % ROW / 4) & 1 != 0
                && (sources[lane].is_some() || is_set(instruction, "bound_ctrl"))
        };
        Some(Self { sources, written: (0..LANES).filter(writes).map(|lane| 1 << lane).sum() })
    }

    pub fn permute(&self, values: Lanes) -> Lanes {
        self.sources.map(|source| source.map_or(0, |lane| values[lane]))
    }
}

fn within_row(control: usize, lane: usize) -> Option<usize> {
    let count = control % ROW;
    match control {
        ..0x100 => Some(lane & !3 | control >> (2 * (lane & 3)) & 3),
        0x100..0x110 => Some(lane + count).filter(|&source| source < ROW),
        0x110..0x120 => lane.checked_sub(count),
        0x120..0x130 => Some((lane + ROW - count) % ROW),
        0x140 => Some(lane ^ 15),
        0x141 => Some(lane ^ 7),
        0x150..0x160 => Some(count),
        _ => Some(lane ^ count),
    }
}
