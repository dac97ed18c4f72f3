//! Updates kernel descriptors.

use gfxpatch_object::Descriptor;

use super::Writer;
use crate::ir::{Demand, Function};
use crate::{Growth, Report};

impl<'a> Writer<'a> {
    /// The descriptors that change.
    pub(super) fn descriptors(&self, report: &mut Report) -> Vec<Descriptor<'a>> {
        let (program, mut changed) = (self.program, Vec::new());
        for old in &program.object.descriptors {
            let (Some(kernel), mut new) = (program.function_at(old.entry()), *old) else {
                continue;
            };
            report.prefetch_sizes_set += usize::from(self.follow_code(kernel, &mut new));
            if let Some(&demand) = self.changes.demands.get(&kernel.start) {
                report.growth.extend(self.allocate(kernel, demand, &mut new));
            }
            changed.extend((new.bytes != old.bytes).then_some(new));
        }
        changed
    }

    /// Sets the entry and the prefetch size. True if that size changes because a rule asks for it.
    fn follow_code(&self, kernel: &Function, descriptor: &mut Descriptor) -> bool {
        let (machine, end) = (self.program.machine, kernel.end.max(kernel.declared_end));
        let thunk = self.layout.entry_thunk(kernel.start).map(|it| (it.start, it.end - it.start));
        let (entry, size) = thunk.unwrap_or_else(|| self.moved(kernel.start, end));
        descriptor.set_entry(entry);
        let is_asked = self.changes.fit_prefetch.binary_search(&kernel.start).is_ok();
        let resized = size != end - kernel.start;
        let is_stale = is_asked || resized || entry != kernel.start;
        let Some(field) = machine.descriptor.prefetch_lines.filter(|_| is_stale) else {
            return false;
        };
        let stated = descriptor.get(field);
        // An author who wrote 0 turned prefetching off.
        let is_exact = is_asked || resized && stated != 0;
        let lines = if is_exact { size.div_ceil(machine.line) } else { stated.into() };
        let loaded = self.section_at(entry).1.saturating_sub(entry) / machine.line;
        descriptor.set_saturating(field, lines.min(loaded));
        is_asked && descriptor.get(field) != stated
    }

    fn allocate(
        &self,
        kernel: &Function,
        demand: Demand,
        descriptor: &mut Descriptor,
    ) -> Option<Growth> {
        let fields = &self.program.machine.descriptor;
        let file = self.program.machine.vgpr_file(kernel.wave);
        let old_vgprs = file.allocated(descriptor.get(fields.vector_blocks));
        let vgprs = old_vgprs.max(demand.vgprs.next_multiple_of(file.granule));
        let old_private = descriptor.get(fields.private_size);
        let private = old_private.max(demand.private);
        descriptor.set_saturating(fields.vector_blocks, (vgprs / file.granule - 1).into());
        descriptor.set_saturating(fields.private_size, private.into());
        if demand.private > 0 {
            descriptor.set_saturating(fields.private_enabled, 1);
        }
        (vgprs > old_vgprs || private > old_private).then(|| Growth {
            kernel: self.program.name(kernel),
            vector_registers: (old_vgprs, vgprs),
            waves_per_simd: (file.waves(old_vgprs), file.waves(vgprs)),
            private_bytes: (old_private, private),
        })
    }
}
