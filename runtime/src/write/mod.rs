//! Writes the output file, and keeps everything that describes the code true.
//!
//! What the loader maps keeps its place in the file and in memory, so most updates are written
//! over the old bytes. A new segment, and sections that change size, go after it.

mod debug;
mod descriptors;
mod metadata;
mod symbols;
mod tail;

use std::collections::HashMap;

use gfxpatch_object::Image;
use object::SectionIndex;
pub use tail::NewSegment;
use tail::Tail;

use crate::budget::Budget;
use crate::ir::{Demand, Program};
use crate::layout::Layout;
use crate::{Error, Report};

/// What changes besides the code. Kernels go by the old address of their entry.
pub struct Changes<'a> {
    pub has_edits: bool,
    /// The metadata keys to set, with their text.
    pub tags: &'a [(&'a str, &'a str)],
    pub demands: HashMap<u64, Demand>,
    /// The kernels that get the exact prefetch size, in order.
    pub fit_prefetch: Vec<u64>,
}

pub struct Writer<'a> {
    pub budget: &'a Budget,
    pub program: &'a Program<'a>,
    pub layout: &'a Layout<'a>,
    pub segment: &'a NewSegment,
    pub changes: Changes<'a>,
}

fn overwrite(file: &mut Image, offset: usize, bytes: &[u8]) -> Result<(), Error> {
    if offset + bytes.len() > file.size() {
        return Err(Error::Malformed("a descriptor or relocation is not loaded".into()));
    }
    file.overwrite(offset, bytes);
    Ok(())
}

impl<'a> Writer<'a> {
    /// The rewritten object.
    pub fn write(&self, report: &mut Report) -> Result<Image<'a>, Error> {
        let object = self.program.object;
        let (descriptors, values) = (self.descriptors(report), self.metadata()?);
        report.changed = self.changes.has_edits || !descriptors.is_empty() || !values.is_empty();
        if !report.changed {
            return Ok(Image::of(object.bytes));
        }
        let mut tail = Tail::new(object, self.segment, self.layout.segment.clone())?;
        let mut image = Image::of(&object.bytes[..self.segment.kept]);
        let file = &mut image;
        for descriptor in descriptors {
            overwrite(file, descriptor.offset, &descriptor.bytes)?;
        }
        metadata::write(object, values, file, &mut tail)?;
        if self.layout.moves_code() {
            self.relocations(file)?;
            self.symbols(file, &mut tail)?;
        }
        if self.layout.moves_code() || self.layout.apart().next().is_some() {
            report.dropped_sections = self.debug_data(file, &mut tail);
        }
        tail.write(file)?;
        self.layout.emit(file, self.segment.code_offset);
        Ok(image)
    }

    /// The section that holds a new code address, and its end.
    fn section_at(&self, address: u64) -> (SectionIndex, u64) {
        let texts = &self.program.texts;
        match texts[..texts.partition_point(|text| text.start <= address)].last() {
            Some(text) if address < self.layout.segment.start => (text.index, text.end()),
            _ => (SectionIndex(self.program.object.sections.len()), self.layout.segment.end),
        }
    }

    /// The new start and size of the code that lay at `start..end`.
    fn moved(&self, start: u64, end: u64) -> (u64, u64) {
        let map = self.layout.map_at(start);
        let (new, new_end) =
            (map.entry(start), if end <= start { map.start(start) } else { self.layout.end(end) });
        (new, new_end.saturating_sub(new))
    }
}
