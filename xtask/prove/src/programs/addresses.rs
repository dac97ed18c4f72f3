//! The ways in which an address is built, and travels to its use.

use super::writer::{Pair, Writer};

/// Where a label lies, seen from the code that builds its address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lies {
    /// Further on in the same section.
    Ahead,
    /// Anywhere in the same section.
    InText,
    /// In any section.
    Anywhere,
}

impl Writer<'_> {
    /// Puts the address of `label` into `pair`.
    pub fn build(&mut self, pair: Pair, label: &str, lies: Lies) -> String {
        let ([low, high], here) = (pair.halves(), self.label());
        let addition = self.scoped(|this| match this.random.below(6) {
            0 | 1 if lies == Lies::Ahead => {
                let distance = this.sgprs().low();
                format!("s_add_co_i32 {distance}, {label}, 4\n{}", add_unsigned(pair, &distance))
            }
            2 if lies != Lies::Anywhere => {
                this.shape("code between a get-PC and its addition");
                let between = this.part(Self::simple);
                format!("{here}:\n{between}s_add_nc_u64 {pair}, {pair}, {label}-{here}\n")
            }
            0 | 3 => format!(
                "s_add_co_u32 {low}, {low}, {label}@rel32@lo+4
                 s_add_co_ci_u32 {high}, {high}, {label}@rel32@hi+12\n"
            ),
            _ => format!("s_add_nc_u64 {pair}, {pair}, {label}@rel64+4\n"),
        });
        format!("s_get_pc_i64 {pair}\n{addition}")
    }

    /// Builds the address of `label`, and takes it on a journey. Gives the pair where that ends.
    pub fn address(&mut self, label: &str, lies: Lies) -> (String, Pair) {
        let pair = self.sgprs();
        let built = self.build(pair, label, lies);
        (built + &self.part(|this| this.journey(pair)), pair)
    }

    /// Code after which `pair` holds the same address as before.
    pub fn journey(&mut self, pair: Pair) -> String {
        let [low, high] = pair.halves();
        let lose = format!("s_mov_b64 {pair}, 0\n");
        match self.random.below(12) {
            0 => self.block(),
            1 => {
                self.shape("an address copied to another pair");
                let copy = self.sgprs();
                format!(
                    "s_mov_b64 {copy}, {pair}\n{lose}{}s_mov_b64 {pair}, {copy}\n",
                    self.block()
                )
            }
            2 | 3 => {
                self.shape("an address parked in lanes");
                let [first, second] = self.lanes().halves();
                format!(
                    "v_writelane_b32 v6, {low}, {first}\nv_writelane_b32 v6, {high}, {second}
                     {lose}{}v_readlane_b32 {low}, v6, {first}
                     v_readlane_b32 {high}, v6, {second}\n",
                    self.block_without(pair)
                )
            }
            4 => {
                self.shape("an address prefetched and used");
                format!("s_prefetch_inst {pair}, 0, null, 1\n{}", self.part(Self::simple))
            }
            5 if self.random.one_in(2) => {
                self.shape("an address in the vector ALU");
                format!("v_mov_b32 v4, {low}\nv_mov_b32 v5, {high}\n{lose}{}", from_vector(pair))
            }
            6 if self.random.one_in(2) => {
                self.shape("an address plus and minus a constant");
                let distance = 4 << self.random.below(8);
                let between = self.part(Self::simple);
                format!(
                    "s_add_nc_u64 {pair}, {pair}, {distance}
                     {between}s_sub_nc_u64 {pair}, {pair}, {distance}\n"
                )
            }
            7 if self.random.one_in(4) => {
                self.shape("an address saved in private memory");
                (self.has_stack, self.has_known_targets) = (true, false);
                // Each pair of lanes stands for a slot too.
                let slot = 4 * self.lanes().file_and_first().1;
                format!(
                    "v_mov_b32 v4, {low}\nv_mov_b32 v5, {high}
                     scratch_store_b64 off, v[4:5], off offset:{slot}\ns_wait_xcnt 0
                     {lose}{}scratch_load_b64 v[4:5], off, off offset:{slot}\ns_wait_loadcnt 0\n{}",
                    self.block_without(pair),
                    from_vector(pair)
                )
            }
            _ => String::new(),
        }
    }

    /// A block that may use `pair` for itself.
    fn block_without(&mut self, pair: Pair) -> String {
        self.scoped(|this| {
            this.held &= !pair.bit();
            this.block()
        })
    }
}

/// Adds 32 bits to an address.
pub fn add_unsigned(pair: Pair, distance: &str) -> String {
    let [low, high] = pair.halves();
    format!("s_add_co_u32 {low}, {low}, {distance}\ns_add_co_ci_u32 {high}, {high}, 0\n")
}

/// Moves the address in v[4:5] to `pair`.
pub fn from_vector(pair: Pair) -> String {
    let [low, high] = pair.halves();
    format!("v_readfirstlane_b32 {low}, v4\nv_readfirstlane_b32 {high}, v5\n")
}
