//! What the kernels that run some code have allocated, and how far that can grow.

use std::collections::HashMap;
use std::ops::Range;

use gfxpatch_isa::{Value, WaveSize};
use gfxpatch_object::{Metadata, MetadataValue, metadata};
use gfxpatch_targets::machine::{Banks, SgprSet};
use gfxpatch_targets::operands::{count, is_vector, number};

use super::vgprs::Named;
use super::{Analysis, ModuleAnalyses};
use crate::Target;
use crate::budget::Budget;
use crate::ir::{Function, Kind, within};

/// What holds for each of some kernels.
#[derive(Clone, Copy)]
pub struct Allocation {
    /// All have this many VGPRs.
    pub allocated: u16,
    /// None has more.
    pub most_allocated: u16,
    /// All can be given this many.
    pub limit: u16,
    /// Where the private memory that none of them uses starts. `None` if a stack may grow there.
    pub private_end: Option<u32>,
}

impl Allocation {
    fn join(self, other: Self) -> Self {
        Self {
            allocated: self.allocated.min(other.allocated),
            most_allocated: self.most_allocated.max(other.most_allocated),
            limit: self.limit.min(other.limit),
            private_end: self.private_end.zip(other.private_end).map(|(a, b)| a.max(b)),
        }
    }
}

/// What the metadata says of how a kernel is launched.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Launch {
    workgroup: Option<u64>,
    cluster: Option<u64>,
}

/// The product of a list of dimensions. Zero stands only for a list of zeros.
fn product(list: Metadata) -> Option<u64> {
    let sizes = list.items().map(Metadata::integer).collect::<Option<Vec<_>>>()?;
    let product = sizes.iter().try_fold(1, |product: u64, &size| product.checked_mul(size))?;
    let is_plain = product > 0 || sizes.iter().all(|&size| size == 0);
    (is_plain && list.value() == MetadataValue::List).then_some(product)
}

impl<'p> ModuleAnalyses<'p> {
    /// Metadata that cannot be read says nothing, which is the careful answer.
    fn launch(&self, descriptor: usize) -> Launch {
        let launches = self.known.launches.get_or_init(|| {
            let mut launches = HashMap::new();
            let keys = [metadata::SYMBOL, metadata::WORKGROUP_SIZE, metadata::CLUSTER_DIMENSIONS];
            let add = |[symbol, workgroup, cluster]: [Option<Metadata<'p>>; 3]| {
                let workgroup = workgroup.and_then(Metadata::integer);
                let launch = Launch { workgroup, cluster: cluster.and_then(product) };
                let name = symbol.and_then(Metadata::bytes).unwrap_or_default();
                let known = launches.entry(name).or_insert(launch);
                *known = if *known == launch { launch } else { Launch::default() };
                Ok(())
            };
            let read = metadata::for_each_kernel(self.program.object, keys, add);
            let launches = read.map(|()| launches).unwrap_or_default();
            let descriptors = self.program.object.descriptors.iter();
            descriptors.map(|found| launches.get(found.name).copied().unwrap_or_default()).collect()
        });
        launches[descriptor]
    }

    fn allocation_of(&self, kernels: impl Iterator<Item = &'p Function<'p>>) -> Option<Allocation> {
        let (object, machine) = (self.program.object, self.program.machine);
        let processor =
            Target::of(object.bytes).ok().and_then(|target| target.compute_unit.as_ref());
        let descriptors = kernels.flat_map(|kernel| {
            let found =
                within(&object.descriptors, kernel.start..kernel.start + 1, |found| found.entry());
            found.map(|index| (index, kernel.wave))
        });
        let allocations = descriptors.map(|(index, wave)| {
            let descriptor = &object.descriptors[index];
            let fields = &machine.descriptor;
            let file = processor.map_or(machine.vgpr_file(wave), |it| it.vgpr_file(wave));
            let allocated = file.allocated(descriptor.get(fields.vector_blocks));
            let workgroup = self.launch(index).workgroup.unwrap_or(metadata::LARGEST_WORKGROUP);
            let private_end = (descriptor.get(fields.dynamic_stack) == 0)
                .then(|| descriptor.get(fields.private_size));
            if fields.dynamic_vectors.is_some_and(|field| descriptor.get(field) == 1) {
                // The program allocates as it runs, and only the first block is always there.
                let (allocated, most_allocated) = (file.granule, Banks::REGISTERS);
                return Allocation { allocated, most_allocated, limit: allocated, private_end };
            }
            let is_on_cu = fields.wgp_mode.is_some_and(|field| descriptor.get(field) == 0);
            // Shared VGPRs are numbered from the end of a wave's own.
            let limit = match fields.shared_vectors.is_some_and(|field| descriptor.get(field) > 0) {
                true => allocated,
                false => file.limit(allocated, workgroup, is_on_cu),
            };
            Allocation { allocated, most_allocated: allocated, limit, private_end }
        });
        allocations.reduce(Allocation::join)
    }

    /// The most VGPRs that a kernel can have.
    pub fn most_vgprs(&self, kernel: &'p Function) -> Option<u16> {
        Some(self.allocation_of([kernel].into_iter())?.most_allocated)
    }

    /// The groups that call or can be called. One wave may run any of them.
    pub fn sharing(&'p self) -> impl Iterator<Item = Analysis<'p>> {
        self.program.groups.iter().map(|it| self.analyse(it)).filter(|it| !it.stands_alone())
    }

    /// The SGPRs that those groups name. It takes a pass over them all, so one who will
    /// need it can have that done ahead, on more threads.
    pub fn survey_sgprs(&'p self, budget: &Budget) -> SgprSet {
        let survey = |shard: Range<usize>| {
            let groups = self.program.groups[shard].iter().map(|group| self.analyse(group));
            let sharing = groups.filter(|analysis| !analysis.stands_alone());
            sharing.fold(SgprSet::NONE, |named, analysis| named | analysis.named_sgprs())
        };
        let survey_all = || self.program.in_shards(budget, survey, |all, it| *all |= it);
        *self.known.shared_sgprs.get_or_init(survey_all)
    }

    /// The kernels that may reach a device function.
    pub fn callers(&'p self) -> impl Iterator<Item = &'p Function<'p>> {
        self.sharing().flat_map(|analysis| analysis.kernels())
    }
}

impl<'p> Analysis<'p> {
    pub fn kernels(&self) -> impl Iterator<Item = &'p Function<'p>> + use<'p> {
        self.members().iter().filter(|member| member.kind == Kind::Kernel)
    }

    /// `None` if no kernel of the object can run the group, so that its callers are not known.
    pub fn allocation(&self) -> Option<Allocation> {
        #[cfg(test)]
        if crate::sabotage::Sabotage::Allocation.is_on() {
            return self.module.allocation_of(self.kernels()).map(|it| Allocation {
                limit: 256,
                private_end: Some(0),
                ..it
            });
        }
        let (module, shared) = (self.module, &self.module.known.shared_allocation);
        match self.is_entered_as_kernel() {
            true => *self.known.allocation.get_or_init(|| module.allocation_of(self.kernels())),
            false if !self.group.is_run_by_kernel => None,
            false => *shared.get_or_init(|| module.allocation_of(module.callers())),
        }
    }

    /// The same, but `None` also if code outside the object may call the group.
    pub(super) fn allocation_of_all_callers(&self) -> Option<Allocation> {
        self.allocation().filter(|_| !self.group.has_outside_callers)
    }

    /// Whether code of this object may run the group.
    fn may_be_called(&self) -> bool {
        self.group.is_run_by_kernel || self.members().iter().any(|member| member.is_called)
    }

    /// The SGPRs that a wave may use while it also runs this group.
    pub(super) fn sgprs_in_use(&self) -> SgprSet {
        if self.stands_alone() {
            return self.named_sgprs();
        }
        let known = self.module.known.shared_sgprs.get().copied();
        known.unwrap_or_else(|| self.module.survey_sgprs(&Budget::alone()))
    }

    pub(super) fn vgprs_in_use(&self) -> &Named {
        if self.stands_alone() || !self.may_be_called() {
            return self.named_vgprs();
        }
        self.module.known.shared_vectors.get_or_init(|| {
            // A callee outside the object may take arguments and give results that nothing here names.
            let mut all = Named::default();
            if self.program.has_pointer_jump {
                all.registers = self.program.machine.vgprs.results;
            }
            for analysis in self.module.sharing() {
                all.registers = all.registers.or(&analysis.named_vgprs().registers);
                all.is_partial |= analysis.named_vgprs().is_partial;
            }
            all
        })
    }

    /// The most workgroups that a cluster of the group's kernels holds, if the metadata says.
    pub fn cluster_size(&self) -> Option<u64> {
        let descriptors = &self.program.object.descriptors;
        let own = within(descriptors, self.group.range(), |found| found.entry());
        let mut sizes = own.map(|descriptor| self.module.launch(descriptor).cluster);
        let most = sizes.try_fold(0, |most, size| Some(most.max(size?)));
        most.filter(|_| self.is_entered_as_kernel())
    }

    /// Whether an operand holds the last VGPR of some wave that may run it. Waves own whole granules.
    pub fn may_be_last_vgpr(&self, wave: WaveSize, banks: Banks, operand: Value) -> bool {
        let granule = i64::from(self.program.machine.vgpr_file(wave).granule);
        let allocation = self.allocation().filter(|_| banks.mode().is_some());
        let (least, most) =
            allocation.map_or((0, Banks::REGISTERS), |it| (it.allocated, it.most_allocated));
        let mut ends = number(operand) + 1..=number(operand) + count(operand);
        is_vector(operand)
            && ends.any(|end| end % granule == 0 && (least.into()..=most.into()).contains(&end))
    }
}
