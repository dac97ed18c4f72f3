//! Branches, waits, barriers and hardware registers.

use gfxpatch::isa::{Instruction, Value};

use super::hazards::Counter;
use super::registers::operand;
use super::{EXEC, Event, Fault, Semantics, Stepping, VCC, Wave, bits};

const MODE: u32 = 1;
/// Its exception flags, which nothing here raises.
const TRAP_STATUS: u32 = 3;
const SCHED_MODE: u32 = 26;
const IB_STS2: u32 = 28;
const MODE_BANKS: u32 = 0xff << 12;
const CLUSTER_BARRIER: i32 = -3;

pub fn find(mnemonic: &str) -> Option<Semantics> {
    Some(match mnemonic {
        "s_nop" | "v_nop" | "s_clause" | "s_delay_alu" | "s_version" | "s_barrier_wait" => {
            |_, _| {}
        }
        "s_prefetch_inst" | "s_prefetch_inst_pc_rel" | "s_sleep" => |_, _| {},
        "s_monitor_sleep" => |_, _| {},
        "s_endpgm" => |w, _| w.pc = None,
        "s_code_end" | "v_illegal" | "s_trap" => |w, _| w.fail(Fault::Trap),

        "s_branch" => |w, i| w.branch(i, true),
        "s_cbranch_scc0" => |w, i| w.branch(i, !w.state.scc),
        "s_cbranch_scc1" => |w, i| w.branch(i, w.state.scc),
        "s_cbranch_vccz" => |w, i| w.branch(i, w.state.scalars[VCC] == 0),
        "s_cbranch_vccnz" => |w, i| w.branch(i, w.state.scalars[VCC] != 0),
        "s_cbranch_execz" => |w, i| w.branch(i, w.state.scalars[EXEC] == 0),
        "s_cbranch_execnz" => |w, i| w.branch(i, w.state.scalars[EXEC] != 0),
        "s_get_pc_i64" => Wave::link,
        "s_set_pc_i64" => |w, i| w.pc = Some(w.uniform(i, 0)),
        "s_swap_pc_i64" => Wave::call_indirect,
        "s_call_i64" => Wave::call,
        "s_add_pc_i64" => Wave::add_to_pc,

        "s_wait_idle" => |w, _| w.hazards.wait_for_all(),
        "s_wait_alu" => |w, i| w.hazards.wait_for_alu(bits(i, 0, 16)),
        "s_wait_loadcnt" => |w, i| w.hazards.wait(Counter::Load, bits(i, 0, 6)),
        "s_wait_dscnt" => |w, i| w.hazards.wait(Counter::Ds, bits(i, 0, 6)),
        "s_wait_kmcnt" => |w, i| w.hazards.wait(Counter::Scalar, bits(i, 0, 5)),
        "s_wait_xcnt" => |w, i| w.hazards.wait(Counter::Replay, bits(i, 0, 6)),
        "s_wait_loadcnt_dscnt" => Wave::wait_for_loads,
        "s_wait_storecnt" => |w, i| w.hazards.wait(Counter::Store, bits(i, 0, 6)),
        "s_wait_asynccnt" | "s_wait_tensorcnt" => |_, _| {},

        "s_barrier_signal" => |w, i| _ = w.signal(i),
        "s_barrier_signal_isfirst" => |w, i| w.state.scc = w.signal(i),
        "s_set_vgpr_msb" => Wave::switch_banks,
        "s_round_mode" => |w, i| w.state.mode = w.state.mode & !15 | bits(i, 0, 4),
        "s_getreg_b32" => Wave::get_hardware_register,
        "s_setreg_b32" | "s_setreg_imm32_b32" => Wave::set_hardware_register,
        _ => return None,
    })
}

pub fn writes_mode(instruction: &Instruction) -> bool {
    instruction.mnemonic().starts_with("s_setreg") && hardware_field(instruction).0 == MODE
}

/// The register that an instruction names, and the position and the mask of its field.
fn hardware_field(instruction: &Instruction) -> (u32, u32, u32) {
    let (shift, width) = (bits(instruction, 6, 5), bits(instruction, 11, 5) + 1);
    (bits(instruction, 0, 6), shift, u32::MAX >> (32 - width) << shift)
}

impl Wave {
    fn skip(&mut self, bytes: i64) {
        self.pc = self.pc.map(|pc| pc.wrapping_add_signed(bytes));
    }

    fn branch(&mut self, instruction: &Instruction, is_taken: bool) {
        self.skip(4 * i64::from(bits(instruction, 0, 16) as i16) * i64::from(is_taken));
    }

    fn link(&mut self, instruction: &Instruction) {
        self.set_uniform(instruction, 0, self.pc.unwrap_or_default());
    }

    fn call(&mut self, instruction: &Instruction) {
        self.link(instruction);
        self.branch(instruction, true);
    }

    fn call_indirect(&mut self, instruction: &Instruction) {
        let target = self.uniform(instruction, 1);
        self.link(instruction);
        self.pc = Some(target);
    }

    fn add_to_pc(&mut self, instruction: &Instruction) {
        let bytes = match operand(instruction, 0).value {
            Value::Literal(bytes) => (bytes as i32).into(),
            _ => self.uniform(instruction, 0) as i64,
        };
        self.skip(bytes);
    }

    fn wait_for_loads(&mut self, instruction: &Instruction) {
        self.hazards.wait(Counter::Load, bits(instruction, 8, 6));
        self.hazards.wait(Counter::Ds, bits(instruction, 0, 6));
    }

    /// Returns whether this wave came first, as it does at every second signal.
    fn signal(&mut self, instruction: &Instruction) -> bool {
        let barrier = self.uniform(instruction, 0) as i32;
        let earlier = self.events.iter().filter(|event| matches!(event, Event::Signal(_))).count();
        self.events.push(Event::Signal(barrier));
        (earlier % 2 == 0) != (self.stepping == Stepping::A0 && barrier == CLUSTER_BARRIER)
    }

    fn switch_banks(&mut self, instruction: &Instruction) {
        let is_lost = self.trace.last().is_some_and(|(_, last)| writes_mode(last));
        if !is_lost {
            let banks = (bits(instruction, 0, 8) as u8).rotate_left(2);
            self.state.mode = self.state.mode & !MODE_BANKS | u32::from(banks) << 12;
        }
    }

    fn get_hardware_register(&mut self, instruction: &Instruction) {
        let (register, shift, mask) = hardware_field(instruction);
        let value = match register {
            MODE => self.state.mode,
            SCHED_MODE => 2 * u32::from(self.hazards.is_expert),
            TRAP_STATUS => 0,
            IB_STS2 => self.cluster << 6,
            _ => return self.fail(Fault::Unimplemented("this hardware register")),
        };
        self.set_uniform(instruction, 0, ((value & mask) >> shift).into());
    }

    fn set_hardware_register(&mut self, instruction: &Instruction) {
        let (register, shift, mask) = hardware_field(instruction);
        let value = self.uniform(instruction, 1) as u32;
        match register {
            MODE => self.state.mode = self.state.mode & !mask | value << shift & mask,
            TRAP_STATUS if value << shift & mask == 0 => {}
            SCHED_MODE => self.hazards.is_expert = value << shift & mask & 3 == 2,
            _ => self.fail(Fault::Unimplemented("this hardware register")),
        }
        if register == MODE && instruction.mnemonic() == "s_setreg_imm32_b32" {
            self.state.mode = self.state.mode & !MODE_BANKS | value & MODE_BANKS;
        }
    }
}
