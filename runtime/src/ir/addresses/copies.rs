//! Copies between SGPRs, VGPRs and their lanes, and what a VGPR keeps of a value.

use gfxpatch_isa::{Access, Operand, WaveSize};
use gfxpatch_targets::machine::{Banks, Role, VgprSet, for_each_vector};

use super::content::Content;
use super::execute::{Decoded, locations, read_by};
use super::state::{Entry, Location, State};
use super::values::Use;
use super::walk::{Precision, Walk};

/// What an SGPR's content is in a VGPR, where an unknown one may be the result of any arithmetic.
fn copied(content: Content) -> Content {
    if content == Content::Unknown { Content::Returned } else { content }
}

impl Walk<'_> {
    pub fn write_register(
        &mut self,
        location: Location,
        mut entries: Vec<Entry>,
        state: &mut State,
    ) {
        if !location.is_vector() {
            return state.set(location, entries.into_iter().map(|entry| entry.1).collect());
        }
        for (part, content) in &mut entries {
            if !self.is_kept_in_vgpr(*content, part.is_lane()) {
                *content = Content::Unknown;
            }
        }
        let is_plain = |entry: &Entry| {
            matches!(entry.1, Content::Unknown | Content::Inherited | Content::Missed)
                || entry.1 == Content::Returned && !self.follows_everything()
        };
        if entries.iter().all(is_plain) {
            entries.clear();
        }
        // The lanes that are off keep what they had, unless that was written with the same lanes on.
        let is_covered = !state.get(location).contains(&Content::Missed);
        let old = state.in_register(location).iter().filter(|it| !(is_covered && it.0 == location));
        let labels = old.filter(|entry| self.values.is_label(entry.1));
        entries.extend(labels.map(|&(part, content)| (part.overwritten(), content)));
        state.set_register(location, entries);
    }

    fn is_kept_in_vgpr(&mut self, content: Content, is_lane: bool) -> bool {
        match content {
            Content::Constant(id) if !is_lane => {
                self.values.fix(self.values.constants[id]);
                false
            }
            // If nothing is seen to use it, it may be a result.
            Content::Low(id) | Content::High(id) if !is_lane && self.values.is_label(content) => {
                self.values.uses.insert((id, Use::LeftOver));
                self.require(Precision::Lanes)
            }
            _ if self.values.is_label(content)
                || is_lane && self.values.caller_in(content).is_some() =>
            {
                self.require(Precision::Lanes)
            }
            Content::Unknown | Content::Returned | Content::Inherited | Content::Missed => true,
            Content::Distance(_) => self.require(Precision::Everything),
            // What is read from a VGPR counts as adjusted in any case.
            Content::Computed | Content::Shifted(_) | Content::Adjusted => false,
            _ if self.follows_everything() => true,
            _ => {
                self.escape(content);
                // A load may go through a function's address.
                !is_lane && self.values.is_function(content) && self.require(Precision::Lanes)
            }
        }
    }

    /// The new entries for each register that a copy or a selection writes.
    pub fn copy(
        &mut self,
        address: u64,
        operands: &[Operand],
        state: &State,
    ) -> Option<Vec<(Location, Vec<Entry>)>> {
        let (result, sources) = operands.split_first()?;
        let mut results =
            Vec::from_iter(locations(result, state.banks).iter().map(|&at| (at, vec![])));
        // A third source is the mask that selects.
        let sources = &sources[..sources.len().min(2)];
        let is_plain = |source: &Operand| source.modifiers == Default::default();
        (results.len() == result.dwords.into() && sources.iter().all(is_plain)).then_some(())?;
        for (index, source) in (1..).zip(sources) {
            let from = locations(source, state.banks);
            if from.first().is_some_and(|first| first.is_vector()) {
                for ((to, entries), &from) in results.iter_mut().zip(&from) {
                    // With a kept old value, as in DPP, a lane may come from any other.
                    if to.is_vector() && result.access == Access::Write {
                        let parts = state.in_register(from).iter();
                        entries.extend(parts.map(|&(part, content)| (part.moved_to(*to), content)));
                    } else {
                        let lane = (result.access != Access::Write).then_some(None);
                        entries.extend(self.lanes(from, lane, state).iter().map(|&it| (*to, it)));
                    }
                }
                continue;
            }
            let slot = self.follows_everything().then_some((address, index));
            for ((to, entries), contents) in
                results.iter_mut().zip(self.read_at(source, slot, state))
            {
                let copy = |content| if to.is_vector() { copied(content) } else { content };
                entries.extend(contents.into_iter().map(|content| (*to, copy(content))));
            }
        }
        Some(results)
    }

    /// Both halves of a VOPD instruction read before either writes.
    pub fn dual(&mut self, decoded: &Decoded, state: &mut State) -> Option<()> {
        let (program, second) = (self.program, decoded.instruction.second_opcode()?);
        let second_role = *self.second_roles.entry(second).or_insert_with(|| {
            program.role(&program.machine.isa.forms().find(|form| form.opcode() == second)?)
        });
        let operands = &decoded.operands;
        let middle = 1 + operands.get(1..)?.iter().position(|it| it.access != Access::Read)?;
        let (halves, mut results) = (operands.split_at(middle), Vec::new());
        for (half, role) in [(halves.0, decoded.role), (halves.1, second_role)] {
            let copied =
                (role == Some(Role::Copies)).then(|| self.copy(decoded.address, half, state));
            results.extend(copied.flatten().unwrap_or_else(|| {
                let mut contents = vec![self.computed()];
                contents.extend(read_by(half, state).into_iter().filter_map(|it| self.blur(it)));
                let entries = |at| (at, contents.iter().map(|&content| (at, content)).collect());
                locations(&half[0], state.banks).into_iter().map(entries).collect()
            }));
        }
        self.write_all(results, state);
        Some(())
    }

    /// The hardware takes only as many bits of it as the wave has lanes.
    pub fn lane_number(&self, address: u64, lane: &Operand) -> Option<u32> {
        match (lane.value.integer()? as u32 % u64::BITS, self.function_at(address)?.wave) {
            (32.., _) if self.group.has_both_wave_sizes => None,
            (lane, WaveSize::Wave32) => Some(lane % 32),
            (lane, _) => Some(lane),
        }
    }

    pub fn write_lane(&mut self, decoded: &Decoded, state: &mut State) -> Option<()> {
        let [vector, scalar, lane] = &decoded.operands[..] else { return None };
        let vector = locations(vector, state.banks).pop()?;
        let slot = self.follows_everything().then_some((decoded.address, 1));
        let mut contents = self.read_at(scalar, slot, state).pop()?;
        for content in &mut contents {
            if self.follows_everything() {
                *content = copied(*content);
            }
            if !self.is_kept_in_vgpr(*content, true) {
                *content =
                    if self.follows_everything() { Content::Adjusted } else { Content::Unknown };
            }
        }
        match self.lane_number(decoded.address, lane) {
            _ if self.precision < Precision::Lanes => {}
            _ if contents.iter().all(|&it| it == Content::Unknown)
                && state.in_register(vector).is_empty() => {}
            Some(lane) => state.set(vector.lane(lane), contents),
            None => (0..u64::BITS).for_each(|lane| state.add(vector.lane(lane), &contents)),
        }
        Some(())
    }

    /// What a VGPR may hold: in the lanes that are on, or else in one lane or in any.
    pub fn lanes(
        &self,
        vector: Location,
        lane: Option<Option<u32>>,
        state: &State,
    ) -> Vec<Content> {
        let mut contents = match lane.flatten() {
            Some(lane) => state.get(vector.lane(lane)),
            None => vec![Content::Inherited],
        };
        if contents.contains(&Content::Inherited) {
            let whole = state.get(vector);
            let is_covered = lane.is_none() && !whole.contains(&Content::Missed);
            let is_known = is_covered && !whole.contains(&Content::Unknown);
            let is_meant = |part: Location| match lane.flatten() {
                Some(lane) => !part.is_lane() || part == vector.lane(lane).overwritten(),
                None => !(is_covered && part.is_overwritten()),
            };
            let parts = state.in_register(vector).iter().filter(|entry| is_meant(entry.0));
            contents
                .extend(parts.map(|entry| entry.1).chain((!is_known).then_some(Content::Unknown)));
            contents.retain(|content| !matches!(content, Content::Inherited | Content::Missed));
            for content in contents.iter_mut().filter(|it| **it == Content::Unknown) {
                if vector.vector().is_some_and(|number| self.may_compute(number)) {
                    *content = Content::Adjusted;
                }
            }
        }
        contents
    }

    /// Whether an instruction of the group may write more of a VGPR than one lane, in whichever bank.
    fn may_compute(&self, number: u16) -> bool {
        if !self.follows_everything() {
            // Only a jump asks how a value came about.
            return self.has_transfers;
        }
        let written = self.written_vgprs.get_or_init(|| {
            let (program, mut written) = (self.program, VgprSet::NONE);
            let code =
                program.members(self.group).iter().flat_map(|it| program.scanned_instructions(it));
            let mut code = code.filter(|it| program.role(it) != Some(Role::WritesLane));
            let mut note =
                |tuple, access| _ = (access != Access::Read).then(|| written.insert(tuple));
            let is_known = code.all(|found| for_each_vector(&found, Banks::ZERO, &mut note));
            if is_known { written } else { VgprSet::ALL }
        });
        // A tuple can reach from one bank into the next.
        [0, Banks::SIZE].iter().any(|more| written.contains(number % Banks::SIZE + more))
    }
}
