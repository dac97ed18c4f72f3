//! The control-flow graph of a unit, and dataflow over it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use gfxpatch_isa::Flow;

use crate::code::{Control, Ending, Kind, Program, Unit};

pub struct Graph {
    /// In address order. Each function ends with an empty block, on which a branch may land.
    pub blocks: Vec<Block>,
}

pub struct Block {
    pub start: u64,
    pub end: u64,
    /// Its last instruction, if that is one.
    pub control: Option<Control>,
    /// The block after it if execution can go on there, and the block that it can branch to.
    pub successors: [Option<usize>; 2],
}

impl Block {
    /// Whether code outside the graph runs after the block: a callee, a caller or an unknown target.
    pub fn leaves(&self) -> bool {
        self.control.is_some_and(|control| {
            !matches!(control.flow, Flow::End | Flow::Trap) && self.successors[1].is_none()
        })
    }
}

impl Graph {
    pub fn build(program: &Program, unit: &Unit) -> Self {
        let mut blocks = Vec::new();
        for function in program.members(unit) {
            let end = if function.kind == Kind::Data { function.start } else { function.end };
            let mut controls = program.controls_in(function.start..end).iter().peekable();
            let mut labels = program.texts[unit.text].labels(function.start..end).peekable();
            let mut start = function.start;
            while start < end {
                while labels.next_if(|&label| label <= start).is_some() {}
                let stop = labels.peek().copied().unwrap_or(end);
                let control = controls.next_if(|control| control.address < stop).copied();
                let next = control.is_none_or(|last| last.continues()).then_some(blocks.len() + 1);
                let stop = control.map_or(stop, |last| last.end());
                blocks.push(Block { start, end: stop, control, successors: [next, None] });
                start = stop;
            }
            let runs_on = function.ending == Ending::RunsOn && function.limit < unit.limit;
            let successors = [runs_on.then_some(blocks.len() + 1), None];
            blocks.push(Block { start: end, end, control: None, successors });
        }
        let mut graph = Self { blocks };
        for index in 0..graph.blocks.len() {
            let target = graph.blocks[index].control.and_then(|control| control.target());
            let inside = target.filter(|target| unit.range().contains(target));
            graph.blocks[index].successors[1] = inside.map(|target| graph.block_at(target));
        }
        graph
    }

    pub fn block_at(&self, address: u64) -> usize {
        self.blocks.partition_point(|block| block.start <= address).saturating_sub(1)
    }

    /// Something for each block that execution can reach from these addresses.
    pub fn reached_from(&self, addresses: impl Iterator<Item = u64>) -> Vec<Option<()>> {
        let entries = addresses.map(|address| (self.block_at(address), ()));
        self.forward(entries, |_, ()| [(), ()], |(), ()| ())
    }

    /// Spreads states from `entries` until they settle, and gives the state at the start of each
    /// block that they reach. `transfer` gives the state for each of a block's two successors.
    pub fn forward<S: Clone + PartialEq>(
        &self,
        entries: impl Iterator<Item = (usize, S)>,
        mut transfer: impl FnMut(usize, S) -> [S; 2],
        join: impl Fn(S, S) -> S,
    ) -> Vec<Option<S>> {
        let mut states = vec![None; self.blocks.len()];
        let mut waiting = Worklist::new(self.blocks.len());
        let arrive = |states: &mut [Option<S>], waiting: &mut Worklist, block: usize, state| {
            let joined = Some(match states[block].clone() {
                Some(old) => join(old, state),
                None => state,
            });
            if states[block] != joined {
                states[block] = joined;
                waiting.insert(block);
            }
        };
        for (block, state) in entries {
            arrive(&mut states, &mut waiting, block, state);
        }
        while let Some(block) = waiting.pop() {
            let Some(state) = states[block].clone() else { continue };
            for (successor, state) in
                self.blocks[block].successors.iter().zip(transfer(block, state))
            {
                if let Some(successor) = *successor {
                    arrive(&mut states, &mut waiting, successor, state);
                }
            }
        }
        states
    }

    /// Each block with each of its predecessors, in order.
    pub fn edges(&self) -> Vec<(usize, usize)> {
        let edges = self.blocks.iter().enumerate().flat_map(|(from, block)| {
            block.successors.into_iter().flatten().map(move |to| (to, from))
        });
        let mut edges: Vec<_> = edges.collect();
        edges.sort_unstable();
        edges
    }

    /// Calls `update` on every block, last first, and again on the predecessors of each block for
    /// which it reports a change.
    pub fn backward(&self, mut update: impl FnMut(usize) -> bool) {
        let (count, edges) = (self.blocks.len(), self.edges());
        let (mut waiting, rank) = (Worklist::new(count), |block| count - 1 - block);
        for swept in 0..count {
            waiting.insert(swept);
            while let Some(block) = waiting.pop().map(rank) {
                if update(block) {
                    let incoming = edges[edges.partition_point(|edge| edge.0 < block)..].iter();
                    let sources =
                        incoming.take_while(|edge| edge.0 == block).map(|edge| rank(edge.1));
                    // The sweep has yet to come to the others.
                    sources.filter(|&source| source <= swept).for_each(|it| waiting.insert(it));
                }
            }
        }
    }
}

/// A set of numbers that gives up its lowest first.
struct Worklist {
    heap: BinaryHeap<Reverse<usize>>,
    holds: Vec<bool>,
}

impl Worklist {
    fn new(limit: usize) -> Self {
        Self { heap: BinaryHeap::new(), holds: vec![false; limit] }
    }

    fn insert(&mut self, number: usize) {
        if !std::mem::replace(&mut self.holds[number], true) {
            self.heap.push(Reverse(number));
        }
    }

    fn pop(&mut self) -> Option<usize> {
        self.heap.pop().map(|Reverse(number)| number).inspect(|&number| self.holds[number] = false)
    }
}
