//! Where a rewrite put each instruction.

use std::ops::Range;

/// The addresses of an input's code, and those of its output's.
///
/// ```
/// # let input = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/example/tile.co"))?;
/// let rewriter = gfxpatch::Rewriter::new().record_patches(true).record_addresses(true);
/// let report = rewriter.rewrite(&input)?.report;
/// let (map, site) = (report.addresses.unwrap(), report.patches[0].address);
/// assert_eq!(map.old_address(map.new_address(site)), Some(site));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AddressMap {
    /// By old address.
    inline: Vec<Span>,
    /// Their indexes, by new address.
    by_new: Vec<usize>,
    /// By new address. These may lie in the reserved room of a span that is kept.
    apart: Vec<Span>,
}

/// A run of the input's code, and the run of the output's that stands for it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// Its addresses in the input. For code that was only added, this is empty and starts at the
    /// instruction that the code serves.
    pub old: Range<u64>,
    /// Its addresses in the output.
    pub new: Range<u64>,
    /// How the two relate.
    pub kind: SpanKind,
}

/// How the new code of a [`Span`] relates to the old.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SpanKind {
    /// The same instructions, but for the distances in branches and PC-relative addresses.
    Kept,
    /// A patch, the branch to one, or a longer form of a branch or constant.
    Replaced,
    /// A prologue, or the branches that relay a far one.
    Inserted,
    /// Code out of line: a trampoline, a pinned kernel's prologue, or a moved function's jump.
    Apart,
}

impl AddressMap {
    pub(crate) fn new(inline: Vec<Span>, mut apart: Vec<Span>) -> Self {
        let mut by_new = Vec::from_iter(0..inline.len());
        by_new.sort_by_key(|&index| (inline[index].new.start, inline[index].new.end));
        apart.sort_by_key(|span| span.new.start);
        Self { inline, by_new, apart }
    }

    /// Every span: first by old address, then those that lie [`SpanKind::Apart`].
    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.inline.iter().chain(&self.apart)
    }

    /// Where the instruction at `old` now is, or where its replacement starts. Any other address
    /// comes back as it is.
    pub fn new_address(&self, old: u64) -> u64 {
        let before = &self.inline[..self.inline.partition_point(|span| span.old.start <= old)];
        match before.last().filter(|span| span.old.contains(&old)) {
            Some(span) if span.kind == SpanKind::Kept => span.new.start + (old - span.old.start),
            Some(span) => span.new.start,
            None => old,
        }
    }

    /// The input's instruction that the one at `new` stands for or serves, as for the PC of a
    /// fault. Padding and data have none.
    pub fn old_address(&self, new: u64) -> Option<u64> {
        let apart = self.apart[..self.apart.partition_point(|span| span.new.start <= new)].last();
        let count = self.by_new.partition_point(|&index| self.inline[index].new.start <= new);
        let inline = self.by_new[..count].last().map(|&index| &self.inline[index]);
        let span = apart.into_iter().chain(inline).find(|span| span.new.contains(&new))?;
        Some(span.old.start + if span.kind == SpanKind::Kept { new - span.new.start } else { 0 })
    }
}
