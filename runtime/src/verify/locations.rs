//! What the walk has learnt of where the old code went.

use std::ops::Range;

use super::Change;
use crate::Refusal;
use crate::ir::{Demand, Kind, Program};

/// From here on, old and new code are in step.
#[derive(Clone, Copy)]
pub struct Span {
    pub old: u64,
    pub new: u64,
    /// How many bytes were inserted just before: a prologue or an island.
    pub inserted: u64,
    /// How many of those bytes are a cure, on which branches land.
    pub cure: u64,
}

/// Where one function lies in the new object.
#[derive(Clone, Default)]
pub struct Body {
    /// With its prologue, if that is inline.
    pub code: Range<u64>,
    /// Its part of [`Locations::spans`].
    pub spans: Range<usize>,
    /// What is run first and then jumps to the body: the jump at a moved device function's own
    /// address, or a prologue that lies apart.
    pub approach: Option<Range<u64>>,
}

pub struct Locations<'p> {
    old: &'p Program<'p>,
    /// One for each old function.
    pub bodies: Vec<Body>,
    pub spans: Vec<Span>,
    /// The new code that is accounted for.
    pub claims: Vec<Range<u64>>,
    /// What patches and long jumps need from the kernels that run the group with this index.
    pub demands: Vec<(usize, Demand)>,
    /// The instructions that rules have replaced or inserted.
    pub patches: Vec<gfxpatch_verify::Piece>,
    pub changes: Vec<Change>,
    pub sites: usize,
    pub allowed: Vec<Refusal>,
    /// The kernels whose prefetch size is to be exact, with the rule that asks for it.
    pub fit_prefetch: Vec<(u64, usize)>,
}

impl<'p> Locations<'p> {
    pub fn new(old: &'p Program<'p>) -> Self {
        let bodies = vec![Body::default(); old.functions.len()];
        let (spans, claims, demands, patches, changes, allowed, fit_prefetch) = Default::default();
        Self {
            old,
            bodies,
            spans,
            claims,
            demands,
            patches,
            changes,
            sites: 0,
            allowed,
            fit_prefetch,
        }
    }

    /// Runs `attempt`, and forgets what it added if it fails.
    pub fn tentatively<E>(
        &mut self,
        attempt: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        let (spans, claims) = (self.spans.len(), self.claims.len());
        let (demands, changes) = (self.demands.len(), self.changes.len());
        let patches = self.patches.len();
        attempt(self).inspect_err(|_| {
            self.patches.truncate(patches);
            self.spans.truncate(spans);
            self.claims.truncate(claims);
            self.demands.truncate(demands);
            self.changes.truncate(changes);
        })
    }

    fn span(&self, function: usize, old: u64) -> Span {
        let spans = &self.spans[self.bodies[function].spans.clone()];
        spans[spans.partition_point(|span| span.old <= old).saturating_sub(1)]
    }

    /// Where an instruction of a function, or its replacement, now starts.
    pub fn start_in(&self, function: usize, old: u64) -> u64 {
        let span = self.span(function, old);
        if span.old == old { span.new - span.cure } else { span.new + (old - span.old) }
    }

    /// Where an instruction itself now lies, after any cure.
    pub fn after_cure(&self, old: u64) -> u64 {
        let span = self.old.function_index(old).map(|function| self.span(function, old));
        span.map_or(old, |span| span.new + (old - span.old))
    }

    /// The same, but before anything that was inserted there.
    pub fn boundary_in(&self, function: usize, old: u64) -> u64 {
        let span = self.span(function, old);
        if span.old == old { span.new - span.inserted } else { span.new + (old - span.old) }
    }

    pub fn start(&self, old: u64) -> u64 {
        self.old.function_index(old).map_or(old, |function| self.start_in(function, old))
    }

    /// Where the code that ended at `old` now ends. `None` if that is not in a function.
    pub fn end(&self, old: u64) -> Option<u64> {
        let function = self.old.function_index(old.checked_sub(1)?)?;
        (old <= self.old.functions[function].end).then(|| self.boundary_in(function, old))
    }

    /// What an address must become where it is held as a value.
    pub fn pointer(&self, old: u64) -> u64 {
        let Some(index) = self.old.function_index(old) else { return old };
        match &self.old.functions[index] {
            function if function.start != old => self.start_in(index, old),
            function if function.kind == Kind::Device => old,
            _ => self.bodies[index].code.start,
        }
    }

    /// Whether each instruction of a function has kept its address.
    pub fn is_unmoved(&self, function: usize) -> bool {
        self.spans[self.bodies[function].spans.clone()].iter().all(|span| span.old == span.new)
    }
}
