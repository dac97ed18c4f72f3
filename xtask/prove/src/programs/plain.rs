//! Sites, and the statements that use no address.

use super::writer::{Pair, Writer, note, note_pair};

pub const TENSOR_LOAD: &str = "tensor_load_to_lds s[4:7], s[8:15]";
pub const MODE_WRITE: &str = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1";

impl Writer<'_> {
    pub fn simple(&mut self) -> String {
        match self.random.below(6) {
            0 => {
                let kept = self.random.pick(&Vec::from_iter(Pair::all(self.kept))).low();
                format!("s_add_co_u32 {kept}, {kept}, 3\nv_not_b32 v7, v7\n{}", note(&kept))
            }
            1 => self.mark(),
            _ => self.site(),
        }
    }

    /// Straight-line code with a site. It leaves SCC alone.
    pub fn site(&mut self) -> String {
        let offset = 1 + self.random.below(15);
        match self.random.below(if self.has_free_vgprs() { 12 } else { 2 }) {
            0 | 1 => format!("ds_store_2addr_b32 v0, v8, v2 offset1:{offset}\n"),
            2 => {
                let pair = self.vgprs();
                let load = format!("ds_load_2addr_b32 {pair}, v0 offset1:{offset}");
                format!("{load}\ns_wait_dscnt 0\n{}", note_pair(pair))
            }
            3 | 4 => format!("ds_store_addtid_b32 v8 offset:{}\n", 128 * offset),
            5 | 6 => format!("{TENSOR_LOAD}\ns_wait_tensorcnt 0\n"),
            7 => self.cluster_load(),
            8 if !self.is_in_bank => format!("{MODE_WRITE}\n"),
            9 => {
                let pair = self.vgprs();
                format!(
                    "v_add_nc_u64 {pair}, src_flat_scratch_base_lo, v[0:1]\n{}",
                    note_pair(pair)
                )
            }
            10 => {
                // The one code that is no number is left out, since NaNs may differ.
                let value = self.vgprs().low();
                let convert = format!("v_cvt_f32_fp8_e64 {value}, {value} clamp");
                format!("v_and_b32 {value}, 0x7f, v8\n{convert}\n{}", note(&value))
            }
            _ => {
                let pair = self.sgprs();
                let [low, high] = pair.halves();
                format!(
                    "s_clause 1\ns_load_b32 {low}, s[0:1], 0\ns_load_b32 {high}, s[0:1], 8
                     s_wait_kmcnt 0\n{}",
                    note_pair(pair)
                )
            }
        }
    }

    pub fn cluster_load(&mut self) -> String {
        let value = self.vgprs().low();
        format!("cluster_load_b32 {value}, v3, s[0:1]\ns_wait_loadcnt 0\n{}", note(&value))
    }

    pub fn plain_compound(&mut self) -> String {
        let label = self.label();
        match self.random.below(if self.has_banks { 14 } else { 9 }) {
            0 => format!("{}s_cbranch_scc1 {label}\n{}{label}:\n", self.condition(), self.block()),
            1 => {
                let counter = self.sgprs().low();
                format!(
                    "s_mov_b32 {counter}, 1\n{label}:\n{}s_sub_co_u32 {counter}, {counter}, 1
                     s_cbranch_scc0 {label}\n",
                    self.block()
                )
            }
            2 => {
                let (saved, lanes) = (self.sgprs().low(), self.random.word() | 1);
                format!(
                    "s_wait_xcnt 0\ns_and_saveexec_b32 {saved}, {lanes:#x}\n{}s_wait_xcnt 0
                     s_mov_b32 exec_lo, {saved}\n",
                    self.block()
                )
            }
            3 => {
                let (bit, test) = (self.sgprs().low(), self.condition());
                format!("{test}{}s_cselect_b32 {bit}, 5, 9\n{}", self.site(), note(&bit))
            }
            4 => {
                let (from, skipped) = (self.label(), self.block());
                format!("s_add_pc_i64 {label}-{from}\n{from}:\n{skipped}{label}:\n")
            }
            9.. if !self.is_in_bank => self.in_another_bank(),
            _ => self.value_across_a_block(),
        }
    }

    /// A register is live across a block, or a memory instruction still uses it.
    fn value_across_a_block(&mut self) -> String {
        let is_vector = self.has_spare_vgprs() && self.random.one_in(2);
        let value = if is_vector { self.vgprs() } else { self.sgprs() }.low();
        let (start, wait) = match (is_vector, self.random.below(3)) {
            (false, 0) => (format!("s_load_b32 {value}, s[0:1], 16"), "s_wait_kmcnt 0"),
            (false, _) => (format!("s_mov_b32 {value}, {:#x}", self.random.word()), ""),
            (true, 0) => (format!("global_load_b32 {value}, v3, s[0:1]"), "s_wait_loadcnt 0"),
            (true, 1) => {
                let store = format!("global_store_b32 v3, {value}, s[0:1]");
                (format!("v_mov_b32 {value}, v8\n{store}"), "s_wait_xcnt 0")
            }
            (true, _) => (format!("v_not_b32 {value}, v8"), ""),
        };
        let end = if wait.is_empty() || self.random.one_in(2) { note(&value) } else { "".into() };
        format!("{start}\n{}{wait}\n{end}", self.block())
    }

    /// The third source comes from bank 1, so a two-address store is split by what flows here.
    fn in_another_bank(&mut self) -> String {
        self.shape("a bank switch across other statements");
        self.is_in_bank = true;
        let block = self.block();
        self.is_in_bank = false;
        // A switch directly after a write to MODE would be lost.
        format!("s_nop 0\ns_set_vgpr_msb 0x10\n{block}s_set_vgpr_msb 0x1000\n")
    }
}
