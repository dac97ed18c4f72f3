//! The scalar ALU.

use gfxpatch::isa::Instruction;

use super::{EXEC, M0, SGPRS, Semantics, Wave, bits};

pub fn find(mnemonic: &str) -> Option<Semantics> {
    Some(match mnemonic {
        "s_mov_b32" | "s_mov_b64" => |w, i| w.keeping_scc(i, |a, _, _| a),
        "s_movk_i32" => |w, i| w.set_uniform(i, 0, bits(i, 0, 16) as i16 as u64),
        "s_cmov_b32" => Wave::move_if_scc,
        "s_movrels_b32" => Wave::load_indexed,
        "s_movreld_b32" => Wave::store_indexed,
        "s_cselect_b32" | "s_cselect_b64" => {
            |w, i| w.keeping_scc(i, |a, b, c| if c { a } else { b })
        }
        "s_add_nc_u64" => |w, i| w.keeping_scc(i, |a, b, _| a.wrapping_add(b)),
        "s_sub_nc_u64" => |w, i| w.keeping_scc(i, |a, b, _| a.wrapping_sub(b)),
        "s_mul_i32" => |w, i| w.keeping_scc(i, |a, b, _| a * b),
        "s_bfm_b32" => |w, i| w.keeping_scc(i, |a, b, _| ((1 << (a & 31)) - 1) << (b & 31)),
        "s_sext_i32_i16" => |w, i| w.keeping_scc(i, |a, _, _| a as i16 as u64),
        "s_pack_ll_b32_b16" => |w, i| w.keeping_scc(i, |a, b, _| a & 0xffff | b << 16),
        "s_pack_lh_b32_b16" => |w, i| w.keeping_scc(i, |a, b, _| a & 0xffff | b >> 16 << 16),
        "s_pack_hl_b32_b16" => |w, i| w.keeping_scc(i, |a, b, _| a >> 16 | b << 16),
        "s_pack_hh_b32_b16" => |w, i| w.keeping_scc(i, |a, b, _| a >> 16 | b >> 16 << 16),

        "s_not_b32" => |w, i| w.logic(i, |a, _| (!a as u32).into()),
        "s_abs_i32" => |w, i| w.logic(i, |a, _| (a as i32).unsigned_abs().into()),
        "s_and_b32" | "s_and_b64" => |w, i| w.logic(i, |a, b| a & b),
        "s_or_b32" | "s_or_b64" => |w, i| w.logic(i, |a, b| a | b),
        "s_xor_b32" | "s_xor_b64" => |w, i| w.logic(i, |a, b| a ^ b),
        "s_and_not1_b32" => |w, i| w.logic(i, |a, b| a & !b),
        "s_lshl_b32" => |w, i| w.logic(i, |a, b| a << (b & 31) & 0xffff_ffff),
        "s_lshr_b32" => |w, i| w.logic(i, |a, b| a >> (b & 31)),
        "s_lshr_b64" => |w, i| w.logic(i, |a, b| a >> (b & 63)),
        "s_ashr_i32" => |w, i| w.logic(i, |a, b| ((a as i32 >> (b & 31)) as u32).into()),
        "s_bfe_u32" => {
            |w, i| w.logic(i, |a, b| a >> (b & 31) & ((1 << (b >> 16 & 127).min(32)) - 1))
        }

        "s_add_co_u32" => |w, i| w.unsigned(i, |a, b, _| a + b),
        "s_sub_co_u32" => |w, i| w.unsigned(i, |a, b, _| a - b),
        "s_add_co_ci_u32" => |w, i| w.unsigned(i, |a, b, carry| a + b + carry),
        "s_sub_co_ci_u32" => |w, i| w.unsigned(i, |a, b, borrow| a - b - borrow),
        "s_add_co_i32" => |w, i| w.signed(i, i32::overflowing_add),
        "s_sub_co_i32" => |w, i| w.signed(i, i32::overflowing_sub),
        "s_min_i32" => |w, i| w.signed(i, |a, b| (a.min(b), a < b)),
        "s_max_i32" => |w, i| w.signed(i, |a, b| (a.max(b), a >= b)),
        "s_min_u32" => |w, i| w.setting_scc(i, |a, b, _| (a.min(b), a < b)),
        "s_max_u32" => |w, i| w.setting_scc(i, |a, b, _| (a.max(b), a >= b)),

        "s_bitcmp0_b32" => |w, i| w.test(i, |a, b| a >> (b & 31) & 1 == 0),
        "s_bitcmp1_b32" => |w, i| w.test(i, |a, b| a >> (b & 31) & 1 == 1),
        "s_cmp_eq_u32" | "s_cmp_eq_i32" | "s_cmp_eq_u64" => |w, i| w.test(i, |a, b| a == b),
        "s_cmp_lg_u32" | "s_cmp_lg_i32" | "s_cmp_lg_u64" => |w, i| w.test(i, |a, b| a != b),
        "s_cmp_lt_u32" => |w, i| w.test(i, |a, b| a < b),
        "s_cmp_le_u32" => |w, i| w.test(i, |a, b| a <= b),
        "s_cmp_gt_u32" => |w, i| w.test(i, |a, b| a > b),
        "s_cmp_ge_u32" => |w, i| w.test(i, |a, b| a >= b),
        "s_cmp_lt_i32" => |w, i| w.test(i, |a, b| (a as i32) < b as i32),
        "s_cmp_le_i32" => |w, i| w.test(i, |a, b| a as i32 <= b as i32),
        "s_cmp_gt_i32" => |w, i| w.test(i, |a, b| a as i32 > b as i32),
        "s_cmp_ge_i32" => |w, i| w.test(i, |a, b| a as i32 >= b as i32),

        "s_and_saveexec_b32" => |w, i| w.save_exec(i, |a, exec| a & exec),
        "s_or_saveexec_b32" => |w, i| w.save_exec(i, |a, exec| a | exec),
        _ => return None,
    })
}

impl Wave {
    /// `operation` takes two sources and SCC, and gives the result and the new SCC.
    fn setting_scc(
        &mut self,
        instruction: &Instruction,
        operation: impl Fn(u64, u64, bool) -> (u64, bool),
    ) {
        let [a, b] = [1, 2].map(|index| {
            instruction.operand(index).map_or(0, |_| self.uniform(instruction, index))
        });
        let (result, scc) = operation(a, b, self.state.scc);
        self.set_uniform(instruction, 0, result);
        self.state.scc = scc;
    }

    fn keeping_scc(&mut self, instruction: &Instruction, operation: fn(u64, u64, bool) -> u64) {
        self.setting_scc(instruction, |a, b, scc| (operation(a, b, scc), scc));
    }

    fn move_if_scc(&mut self, instruction: &Instruction) {
        if self.state.scc {
            self.keeping_scc(instruction, |a, _, _| a);
        }
    }

    /// The SGPR that lies M0 past the one in the field at bit `first`.
    fn indexed(&mut self, instruction: &Instruction, first: usize) -> usize {
        (bits(instruction, first, 7) as usize + self.sgpr(M0) as usize) % SGPRS
    }

    fn load_indexed(&mut self, instruction: &Instruction) {
        let source = self.indexed(instruction, 0);
        let value = self.sgpr(source);
        self.set_uniform(instruction, 0, value.into());
    }

    fn store_indexed(&mut self, instruction: &Instruction) {
        let (target, value) = (self.indexed(instruction, 16), self.uniform(instruction, 1));
        self.set_sgpr(target, value as u32);
    }

    fn logic(&mut self, instruction: &Instruction, operation: fn(u64, u64) -> u64) {
        self.setting_scc(instruction, |a, b, _| (operation(a, b), operation(a, b) != 0));
    }

    /// SCC tells whether the exact result left the range of 32 bits.
    fn unsigned(&mut self, instruction: &Instruction, operation: fn(i64, i64, i64) -> i64) {
        self.setting_scc(instruction, |a, b, scc| {
            let exact = operation(a as i64, b as i64, scc.into());
            (exact as u64, u32::try_from(exact).is_err())
        });
    }

    fn signed(&mut self, instruction: &Instruction, operation: fn(i32, i32) -> (i32, bool)) {
        self.setting_scc(instruction, |a, b, _| {
            let (result, scc) = operation(a as i32, b as i32);
            (result as u64, scc)
        });
    }

    fn test(&mut self, instruction: &Instruction, holds: fn(u64, u64) -> bool) {
        self.state.scc = holds(self.uniform(instruction, 0), self.uniform(instruction, 1));
    }

    fn save_exec(&mut self, instruction: &Instruction, operation: fn(u32, u32) -> u32) {
        let old = self.sgpr(EXEC);
        let new = operation(self.uniform(instruction, 1) as u32, old);
        self.set_sgpr(EXEC, new);
        self.set_uniform(instruction, 0, old.into());
        self.state.scc = new != 0;
    }
}
