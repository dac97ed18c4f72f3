//! Jumps through registers: to built addresses, through tables, and by computed distances.

use super::addresses::{Lies, add_unsigned, from_vector};
use super::plain::{MODE_WRITE, TENSOR_LOAD};
use super::writer::{Pair, Writer};

/// More than a short branch can cross.
const WALL: &str = ".rept 33000\nv_not_b32 v7, v7\n.endr\n";

impl Writer<'_> {
    pub fn built_jump(&mut self) -> String {
        self.shape("a jump to a built address");
        let (target, skipped) = (self.label(), self.label());
        let jump = self.scoped(|this| {
            let (built, pair) = this.address(&target, Lies::Ahead);
            let choice = this.part(|this| this.choose_another(pair, &skipped));
            format!("{built}{choice}s_set_pc_i64 {pair}\n")
        });
        let test = self.condition();
        format!("{test}s_cbranch_scc1 {skipped}\n{jump}{skipped}:\n{}{target}:\n", self.block())
    }

    /// Sometimes replaces the address in `pair` by that of `label`, if an argument says so.
    fn choose_another(&mut self, pair: Pair, label: &str) -> String {
        if !self.random.one_in(3) {
            return String::new();
        }
        self.shape("a selection between two addresses");
        let other = self.sgprs();
        let built = self.build(other, label, Lies::Ahead);
        format!("{built}{}s_cselect_b64 {pair}, {other}, {pair}\n", self.condition())
    }

    /// Tensile's jump, which tests the sign of its distance at run time.
    fn signed_jump(&mut self, target: &str) -> String {
        self.scoped(|this| {
            let (pair, distance, ahead) = (this.sgprs(), this.sgprs().low(), this.label());
            let [low, high] = pair.halves();
            format!(
                "s_get_pc_i64 {pair}\ns_add_co_i32 {distance}, {target}, 4
                 s_cmp_ge_i32 {distance}, 0\ns_cbranch_scc1 {ahead}
                 s_abs_i32 {distance}, {distance}\ns_sub_co_u32 {low}, {low}, {distance}
                 s_sub_co_ci_u32 {high}, {high}, 0\ns_set_pc_i64 {pair}
                 {ahead}:\n{}s_set_pc_i64 {pair}\n",
                add_unsigned(pair, &distance)
            )
        })
    }

    /// Jumps over `skipped`, unless this bit of the first argument is set.
    fn jump_over(&mut self, skipped: &str, bit: u32) -> String {
        self.shape("a sign-tested long jump forwards");
        let (start, end) = (self.label(), self.label());
        let jump = self.signed_jump(&end);
        format!(
            "s_bitcmp1_b32 s2, {bit}\ns_cbranch_scc1 {start}\n{jump}{start}:\n{skipped}{end}:\n"
        )
    }

    /// Runs what `write` gives twice.
    fn jump_back(&mut self, write: impl FnOnce(&mut Self) -> String) -> String {
        self.shape("a sign-tested long jump backwards");
        let (counter, start, end) = (self.sgprs().low(), self.label(), self.label());
        format!(
            "s_mov_b32 {counter}, 1\n{start}:\n{}s_sub_co_u32 {counter}, {counter}, 1
             s_cbranch_scc1 {end}\n{}{end}:\n",
            write(self),
            self.signed_jump(&start)
        )
    }

    pub fn long_jump(&mut self) -> String {
        if self.random.one_in(2) {
            return self.jump_back(Self::block);
        }
        let (skipped, bit) = (self.block(), self.random.below(31));
        self.jump_over(&skipped, bit)
    }

    /// A block that no short branch leaves. The code around it could run, but no launch asks for it.
    pub fn between_walls(&mut self) -> String {
        self.shape("sites out of reach of any free space");
        let write = |this: &mut Self| {
            [this.jump_over(WALL, 31), this.block(), this.jump_over(WALL, 31)].concat()
        };
        if self.random.one_in(2) { self.jump_back(write) } else { write(self) }
    }

    pub fn jump_table(&mut self) -> String {
        let [table, anchor, end, first, second] = std::array::from_fn(|_| self.label());
        let section = self.random.pick(&[".text", ".text", ".rodata", ".data"]);
        let is_text = section == ".text";
        self.shape(if is_text { "a jump table in the code" } else { "a jump table in data" });
        let (mut text, base) = self.address(&table, Lies::Anywhere);
        let (entry, index) = (self.sgprs(), self.sgprs().low());
        let (directive, origin) = match self.random.below(3) {
            0 if section != ".rodata" => (".quad", None),
            1 => (".long", Some(&anchor)),
            _ => (".quad", Some(&table)),
        };
        self.shape(origin.map_or("a table of relocated addresses", |_| "a table of distances"));
        // Anything may have been written there.
        self.has_known_targets &= section != ".data";
        let (size, loaded) =
            if directive == ".long" { (4, entry.low()) } else { (8, entry.to_string()) };
        let offset = match self.random.one_in(3) {
            true => (size * self.random.below(2)).to_string(),
            false => {
                text += &format!("{}s_mul_i32 {index}, {index}, {size}\n", self.index(&index));
                index
            }
        };
        text += &format!("s_load_b{} {loaded}, {base}, {offset}\ns_wait_kmcnt 0\n", 8 * size);
        text += &match origin {
            None => format!("s_mov_b64 {base}, {entry}\n"),
            Some(_) if size == 4 => {
                format!("s_get_pc_i64 {base}\n{anchor}:\n{}", add_unsigned(base, &loaded))
            }
            Some(_) if self.random.one_in(2) => format!("s_add_nc_u64 {base}, {base}, {entry}\n"),
            Some(_) => {
                self.shape("a table entry added in the vector ALU");
                format!("v_add_nc_u64 v[4:5], {base}, {entry}\n{}", from_vector(base))
            }
        };
        let is_call = self.random.one_in(3);
        let exit = if is_call {
            self.shape("a call through a table");
            text += &format!(
                "s_swap_pc_i64 {entry}, {base}\n{}s_branch {end}\n",
                self.part(Self::site)
            );
            format!("s_set_pc_i64 {entry}")
        } else {
            text += &format!("s_set_pc_i64 {base}\n");
            format!("s_branch {end}")
        };
        let less = origin.map_or(String::new(), |origin| format!("-{origin}"));
        let entries = format!("{table}: {directive} {first}{less}, {second}{less}\n");
        for case in [first, second] {
            text += &format!("{case}:\n{}{}{exit}\n", self.mark(), self.block());
        }
        format!("{text}{}{end}:\n", self.place_data(section, &format!(".p2align 3\n{entries}")))
    }

    /// Lands on a guard, which would make a patch needless, or between the guard and its site.
    pub fn jump_past_guard(&mut self) -> String {
        self.shape("a jump between a guard and its site");
        let (guard, rest) = match self.random.below(3) {
            0 if !self.is_in_bank => ("v_nop", format!("v_nop\n{MODE_WRITE}\n")),
            1 => (
                "s_pack_hh_b32_b16 m0, 0, m0",
                self.cluster_load() + "s_wait_xcnt 0\ns_mov_b32 m0, 0x10004\n",
            ),
            _ => (
                "s_pack_hh_b32_b16 s8, 0, s8",
                format!(
                    "{TENSOR_LOAD}\ns_wait_tensorcnt 0\ns_wait_xcnt 0\ns_mov_b32 s8, 0x10003\n"
                ),
            ),
        };
        let label = self.label();
        let (built, pair) = self.address(&label, Lies::Ahead);
        let distance = self.sgprs().low();
        format!(
            "{built}{}s_lshl_b32 {distance}, {distance}, 2\n{}s_set_pc_i64 {pair}
             {label}:\n{guard}\n{rest}",
            self.index(&distance),
            add_unsigned(pair, &distance)
        )
    }
}
