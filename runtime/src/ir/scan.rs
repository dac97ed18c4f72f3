//! The pass that finds a function's instructions, and records those that matter.

use std::ops::Range;

use gfxpatch_isa::scan::{Flags, Walker, positions};
use gfxpatch_isa::{Flow, Instruction, WaveSize};
use gfxpatch_targets::machine::{Machine, Role, WORD, size_of};

use super::{Control, Program, relative_target};

pub const UNDECODABLE: &str = "this word can be reached, but starts no known instruction";

impl Program<'_> {
    /// Records the instructions that start in `range`, and gives the end of the last. None may
    /// reach past `limit`.
    pub(super) fn scan(
        &mut self,
        walker: &mut Walker,
        text: usize,
        range: Range<u64>,
        limit: u64,
        wave: WaveSize,
    ) -> u64 {
        let (isa, texts) = (self.machine.isa, self.texts.clone());
        let section = &texts[text];
        let (words, start) = (&section.words[..section.position(limit)], section.start);
        let own = section.position(range.start)..section.position(range.end);
        let decode = |at: usize| isa.decode(words[at..].as_flattened(), wave);
        let end = walker.walk(words, own.clone(), &decode, &mut |found| {
            section.starts.set(found.first, found.starts, &own);
            section.scalar_starts.set(found.first, found.scalars, &own);
            for offset in positions(found.flagged) {
                let (position, flags) = (found.first + offset, found.flags(offset));
                let address = start + position as u64 * WORD;
                if !self.record_quickly(address, &words[position..], flags, wave) {
                    self.record(text, address, limit, flags, wave);
                }
            }
        });
        let last_end = section.address(end);
        if last_end > limit {
            // Everything else about it was recorded if the scan flagged it.
            let start = section.instruction_before(range.end).unwrap_or(range.start);
            if self.faults.last().is_none_or(|fault| fault.0 != start) {
                self.record_undecodable(start);
            }
        }
        last_end.min(limit)
    }

    /// Records the commonest instructions without the decoder. False for any other.
    #[inline(always)]
    fn record_quickly(
        &mut self,
        address: u64,
        words: &[[u8; 4]],
        flags: Flags,
        wave: WaveSize,
    ) -> bool {
        let (machine, word) = (self.machine, u32::from_le_bytes(words[0]));
        if !flags.has(Flags::UNSURE | Flags::FLOW | Flags::ROLE) {
            self.candidates.push(address);
        } else if !flags.has(Flags::UNSURE | Flags::FLOW)
            && let Some(own @ ([_] | [_, _])) = words.get(..flags.dwords())
            && let key =
                own.iter().rfold(0, |key, &it| key << 32 | u64::from(u32::from_le_bytes(it)))
            && let Some(&role) = self.roles_by_word.get(key, || role_of(machine, own, wave))
        {
            self.candidates.extend(flags.has(Flags::RULE).then_some(address));
            self.roles.extend(role.map(|role| (address, role)));
        } else if flags.0 & !Flags::SCALAR == Flags::FLOW
// Branches differ in little but their distance.
&& let Some(near) = machine.refit(word, 0, 2 * WORD)
&& let Some(&Some(flow)) = self.flows_by_word.get(near.into(), || Some(short_flow(machine, wave, near)))
        {
            self.controls.push(Control::new(
                address,
                WORD as u8,
                flow,
                Some(machine.aim_of(word, address)),
            ));
        } else {
            return false;
        }
        true
    }

    #[inline(never)]
    fn record(&mut self, text: usize, address: u64, limit: u64, flags: Flags, wave: WaveSize) {
        let bytes = self.texts[text].bytes(address..limit);
        let Some(instruction) = self.machine.isa.decode(bytes, wave) else {
            return self.record_undecodable(address);
        };
        if flags.has(Flags::RULE) {
            self.candidates.push(address);
        }
        if flags.has(Flags::ROLE) {
            self.roles.extend(scanned_role(self.machine, &instruction).map(|role| (address, role)));
        }
        let flow = instruction.flow();
        if flow != Flow::Next {
            let (target, size) =
                (relative_target(&instruction, address), size_of(&instruction) as u8);
            self.controls.push(Control::new(address, size, flow, target));
        }
    }

    /// A switch of the banks may be lost directly after a slow one.
    pub(super) fn find_lost_switches(&mut self) {
        for index in 1..self.roles.len() {
            if let [(before, Role::LoadsBanks(old)), (at, Role::SetsBanks(new))] =
                self.roles[index - 1..=index]
                && new != old
                && self.text_at(at).and_then(|it| self.texts[it].instruction_before(at))
                    == Some(before)
            {
                self.roles[index].1 = Role::LosesBanks;
            }
        }
    }

    fn record_undecodable(&mut self, address: u64) {
        self.faults.push((address, UNDECODABLE));
        self.controls.push(Control::new(address, WORD as u8, Flow::Trap, None));
    }
}

/// Nothing if the words do not decode.
#[cold]
fn role_of(machine: &Machine, words: &[[u8; 4]], wave: WaveSize) -> Option<Option<Role>> {
    Some(scanned_role(machine, &machine.isa.decode(words.as_flattened(), wave)?))
}

fn scanned_role(machine: &Machine, instruction: &Instruction) -> Option<Role> {
    let role = (machine.role)(instruction).ok().flatten();
    role.or(instruction.is_indexed().then_some(Role::Indexes))
}

/// `None` unless the word is a short branch over one other.
#[cold]
fn short_flow(machine: &Machine, wave: WaveSize, word: u32) -> Option<Flow> {
    let branch = machine.isa.decode(&word.to_le_bytes(), wave)?;
    let is_short = matches!(branch.flow(), Flow::Branch | Flow::Jump | Flow::Call);
    (is_short && relative_target(&branch, 0) == Some(2 * WORD)).then(|| branch.flow())
}

#[cfg(test)]
mod tests {
    use gfxpatch_isa::scan::{Flags, Walker, positions};
    use gfxpatch_isa::{Flow, Isa};
    use gfxpatch_targets::machine::SgprSet;

    use crate::Target;

    /// Instances of every form with random fields, of which some do not decode.
    fn random_code(isa: &'static Isa) -> Vec<[u8; 4]> {
        let mut state = 0x9e37_79b9_7f4a_7c15_u64;
        let mut random = move || {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            (state >> 32) as u32
        };
        let mut code = Vec::new();
        for form in isa.forms().flat_map(|form| [form; 40]) {
            let (mask, value) = form.fixed_bits();
            // Ones are likelier, since the codes that matter have many.
            let words: [u32; 5] =
                std::array::from_fn(|at| (random() | random() & random()) & !mask[at] | value[at]);
            let length = isa.decode_words(words, isa.waves[0]).map_or(5, |it| it.words().len());
            code.extend(words[..length].iter().map(|word| word.to_le_bytes()));
        }
        code.extend([[0; 4]; 5]);
        code
    }

    #[test]
    fn the_scan_agrees_with_the_decoder() {
        let mut books: Vec<_> = Target::all().filter_map(|target| target.book).collect();
        books.dedup_by_key(|book| std::ptr::from_ref(*book));
        for book in books {
            let (isa, mut walker) = (book.machine.isa, Walker::new(book.machine.scan));
            let code = random_code(isa);
            let decode = |at: usize| isa.decode(code[at..].as_flattened(), isa.waves[0]);
            let (mut next, last) = (0, code.len() - 5);
            // Walks of many lengths start anywhere in a vector, and end anywhere in a batch.
            for length in (1..1500).step_by(7).cycle() {
                let range = next..last.min(next + length);
                let end = walker.walk(&code, range.clone(), &decode, &mut |found| {
                    for at in positions(found.starts) {
                        assert_eq!(found.first + at, next);
                        let (flags, decoded) = (found.flags(at), decode(next));
                        next += decoded.map_or(1, |it| it.words().len());
                        let is_flagged = found.flagged >> at & 1 == 1;
                        let Some(it) = decoded else {
                            assert!(
                                is_flagged && flags.has(Flags::UNSURE),
                                "{:x?}",
                                code[next - 1]
                            );
                            continue;
                        };
                        let (reads, writes) = SgprSet::used_by(&it);
                        let uses_sgprs = !((reads | writes) - SgprSet::EXEC).is_empty();
                        assert!(
                            flags.has(Flags::UNSURE) || flags.dwords() == it.words().len(),
                            "{it}"
                        );
                        assert!(
                            is_flagged && flags.has(Flags::FLOW) || it.flow() == Flow::Next,
                            "{it}"
                        );
                        assert!(found.scalars >> at & 1 == 1 || !uses_sgprs, "{it}");
                    }
                });
                assert!(end == next && end >= range.end);
                if next >= last {
                    break;
                }
            }
        }
    }
}
