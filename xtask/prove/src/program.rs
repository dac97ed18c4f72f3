//! Builds a program around a site.
//!
//! The program itself stores every value that it keeps, so what is live does not depend on anyone's
//! analysis. It uses trap registers for its own bookkeeping, to leave the supply of SGPRs as drafted.

use gfxpatch_testkit::{Builder, Object, Random, call, kernel};

use crate::draft::{Draft, LINK, Registers, Supply, Tuple};
use crate::target;
use crate::wave::LANES;

/// The address of every store, and the register through which scalars are stored.
const READOUT_VGPRS: u32 = 2;
const NEVER_SCRATCH: [u32; 2] = [102, 103];
const USER_SGPRS: u32 = 32;
const PRIVATE_BYTES: u32 = 16;

/// What becomes of the value that a register holds after the site.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    Unnamed,
    Stored,
    Overwritten,
    /// Overwritten in some lanes, and then stored from all. It only looks dead.
    Merged,
}

pub struct Program {
    pub object: Object,
    pub text: String,
    /// Whether the patch may need more registers than are free.
    pub lacks_scratch: bool,
}

struct Writer<'a> {
    draft: &'a mut Draft,
    vgprs: Vec<Fate>,
    sgprs: Vec<Fate>,
    lines: Vec<String>,
    banks: u32,
}

pub fn build(draft: &mut Draft) -> Program {
    let (is_plain, spare_is_dead) = (draft.is_plain, draft.is_in_function);
    let [mut vgprs, mut sgprs] = [&draft.vgprs, &draft.sgprs]
        .map(|file| fates(file, &mut draft.random, is_plain, spare_is_dead));
    vgprs[..READOUT_VGPRS as usize].fill(Fate::Stored);
    if draft.is_in_function {
        LINK.for_each(|number| sgprs[number as usize] = Fate::Unnamed);
    }
    for (number, fate) in (0..).zip(&mut sgprs) {
        let is_undefined = draft.head.is_some() && number >= USER_SGPRS && *fate != Fate::Unnamed;
        if is_undefined || *fate == Fate::Merged {
            *fate = Fate::Overwritten;
        }
    }
    Writer { draft, vgprs, sgprs, lines: Vec::new(), banks: 0 }.finish()
}

fn fates(file: &Registers, random: &mut Random, is_plain: bool, spare_is_dead: bool) -> Vec<Fate> {
    let first_dead = random.below(file.count.min(256));
    let dead = first_dead..first_dead + random.pick(&[1, 2, 4, 12, 24]);
    let fate = |number| match file.supply {
        _ if file.operands.contains(&number) => match !is_plain && random.one_in(5) {
            true => Fate::Overwritten,
            false => Fate::Stored,
        },
        _ if file.spare.contains(&number) && spare_is_dead => Fate::Overwritten,
        Supply::Plenty if file.spare.contains(&number) || !random.one_in(4) => Fate::Unnamed,
        Supply::Few if dead.contains(&number) => Fate::Overwritten,
        Supply::Few if random.one_in(40) => random.pick(&[Fate::Overwritten, Fate::Merged]),
        _ => Fate::Stored,
    };
    (0..file.count).map(fate).collect()
}

fn numbers(fates: &[Fate], test: impl Fn(Fate) -> bool) -> Vec<u32> {
    (0..).zip(fates).filter(|&(_, &fate)| test(fate)).map(|(number, _)| number).collect()
}

impl Writer<'_> {
    fn finish(mut self) -> Program {
        let has_stack = self.chance(4);
        self.lines.extend(self.draft.head.clone());
        if has_stack {
            self.add(
                "scratch_store_b64 off, v[0:1], off\n scratch_store_b64 off, v[0:1], off offset:8",
            );
            self.add("s_wait_storecnt 0\n s_wait_xcnt 0");
        }
        let room = format!(".fill {}, s_nop 0", if self.chance(4) { 400 } else { 0 });
        let mut callee = None;
        if self.draft.is_in_function {
            self.add(call("f"));
            let start = self.lines.len();
            self.surround_site();
            let body = self.lines.split_off(start).join("\n");
            callee = Some(format!("{body}\ns_set_pc_i64 s[30:31]\n{room}"));
        } else {
            self.surround_site();
        }
        self.store_everything(has_stack);
        let text = format!("{}\ns_endpgm\n{room}", self.lines.join("\n"));

        let lanes = self.draft.random.pick(&[32, 256, 1024]);
        // The largest workgroup must fit with the registers that the kernel has already.
        let lanes = lanes.min(4 * LANES as u32 * (1024 / self.draft.vgprs.count));
        let mut k = kernel("k", &*text).vgprs(self.draft.vgprs.count).lanes(lanes);
        k = k.user_sgprs(USER_SGPRS).private_bytes(PRIVATE_BYTES * u32::from(has_stack));
        k = self.draft.cluster_dimensions.into_iter().fold(k, |k, sizes| k.cluster(sizes));
        let builder = callee.iter().fold(Builder::new(target()), |all, f| all.function("f", &**f));
        Program {
            object: builder.with(k).build(),
            text: callee.map_or(String::new(), |callee| format!("f:\n{callee}\n")) + "k:\n" + &text,
            lacks_scratch: self.lacks_scratch(),
        }
    }

    fn lacks_scratch(&self) -> bool {
        let Draft { vgprs, sgprs, is_in_function, .. } = &*self.draft;
        let is_free =
            |number: &u32| !sgprs.operands.contains(number) && !NEVER_SCRATCH.contains(number);
        let has_dead_sgpr =
            numbers(&self.sgprs, |fate| fate == Fate::Overwritten).iter().any(is_free);
        let has_sgprs = sgprs.supply == Supply::Plenty || sgprs.needed <= u32::from(has_dead_sgpr);
        // That a VGPR is dead in every lane is more than a rewriter must prove.
        let has_vgprs = vgprs.needed == 0 || vgprs.supply == Supply::Plenty && !is_in_function;
        !(has_sgprs && has_vgprs)
    }

    fn add(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    fn chance(&mut self, times: u32) -> bool {
        !self.draft.is_plain && self.draft.random.one_in(times)
    }

    fn switch_banks(&mut self, banks: u32) {
        if banks != self.banks {
            self.add(format!("s_set_vgpr_msb {:#x}", self.banks << 8 | banks));
            self.banks = banks;
        }
    }

    fn surround_site(&mut self) {
        let is_expert = self.chance(5);
        let schedule =
            |mode| format!("s_setreg_imm32_b32 hwreg(HW_REG_WAVE_SCHED_MODE, 0, 2), {mode}");
        self.add(format!("s_mov_b32 exec_lo, {:#x}", self.draft.exec));
        self.lines.extend(is_expert.then(|| schedule(2)));
        let is_busy = self.chance(2);
        if is_busy {
            self.start_accesses();
        }
        self.switch_banks(self.draft.banks);
        self.lines.append(&mut self.draft.lines);
        self.add("s_getreg_b32 ttmp0, hwreg(HW_REG_WAVE_MODE)\n s_mov_b32 ttmp1, exec_lo");
        self.lines.extend(is_busy.then(|| "s_wait_loadcnt 0\n s_wait_kmcnt 0".into()));
        self.lines.extend(is_expert.then(|| format!("s_wait_alu 0\n {}", schedule(0))));
        // The site may have been a write to MODE.
        self.add(format!("s_set_vgpr_msb {:#x}", self.banks << 8));
        self.banks = 0;
        self.overwrite();
    }

    /// Leaves loads and stores in flight, on registers that a patch might take.
    fn start_accesses(&mut self) {
        let pick = |random: &mut Random, fates: &[Fate], file: &Registers| {
            let mut found = numbers(fates, |fate| fate == Fate::Overwritten);
            found.extend(numbers(fates, |fate| fate == Fate::Stored).into_iter().take(6));
            found.retain(|number| {
                (READOUT_VGPRS..256).contains(number) && !file.operands.contains(number)
            });
            found.retain(|_| !random.one_in(4));
            found
        };
        for number in pick(&mut self.draft.random, &self.sgprs, &self.draft.sgprs) {
            self.add(format!("s_load_b32 s{number}, ttmp[4:5], {}", 4 * number));
        }
        if (0..READOUT_VGPRS).any(|number| self.draft.vgprs.operands.contains(&number)) {
            return;
        }
        for number in pick(&mut self.draft.random, &self.vgprs, &self.draft.vgprs) {
            let access = match self.chance(3) {
                true => format!("global_store_b32 v[0:1], v{number}, off"),
                false => format!("global_load_b32 v{number}, v[0:1], off offset:{number}"),
            };
            self.add(access);
        }
    }

    fn overwrite(&mut self) {
        let partial = self.draft.random.word();
        for (fate, exec) in [(Fate::Merged, partial), (Fate::Overwritten, u32::MAX)] {
            self.add(format!("s_mov_b32 exec_lo, {exec:#x}"));
            for number in numbers(&self.vgprs, |one| one == fate) {
                self.switch_banks((number / 256) << 6);
                self.add(format!("v_mov_b32 {}, 7", Tuple::vector(number, 1)));
            }
        }
        self.switch_banks(0);
        for number in numbers(&self.sgprs, |fate| fate == Fate::Overwritten) {
            self.add(format!("s_mov_b32 s{number}, 7"));
        }
        if !self.draft.is_scc_live {
            self.add("s_cmp_eq_u32 0, 0");
        }
    }

    fn store_everything(&mut self, has_stack: bool) {
        let named = numbers(&self.vgprs, |fate| fate != Fate::Unnamed);
        for group in named.chunk_by(|a, b| a / 4 == b / 4) {
            let size = if group.len() == 4 { 4 } else { 1 };
            self.switch_banks((group[0] / 256) << 2);
            for &first in group.iter().step_by(size as usize) {
                self.add(format!(
                    "global_store_b{} v[0:1], {}, off",
                    32 * size,
                    Tuple::vector(first, size)
                ));
            }
        }
        self.switch_banks(0);
        self.add("s_cselect_b32 ttmp2, 1, 0");
        let named = numbers(&self.sgprs, |fate| fate != Fate::Unnamed);
        let mut scalars: Vec<_> = named.iter().map(|number| format!("s{number}")).collect();
        scalars.extend(["ttmp0", "ttmp1", "ttmp2", "vcc_lo", "m0"].map(String::from));
        for group in scalars.chunks(LANES) {
            self.add("s_wait_xcnt 0");
            for (lane, name) in group.iter().enumerate() {
                self.add(format!("v_writelane_b32 v0, {name}, {lane}"));
            }
            self.add("global_store_b32 v[0:1], v0, off");
        }
        for offset in [0, 8].into_iter().filter(|_| has_stack) {
            self.add(format!(
                "scratch_load_b64 v[0:1], off, off offset:{offset}\n s_wait_loadcnt 0"
            ));
            self.add("global_store_b64 v[0:1], v[0:1], off");
        }
    }
}
