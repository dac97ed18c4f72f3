//! Finds the next instruction that uses one of some VGPRs.

use std::cell::Cell;
use std::ops::Range;

use gfxpatch_isa::{Isa, Register, WaveSize};
use gfxpatch_memo::{Kept, Memo, with_kept};
use gfxpatch_targets::machine::{Banks, VgprSet, for_each_vector};

use super::walk::{Walk, switch_banks};
use crate::ir::{Function, Program, slice_in};

const LONGEST_TUPLE: u16 = 32;

type Gaps = [u8; Banks::SIZE as usize];

// The variants of a kernel keep an address in the same VGPR, and share most instructions.
thread_local!(static KNOWN: Kept<(*const Isa, WaveSize, Gaps), Memo<bool>> = const { Cell::new(None) });

impl Walk<'_> {
    /// The first instruction in `range` that may use one of `vgprs`, or else the end. `banks` hold
    /// at its start.
    pub fn next_vector(
        &mut self,
        function: &Function,
        range: Range<u64>,
        vgprs: &VgprSet,
        mut banks: Banks,
    ) -> u64 {
        let program = self.program;
        let (asked, suspects) = self.suspects.entry(function.start).or_default();
        let wanted = vgprs.or(asked);
        if wanted != *asked {
            (*asked, *suspects) = (wanted, naming(program, function, &wanted));
        }
        let mut roles = program.roles_in(range.clone());
        let mut own = slice_in(suspects, range.clone(), |&at| at).iter().copied();
        let found = own.find(|&address| {
            switch_banks(&mut roles, address, &mut banks);
            program.decode(function, address).is_some_and(|found| {
                let mut meets = false;
                !for_each_vector(&found, banks, |tuple, _| meets |= vgprs.meets(tuple)) || meets
            })
        });
        found.unwrap_or(range.end)
    }
}

/// The instructions of a function that may name one of `vgprs`.
fn naming(program: &Program, function: &Function, vgprs: &VgprSet) -> Vec<u64> {
    // For each number in a field, how far the next of them is. A tuple can reach into the next bank.
    let mut gaps = [u8::MAX; Banks::SIZE as usize];
    for (number, gap) in vgprs.members().flat_map(|it| (0..LONGEST_TUPLE).map(move |gap| (it, gap)))
    {
        let nearest = &mut gaps[usize::from(number.wrapping_sub(gap) % Banks::SIZE)];
        *nearest = (gap as u8).min(*nearest);
    }
    let is_named = |address| {
        let found = program.decode(function, address)?;
        let mut meets = found.is_indexed();
        found.for_each_vector(|Register { index, count, .. }, _, _| {
            meets |= gaps[usize::from(index % Banks::SIZE)] < count;
        });
        Some(meets)
    };
    let (text, mut start, mut found) = (&program.texts[function.text], function.start, Vec::new());
    let scope = (std::ptr::from_ref(program.machine.isa), function.wave, gaps);
    let search = |known: &mut Memo<bool>| {
        let last = function.end..function.end;
        for skipped in in_other_banks(program, function, vgprs).into_iter().chain([last]) {
            text.find(start..skipped.start, false, |address, key| {
                let work = || is_named(address);
                let answer = key.map_or_else(work, |key| known.get(key, work).copied());
                found.extend((answer == Some(true)).then_some(address));
                false
            });
            start = skipped.end;
        }
    };
    with_kept(&KNOWN, scope, || Memo::new(1 << 13), search);
    found
}

/// The straight runs of a function that start with a switch to banks which hold none of `vgprs`.
fn in_other_banks(program: &Program, function: &Function, vgprs: &VgprSet) -> Vec<Range<u64>> {
    // A tuple reaches from the bank before, and an operand without a slot is in the first bank.
    let banks = vgprs.members().flat_map(|it| [it, it.saturating_sub(LONGEST_TUPLE)]);
    let wanted = banks.fold(0, |all, number| all | 1 << (number / Banks::SIZE));
    let is_other = |mode: u8| (0..4).all(|slot| wanted >> (mode >> (2 * slot) & 3) & 1 == 0);
    let (code, mut runs) = (function.start..function.end, Vec::new());
    let mut labels = program.texts[function.text].labels(code.clone()).peekable();
    let mut controls = program.controls_in(code.clone()).iter().map(|it| it.address).peekable();
    let mut roles = program.roles_in(code).iter().take_while(|_| wanted & 1 == 0).peekable();
    while let Some(&(start, role)) = roles.next() {
        if Banks::set_by(role).and_then(Banks::mode).is_some_and(is_other) {
            while labels.next_if(|&at| at <= start).is_some() {}
            while controls.next_if(|&at| at <= start).is_some() {}
            let ends = [labels.peek(), controls.peek(), roles.peek().map(|role| &role.0)];
            runs.push(start..ends.into_iter().flatten().fold(function.end, |a, &b| a.min(b)));
        }
    }
    runs
}
