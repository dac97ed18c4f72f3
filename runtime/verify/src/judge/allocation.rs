//! Which kernels can reach each block, and whether their descriptors provide for its patch.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

use gfxpatch_isa::File;

use crate::code::JUMPED_TO;
use crate::flow::step::Use;
use crate::flow::value::Known;
use crate::flow::{Block, Flow, Kernel};
use crate::image::{Descriptor, Symbol};
use crate::{Fault, Kind, RegisterFile};

/// For each block, the index of the kernel that comes first in some order among those that reach it.
type First = OnceCell<Vec<Option<u32>>>;

pub struct Launches<'a> {
    flow: &'a Flow<'a>,
    fewest_vectors: First,
    most_vectors_before: First,
    least_private: First,
    most_private_before: First,
    /// For each function, one more than the highest VGPR that it names.
    named: OnceCell<Vec<OnceCell<u16>>>,
    /// The functions that exported ones without a kernel lead to.
    from_outside: OnceCell<HashSet<usize>>,
    /// The addresses that calls through a pointer get.
    callbacks: OnceCell<HashSet<u64>>,
}

impl<'a> Launches<'a> {
    pub fn new(flow: &'a Flow<'a>) -> Self {
        let (fewest_vectors, least_private, most_private_before) = Default::default();
        let (most_vectors_before, named) = Default::default();
        Self {
            flow,
            fewest_vectors,
            most_vectors_before,
            least_private,
            most_private_before,
            named,
            from_outside: OnceCell::new(),
            callbacks: OnceCell::new(),
        }
    }

    fn file(&self, kernel: &Kernel) -> RegisterFile {
        self.flow.case.processor.register_files[kernel.wave as usize]
    }

    fn is_dynamic(&self, descriptor: Descriptor) -> bool {
        self.flow
            .case
            .processor
            .descriptor
            .dynamic_vectors
            .is_some_and(|it| descriptor.get(it) == 1)
    }

    /// The VGPRs that a wave is sure to have.
    fn vectors(&self, kernel: &Kernel, descriptor: Descriptor) -> u16 {
        let blocks = descriptor.get(self.flow.case.processor.descriptor.vector_blocks) as u16;
        (if self.is_dynamic(descriptor) { 1 } else { blocks + 1 }) * self.file(kernel).granule
    }

    fn private(&self, descriptor: Descriptor) -> i64 {
        let fields = &self.flow.case.processor.descriptor;
        (descriptor.get(fields.private_size) * descriptor.get(fields.private_enabled)).into()
    }

    /// Where the private memory that a kernel used ends.
    fn private_before(&self, kernel: &Kernel) -> i64 {
        let fields = &self.flow.case.processor.descriptor;
        let size = kernel.old.get(fields.private_size).into();
        if kernel.old.get(fields.dynamic_stack) == 1 { i64::MAX } else { size }
    }

    /// The kernel with the least key among those that can reach a block.
    fn first<K: Ord>(
        &self,
        cell: &First,
        block: usize,
        key: impl Fn(&Kernel) -> K,
    ) -> Option<&'a Kernel<'a>> {
        let flow = self.flow;
        let all = cell.get_or_init(|| {
            let mut order = Vec::from_iter((0..).zip(&flow.kernels));
            order.sort_by_key(|it| key(it.1));
            let (mut first, mut opened, mut is_anywhere) =
                (vec![None; flow.blocks.len()], HashSet::new(), false);
            for (number, kernel) in order {
                let mut pending = Vec::from_iter(kernel.block);
                while let Some(index) = pending.pop() {
                    if first[index].is_some() {
                        continue;
                    }
                    first[index] = Some(number);
                    let block = &flow.blocks[index];
                    pending.extend(block.edges.iter().map(|edge| edge.block));
                    if block.exits().is_computed && opened.insert(block.function) {
                        pending.extend(flow.blocks_of(block.function));
                    }
                    if block.exits().is_unknown && !std::mem::replace(&mut is_anywhere, true) {
                        pending.extend(&flow.anywhere);
                    }
                }
            }
            first
        });
        all[block].map(|number| &flow.kernels[number as usize])
    }

    fn with_fewest_vectors(&self, block: usize) -> Option<&'a Kernel<'a>> {
        self.first(&self.fewest_vectors, block, |kernel| self.vectors(kernel, kernel.new))
    }

    /// Whether code outside the object may be what runs a function: the object has no kernel, or an
    /// exported function that no kernel reaches leads to it.
    pub fn has_outside_callers(&self, function: usize) -> bool {
        let flow = self.flow;
        let has_no_kernel =
            |function| flow.blocks_of(function).all(|it| self.with_fewest_vectors(it).is_none());
        let reached = self.from_outside.get_or_init(|| {
            let exported = (0..).zip(&flow.case.old.functions).filter(|it| it.1.is_exported);
            let open = exported.map(|it| it.0).filter(|&function| has_no_kernel(function));
            let entries = open.filter_map(|function| flow.blocks_of(function).next());
            let (mut pending, mut reached) = (Vec::from_iter(entries), HashSet::new());
            while let Some(block) = pending.pop() {
                if reached.insert(block) {
                    pending.extend(flow.blocks[block].edges.iter().map(|edge| edge.block));
                }
            }
            reached.into_iter().map(|block| flow.blocks[block].function).collect()
        });
        reached.contains(&function) && flow.case.old.functions[function].symbol != Symbol::Kernel
            || flow.kernels.is_empty()
    }

    /// Whether a call through a pointer gets the address of a function, and so may call it back.
    pub fn is_callback(&self, function: usize) -> bool {
        let flow = self.flow;
        let all = self.callbacks.get_or_init(|| {
            let is_unknown_call = |block: &&Block| {
                block.exits().calls && block.exits().is_unknown && !block.has_known_callee()
            };
            let passed = flow.blocks.iter().filter(is_unknown_call).flat_map(Block::passed);
            HashSet::from_iter(passed.filter_map(|&(_, used)| match used {
                Use::Escape(Known::Address(at)) if !flow.code.has(at.old, JUMPED_TO) => {
                    Some(at.old)
                }
                _ => None,
            }))
        });
        let function = &flow.case.old.functions[function];
        function.symbol == Symbol::Device && all.contains(&function.range.start)
    }

    /// Whether the old program may have had a VGPR in a block.
    pub fn had_allocated(&self, block: usize, number: u16) -> bool {
        let kernel = self.with_fewest_vectors(block);
        kernel.is_none_or(|it| self.is_dynamic(it.old) || number < self.vectors(it, it.old))
    }

    /// Whether only kernels reach a block, and none of them had a VGPR.
    pub fn is_added(&self, block: usize, number: u16) -> bool {
        let had =
            |it: &Kernel| if self.is_dynamic(it.old) { u16::MAX } else { self.vectors(it, it.old) };
        let function = &self.flow.case.old.functions[self.flow.blocks[block].function];
        function.symbol == Symbol::Kernel
            && self
                .first(&self.most_vectors_before, block, |it| Reverse(had(it)))
                .is_some_and(|it| had(it) <= number)
    }

    /// Whatever runs a function has the VGPRs that it names, and the rest of their granule.
    fn named_by(&self, block: usize) -> u16 {
        let (flow, case) = (self.flow, self.flow.case);
        let all = self.named.get_or_init(|| vec![OnceCell::new(); case.old.functions.len()]);
        let function = flow.blocks[block].function;
        *all[function].get_or_init(|| {
            let mut end = 1;
            for block in flow.blocks_of(function).map(|index| &flow.blocks[index]) {
                let (range, mut banks) = (block.start..block.end, block.before.banks);
                for (_, instruction) in case.instructions(&case.old, range, block.before.wave) {
                    instruction.for_each_vector(|register, _, slot| {
                        let is_vector = register.file == File::Vector;
                        end =
                            end.max(if is_vector { banks.physical(register, slot).end } else { 0 });
                    });
                    banks = banks.after(case.role(&instruction));
                }
            }
            let file = case.processor.register_files[flow.blocks[block].before.wave as usize];
            end.next_multiple_of(file.granule)
        })
    }

    /// Checks that each kernel that reaches a block has so many VGPRs, and these bytes to spare.
    pub fn provide(
        &self,
        block: usize,
        vectors: u16,
        spilled: Option<Range<i64>>,
    ) -> Result<(), String> {
        if vectors > 0 {
            let named = format!("the patch names v{}", vectors - 1);
            match self.with_fewest_vectors(block).map(|it| (it, self.vectors(it, it.new))) {
                Some((kernel, has)) if has < vectors => {
                    return Err(format!(
                        "{named}, but {} can reach it and has {has} VGPRs",
                        name(kernel)
                    ));
                }
                None if self.has_outside_callers(self.flow.blocks[block].function)
                    && self.named_by(block) < vectors
                    && !self.flow.case.processor.spare_vectors.contains(&(vectors - 1)) =>
                {
                    return Err(format!("{named}, which a caller may not have"));
                }
                _ => {}
            }
        }
        let Some(Range { start, end }) = spilled else { return Ok(()) };
        let least = self.first(&self.least_private, block, |it| self.private(it.new));
        let most =
            self.first(&self.most_private_before, block, |it| Reverse(self.private_before(it)));
        let short = least.filter(|it| self.private(it.new) < end);
        match short.or(most.filter(|it| self.private_before(it) > start)) {
            Some(kernel) => Err(format!(
                "the patch spills to private bytes {start} to {end}, which {} has not set aside",
                name(kernel)
            )),
            None if self.has_outside_callers(self.flow.blocks[block].function) => {
                Err("the patch spills to private memory that a caller may use".into())
            }
            None => Ok(()),
        }
    }

    /// Checks what each kernel asks for now against what a launch can give.
    pub fn check_descriptors(&self) -> Result<(), Fault> {
        let (processor, facts) = (self.flow.case.processor, self.flow.case.facts);
        for kernel in &self.flow.kernels {
            let fault =
                |kind: Kind, what| Err(kind.at(kernel.old.entry(), kernel.new.entry(), what));
            if !processor.allows_spills && self.private(kernel.new) > self.private(kernel.old) {
                let what = "the kernel needs more private memory, which the launch will not give";
                return fault(Kind::Allocation, what.into());
            }
            let [before, after] = [kernel.old, kernel.new].map(|it| self.vectors(kernel, it));
            if after <= before {
                continue;
            }
            let (file, lanes) = (self.file(kernel), facts.workgroup(kernel.name));
            let is_wgp = processor.descriptor.wgp_mode.is_none_or(|it| kernel.new.get(it) == 1);
            let per_round = processor.simds[usize::from(is_wgp)] * u16::from(kernel.wave.lanes());
            let waves =
                |vectors: u16| u64::from(file.pool / vectors.next_multiple_of(file.allocation));
            // A kernel whose largest workgroup never fitted must keep the size that did.
            let needed = lanes.div_ceil(per_round.into()).min(waves(before)).max(1);
            if after > file.most || waves(after) < needed {
                let mode = if is_wgp { "WGP" } else { "CU" };
                let what = format!(
                    "its VGPRs grow from {before} to {after}, too many for a workgroup of {lanes} in {mode} mode"
                );
                return fault(Kind::Workgroup, what);
            }
        }
        Ok(())
    }
}

fn name(kernel: &Kernel) -> String {
    let name = kernel.name.strip_suffix(b".kd").unwrap_or(kernel.name);
    format!("the kernel `{}`", name.escape_ascii())
}
