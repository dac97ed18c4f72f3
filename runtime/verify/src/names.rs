//! A summary of the registers that instructions name, by which most need not be looked at.

use gfxpatch_isa::{Access, File, Instruction};

use crate::flow::state::{bits, tuple};
use crate::{Case, Role};

#[derive(Clone, Copy, Default)]
pub struct Names {
    pub scalars: u128,
    /// Those of them that a memory instruction reads.
    pub read_by_memory: u128,
    /// The VGPRs, by their numbers modulo 128.
    pub vectors: u128,
    /// Whether SCC is named.
    pub condition: bool,
    pub writes_exec: bool,
}

impl Names {
    pub const ALL: Self = Self {
        scalars: u128::MAX,
        read_by_memory: u128::MAX,
        vectors: u128::MAX,
        condition: true,
        writes_exec: true,
    };

    pub fn of(case: &Case, instruction: &Instruction) -> Self {
        let any = if instruction.is_indexed() { u128::MAX } else { 0 };
        let condition = case.role(instruction) == Some(Role::ReadsCondition);
        let mut names = Self { scalars: any, vectors: any, condition, ..Self::default() };
        instruction.for_each_register(|register, access, _| match register.file {
            File::Scalar => {
                let own = bits(tuple(register));
                names.scalars |= own;
                if instruction.accesses_memory() && access != Access::Write {
                    names.read_by_memory |= own;
                }
                names.writes_exec |=
                    access != Access::Read && tuple(register).end > case.processor.exec;
            }
            File::Condition => names.condition = true,
            _ => names.vectors |= bits(0..register.count.into()).rotate_left(register.index.into()),
        });
        names
    }

    pub fn or(self, other: &Self) -> Self {
        Self {
            scalars: self.scalars | other.scalars,
            read_by_memory: self.read_by_memory | other.read_by_memory,
            vectors: self.vectors | other.vectors,
            condition: self.condition | other.condition,
            writes_exec: self.writes_exec | other.writes_exec,
        }
    }

    pub fn meets(&self, other: &Self) -> bool {
        self.scalars & other.scalars != 0
            || self.vectors & other.vectors != 0
            || self.condition && other.condition
    }
}
