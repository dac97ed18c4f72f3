//! Reads and writes operands.

use gfxpatch::isa::table::Number;
use gfxpatch::isa::{File, Half, Instruction, Operand, Register, Value};

use super::hazards::Location;
use super::{Fault, LANES, Lanes, Stepping, Wave, per_lane};

/// The operand code of VCC.
pub const VCC: usize = 106;
pub const NULL: usize = 124;
/// The operand code of M0.
pub const M0: usize = 125;
/// The operand code of EXEC.
pub const EXEC: usize = 126;
const FLAT_BASE_LOW: u8 = 230;
const FLAT_BASE_HIGH: u8 = 231;
const SCC: u8 = 253;
const FLAT_BASE: u64 = 0x0000_7a31_c0de_4000;
/// Where MODE keeps the banks of the three sources, and of the destination.
const BANK_SHIFTS: [u32; 4] = [14, 16, 18, 12];

pub fn operand(instruction: &Instruction, index: u8) -> Operand {
    instruction.operand(index).expect("the semantics name an operand of their opcode")
}

/// The value of a modifier, or 0 if the instruction has none of this name.
pub fn modifier(instruction: &Instruction, name: &str) -> u32 {
    match instruction.modifier(name).map(|slot| instruction.get(slot)) {
        Some(Value::Immediate(value)) => value as u32,
        _ => 0,
    }
}

pub fn is_set(instruction: &Instruction, name: &str) -> bool {
    modifier(instruction, name) != 0
}

impl Wave {
    pub(super) fn sgpr(&mut self, code: usize) -> u32 {
        self.note_read(Location::Scalar(code));
        self.state.scalars[code]
    }

    pub(super) fn set_sgpr(&mut self, code: usize, value: u32) {
        self.note_write(Location::Scalar(code), self.state.scalars[code] != value);
        self.state.scalars[code] = value;
    }

    pub(super) fn vgpr(&mut self, number: usize) -> Lanes {
        self.note_read(Location::Vector(number));
        *self.allocated(number)
    }

    /// Writes the `bits` of the `lanes`, and keeps the rest.
    pub(super) fn set_vgpr(&mut self, number: usize, values: Lanes, lanes: u32, bits: u32) {
        let register = self.allocated(number);
        let old = *register;
        for lane in (0..LANES).filter(|lane| lanes >> lane & 1 != 0) {
            register[lane] = old[lane] & !bits | values[lane] & bits;
        }
        let changes = *register != old;
        self.note_write(Location::Vector(number), changes);
    }

    fn allocated(&mut self, number: usize) -> &mut Lanes {
        if number >= self.allocated_vgprs {
            self.fail(Fault::Unallocated(number));
        }
        let last = self.state.vectors.len() - 1;
        &mut self.state.vectors[number.min(last)]
    }

    /// The physical number of the first VGPR of an operand.
    pub(super) fn physical(&self, operand: &Operand) -> Option<usize> {
        let Value::Register(Register { file: File::Vector, index, .. }) = operand.value else {
            return None;
        };
        let bank = operand.bank.map_or(0, |slot| self.state.mode >> BANK_SHIFTS[slot as usize] & 3);
        Some(256 * bank as usize + usize::from(index))
    }

    /// A source that is the same in all lanes, of one or two dwords.
    pub(super) fn uniform(&mut self, instruction: &Instruction, index: u8) -> u64 {
        let source = operand(instruction, index);
        let is_wide = source.dwords == 2;
        let value = match source.value {
            Value::Register(Register { file: File::Scalar, index: code, .. }) => {
                match code.into() {
                    NULL => 0,
                    code if is_wide => {
                        u64::from(self.sgpr(code + 1)) << 32 | u64::from(self.sgpr(code))
                    }
                    code => self.sgpr(code).into(),
                }
            }
            Value::Special(code @ (FLAT_BASE_LOW | FLAT_BASE_HIGH)) => {
                let is_scalar_low =
                    code == FLAT_BASE_LOW && instruction.mnemonic().starts_with('s');
                match is_wide && (self.stepping != Stepping::A0 || is_scalar_low) {
                    true => FLAT_BASE,
                    false => FLAT_BASE >> (32 * (code - FLAT_BASE_LOW)) & 0xffff_ffff,
                }
            }
            Value::Special(SCC) => self.state.scc.into(),
            Value::Off => 0,
            value => self.constant(instruction, index, value).unwrap_or_else(|| {
                self.fail(Fault::Unimplemented("this kind of source"));
                0
            }),
        };
        if is_wide { value } else { value & 0xffff_ffff }
    }

    fn constant(&self, instruction: &Instruction, index: u8, value: Value) -> Option<u64> {
        value.integer().map(|integer| integer as u64).or_else(|| {
            let mut floats = self.isa.registers.floats.iter();
            let [half, _, single, double] =
                floats.find(|one| Value::Inline(one.code) == value)?.bits;
            Some(match instruction.operand_spec(index)?.number {
                Number::F16 | Number::F16x2 => half,
                Number::B64 | Number::F64 => double,
                _ => single,
            })
        })
    }

    /// One dword of any source. A half is moved to the low bits.
    pub(super) fn dword(&mut self, instruction: &Instruction, index: u8, dword: usize) -> Lanes {
        let source = operand(instruction, index);
        let Some(first) = self.physical(&source) else {
            return [(self.uniform(instruction, index) >> (32 * dword)) as u32; LANES];
        };
        let values = self.vgpr(first + dword).map(|value| value >> half_of(&source).0);
        match &self.dpp {
            Some(dpp) if source.bank == Some(0) => dpp.permute(values),
            _ => values,
        }
    }

    /// A source of one dword, after its absolute value and negation.
    pub(super) fn source(&mut self, instruction: &Instruction, index: u8) -> Lanes {
        let modifiers = operand(instruction, index).modifiers;
        let is_half =
            instruction.operand_spec(index).is_some_and(|spec| spec.number == Number::F16);
        let sign = if is_half { 1 << 15 } else { 1 << 31 };
        let (cleared, flipped) = (sign * u32::from(modifiers.abs), sign * u32::from(modifiers.neg));
        self.dword(instruction, index, 0).map(|value| value & !cleared ^ flipped)
    }

    /// A source of one or two dwords.
    pub(super) fn wide(&mut self, instruction: &Instruction, index: u8) -> [u64; LANES] {
        let dwords = self.tuple(instruction, index);
        per_lane(|lane| dwords.iter().rfold(0, |high, low| high << 32 | u64::from(low[lane])))
    }

    /// Every dword of a source.
    pub(super) fn tuple(&mut self, instruction: &Instruction, index: u8) -> Vec<Lanes> {
        let dwords = 0..operand(instruction, index).dwords.into();
        dwords.map(|dword| self.dword(instruction, index, dword)).collect()
    }

    pub(super) fn set_uniform(&mut self, instruction: &Instruction, index: u8, value: u64) {
        let Value::Register(register) = operand(instruction, index).value else {
            return self.fail(Fault::Unimplemented("this kind of destination"));
        };
        for dword in
            (0..usize::from(register.count)).filter(|_| usize::from(register.index) != NULL)
        {
            self.set_sgpr(usize::from(register.index) + dword, (value >> (32 * dword)) as u32);
        }
    }

    /// The physical number of the first operand.
    pub(super) fn destination(&self, instruction: &Instruction) -> usize {
        self.physical(&operand(instruction, 0)).expect("the first operand is a VGPR")
    }

    /// The active lanes that no DPP control leaves out.
    pub(super) fn written_lanes(&self) -> u32 {
        self.state.scalars[EXEC] & self.dpp.as_ref().map_or(u32::MAX, |dpp| dpp.written)
    }

    /// Writes the first operand, or the half that it names, in the active lanes.
    pub(super) fn set_result(&mut self, instruction: &Instruction, dwords: &[Lanes]) {
        let (shift, bits) = half_of(&operand(instruction, 0));
        let lanes = self.written_lanes();
        for (number, values) in (self.destination(instruction)..).zip(dwords) {
            self.set_vgpr(number, values.map(|value| value << shift), lanes, bits);
        }
    }
}

/// The position and the mask of the bits that an operand names.
fn half_of(operand: &Operand) -> (u32, u32) {
    match operand.value {
        Value::Register(Register { half: Some(Half::Low), .. }) => (0, 0xffff),
        Value::Register(Register { half: Some(Half::High), .. }) => (16, 0xffff_0000),
        _ => (0, u32::MAX),
    }
}
