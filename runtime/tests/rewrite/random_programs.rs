//! Seeded programs of kernels and functions, run before and after.

use gfxpatch_testkit::{
    Builder, Padding, Pointer, Random, address_in_halves, address_of, function, kernel,
};

use crate::support::*;

const FUNCTIONS: u32 = 4;
const KERNELS: u32 = 3;
const SCALARS: u32 = 106;

/// One word for each. Return addresses differ after a rewrite, so they are read but not noted.
fn read_all_scalars() -> String {
    let read = |number| match number {
        30 | 31 | 70..80 => format!("s_cmp_eq_u32 s{number}, s{number}\n"),
        _ => note_scalars([number]),
    };
    (0..SCALARS).map(read).collect()
}

struct Writer {
    random: Random,
    labels: u32,
}

impl Writer {
    /// `level` numbers the device function, which calls only those below it. It also picks the
    /// registers, so that no callee disturbs a counter or a link.
    fn block(&mut self, level: u32, depth: u32) -> String {
        (0..=self.random.below(4)).map(|_| self.statement(level, depth) + "\n").collect()
    }

    fn statement(&mut self, level: u32, depth: u32) -> String {
        self.labels += 1;
        let (label, counter) = (format!("l{}", self.labels), 40 + 4 * level + depth);
        match self.random.below(if depth < 2 { 12 } else { 8 }) {
            0 | 1 => format!("v_not_b32 v1, v8\n {}", sites(1 + self.random.below(20) as usize)),
            2 => SET_MODE.into(),
            3 => "s_clause 1".into(),
            4 => work(self.random.below(70) as usize),
            5 => {
                let place = self.random.pick(&["table", "pointer0", "f0", "f3"]);
                // A sum with a function's address could be meant for a jump.
                let store = "v_mov_b32 v9, s20\n global_store_b32 v0, v9, s[0:1]\n s_wait_xcnt 0";
                format!("{}\n {store}\n {}", self.address(place), store.replace("s20", "s21"))
            }
            6 if level > 0 => self.call(level),
            6 | 7 => note(self.random.below(64)),
            8 => {
                let body = self.block(level, depth + 1);
                format!("s_bitcmp1_b32 s0, 0\n s_cbranch_scc1 {label}\n {body}{label}:")
            }
            9 => format!(
                "{}\n s_set_pc_i64 s[20:21]\n {}{label}:",
                self.address(&label),
                self.block(level, 2)
            ),
            10 if depth == 0 && self.random.one_in(8) => self.far_branch(&label, counter),
            _ => format!(
                "s_mov_b32 s{counter}, 2\n {label}: {}
                 s_sub_co_u32 s{counter}, s{counter}, 1\n s_cmp_eq_u32 s{counter}, 0
                 s_cbranch_scc0 {label}",
                self.block(level, 2)
            ),
        }
    }

    /// A branch at the edge of its reach. At its target one pair is free, or no register at all.
    fn far_branch(&mut self, label: &str, counter: u32) -> String {
        let (landing, words) = match self.random.one_in(2) {
            true => ("s_mov_b64 s[20:21], 0".into(), 1),
            false => (read_all_scalars(), SCALARS as usize),
        };
        let slack = 3 + self.random.below(6) as usize;
        let text = match self.random.pick(&[Some("s_branch"), Some("s_cbranch_scc1"), None]) {
            Some(branch) => format!(
                "s_bitcmp1_b32 s0, 0\n {branch} {label}\n {SITE}\n {}\n {label}: {landing}",
                work(REACH - slack)
            ),
            None => format!(
                "s_mov_b32 s{counter}, 2\n {label}: {landing}\n {SITE}\n {}
                 s_sub_co_u32 s{counter}, s{counter}, 1\n s_cmp_eq_u32 s{counter}, 0
                 s_cbranch_scc0 {label}",
                work(REACH - slack - words - 2)
            ),
        };
        format!("s_mov_b64 s[20:21], 5\n {text}")
    }

    fn address(&mut self, place: &str) -> String {
        self.random.pick(&[address_of, address_in_halves])(20, place)
    }

    fn call(&mut self, level: u32) -> String {
        let callee = self.random.below(level);
        let target = match self.random.one_in(2) {
            true => self.address(&format!("f{callee}")),
            false => {
                self.address(&format!("pointer{callee}"))
                    + "\n s_load_b64 s[20:21], s[20:21], 0\n s_wait_kmcnt 0"
            }
        };
        let link = format!("s[{}:{}]", 70 + 2 * level, 71 + 2 * level);
        format!(
            "s_mov_b64 {link}, s[30:31]\n {target}\n s_swap_pc_i64 s[30:31], s[20:21]\n s_mov_b64 s[30:31], {link}
             s_mov_b64 {link}, 0"
        )
    }

    /// It begins by overwriting a pair, so a jump can always be left in its place.
    fn body(&mut self, level: u32, end: &str) -> String {
        let room = self.random.pick(&[0, 0, 0, 8, 200]);
        let blocks: String = (0..2).map(|_| self.block(level, 0)).collect();
        format!("s_mov_b64 s[20:21], 0\n {}\n {blocks}{end}\n .fill {room}, s_nop 0", work(4))
    }

    fn program(&mut self) -> Builder {
        let mut parts = Vec::new();
        for index in 0..FUNCTIONS + KERNELS {
            let part = match index.checked_sub(FUNCTIONS) {
                None => function(format!("f{index}"), self.body(index, RETURN)),
                Some(number) => {
                    kernel(format!("k{number}"), self.body(FUNCTIONS, "s_endpgm")).vgprs(16)
                }
            };
            let part = if self.random.one_in(5) { part.without_size() } else { part };
            parts.insert(self.random.below(index + 1) as usize, part);
        }
        let padding = self.random.pick(&[Padding::Zeros, Padding::NoOps, Padding::Filler]);
        let builder = gfx1250().padding(padding).constant("table", &[1; 8]).with_all(parts);
        (0..FUNCTIONS).fold(builder, |builder, index| {
            let kind = self.random.pick(&[Pointer::Relative, Pointer::Absolute]);
            builder.pointer(&format!("pointer{index}"), kind, &format!("f{index}"))
        })
    }
}

#[test]
fn random_programs_run_alike() {
    let (mut with_long_jumps, mut with_islands) = (0, 0);
    for seed in 0..150 {
        println!("seed {seed}");
        let patched = patch(&Writer { random: Random::new(seed), labels: 0 }.program().build());
        (0..KERNELS).for_each(|number| patched.assert_runs_alike(&format!("k{number}")));
        assert!((0..FUNCTIONS).all(|index| patched.keeps_address(&format!("f{index}"))));
        if patched.report.relaxed_branches > 0 {
            let [old, new] =
                [&patched.before, &patched.after].map(|it| count(&it.code(), "s_get_pc_i64"));
            *if new == old { &mut with_islands } else { &mut with_long_jumps } += 1;
        }
    }
    assert!(with_long_jumps >= 3 && with_islands >= 3, "{with_long_jumps} and {with_islands}");
}
