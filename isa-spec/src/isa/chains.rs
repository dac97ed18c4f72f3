//! Builds the decode table, and checks that no two forms can be confused.
//!
//! The leading bits of an instruction choose a root, and some further bits of its first dword
//! choose a cell. A cell starts a chain of the few forms that are left, the most specific first.

use std::cmp::Reverse;
use std::collections::HashMap;

use gfxpatch_isa::table::{Code, Form, NONE, ROOT_BITS, Registers, Root};
use gfxpatch_isa::{Bits, Words};

use super::bits;
use crate::Diagnostics;

const ROOT_SHIFT: u32 = 32 - ROOT_BITS;

/// The words that a form matches.
pub struct Pattern {
    pub mask: Words,
    pub value: Words,
    /// The source fields that it uses.
    pub sources: Vec<Bits>,
    /// The name of its encoding, if it is the second half of a dual instruction.
    pub second: Option<&'static str>,
    pub mnemonic: &'static str,
}

impl Pattern {
    fn overlaps(&self, other: &Self) -> bool {
        (0..self.mask.len()).all(|index| {
            (self.value[index] ^ other.value[index]) & self.mask[index] & other.mask[index] == 0
        })
    }

    fn refines(&self, other: &Self) -> bool {
        self.mask != other.mask && bits::is_empty(bits::and_not(other.mask, self.mask))
    }

    /// Whether `other` fixes one of this form's sources to a code that no operand can hold.
    fn yields_to(&self, other: &Self, registers: &Registers) -> bool {
        self.sources.iter().any(|source| {
            source.get(&other.mask) == source.max()
                && registers.codes.get(source.get(&other.value) as usize) == Some(&Code::Extension)
        })
    }

    fn fixed_bits(&self) -> u32 {
        self.mask.iter().map(|word| word.count_ones()).sum()
    }
}

/// Fills in `cells` and the links of `forms`, and gives the roots.
pub fn link(
    patterns: &[Pattern],
    forms: &mut [Form],
    cells: &mut Vec<u16>,
    registers: &Registers,
    diagnostics: &mut Diagnostics,
) -> [Root; 1 << ROOT_BITS] {
    // The members of each cell, for each distinct root.
    let mut members: Vec<Vec<usize>> = Vec::new();
    let mut known = HashMap::new();
    let roots = std::array::from_fn(|leading| {
        let matches = |pattern: &Pattern| {
            ((leading as u32) << ROOT_SHIFT ^ pattern.value[0])
                & pattern.mask[0]
                & u32::MAX << ROOT_SHIFT
                == 0
        };
        let ids: Vec<_> = (0..patterns.len())
            .filter(|&id| patterns[id].second.is_none() && matches(&patterns[id]))
            .collect();
        *known.entry(ids).or_insert_with_key(|ids| {
            let (window, start) = (window(ids.iter().map(|&id| &patterns[id])), members.len());
            members.resize(start + window.max() as usize + 1, Vec::new());
            ids.iter()
                .for_each(|&id| members[start + window.get(&patterns[id].value) as usize].push(id));
            Root {
                start: (cells.len() + start) as u16,
                shift: window.shift,
                mask: window.max() as u8,
                ..Root::default()
            }
        })
    });
    // A form has one link, so cells that share a form share a chain.
    let mut chain_of: Vec<_> = (0..patterns.len()).collect();
    let mut chains: Vec<_> = (0..patterns.len()).map(|id| vec![id]).collect();
    for cell in &members {
        for &id in cell {
            let (into, from) = (chain_of[cell[0]], chain_of[id]);
            if into != from {
                let moved = std::mem::take(&mut chains[from]);
                moved.iter().for_each(|&id| chain_of[id] = into);
                chains[into].extend(moved);
            }
        }
    }
    for chain in &mut chains {
        order(chain, patterns, forms, registers, diagnostics);
        chain.windows(2).for_each(|pair| forms[pair[0]].next = pair[1] as u16);
    }
    cells.extend(
        members.iter().map(|cell| cell.first().map_or(NONE, |&id| chains[chain_of[id]][0] as u16)),
    );
    let mut seconds = HashMap::new();
    for pattern in patterns.iter().filter(|pattern| pattern.second.is_some()) {
        if let Some(other) = seconds.insert((pattern.second, pattern.value), pattern) {
            report_overlap(other, pattern, diagnostics);
        }
    }
    roots
}

/// The bits below the leading ones that choose a cell for `patterns`.
fn window<'a>(patterns: impl Iterator<Item = &'a Pattern> + Clone) -> Bits {
    let Some(first) = patterns.clone().next() else { return Bits::default() };
    let fixed =
        patterns.clone().fold(u32::MAX >> ROOT_BITS, |fixed, pattern| fixed & pattern.mask[0]);
    let varying = patterns.fold(0, |varying, it| varying | (it.value[0] ^ first.value[0])) & fixed;
    opcode_window(fixed, varying, u8::BITS)
}

/// Up to `widest` adjacent bits among the `fixed` ones, for a table to be indexed by. They hold the
/// highest `varying` bit, and if they can, the whole field.
pub fn opcode_window(fixed: u32, varying: u32, widest: u32) -> Bits {
    let Some(high) = varying.checked_ilog2().or(fixed.checked_ilog2()) else {
        return Bits::default();
    };
    let low = high + 1 - (fixed << (31 - high)).leading_ones().min(widest);
    Bits::at(low as u8, (fixed >> low).trailing_ones().min(widest) as u8)
}

fn order(
    chain: &mut [usize],
    patterns: &[Pattern],
    forms: &mut [Form],
    registers: &Registers,
    diagnostics: &mut Diagnostics,
) {
    chain.sort_by_key(|&id| (Reverse(patterns[id].fixed_bits()), id));
    for (position, &id) in chain.iter().enumerate() {
        let pattern = &patterns[id];
        for earlier in chain[..position]
            .iter()
            .map(|&id| &patterns[id])
            .filter(|earlier| earlier.overlaps(pattern))
        {
            // Two special cases may cross if a third form is the special case of both.
            let is_crossing = |&id: &usize| {
                let both = &patterns[id];
                both.mask == bits::or(earlier.mask, pattern.mask)
                    && both.refines(earlier)
                    && both.overlaps(earlier)
                    && both.overlaps(pattern)
            };
            if !earlier.refines(pattern) && !chain.iter().any(is_crossing) {
                report_overlap(earlier, pattern, diagnostics);
            } else if !pattern.yields_to(earlier, registers) {
                forms[id].flags |= Form::SHADOWED;
            }
        }
    }
    // The plain form is by far the most frequent, so it goes first wherever it hides nothing.
    if chain.last().is_some_and(|&id| forms[id].flags & Form::SHADOWED == 0) {
        chain.rotate_right(1);
    }
}

fn report_overlap(first: &Pattern, second: &Pattern, diagnostics: &mut Diagnostics) {
    diagnostics
        .error(
            second.mnemonic,
            format!("`{}` and `{}` can have the same bits", second.mnemonic, first.mnemonic),
        )
        .also(first.mnemonic, "the other one")
        .help("give one of them another number");
}
