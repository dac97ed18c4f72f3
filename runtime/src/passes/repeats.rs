//! Remembers what became of sites, so that one with the same words and neighbours gets a copy.
//!
//! Compiled code and unrolled loops have the same few hundred sites over and over. The records form
//! a tree for each instruction, whose branches are the things that the rules learnt, in that order.

use std::cell::Cell;
use std::ops::Range;

use gfxpatch_memo::{InContext, Memo};
use gfxpatch_targets::machine::{Banks, size_of};
use gfxpatch_targets::rules::RuleBook;

use super::origin::{Origin, Reliance};
use super::stream::Run;
use crate::analysis::Analysis;
use crate::ir::{Edits, Function};

const MOST_NODES: usize = 4096;
/// A node with so many children gets no more, so no input makes a search long.
const MOST_CHILDREN: usize = 32;
/// After this many sites in a row that could not be remembered, it is not asked until one can.
const PATIENCE: u32 = 4;

/// An index into [`Repeats::nodes`].
type NodeId = u16;

/// The rules for which some records hold.
pub type Scope = (*const RuleBook, u128);

thread_local! {
    /// The objects of one library have many sites in common.
    static KEPT: Cell<Option<Box<Repeats>>> = const { Cell::new(None) };
}

pub struct Repeats {
    scope: Scope,
    roots: Memo<NodeId, InContext>,
    nodes: Vec<Node>,
    records: Vec<Repeat>,
    words: Vec<u32>,
    runs: Vec<Run>,
    misses: u32,
    /// The site that was expanded last, which is the next in the code, and its leaf if it has one.
    next_site: (u64, Option<NodeId>),
    /// The run of the last repeated site that has one, and that site, until a rule may ask for it.
    last_run: Option<(u16, u64)>,
}

#[derive(Clone, Copy)]
struct Node {
    learnt: Learnt,
    child: Option<NodeId>,
    sibling: Option<NodeId>,
    /// For a leaf, an index into [`Repeats::records`].
    record: Option<u16>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Learnt {
    Words,
    Banks(Banks),
    /// An instruction of this form and size follows.
    Form(u16, u8),
    /// A site with this leaf does.
    Site(NodeId),
    EndOfBlock,
}

struct Repeat {
    changed_by: u128,
    /// Its part of [`Repeats::words`].
    words: Range<usize>,
    starts_block: bool,
    /// The distance to the last instruction that a guard relies on.
    together: u64,
    /// The run that it is the head of, in [`Repeats::runs`].
    run: Option<u16>,
}

/// With the end of the instruction.
#[inline(always)]
fn key(analysis: &Analysis, function: &Function, address: u64) -> Option<(InContext, u64)> {
    let (words, size) = analysis.program.texts[function.text].site_key(address, function.end)?;
    let context = [size as u8, function.wave as u8, analysis.may_be_in_expert_mode().into()];
    Some((InContext::new(words, context), address + size))
}

impl Repeats {
    /// The thread's own, which it should get back.
    pub fn take(scope: Scope) -> Box<Self> {
        let kept = KEPT.try_with(Cell::take).ok().flatten().filter(|kept| kept.scope == scope);
        kept.unwrap_or_else(|| Box::new(Self::new(scope)))
    }

    pub fn give_back(mut self: Box<Self>) {
        (self.misses, self.last_run) = (0, None);
        // A thread that is ending has nowhere to keep it.
        let _ = KEPT.try_with(|kept| kept.set(Some(self)));
    }

    fn new(scope: Scope) -> Self {
        Self {
            scope,
            roots: Memo::new(MOST_NODES),
            // Memory that is never touched costs nothing, while a copy into fresh pages does.
            nodes: Vec::with_capacity(MOST_NODES),
            records: Vec::with_capacity(MOST_NODES),
            words: Vec::with_capacity(4 * MOST_NODES),
            runs: Vec::with_capacity(MOST_NODES / 2),
            misses: 0,
            next_site: (0, None),
            last_run: None,
        }
    }

    fn clear(&mut self) {
        self.roots.clear();
        self.nodes.clear();
        self.records.clear();
        self.words.clear();
        self.runs.clear();
        (self.next_site.1, self.last_run) = (None, None);
    }

    /// Notes that nothing is on record for the code from `address` on.
    pub fn forget_from(&mut self, address: u64) {
        self.next_site = (address, None);
    }

    /// What a search finds at `address`, which then moves on. Nothing if the records cannot tell.
    #[inline(always)]
    fn step(&self, analysis: &Analysis, function: &Function, address: &mut u64) -> Option<Learnt> {
        let (program, at) = (analysis.program, *address);
        if at >= function.end || program.texts[function.text].is_label(at) {
            return Some(Learnt::EndOfBlock);
        } else if at >= self.next_site.0 {
            *address += 1;
            return self.next_site.1.filter(|_| at == self.next_site.0).map(Learnt::Site);
        }
        let found = program.decode(function, at)?;
        *address += size_of(&found);
        Some(Learnt::Form(found.form().0, size_of(&found) as u8))
    }

    fn children(&self, parent: NodeId) -> impl Iterator<Item = NodeId> {
        let node = |id: NodeId| &self.nodes[usize::from(id)];
        std::iter::successors(node(parent).child, move |&id| node(id).sibling)
    }

    #[inline(always)]
    fn child(&self, parent: NodeId, learnt: Learnt) -> Option<NodeId> {
        self.children(parent).find(|&id| self.nodes[usize::from(id)].learnt == learnt)
    }

    /// If a site is like one on record, gives it the same edit, and tells which rules changed it.
    #[inline(always)]
    pub fn repeat(
        &mut self,
        analysis: &Analysis,
        function: &Function,
        address: u64,
        edits: &mut Edits,
    ) -> Option<u128> {
        self.misses = Some(self.misses + 1).filter(|&misses| misses <= PATIENCE)?;
        let (key, end) = key(analysis, function, address)?;
        let (mut node, mut next) = (*self.roots.find(key)?, end);
        let Repeat { changed_by, words, starts_block, together, run } = loop {
            let learnt = match self.nodes[usize::from(node)] {
                Node { record: Some(record), .. } => break &self.records[usize::from(record)],
                Node { learnt: Learnt::Words, .. } => Learnt::Banks(analysis.banks_at(address)),
                _ => self.step(analysis, function, &mut next)?,
            };
            node = self.child(node, learnt)?;
        };
        (!starts_block || analysis.program.texts[function.text].is_label(address)).then_some(())?;
        if *changed_by != 0 {
            edits.push_words(address..end, false, &self.words[words.clone()]);
        }
        edits.keep_together(address, address + together);
        self.last_run = run.map(|run| (run, address)).or(self.last_run);
        (self.misses, self.next_site) = (0, (address, Some(node)));
        Some(*changed_by)
    }

    /// Makes `run` what it would be if the rules had seen each repeated site.
    #[inline(always)]
    pub fn catch_up(&mut self, run: &mut Run) {
        if let Some((last, address)) = self.last_run.take() {
            run.resume(&self.runs[usize::from(last)], address);
        }
    }

    /// Records the site that was just expanded, if the tree can hold all that its rules relied on.
    pub fn add(&mut self, origin: &Origin, changed_by: u128, words: &[u32], run: &Run) {
        if self.nodes.len() >= MOST_NODES {
            self.clear();
        }
        self.next_site = (origin.address, self.leaf_for(origin));
        let Some(leaf) = self.next_site.1 else { return };
        self.misses = 0;
        self.nodes[usize::from(leaf)].record.get_or_insert_with(|| {
            self.records.push(Repeat {
                changed_by,
                words: self.words.len()..self.words.len() + words.len(),
                starts_block: origin.reliance.get() == Reliance::BlockStart,
                together: origin.seen.get().1 - origin.address,
                run: run.starts_at(origin.address).then(|| {
                    self.runs.push(*run);
                    self.runs.len() as u16 - 1
                }),
            });
            self.words.extend_from_slice(words);
            self.records.len() as u16 - 1
        });
    }

    /// The end of the path of what the rules learnt. They are pure, so no other goes on from there.
    fn leaf_for(&mut self, origin: &Origin) -> Option<NodeId> {
        let Origin { analysis, function, address, end, .. } = *origin;
        (origin.reliance.get() != Reliance::Surroundings).then_some(())?;
        let (key, _) = key(analysis, function, address).filter(|key| key.1 == end)?;
        let mut node = *self.roots.get(key, || add_node(&mut self.nodes, Learnt::Words, None))?;
        let (mut next, last) = (end, origin.searched_to.get());
        if last >= end || origin.banks.get().is_some() {
            node = self.add_child(node, Learnt::Banks(origin.banks()))?;
        }
        while next <= last && self.nodes[usize::from(node)].learnt != Learnt::EndOfBlock {
            node = self.add_child(node, self.step(analysis, function, &mut next)?)?;
        }
        Some(node)
    }

    fn add_child(&mut self, parent: NodeId, learnt: Learnt) -> Option<NodeId> {
        self.child(parent, learnt).or_else(|| {
            (self.children(parent).count() < MOST_CHILDREN).then_some(())?;
            let sibling = self.children(parent).next();
            let child = add_node(&mut self.nodes, learnt, sibling)?;
            self.nodes[usize::from(parent)].child = Some(child);
            Some(child)
        })
    }
}

fn add_node(nodes: &mut Vec<Node>, learnt: Learnt, sibling: Option<NodeId>) -> Option<NodeId> {
    let id = nodes.len().try_into().ok()?;
    nodes.push(Node { learnt, child: None, sibling, record: None });
    Some(id)
}
