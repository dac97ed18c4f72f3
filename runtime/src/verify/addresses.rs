//! Proves the addresses that code builds or the loader stores, and that no other code is there.

use std::ops::Range;

use gfxpatch_isa::Value;
use gfxpatch_object::LE;
use gfxpatch_targets::machine::WORD;

use super::Mismatch;
use super::case::Case;
use super::locations::Locations;
use crate::Error;
use crate::ir::{Part, PcRelativeAddress, TextSection};

impl<'p> Case<'p> {
    pub fn check_pc_relatives(&self, locations: &Locations) -> Result<(), Error> {
        for pc_relative in &self.old.pc_relatives {
            let expected = pc_relative
                .new_target(|label| locations.start(label), |old| locations.pointer(old));
            let new = locations.after_cure(pc_relative.address);
            let base = new + (pc_relative.base - pc_relative.address);
            let built =
                self.distance(pc_relative, locations).map(|by| base.wrapping_add_signed(by));
            if built != Some(expected) {
                let built = built.map_or("is not certain".into(), |built| format!("is {built:#x}"));
                let what = format!(
                    "the address that this builds {built}, but {:#x} now lies at {expected:#x}",
                    pc_relative.target
                );
                return Err(self.mismatch(pc_relative.address, Some(new), what));
            }
        }
        Ok(())
    }

    /// What the new constants of a PC-relative address add up to.
    fn distance(&self, pc_relative: &PcRelativeAddress, locations: &Locations) -> Option<i64> {
        let mut distance = 0;
        for step in &pc_relative.steps {
            let address = locations.after_cure(step.address);
            let value = self.jumps.decode(self.text(address)?, address)?.get(step.slot);
            let constant = value.integer()?;
            // How a 32-bit literal is extended depends on the opcode.
            let is_open = matches!(value, Value::Literal(bits) if bits >> 31 == 1)
                && value != step.instruction.get(step.slot);
            distance = match step.part {
                Part::Whole | Part::Negated if is_open => return None,
                Part::Negated => constant.wrapping_neg(),
                Part::Whole => constant,
                // Without a high half, the PC-relative address subtracts the magnitude of this one.
                Part::Low => (constant.wrapping_add(step.bias) as i32).into(),
                Part::High => constant << 32 | i64::from(distance as u32),
            };
        }
        pc_relative.reach.contains(&distance).then_some(distance)
    }

    pub fn check_relocations(&self, locations: &Locations) -> Result<(), Error> {
        let (old, new) = (&self.old.object.relocations, &self.new.object.relocations);
        if old.len() != new.len() {
            let what = format!("{} relocations have become {}", old.len(), new.len());
            return Err(Mismatch::of_file(what).into());
        }
        for (old, new) in old.iter().zip(new) {
            let (place, new_place) = (old.entry.r_offset.get(LE), new.entry.r_offset.get(LE));
            let expected = old.target().map(|target| locations.pointer(target));
            let what = match (new.target(), expected) {
                _ if new_place != locations.start(place) => {
                    "the relocation has left its place".into()
                }
                _ if new.entry.r_info != old.entry.r_info => {
                    "the relocation has another type or symbol".into()
                }
                (Some(found), Some(expected)) if found != expected => {
                    format!(
                        "the relocation stores {found:#x}, but its target lies at {expected:#x}"
                    )
                }
                (Some(_), Some(_)) => continue,
                (None, None) if new.entry.r_addend == old.entry.r_addend => continue,
                _ => "the relocation has another target".into(),
            };
            return Err(self.mismatch(place, Some(new_place), what));
        }
        Ok(())
    }

    /// Each word of the new code is padding or has one purpose, and none is too near the end.
    pub fn check_space(&self, locations: &mut Locations) -> Result<(), Error> {
        if let Some(gap) = self.unclaimed(locations).next() {
            let what = format!("nothing in the old code accounts for {}", self.new_code(gap.start));
            return Err(self.stray(gap.start, what));
        }
        if let Some(pair) = locations.claims.windows(2).find(|pair| pair[0].end > pair[1].start) {
            return Err(self.stray(pair[1].start, "this stands for two parts of the old code"));
        }
        for text in self.new.texts.iter() {
            let before_end = locations.claims.partition_point(|claim| claim.start < text.end());
            let Some(last) = locations.claims[..before_end].last() else { continue };
            let old_last = self.old.function_index(text.end().saturating_sub(WORD));
            let old_end = old_last.map_or(0, |index| self.old.functions[index].end);
            let fetched = last.end + self.book.machine.end_padding;
            // The jump that a moved function leaves has no other place, though it may be longer.
            let is_left_behind = self.old.function_index(last.start).is_some_and(|index| {
                self.old.functions[index].start == last.start
                    && locations.bodies[index].approach.as_ref() == Some(last)
            });
            let is_new = last.start >= text.start && last.end > old_end && !is_left_behind;
            if is_new && fetched > text.end() {
                return Err(self.stray(last.start, "instruction fetch can run past the section"));
            }
        }
        Ok(())
    }

    /// The gaps between the claims that hold more than padding, each from its first such word.
    pub fn unclaimed<'t>(
        &'t self,
        locations: &'t mut Locations,
    ) -> impl Iterator<Item = Range<u64>> + 't {
        locations.claims.retain(|claim| !claim.is_empty());
        locations.claims.sort_unstable_by_key(|claim| claim.start);
        let claims = &locations.claims;
        self.new.texts.iter().flat_map(move |text| {
            let own = crate::ir::within(claims, text.start..text.end(), |claim| claim.start);
            let own = claims[own].iter();
            let starts = [text.start].into_iter().chain(own.clone().map(|claim| claim.end));
            let ends = own.map(|claim| claim.start).chain([text.end()]);
            starts
                .zip(ends)
                .filter_map(|(start, end)| Some(self.first_code(text, start..end)?..end))
        })
    }

    /// The first word in `range` that is not padding.
    pub fn first_code(&self, text: &TextSection, range: Range<u64>) -> Option<u64> {
        let machine = self.book.machine;
        let padding = [machine.filler, machine.no_op, machine.trap];
        let position = text.words(range.clone()).position(|word| !padding.contains(&word))?;
        Some(range.start + position as u64 * WORD)
    }
}
