//! Line tables. Each keeps its header, so file numbers stay valid, and gets a new program.

use std::collections::BTreeMap;

use gimli::{ColumnType, DebugLine, DebugLineOffset, LineProgramHeader, LineRow, Reader};

use super::bytes::{ADDRESS, Append};
use super::moves::Moves;
use super::{Converted, Slice, require};

/// The new offset of each table, by its old one.
pub type Offsets = BTreeMap<usize, usize>;
/// About the most bytes that a usual row takes.
const ROW_COST: usize = 8;

pub fn convert(section: Slice, moves: &Moves) -> Converted<(Vec<u8>, Offsets)> {
    let (mut output, mut offsets) = (Vec::with_capacity(section.len()), Offsets::new());
    let (mut offset, mut sequence) = (0, Vec::new());
    while offset < section.len() {
        let table =
            DebugLine::from(section).program(DebugLineOffset(offset), ADDRESS, None, None)?;
        let header = table.header().clone();
        require(header.address_size() == ADDRESS)?;
        require(header.maximum_operations_per_instruction() == 1)?;
        require(header.opcode_base() > gimli::DW_LNS_fixed_advance_pc.0)?;
        offsets.insert(offset, output.len());
        offset += usize::from(header.format().initial_length_size());
        let record = output.open(header.format());
        output.extend(&section[offset..Reader::offset_from(&header.raw_program_buf(), &section)]);
        offset += header.unit_length();
        let (mut encoder, mut rows) = (Encoder::new(&header, &mut output), table.rows());
        while let Some((_, &row)) = rows.next_row()? {
            if row.end_sequence() {
                encoder.sequence(&sequence, row.address(), moves)?;
                sequence.clear();
            } else {
                sequence.push(row);
            }
        }
        // A program that defines files would lose them.
        require(sequence.is_empty() && rows.header().file_names() == header.file_names())?;
        record.close(&mut output)?;
    }
    Ok((output, offsets))
}

fn line(row: &LineRow) -> u64 {
    row.line().map_or(0, u64::from)
}

fn column(row: &LineRow) -> u64 {
    match row.column() {
        ColumnType::LeftEdge => 0,
        ColumnType::Column(column) => column.get(),
    }
}

struct Encoder<'a> {
    header: &'a LineProgramHeader<Slice<'a>>,
    output: &'a mut Vec<u8>,
    /// The registers of the reader's state machine.
    last: LineRow,
    is_statement: bool,
    address: Option<u64>,
}

impl<'a> Encoder<'a> {
    fn new(header: &'a LineProgramHeader<Slice<'a>>, output: &'a mut Vec<u8>) -> Self {
        let last = LineRow::new(header);
        Self { header, output, last, is_statement: last.is_stmt(), address: None }
    }

    /// Writes one old sequence, as one new sequence for each range that its code has become.
    fn sequence(&mut self, rows: &[LineRow], end: u64, moves: &Moves) -> Converted {
        let Some(first) = rows.first() else { return Ok(()) };
        let (parts, is_code) = (moves.parts(first.address()..end)?, moves.is_code(first.address()));
        for joined in parts.chunk_by(|last, next| moves.joins(last.new.end, next.new.start)) {
            for part in joined {
                let from = |address| rows.partition_point(|row| row.address() < address);
                let own =
                    if part.is_apart { 0..0 } else { from(part.old.start)..from(part.old.end) };
                let own = rows.get(own).unwrap_or_default();
                moves.spend((own.len() + 1) * ROW_COST)?;
                if own.first().is_none_or(|row| row.address() > part.old.start) {
                    let covering = from(part.old.start.saturating_add(1)).saturating_sub(1);
                    self.row(&rows[covering], part.new.start, true)?;
                }
                for row in own {
                    let address = if is_code { moves.start(row.address()) } else { row.address() };
                    self.row(row, address, false)?;
                }
            }
            self.end_sequence(joined[joined.len() - 1].new.end)?;
        }
        Ok(())
    }

    /// A row that only `continues` an earlier one is no place for a breakpoint.
    fn row(&mut self, row: &LineRow, address: u64, continues: bool) -> Converted {
        for (opcode, old, new) in [
            (gimli::DW_LNS_set_file, self.last.file_index(), row.file_index()),
            (gimli::DW_LNS_set_column, column(&self.last), column(row)),
            (gimli::DW_LNS_set_isa, self.last.isa(), row.isa()),
        ] {
            if old != new {
                self.output.push(opcode.0);
                self.output.unsigned(new);
            }
        }
        let is_statement = row.is_stmt() && !continues;
        let flags = [
            (gimli::DW_LNS_negate_stmt, is_statement != self.is_statement),
            (gimli::DW_LNS_set_basic_block, row.basic_block() && !continues),
            (gimli::DW_LNS_set_prologue_end, row.prologue_end() && !continues),
            (gimli::DW_LNS_set_epilogue_begin, row.epilogue_begin() && !continues),
        ];
        self.output.extend(flags.iter().filter(|flag| flag.1).map(|flag| flag.0.0));
        if row.discriminator() != 0 {
            let operand = gimli::leb128::write::Leb128::unsigned(row.discriminator());
            self.extended(gimli::DW_LNE_set_discriminator, operand.bytes());
        }
        let (steps, lines) = (self.steps_to(address)?, line(row).wrapping_sub(line(&self.last)));
        self.advance_and_copy(steps, lines as i64);
        (self.last, self.is_statement) = (*row, is_statement);
        Ok(())
    }

    /// Uses one special opcode for as much as it can hold.
    fn advance_and_copy(&mut self, mut steps: u64, mut lines: i64) {
        let header = self.header;
        let special = |steps: u64, lines: i64| {
            let line = u8::try_from(lines.checked_sub(header.line_base().into())?).ok()?;
            let steps = u8::try_from(steps).ok()?.checked_mul(header.line_range())?;
            let opcode = header.opcode_base().checked_add(steps)?.checked_add(line);
            opcode.filter(|_| line < header.line_range())
        };
        if special(0, lines).is_none() {
            self.output.push(gimli::DW_LNS_advance_line.0);
            self.output.signed(std::mem::take(&mut lines));
        }
        if special(steps, lines).is_none() {
            self.advance(std::mem::take(&mut steps));
        }
        self.output.push(special(steps, lines).unwrap_or(gimli::DW_LNS_copy.0));
    }

    fn advance(&mut self, steps: u64) {
        self.output.push(gimli::DW_LNS_advance_pc.0);
        self.output.unsigned(steps);
    }

    /// How many instruction lengths are left to advance by. It sets the address if that cannot do.
    fn steps_to(&mut self, address: u64) -> Converted<u64> {
        let step = u64::from(self.header.minimum_instruction_length());
        let last = self.address.replace(address);
        require(last <= Some(address))?;
        let distance = last.map(|last| address - last).filter(|distance| distance % step == 0);
        if distance.is_none() {
            self.extended(gimli::DW_LNE_set_address, &address.to_le_bytes());
        }
        Ok(distance.unwrap_or(0) / step)
    }

    fn end_sequence(&mut self, address: u64) -> Converted {
        let steps = self.steps_to(address)?;
        self.advance(steps);
        self.extended(gimli::DW_LNE_end_sequence, &[]);
        self.last = LineRow::new(self.header);
        (self.is_statement, self.address) = (self.last.is_stmt(), None);
        Ok(())
    }

    fn extended(&mut self, opcode: gimli::DwLne, operand: &[u8]) {
        self.output.extend([0, 1 + operand.len() as u8, opcode.0]);
        self.output.extend(operand);
    }
}
