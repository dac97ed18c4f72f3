//! Remembers what became of sites, so that one with the same words and neighbours gets a copy.
//!
//! Compiled code and unrolled loops have the same few hundred sites over and over. The records form
//! a tree for each instruction, whose branches are the things that the rules learnt, in that order.

use std::cell::Cell;
use std::sync::Arc;

use gfxpatch_memo::{InContext, Kept, Memo, with_kept};
use gfxpatch_targets::machine::{Banks, size_of};
use gfxpatch_targets::rules::RuleBook;

use super::expansion::Selection;
use super::origin::{Origin, Reliance};
use super::stream::{Run, Stream};
use crate::analysis::Analysis;
use crate::ir::{Edit, Edits, Function};

const MOST_NODES: usize = 4096;
/// A node with so many children gets no more, so no input makes a search long.
const MOST_CHILDREN: usize = 32;

/// An index into [`Repeats::nodes`].
type NodeId = u16;

thread_local!(static KEPT: Kept<(*const RuleBook, u128), Repeats> = const { Cell::new(None) });

pub struct Repeats {
    roots: Memo<NodeId, InContext>,
    nodes: Vec<Node>,
    records: Vec<Repeat>,
    /// The site that was expanded last, which is the next in the code, and its leaf if it has one.
    next_site: (u64, Option<NodeId>),
    /// The leaf of the last repeated site that heads a run, and that site, until a rule may ask.
    last_run: Option<(NodeId, u64)>,
}

struct Node {
    learnt: Learnt,
    /// Its newest child, and the child of its parent before it.
    child: Option<NodeId>,
    sibling: Option<NodeId>,
    /// Only a leaf has one. It is an index into [`Repeats::records`].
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
    /// Absent if the site stays as it is.
    words: Option<Arc<[u32]>>,
    starts_block: bool,
    /// The distance to the last instruction that a guard relies on.
    together: u64,
    /// The run that it is the head of.
    run: Option<Box<Run>>,
}

/// With the end of the instruction.
#[inline(always)]
fn key(analysis: &Analysis, function: &Function, address: u64) -> Option<(InContext, u64)> {
    let (words, size) =
        analysis.program.texts[function.text].instruction_key(address, function.end)?;
    let context = [size as u8, function.wave as u8, analysis.may_be_in_expert_mode().into()];
    Some((InContext::new(words, context), address + size))
}

impl Repeats {
    /// Lends the thread's own, for one function.
    pub fn with(selection: Selection, work: impl FnOnce(&mut Self)) {
        with_kept(&KEPT, (std::ptr::from_ref(selection.book), selection.enabled), Self::new, |it| {
            it.last_run = None;
            work(it)
        })
    }

    fn new() -> Self {
        Self {
            roots: Memo::new(MOST_NODES),
            nodes: Vec::new(),
            records: Vec::new(),
            next_site: (0, None),
            last_run: None,
        }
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

    #[inline(always)]
    fn child(&self, parent: NodeId, learnt: Learnt) -> Option<NodeId> {
        self.children(parent).find(|&id| self.node(id).learnt == learnt)
    }

    fn children(&self, parent: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(self.node(parent).child, |&id| self.node(id).sibling)
    }

    fn node(&self, id: NodeId) -> &Node {
        &self.nodes[usize::from(id)]
    }

    /// If a site is like one on record, gives it the same edit, and tells which rules changed it.
    #[inline(always)]
    pub fn repeat(
        &mut self,
        analysis: &Analysis,
        function: &Function,
        address: u64,
        stream: &mut Stream,
        edits: &mut Edits,
    ) -> Option<u128> {
        let (key, end) = key(analysis, function, address)?;
        let (mut node, mut next) = (*self.roots.find(key)?, end);
        let Repeat { changed_by, words, starts_block, together, run } = loop {
            let learnt = match self.node(node) {
                Node { record: Some(record), .. } => break &self.records[usize::from(*record)],
                Node { learnt: Learnt::Words, .. } => Learnt::Banks(analysis.banks_at(address)),
                _ => self.step(analysis, function, &mut next)?,
            };
            node = self.child(node, learnt)?;
        };
        (!starts_block || analysis.program.texts[function.text].is_label(address)).then_some(())?;
        stream.edits.extend(words.clone().map(|words| Edit::new(address..end, words)));
        edits.keep_together(address, address + together);
        let (changed_by, heads_run) = (*changed_by, run.is_some());
        self.last_run = heads_run.then_some((node, address)).or(self.last_run);
        self.next_site = (address, Some(node));
        Some(changed_by)
    }

    /// Makes `run` what it would be if the rules had seen each repeated site.
    #[inline(always)]
    pub fn catch_up(&mut self, run: &mut Run) {
        if let Some((leaf, address)) = self.last_run.take()
            && let Some(record) = self.node(leaf).record
            && let Some(last) = &self.records[usize::from(record)].run
        {
            *run = **last;
            run.head.iter_mut().for_each(|head| head.address = address);
        }
    }

    /// Records the site that was just expanded, if the tree can hold all that its rules relied on.
    pub fn add(&mut self, origin: &Origin, changed_by: u128, edit: Option<&Edit>, run: &Run) {
        if self.nodes.len() >= MOST_NODES {
            self.roots.clear();
            self.nodes.clear();
            self.records.clear();
            (self.next_site.1, self.last_run) = (None, None);
        }
        self.next_site = (origin.address, self.leaf_for(origin));
        let new_leaf = self.next_site.1.filter(|&leaf| self.node(leaf).record.is_none());
        let Some(leaf) = new_leaf else { return };
        self.nodes[usize::from(leaf)].record = Some(self.records.len() as u16);
        self.records.push(Repeat {
            changed_by,
            words: edit.map(|edit| edit.words.clone()),
            starts_block: origin.reliance.get() == Reliance::BlockStart,
            together: origin.seen.get().1 - origin.address,
            run: run.head.filter(|head| head.address == origin.address).map(|_| Box::new(*run)),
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
        while next <= last && self.node(node).learnt != Learnt::EndOfBlock {
            node = self.add_child(node, self.step(analysis, function, &mut next)?)?;
        }
        Some(node)
    }

    fn add_child(&mut self, parent: NodeId, learnt: Learnt) -> Option<NodeId> {
        self.child(parent, learnt).or_else(|| {
            (self.children(parent).count() < MOST_CHILDREN).then_some(())?;
            let sibling = self.node(parent).child;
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
