//! The wave size of device functions, which no symbol states.

use gfxpatch_isa::{File, Register, Value, WaveSize};
use gfxpatch_targets::machine::EXEC;

use super::calls::CallGraph;
use super::{Function, Kind, Program};

impl Program<'_> {
    /// A function runs with the wave size of the kernels that reach it. If none does, its use of EXEC
    /// tells.
    pub(super) fn find_wave_sizes(&mut self, cfg: &CallGraph) {
        if self.machine.isa.waves.len() < 2 {
            return;
        }
        let reached = [WaveSize::Wave32, WaveSize::Wave64].map(|wave| {
            cfg.reached_from(&self.functions, |_, it| (it.kind, it.wave) == (Kind::Kernel, wave))
        });
        for index in 0..self.functions.len() {
            let function = &self.functions[index];
            let (group, mut own) = (function.group, reached.each_ref().map(|it| it[index]));
            if own == [false; 2] && function.is_exported {
                own = reached.each_ref().map(|it| it[cfg.pointer]);
            }
            self.groups[group].has_both_wave_sizes |= own == [true; 2];
            let wave = match own {
                _ if function.kind == Kind::Kernel => continue,
                [true, false] => WaveSize::Wave32,
                [_, true] => WaveSize::Wave64,
                _ => self.wave_by_exec(function).unwrap_or(function.wave),
            };
            self.functions[index].wave = wave;
        }
    }

    /// The wave size that the width of the first operand to name EXEC shows.
    fn wave_by_exec(&self, function: &Function) -> Option<WaveSize> {
        let mut operands = self.scanned_instructions(function).flat_map(|it| it.operands());
        operands.find_map(|operand| match operand.value {
            Value::Register(Register { file: File::Scalar, index: EXEC, count, .. }) => {
                Some(if count == 2 { WaveSize::Wave64 } else { WaveSize::Wave32 })
            }
            _ => None,
        })
    }
}
