//! Proves that each kernel descriptor is true of the new code.

use std::collections::HashMap;

use gfxpatch_isa::Bits;
use gfxpatch_object::Descriptor;

use super::Change;
use super::case::Case;
use super::locations::Locations;
use crate::Error;
use crate::ir::{Demand, Function};

/// A field that a rewrite may change, and the value that it must have.
struct Field {
    name: &'static str,
    bits: Bits,
    value: u64,
    rule: Option<&'static str>,
}

impl Case<'_> {
    /// `demands` goes by each kernel's old entry.
    pub fn check_descriptors(
        &self,
        locations: &mut Locations,
        demands: &HashMap<u64, Demand>,
    ) -> Result<(), Error> {
        locations.fit_prefetch.sort_unstable();
        for old in &self.old.object.descriptors {
            let Some(index) = self.old.function_index(old.entry()) else { continue };
            let (kernel, body) = (&self.old.functions[index], &locations.bodies[index]);
            let new = self.new_descriptor(old)?;
            let entry = body.approach.as_ref().unwrap_or(&body.code).start;
            let fault = |what: String| Err(self.mismatch(kernel.start, Some(entry), what));
            if new.entry() != entry {
                return fault(format!("one of its descriptors points at {:#x}", new.entry()));
            }
            let offset = entry % Descriptor::ENTRY_ALIGNMENT;
            if offset != 0 && offset != kernel.start % Descriptor::ENTRY_ALIGNMENT {
                return fault("its entry is not aligned".into());
            }
            let mut expected = *old;
            expected.set_entry(entry);
            let resources =
                demands.get(&kernel.start).map(|&demand| self.resources(kernel, old, demand));
            let prefetch = self.prefetch(locations, index, old);
            for Field { name, bits, value, rule } in resources.into_iter().flatten().chain(prefetch)
            {
                expected.set_saturating(bits, value);
                let (before, found, value) = (old.get(bits), new.get(bits), expected.get(bits));
                if found != value {
                    return fault(format!(
                        "its descriptor's {name} is {found}, but must be {value}"
                    ));
                }
                if self.records_changes && found != before {
                    locations.changes.push(Change {
                        function: self.old.name(kernel),
                        old_address: kernel.start,
                        new_address: entry,
                        rules: rule.into_iter().collect(),
                        note: Some(format!(
                            "the descriptor's {name} goes from {before} to {found}"
                        )),
                        before: None,
                        after: Vec::new(),
                    });
                }
            }
            if let Some(byte) = expected.bytes.iter().zip(new.bytes).position(|(a, b)| *a != b) {
                return fault(format!("byte {byte} of its descriptor has changed"));
            }
        }
        Ok(())
    }

    fn resources(&self, kernel: &Function, old: &Descriptor, demand: Demand) -> [Field; 3] {
        let (fields, file) =
            (&self.old.machine.descriptor, self.old.machine.vgpr_file(kernel.wave));
        let blocks = demand.vgprs.div_ceil(file.granule).saturating_sub(1);
        [
            ("count of extra vector register blocks", fields.vector_blocks, blocks.into()),
            ("private memory size", fields.private_size, demand.private),
            ("private memory switch", fields.private_enabled, (demand.private > 0).into()),
        ]
        .map(|(name, bits, least)| Field {
            name,
            bits,
            value: old.get(bits).max(least).into(),
            rule: None,
        })
    }

    /// The prefetch size is exact if a rule asks for that, or if the kernel's size has changed and
    /// its author has not turned prefetching off. It never reaches past the section.
    fn prefetch(&self, locations: &Locations, index: usize, old: &Descriptor) -> Option<Field> {
        let (machine, kernel) = (self.old.machine, &self.old.functions[index]);
        let (bits, body) = (machine.descriptor.prefetch_lines?, &locations.bodies[index]);
        let old_end = kernel.end.max(kernel.declared_end);
        let end = locations.end(old_end).filter(|_| old_end > kernel.end);
        let end = end.unwrap_or(body.code.end + (old_end - kernel.end));
        let code = body.approach.clone().unwrap_or(body.code.start..end);
        let size = code.end.saturating_sub(code.start);
        let asked = locations.fit_prefetch.binary_search_by_key(&kernel.start, |asked| asked.0);
        let rule = asked.ok().map(|at| self.book.rules[locations.fit_prefetch[at].1].name);
        let (stated, resized) = (old.get(bits).into(), size != old_end - kernel.start);
        let lines = match rule {
            None if !resized && code.start == kernel.start => return None,
            None if !resized || stated == 0 => stated,
            _ => size.div_ceil(machine.line),
        };
        let loaded = (self.text(code.start)?.end() - code.start) / machine.line;
        Some(Field { name: "prefetch size", bits, value: lines.min(loaded), rule })
    }
}
