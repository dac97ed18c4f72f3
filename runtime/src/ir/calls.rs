//! The call graph.

use std::collections::BTreeSet;
use std::ops::Range;

use gfxpatch_isa::Value;
use gfxpatch_targets::machine::WORD;

use super::{Control, Ending, Exit, Function, Kind, Program, values_of};

/// Clang exports each OpenCL kernel's body under such a name too, for the other kernels of its program.
const OPENCL_KERNEL_COPY: &[u8] = b"__clang_ocl_kern_imp_";

/// Which functions call, jump or run into which. One more node stands for every target of a pointer.
pub(super) struct CallGraph {
    /// In order.
    edges: Vec<(usize, usize)>,
    pub pointer: usize,
}

impl CallGraph {
    /// The words in the `ignored` ranges, which are in order, lead nowhere.
    fn new(program: &Program, ignored: &[Range<u64>]) -> Self {
        let counts = |address: &u64| {
            let next = ignored.get(ignored.partition_point(|run| run.end <= *address));
            !next.is_some_and(|run| run.contains(address))
        };
        let (pointer, mut edges) = (program.functions.len(), Vec::new());
        let is_after_call = |target: u64| {
            let before = program.controls_in(target.saturating_sub(WORD)..target);
            before.iter().any(Control::is_call) && program.function_starting_at(target).is_none()
        };
        for control in program.unresolved.iter().map(|&index| &program.controls[index]) {
            let from = program.function_index(control.address).filter(|_| counts(&control.address));
            let Some(from) = from else { continue };
            let known = program.transfer(control).into_iter().flat_map(|it| &it.targets);
            let targets = known.copied().filter(|&it| !is_after_call(it)).chain(control.target());
            edges
                .extend(targets.filter_map(|target| Some((from, program.function_index(target)?))));
            edges.extend((program.exit_of(control) == Exit::Unknown).then_some((from, pointer)));
        }
        for (index, function) in program.functions.iter().enumerate() {
            let runs_on =
                function.ending == Ending::RunsOn && counts(&function.end.wrapping_sub(1));
            edges.extend(runs_on.then_some((index, index + 1)));
            let is_target = function.is_address_taken || function.is_opaque;
            edges.extend((is_target && function.kind != Kind::Kernel).then_some((pointer, index)));
        }
        edges.sort_unstable();
        Self { edges, pointer }
    }

    /// For each node, whether it is one of the functions that pass `test`, or they lead to it.
    pub fn reached_from(
        &self,
        functions: &[Function],
        test: impl Fn(usize, &Function) -> bool,
    ) -> Vec<bool> {
        let roots = (0..functions.len()).filter(|&index| test(index, &functions[index]));
        let (mut reached, mut waiting) = (vec![false; self.pointer + 1], Vec::from_iter(roots));
        while let Some(node) = waiting.pop() {
            if !std::mem::replace(&mut reached[node], true) {
                waiting.extend(values_of(&self.edges, node));
            }
        }
        reached
    }
}

impl Program<'_> {
    /// Where a control that leaves its group may enter another. `None` stands for a pointer.
    pub fn callees(&self, control: &Control) -> impl Iterator<Item = Option<u64>> {
        let transfer = self.transfer(control);
        let known = transfer.into_iter().flat_map(|transfer| transfer.callees.iter().copied());
        let stated = control.target().filter(|_| transfer.is_none());
        let has_pointer = self.exit_of(control) == Exit::Unknown;
        known.chain(stated).map(Some).chain(has_pointer.then_some(None))
    }

    /// The first SGPR of the pair that a call links in, or that a jump goes through.
    pub(super) fn pair_of(&self, control: &Control) -> Option<u16> {
        match self.decode_at(control.address)?.operand(0)?.value {
            Value::Register(register) => Some(register.index),
            _ => None,
        }
    }

    /// Whether a function that may run jumps to, or calls, a pointer of which nothing is known.
    pub(super) fn runs_pointer_jump(&self) -> bool {
        let is_root =
            |it: &Function| it.kind == Kind::Kernel || it.is_exported || it.is_address_taken;
        let reached = CallGraph::new(self, &[]).reached_from(&self.functions, |_, it| is_root(it));
        let calls = self.controls.iter().filter(|control| control.is_call());
        let links = BTreeSet::from_iter(calls.filter_map(|call| self.pair_of(call)));
        // A function that only dead code calls returns through a pair that is not known.
        let may_return = |jump: &Control| {
            !jump.is_call() && self.pair_of(jump).is_some_and(|it| links.contains(&it))
        };
        self.transfers.iter().filter(|it| it.1.is_blind() && !it.1.goes_back).any(|&(at, _)| {
            self.function_index(at).is_some_and(|index| reached[index])
                && !self.control_at(at).is_some_and(may_return)
        })
    }

    /// Finds out who may run each group.
    pub(super) fn find_callers(&mut self) {
        let cfg = CallGraph::new(self, &[]);
        let is_kernel = |_, function: &Function| function.kind == Kind::Kernel;
        let by_kernels = cfg.reached_from(&self.functions, is_kernel);
        let has_kernel = by_kernels.contains(&true);
        let is_open = |function: &Function| {
            let is_copy =
                || function.name().is_some_and(|name| name.starts_with(OPENCL_KERNEL_COPY));
            let is_open =
                function.is_exported && !is_copy() || function.is_address_taken || !has_kernel;
            function.kind != Kind::Data && is_open
        };
        // Words after a terminator may be data, so they do not show that a function is the kernels' own.
        let callers = self.functions.iter().enumerate();
        let callers = callers.filter(|it| values_of(&cfg.edges, it.0).next().is_some());
        let unreached = Vec::from_iter(callers.flat_map(|it| self.unreached_runs(it.1)));
        let is_called = match unreached.is_empty() {
            true => by_kernels.clone(),
            false => CallGraph::new(self, &unreached).reached_from(&self.functions, is_kernel),
        };
        let from_outside =
            cfg.reached_from(&self.functions, |index, it| is_open(it) && !is_called[index]);
        let from_open = cfg
            .reached_from(&self.functions, |_, it| (is_open(it) || it.is_opaque) && it.is_callee());
        for group in &mut self.groups {
            let is_reached = |reached: &[bool]| reached[group.functions.clone()].contains(&true);
            // The host can hand a kernel the address of any function.
            let is_run_by_kernel = is_reached(&by_kernels) || by_kernels[cfg.pointer];
            (group.is_run_by_kernel, group.has_outside_callers) =
                (is_run_by_kernel, is_reached(&from_outside));
            group.keeps_convention = is_reached(&from_open) || group.has_outside_callers;
            #[cfg(test)]
            if crate::sabotage::Sabotage::Callbacks.is_on() {
                group.keeps_convention = false;
            }
        }
        self.find_wave_sizes(&cfg);
    }
}
