//! The windows of a target, sorted into masks so that a step can deal with all of them at once.

use gfxpatch_isa::Access;
use gfxpatch_targets::timing::{Classes, Place, Timing, Touch, Window, mask_of};

use super::cells::{Use, cell, is_about};

/// Operands and ports from this position on share a mask.
const POSITIONS: usize = 7;

/// For each kind of use, some windows that it may concern.
#[derive(Default)]
pub struct ByUse {
    /// Those that any use may concern.
    pub all: u64,
    by_access: [u64; 3],
    by_operand: [u64; POSITIONS + 1],
    by_port: [u64; POSITIONS + 1],
    /// All that these two have.
    by_position: u64,
    /// Those that concern the instruction as a whole.
    pub whole: u64,
    /// Those that concern less than the masks say.
    pub inexact: u64,
}

impl ByUse {
    fn add(&mut self, window: usize, touch: Touch) {
        let bit = 1 << window;
        self.all |= bit;
        let mut at_positions = |masks: &mut [u64; POSITIONS + 1], positions: &[u8]| {
            for position in positions.iter().map(|&at| usize::from(at).min(POSITIONS)) {
                masks[position] |= bit;
                self.by_position |= bit;
                self.inexact |= if position == POSITIONS { bit } else { 0 };
            }
        };
        match touch {
            Touch::Operands(positions) => at_positions(&mut self.by_operand, positions),
            Touch::Ports(ports) => at_positions(&mut self.by_port, ports),
            Touch::Itself => self.whole |= bit,
            Touch::Leaves | Touch::Names(_) | Touch::Crossing => {
                (self.whole, self.inexact) = (self.whole | bit, self.inexact | bit)
            }
            Touch::Reads | Touch::Writes | Touch::Uses | Touch::LastPair => {
                self.inexact |= if matches!(touch, Touch::LastPair) { bit } else { 0 };
                for access in [Access::Read, Access::Write, Access::Modify] {
                    self.by_access[access as usize] |= if touch.has(access) { bit } else { 0 };
                }
            }
        }
    }

    /// Those of `windows` that it may concern.
    #[inline(always)]
    pub fn of(&self, used: &Use, windows: u64) -> u64 {
        let mut all = self.by_access[used.access as usize];
        if windows & self.by_position != 0 {
            all |= self.by_operand[usize::from(used.operand).min(POSITIONS)]
                | self.by_port[usize::from(used.port).min(POSITIONS)];
        }
        all & windows
    }
}

/// What holds for all instructions.
pub struct Masks {
    /// The windows that a use would open.
    pub holding: ByUse,
    /// Those that can hold each cell. All VGPRs have the last.
    among: [u64; cell::VGPRS as usize + 1],
    /// Those that have no first instruction.
    pub lone: u64,
    /// Those that no clock closes.
    pub timeless: u64,
    /// Those whose cure must follow their first instruction directly.
    pub tying: u64,
    /// Those that hold the results of their first instruction.
    pub results: u64,
    pub in_pairs: u64,
    pub by_halves: u64,
    /// Those that open only on what another holds.
    pub borrowing: u64,
    /// Those without which others do not open.
    pub gates: u64,
    /// For each window, those that do not open without it.
    pub behind: Vec<u64>,
}

impl Masks {
    pub fn new(timing: &Timing) -> Self {
        let (windows, mut holding) = (timing.windows, ByUse::default());
        windows.iter().enumerate().for_each(|(index, window)| holding.add(index, window.holds));
        holding.whole = mask_of(windows, |window| matches!(window.holds, Touch::Itself));
        let gates = windows.iter().filter_map(Window::gate).fold(0, |all, it| all | 1 << it);
        let behind = |gate| mask_of(windows, |window| window.gate() == Some(gate));
        Self {
            holding,
            among: std::array::from_fn(|cell| mask_of(windows, |it| is_about(it, cell as u16))),
            lone: mask_of(windows, |window| window.first.is_none()),
            timeless: mask_of(windows, |window| window.limits.is_empty()),
            tying: mask_of(windows, |window| window.cure_at == Place::AfterFirst),
            results: mask_of(windows, |window| matches!(window.holds, Touch::Writes)),
            in_pairs: mask_of(windows, |window| window.in_pairs),
            by_halves: mask_of(windows, |window| window.by_halves),
            borrowing: mask_of(windows, |window| window.only_held_by.is_some()),
            gates,
            behind: (0..windows.len()).map(behind).collect(),
        }
    }

    #[inline]
    pub fn among(&self, cell: u16) -> u64 {
        self.among[usize::from(cell.min(cell::VGPRS))]
    }

    /// The windows that are about some of these registers.
    #[inline]
    pub fn among_any(&self, used: &Use) -> u64 {
        match used.is_vector() || used.cells().len() == 1 {
            true => self.among(used.cells().start),
            false => used.cells().fold(0, |among, cell| among | self.among(cell)),
        }
    }
}

/// What the instructions of the same classes have in common. The masks are over clocks or windows.
pub struct Behaviour {
    pub classes: Classes,
    pub ticks: u64,
    pub ticks_twice: u64,
    /// The queues that it joins.
    pub queues: u64,
    pub opens: u64,
    /// The windows of which it may be the second instruction.
    pub watching: ByUse,
    /// The windows that it may close.
    pub ending: ByUse,
    pub may_end_run: u64,
    pub releases: u64,
    pub names_operands: bool,
    /// The position of an operand of which it uses one half, and that half's plane.
    pub half: Option<(u8, u8)>,
}

impl Behaviour {
    pub fn new(timing: &Timing, classes: Classes) -> Self {
        let is = |class: Classes| class & classes != 0;
        let half = timing.halves.iter().find(|halves| is(halves.low | halves.high));
        let mut touches = timing.windows.iter().flat_map(|window| {
            let listed = window.second.iter().chain(window.ends).copied();
            listed.chain(window.first.map(|first| (first, window.holds)))
        });
        let (mut watching, mut ending) = (ByUse::default(), ByUse::default());
        for (index, window) in timing.windows.iter().enumerate() {
            let own = |list: &'static [(Classes, Touch)]| list.iter().filter(|entry| is(entry.0));
            own(window.second).for_each(|second| watching.add(index, second.1));
            own(window.ends).for_each(|end| ending.add(index, end.1));
        }
        Self {
            classes,
            ticks: mask_of(timing.clocks, |clock| is(clock.ticks)),
            ticks_twice: mask_of(timing.clocks, |clock| is(clock.ticks) && is(clock.twice)),
            queues: mask_of(timing.clocks, |clock| is(clock.ticks) && clock.counter.is_some()),
            opens: mask_of(timing.windows, |window| window.first.is_some_and(is)),
            watching,
            ending,
            may_end_run: mask_of(timing.windows, |it| {
                it.ended_by_run.as_ref().is_some_and(|run| is(run.of))
            }),
            releases: mask_of(timing.windows, |window| is(window.released_by)),
            names_operands: half.is_some()
                || touches.any(|(class, touch)| is(class) && matches!(touch, Touch::Operands(_))),
            half: half.map(|halves| (halves.operand, if is(halves.low) { 1 } else { 2 })),
        }
    }
}
