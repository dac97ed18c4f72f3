//! Tells whether an instruction that decodes may also run.

use crate::encode::Check;
use crate::table::Kind;
use crate::{EncodeError, Instruction};

/// Why an instruction must not run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Illegal {
    /// The operand with this index holds a value that it cannot take.
    Operand(u8, EncodeError),
}

impl std::fmt::Display for Illegal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Operand(index, error) => write!(formatter, "operand {}: {error}", index + 1),
        }
    }
}

impl std::error::Error for Illegal {}

impl Instruction {
    /// Checks that each operand holds a value that it can take.
    pub fn check_legal(&self) -> Result<(), Illegal> {
        let mut copy = *self;
        for (spec, index) in self.operand_specs().zip(0..) {
            if !matches!(spec.kind, Kind::Immediate(_)) {
                copy.put(spec, self.value(spec), Check::Valid)
                    .map_err(|error| Illegal::Operand(index, error))?;
            }
        }
        Ok(())
    }
}
