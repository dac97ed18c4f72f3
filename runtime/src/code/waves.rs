//! The wave size of device functions, which no symbol states.

use gfxpatch_isa::{File, WaveSize};

use super::{Exit, Function, Kind, Program};

impl Program<'_> {
    /// A function runs with the wave size of the kernels that reach it. If none does, its use of EXEC
    /// tells.
    pub(super) fn find_wave_sizes(&mut self) {
        let has_callees = self.functions.iter().any(|function| function.kind == Kind::Device);
        if self.machine.isa.waves.len() < 2 || !has_callees {
            return;
        }
        // One more node stands for every target of a pointer.
        let any = self.units.len();
        let mut edges =
            Vec::from_iter(self.detours.iter().map(|it| (self.unit_at(it.1), self.unit_at(it.0))));
        for (address, transfer) in &self.transfers {
            let from = self.unit_at(*address);
            edges.extend(transfer.callees.iter().map(|&callee| (from, self.unit_at(callee))));
            edges.extend((transfer.exit == Exit::Unknown).then_some((from, any)));
        }
        let taken =
            self.functions.iter().filter(|it| it.kind == Kind::Device && it.is_address_taken);
        edges.extend(taken.map(|function| (any, function.unit)));
        edges.sort_unstable();
        let mut sizes = vec![[false; 2]; any + 1];
        let kernels = self.functions.iter().filter(|function| function.kind == Kind::Kernel);
        let mut waiting = Vec::from_iter(kernels.map(|kernel| (kernel.unit, kernel.wave)));
        while let Some((unit, wave)) = waiting.pop() {
            if !std::mem::replace(&mut sizes[unit][wave as usize], true) {
                let own = edges[edges.partition_point(|edge| edge.0 < unit)..].iter();
                waiting.extend(own.take_while(|edge| edge.0 == unit).map(|edge| (edge.1, wave)));
            }
        }
        for index in 0..self.functions.len() {
            let function = &self.functions[index];
            let (unit, own) = (function.unit, sizes[function.unit]);
            let wave = match own {
                _ if function.kind == Kind::Kernel => continue,
                [true, false] => WaveSize::Wave32,
                [_, true] => WaveSize::Wave64,
                _ => self.wave_by_exec(function).unwrap_or(function.wave),
            };
            self.units[unit].has_both_wave_sizes |=
                own == [true; 2] && function.kind == Kind::Device;
            self.functions[index].wave = wave;
        }
    }

    /// The wave size that the width of the first operand to name EXEC shows.
    fn wave_by_exec(&self, function: &Function) -> Option<WaveSize> {
        let code = self.scalar_instructions(function, function.start..function.end);
        let mut values = code.flat_map(|(_, instruction)| instruction.operands());
        values.find_map(|operand| match operand.value {
            gfxpatch_isa::Value::Register(register)
                if (register.file, register.index) == (File::Scalar, crate::machine::EXEC) =>
            {
                Some(if register.count == 2 { WaveSize::Wave64 } else { WaveSize::Wave32 })
            }
            _ => None,
        })
    }
}
