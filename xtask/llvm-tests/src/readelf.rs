//! The output of `llvm-readelf`.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};

use crate::listing::hex;
use crate::tools::Tools;

pub struct Section {
    pub name: String,
    pub range: Range<u64>,
    pub offset: u64,
    pub is_code: bool,
    /// Empty unless it is loaded data.
    pub bytes: Vec<u8>,
    is_data: bool,
}

pub struct Segment {
    pub range: Range<u64>,
    pub offset: u64,
    pub is_code: bool,
}

#[derive(PartialEq, Eq, Hash, Debug)]
pub struct Symbol {
    pub name: String,
    pub range: Range<u64>,
    pub is_function: bool,
    pub section: Option<usize>,
}

pub struct Relocation {
    pub place: u64,
    /// The symbol's value plus the addend.
    pub target: u64,
}

#[derive(Default)]
pub struct Elf {
    pub sections: Vec<Section>,
    /// The loaded ones, as far as the file backs them.
    pub segments: Vec<Segment>,
    pub symbols: Vec<Symbol>,
    pub dynamic_symbols: Vec<Symbol>,
    pub relocations: Vec<Relocation>,
    pub metadata: Vec<String>,
}

impl Elf {
    pub fn read(tools: &Tools, file: &Path) -> Result<Self> {
        let mut elf = Self::default();
        let text = tools.read("llvm-readelf", &["--all".into()], file)?;
        let mut heading = "";
        for line in text.lines() {
            elf.add(&mut heading, line).with_context(|| format!("cannot read {line:?}"))?;
        }
        for (index, section) in elf.sections.iter_mut().enumerate().filter(|(_, it)| it.is_data) {
            let dump = tools.read("llvm-readelf", &[format!("--hex-dump={index}")], file)?;
            section.bytes = dumped_bytes(&dump).context("cannot read a hex dump")?;
        }
        Ok(elf)
    }

    fn add<'a>(&mut self, heading: &mut &'a str, line: &'a str) -> Option<()> {
        let is_in_notes = heading.starts_with("Displaying notes");
        if !is_in_notes && line.starts_with(char::is_uppercase) {
            *heading = line;
            return Some(());
        }
        let fields: Vec<_> = line.split_whitespace().collect();
        let is_under = |start| heading.starts_with(start);
        match fields[..] {
            _ if is_in_notes => self.metadata.push(fields.join(" ")),
            [first, ..] if is_under("Section Headers") && first != "[Nr]" => {
                self.sections.push(section(line.split_once(']')?.1)?);
            }
            ["LOAD", offset, address, _, size, ..] if is_under("Program Headers") => {
                let is_code = fields.iter().any(|flags| matches!(*flags, "E" | "RWE"));
                self.segments.push(Segment {
                    range: range(address, size)?,
                    offset: hex(offset)?,
                    is_code,
                });
            }
            [_, value, size, kind, _, _, section, name]
                if is_under("Symbol table") && value != "Value" =>
            {
                let table = if heading.contains(".dynsym") {
                    &mut self.dynamic_symbols
                } else {
                    &mut self.symbols
                };
                let (start, size) = (hex(value)?, size.parse::<u64>().ok()?);
                let (is_function, section) = (kind == "FUNC", section.parse().ok());
                table.push(Symbol {
                    name: name.into(),
                    range: start..start + size,
                    is_function,
                    section,
                });
            }
            [place, _, kind, ref rest @ ..]
                if is_under("Relocation section") && kind.starts_with("R_") =>
            {
                let target = match *rest {
                    [addend] => hex(addend)?,
                    [value, _, "+", addend] => hex(value)? + hex(addend)?,
                    [value, _, "-", addend] => hex(value)?.wrapping_sub(hex(addend)?),
                    _ => return None,
                };
                self.relocations.push(Relocation { place: hex(place)?, target });
            }
            _ => {}
        }
        Some(())
    }

    pub fn section_at(&self, address: u64) -> Option<&Section> {
        let mut loaded = self.sections.iter().filter(|section| section.range.start != 0);
        loaded.find(|section| section.range.contains(&address))
    }

    /// The kernel descriptors.
    pub fn descriptors(&self) -> impl Iterator<Item = &Symbol> {
        self.symbols.iter().filter(|symbol| symbol.name.ends_with(".kd"))
    }
}

fn range(start: &str, size: &str) -> Option<Range<u64>> {
    Some(hex(start)?..hex(start)? + hex(size)?)
}

/// A row of the section table, after its number. The name and the flags may be missing.
fn section(row: &str) -> Option<Section> {
    let fields: Vec<_> = row.split_whitespace().collect();
    let at = fields.iter().position(|field| field.len() == 16 && hex(field).is_some())?;
    let [kind, address, offset, size, _, flags, ..] = *fields.get(at.checked_sub(1)?..)? else {
        return None;
    };
    let is_code = flags.contains('X');
    Some(Section {
        name: fields[0].into(),
        range: range(address, size)?,
        offset: hex(offset)?,
        is_code,
        bytes: Vec::new(),
        is_data: kind == "PROGBITS" && flags.contains('A') && !is_code,
    })
}

fn dumped_bytes(dump: &str) -> Option<Vec<u8>> {
    /// Four groups of eight digits, before the column of text.
    const DIGITS_WIDTH: usize = 35;
    let mut bytes = Vec::new();
    for row in dump.lines().filter(|row| row.starts_with("0x")) {
        for group in row.split_once(' ')?.1.get(..DIGITS_WIDTH)?.split_whitespace() {
            for at in (0..group.len()).step_by(2) {
                bytes.push(hex(group.get(at..at + 2)?)? as u8);
            }
        }
    }
    Some(bytes)
}
