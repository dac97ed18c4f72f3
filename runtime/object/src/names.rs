//! Bounds the total length of a file's names. They may overlap in their table, so a small file can
//! hold gigabytes of them.

use memchr::memchr;
use object::SectionIndex;
use object::read::elf::{FileHeader, SectionHeader};

use super::{CodeObject, Header, LE, SectionTable};
use crate::Error;

/// The names of a table may be this many times as long as the file.
const MOST_SHARING: usize = 32;

pub fn strings<'a>(sections: &SectionTable<'a>, index: SectionIndex, file: &'a [u8]) -> &'a [u8] {
    sections.section(index).and_then(|section| section.data(LE, file)).unwrap_or_default()
}

fn are_sane(strings: &[u8], mut starts: impl ExactSizeIterator<Item = u32>, file: &[u8]) -> bool {
    let most = file.len().saturating_mul(MOST_SHARING);
    // Names are much of a large library, and a few looks show that none is above its share.
    let half_share = (most / 2 / starts.len().max(1)).max(1);
    if strings.chunks_exact(half_share).all(|chunk| memchr(0, chunk).is_some()) {
        return true;
    }
    let spend = |left: usize, start: u32| {
        let rest = strings.get(start as usize..).unwrap_or_default();
        left.checked_sub(memchr(0, rest).unwrap_or(rest.len()))
    };
    starts.try_fold(most, spend).is_some()
}

pub fn has_sane_section_names(header: &Header, sections: &SectionTable, file: &[u8]) -> bool {
    let index = header.section_strings_index(LE, file).unwrap_or(SectionIndex(0));
    are_sane(strings(sections, index, file), sections.iter().map(|it| it.sh_name(LE)), file)
}

impl CodeObject<'_> {
    pub(super) fn check_names(&self) -> Result<(), Error> {
        let Self { header, sections, bytes, .. } = self;
        let has_sane_symbols = self.symbol_tables.iter().all(|table| {
            let starts = table.iter().map(|symbol| symbol.st_name.get(LE));
            are_sane(strings(sections, table.string_section(), bytes), starts, bytes)
        });
        if has_sane_symbols && has_sane_section_names(header, sections, bytes) {
            return Ok(());
        }
        Err(Error::Unsupported(format!("its names are over {MOST_SHARING} times as long as it is")))
    }
}
