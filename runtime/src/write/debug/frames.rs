//! Call frame information. An entry whose code is now in several parts becomes one entry for each.

use std::collections::HashMap;

use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, DebugFrame, DwCfa, Format, Reader,
    UnwindOffset, UnwindSection,
};

use super::bytes::{ADDRESS, Append};
use super::moves::{Moves, Part};
use super::{Converted, Slice, Unconvertible, require};

/// The bits of an opcode that hold its first operand, if any of the others is set.
const INLINE_OPERAND: u8 = 0x3f;
/// LLVM's two ways to define a frame address in an address space.
const DEFINE_IN_SPACE: [DwCfa; 2] = [DwCfa(0x30), DwCfa(0x31)];

#[derive(Default)]
pub struct Frames {
    pub bytes: Vec<u8>,
    /// The first code address of each entry, and that entry's offset.
    pub index: Vec<(u64, usize)>,
}

pub fn debug(old: Slice, moves: &Moves) -> Converted<Vec<u8>> {
    let mut section = DebugFrame::from(old);
    section.set_address_size(ADDRESS);
    Ok(convert(&section, old, None, moves)?.bytes)
}

/// `loaded_at` has the old and the new address of a section that is loaded.
pub fn convert<'a, S: UnwindSection<Slice<'a>>>(
    section: &S,
    old: Slice<'a>,
    loaded_at: Option<(u64, u64)>,
    moves: &Moves,
) -> Converted<Frames> {
    let bases = BaseAddresses::default().set_eh_frame(loaded_at.unwrap_or_default().0);
    let (mut frames, mut commons, mut partial) = (Frames::default(), HashMap::new(), Vec::new());
    let mut entries = section.entries(&bases);
    while let Some(entry) = entries.next()? {
        match entry {
            CieOrFde::Cie(common) => {
                // Exception tables name code addresses too, but no GPU compiler writes any.
                require(!common.has_lsda() && common.personality().is_none())?;
                let (start, format) = (common.offset(), common.encoding().format);
                let size = usize::from(format.initial_length_size()) + common.entry_len();
                commons.insert(start, (common, frames.bytes.len()));
                frames.bytes.extend(old.get(start..start + size).ok_or(Unconvertible)?);
            }
            CieOrFde::Fde(entry) => partial.push(entry),
        }
    }
    for entry in partial {
        let (common, common_offset) =
            commons.get(&UnwindOffset::into(entry.cie_offset())).ok_or(Unconvertible)?;
        let entry = entry.parse(|_, _, _| Ok(common.clone()))?;
        let shape = Shape::of(common, *common_offset, loaded_at.map(|addresses| addresses.1))?;
        let start = entry.initial_address();
        let steps = shape.steps(old.range_from(entry.offset()..), start)?;
        for part in moves.parts(start..start.checked_add(entry.len()).ok_or(Unconvertible)?)? {
            moves.spend(entry.entry_len())?;
            frames.index.push((part.new.start, frames.bytes.len()));
            shape.write(&mut frames.bytes, &part, &steps, moves)?;
        }
    }
    Ok(frames)
}

/// What an entry takes from its common entry.
struct Shape {
    format: Format,
    common_offset: usize,
    /// The new address of a loaded section, whose addresses are relative to their own place.
    base: Option<u64>,
    address_size: u8,
    step: u64,
}

impl Shape {
    fn of(
        common: &CommonInformationEntry<Slice>,
        common_offset: usize,
        base: Option<u64>,
    ) -> Converted<Self> {
        let relative = |size| Some(gimli::DW_EH_PE_pcrel | size);
        let address_size = match (base, common.fde_address_encoding()) {
            (None, _) if common.augmentation().is_none() => common.address_size(),
            (Some(_), encoding) if encoding == relative(gimli::DW_EH_PE_sdata4) => 4,
            (Some(_), encoding) if encoding == relative(gimli::DW_EH_PE_sdata8) => 8,
            _ => return Err(Unconvertible),
        };
        let (format, step) = (common.encoding().format, common.code_alignment_factor());
        require(step > 0 && (base.is_none() || format == Format::Dwarf32))?;
        Ok(Self { format, common_offset, base, address_size, step })
    }

    /// The instructions of an entry that set rules, each with the old address from which it holds.
    /// gimli's reader does not give their bytes, nor know LLVM's.
    fn steps<'a>(&self, mut entry: Slice<'a>, mut address: u64) -> Converted<Vec<(u64, &'a [u8])>> {
        let (length, format) = entry.read_initial_length()?;
        require(format == self.format)?;
        entry.truncate(length)?;
        entry.skip(usize::from(format.word_size()) + 2 * usize::from(self.address_size))?;
        if self.base.is_some() {
            skip_block(&mut entry)?;
        }
        let mut steps = Vec::new();
        while !entry.is_empty() {
            let (bytes, opcode) = (entry.slice(), entry.read_u8()?);
            let class = DwCfa(opcode & !INLINE_OPERAND);
            let advance: u64 = match if class.0 == 0 { DwCfa(opcode) } else { class } {
                gimli::DW_CFA_nop => 0,
                gimli::DW_CFA_advance_loc => (opcode & INLINE_OPERAND).into(),
                gimli::DW_CFA_advance_loc1 => entry.read_u8()?.into(),
                gimli::DW_CFA_advance_loc2 => entry.read_u16()?.into(),
                gimli::DW_CFA_advance_loc4 => entry.read_u32()?.into(),
                opcode => {
                    skip_operands(opcode, &mut entry)?;
                    steps.push((address, &bytes[..bytes.len() - entry.len()]));
                    0
                }
            };
            address = address.saturating_add(advance.saturating_mul(self.step));
        }
        Ok(steps)
    }

    fn write(
        &self,
        output: &mut Vec<u8>,
        part: &Part,
        steps: &[(u64, &[u8])],
        moves: &Moves,
    ) -> Converted {
        let (record, size) = (output.open(self.format), self.address_size);
        // A loaded section counts back to the common entry.
        let common = self.base.map_or(self.common_offset, |_| output.len() - self.common_offset);
        output.fixed(self.format.word_size(), common as u64)?;
        match self.base {
            Some(base) => output.relative(size, part.new.start, base)?,
            None => output.fixed(size, part.new.start)?,
        }
        output.fixed(size, part.new.end - part.new.start)?;
        output.extend(self.base.map(|_| 0));
        let (mut address, is_code) = (part.new.start, moves.is_code(part.old.start));
        for &(old, bytes) in steps.iter().take_while(|step| step.0 < part.old.end) {
            if old > part.old.start {
                let new = if is_code { moves.start(old) } else { old };
                self.advance(output, new.checked_sub(address).ok_or(Unconvertible)?)?;
                address = new;
            }
            output.extend(bytes);
        }
        record.pad(output, size);
        record.close(output)
    }

    fn advance(&self, output: &mut Vec<u8>, distance: u64) -> Converted {
        require(distance.is_multiple_of(self.step))?;
        let steps = distance / self.step;
        let (opcode, size) = match steps {
            0 => return Ok(()),
            1..0x40 => (gimli::DW_CFA_advance_loc.0 | steps as u8, 0),
            0x40..0x100 => (gimli::DW_CFA_advance_loc1.0, 1),
            0x100..0x10000 => (gimli::DW_CFA_advance_loc2.0, 2),
            _ => (gimli::DW_CFA_advance_loc4.0, 4),
        };
        output.push(opcode);
        if size == 0 { Ok(()) } else { output.fixed(size, steps) }
    }
}

fn skip_block(input: &mut Slice) -> Converted {
    let size = usize::try_from(input.read_uleb128()?).map_err(|_| Unconvertible)?;
    Ok(input.skip(size)?)
}

#[allow(non_upper_case_globals)]
fn skip_operands(opcode: DwCfa, input: &mut Slice) -> Converted {
    use gimli::constants::*;
    let (numbers, has_expression) = match opcode {
        DW_CFA_restore | DW_CFA_remember_state | DW_CFA_restore_state => (0, false),
        DW_CFA_offset | DW_CFA_restore_extended | DW_CFA_undefined => (1, false),
        DW_CFA_same_value | DW_CFA_GNU_args_size => (1, false),
        DW_CFA_def_cfa_register | DW_CFA_def_cfa_offset | DW_CFA_def_cfa_offset_sf => (1, false),
        DW_CFA_offset_extended | DW_CFA_offset_extended_sf | DW_CFA_register => (2, false),
        DW_CFA_def_cfa | DW_CFA_def_cfa_sf | DW_CFA_val_offset | DW_CFA_val_offset_sf => (2, false),
        DW_CFA_def_cfa_expression => (0, true),
        DW_CFA_expression | DW_CFA_val_expression => (1, true),
        _ if DEFINE_IN_SPACE.contains(&opcode) => (3, false),
        _ => return Err(Unconvertible),
    };
    (0..numbers).try_for_each(|_| input.skip_leb128())?;
    if has_expression { skip_block(input) } else { Ok(()) }
}
