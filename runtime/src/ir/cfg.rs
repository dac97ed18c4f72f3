//! The control-flow graph of a group, and dataflow over it.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::{Context, Control, Edge, Ending, FunctionGroup, Kind, Program, values_of};

#[derive(Clone, Default)]
pub struct Cfg {
    /// In address order. Each function ends with an empty block, on which a branch may land.
    pub blocks: Vec<BasicBlock>,
    targets: Vec<usize>,
    /// If some blocks are copies, the original of each block.
    originals: Vec<usize>,
}

#[derive(Clone)]
pub struct BasicBlock {
    pub start: u64,
    pub end: u64,
    /// Its last instruction, if that is one.
    pub control: Option<Control>,
    /// The block after it, if execution can go on there. After a call, that is if code outside the
    /// graph can return there.
    pub next: Option<usize>,
    /// Its part of [`Cfg::targets`]: the blocks that it can branch to, call or return to.
    targets: Range<u32>,
    /// Whether code outside the graph may run after it: a callee, a caller or an unknown target.
    pub leaves: bool,
}

impl Cfg {
    pub fn build(program: &Program, group: &FunctionGroup) -> Self {
        let mut cfg = Self::default();
        for function in program.members(group) {
            let end = if function.kind == Kind::Data { function.start } else { function.end };
            let mut controls = program.controls_in(function.start..end).iter().peekable();
            let mut labels = program.texts[group.text].labels(function.start..end).peekable();
            let mut start = function.start;
            while start < end {
                while labels.next_if(|&label| label <= start).is_some() {}
                let stop = labels.peek().copied().unwrap_or(end);
                let control = controls.next_if(|control| control.address < stop).copied();
                let goes_on = control.is_none_or(|last| match last.is_call() {
                    true => program.transfer(&last).is_some_and(|transfer| transfer.resumes),
                    false => last.continues(),
                });
                let leaves = control.is_some_and(|last| program.leaves(group, &last));
                let stop = control.map_or(stop, |last| last.end());
                cfg.push(start..stop, control, goes_on, leaves);
                start = stop;
            }
            let runs_on = function.ending == Ending::RunsOn && function.limit < group.limit;
            cfg.push(end..end, None, runs_on, false);
        }
        cfg.targets.reserve(cfg.blocks.len());
        for index in 0..cfg.blocks.len() {
            let BasicBlock { control: Some(control), leaves, .. } = cfg.blocks[index] else {
                continue;
            };
            match program.transfer(&control) {
                Some(transfer) => {
                    let local = transfer.targets.difference(&transfer.callees);
                    cfg.set_targets(index, Vec::from_iter(local.map(|&at| cfg.block_at(at))));
                }
                None => {
                    let target = control.target().filter(|_| !leaves);
                    cfg.set_targets(index, target.map(|target| cfg.block_at(target)));
                }
            }
        }
        cfg
    }

    /// Adds a block without targets. With `goes_on`, execution can pass from it to the next one.
    #[inline]
    pub fn push(
        &mut self,
        code: Range<u64>,
        control: Option<Control>,
        goes_on: bool,
        leaves: bool,
    ) {
        let (Range { start, end }, next) = (code, goes_on.then_some(self.blocks.len() + 1));
        self.blocks.push(BasicBlock { start, end, control, next, targets: 0..0, leaves });
    }

    pub fn set_targets(&mut self, block: usize, targets: impl IntoIterator<Item = usize>) {
        let first = self.targets.len() as u32;
        self.targets.extend(targets);
        self.blocks[block].targets = first..self.targets.len() as u32;
    }

    pub fn targets(&self, block: usize) -> &[usize] {
        let Range { start, end } = self.blocks[block].targets;
        &self.targets[start as usize..end as usize]
    }

    pub fn successors(&self, block: usize) -> impl Iterator<Item = usize> {
        self.blocks[block].next.into_iter().chain(self.targets(block).iter().copied())
    }

    /// A graph with a copy of each subroutine for each call of it, so that a return leads only to its
    /// own caller. The copies follow our own blocks.
    pub fn with_subroutines_copied(&self, edges: &[Edge]) -> Cow<'_, Self> {
        if edges.iter().all(|edge| edge.to.1 == 0) {
            return Cow::Borrowed(self);
        }
        let mut copy = Self { blocks: self.blocks.clone(), ..Self::default() };
        let mut nodes = Vec::from_iter((0..self.blocks.len()).map(|block| (block, 0)));
        let (mut numbers, mut index) = (HashMap::new(), 0);
        while let Some(&(block, context)) = nodes.get(index) {
            let mut node = |key @ (block, context): (usize, Context)| match context {
                0 => block,
                _ => *numbers.entry(key).or_insert_with(|| {
                    nodes.push(key);
                    copy.blocks.push(self.blocks[block].clone());
                    nodes.len() - 1
                }),
            };
            let from = self.blocks[block].control.map(|control| (control.address, context));
            let own = edges[edges.partition_point(|edge| Some(edge.from) < from)..].iter();
            let own = own.take_while(|edge| Some(edge.from) == from);
            let mut targets = Vec::from_iter(own.map(|it| node((self.block_at(it.to.0), it.to.1))));
            if targets.is_empty() {
                targets.extend(self.targets(block).iter().map(|&target| node((target, context))));
            }
            let next = self.blocks[block].next.map(|next| node((next, context)));
            copy.blocks[index].next = next;
            copy.set_targets(index, targets);
            index += 1;
        }
        Cow::Owned(Self { originals: nodes.into_iter().map(|node| node.0).collect(), ..copy })
    }

    pub fn original(&self, block: usize) -> usize {
        self.originals.get(block).copied().unwrap_or(block)
    }

    pub fn block_at(&self, address: u64) -> usize {
        self.blocks.partition_point(|block| block.start <= address).saturating_sub(1)
    }

    /// Spreads states from `entries` until they settle, and gives the state at the start of each
    /// block that they reach. `transfer` gives the state for a block's next one, and for its targets.
    pub fn forward<S: Clone + PartialEq>(
        &self,
        entries: impl Iterator<Item = (usize, S)>,
        mut transfer: impl FnMut(usize, S) -> [S; 2],
        join: impl Fn(S, S) -> S,
    ) -> Vec<Option<S>> {
        let (mut states, mut waiting) = (vec![None; self.blocks.len()], BTreeSet::new());
        let mut arrivals = Vec::from_iter(entries);
        loop {
            for (block, state) in arrivals.drain(..) {
                let joined =
                    Some(states[block].iter().cloned().fold(state, |new, old| join(old, new)));
                if states[block] != joined {
                    states[block] = joined;
                    waiting.insert(block);
                }
            }
            let Some(block) = waiting.pop_first() else { return states };
            let Some(state) = states[block].clone() else { continue };
            let [for_next, for_targets] = transfer(block, state);
            arrivals.extend(self.blocks[block].next.map(|next| (next, for_next)));
            arrivals.extend(self.targets(block).iter().map(|&it| (it, for_targets.clone())));
        }
    }

    /// Each block with each of its predecessors, in order.
    pub fn edges(&self) -> Vec<(usize, usize)> {
        let blocks = 0..self.blocks.len();
        let edges = blocks.flat_map(|from| self.successors(from).map(move |to| (to, from)));
        let mut edges: Vec<_> = edges.collect();
        edges.sort_by_key(|edge| edge.0);
        edges
    }

    /// Calls `update` on every block, last first, and again on the predecessors of each block for
    /// which it reports a change.
    pub fn backward(&self, mut update: impl FnMut(usize) -> bool) {
        let (mut waiting, edges) = (BTreeSet::new(), self.edges());
        for swept in (0..self.blocks.len()).rev() {
            let mut next = Some(swept);
            while let Some(block) = next.take().or_else(|| waiting.pop_last()) {
                if update(block) {
                    // The sweep has yet to come to the others.
                    waiting.extend(values_of(&edges, block).filter(|&source| source >= swept));
                }
            }
        }
    }
}
