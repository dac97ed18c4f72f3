//! The registers that each instruction uses.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gfxpatch_isa::{Isa, WaveSize};
use gfxpatch_memo::Memo;
use gfxpatch_targets::machine::{Role, SgprSet};

use super::{Function, Program};

#[derive(Clone, Copy, Default)]
pub struct Used {
    pub reads: SgprSet,
    pub writes: SgprSet,
    /// Whether it is a memory instruction, which may read or write them at any later time.
    pub is_late: bool,
    pub role: Option<Role>,
    /// Whether it copies from a VGPR into an SGPR.
    pub reads_vgpr: bool,
    /// The VGPR and the constant lane that it reads or writes.
    lane: Option<(u16, u8)>,
}

/// The instruction set and the wave size for which the answers hold.
type Answers = ((*const Isa, WaveSize), Memo<Used>);

thread_local! {
    /// Functions, and the objects of one library, repeat each other's instructions.
    static KNOWN: RefCell<Option<Answers>> = const { RefCell::new(None) };
}

/// Reads instructions with the thread's memo, which it gives back when it is dropped.
pub struct Uses<'p> {
    program: &'p Program<'p>,
    known: Option<Answers>,
}

impl Drop for Uses<'_> {
    fn drop(&mut self) {
        // A thread that is ending has nowhere to keep it.
        let _ = KNOWN.try_with(|kept| kept.replace(self.known.take()));
    }
}

impl<'p> Uses<'p> {
    pub fn new(program: &'p Program<'p>) -> Self {
        Self { program, known: KNOWN.try_with(RefCell::take).ok().flatten() }
    }

    #[inline(always)]
    fn memo(&mut self, function: &Function) -> &mut Memo<Used> {
        let scope = (std::ptr::from_ref(self.program.machine.isa), function.wave);
        self.known.take_if(|known| known.0 != scope);
        &mut self.known.get_or_insert_with(|| (scope, Memo::new(1 << 14))).1
    }

    /// Visits the instructions in a part of a function that may use SGPRs, in order.
    #[inline(always)]
    pub fn visit(
        &mut self,
        function: &Function,
        range: Range<u64>,
        mut visit: impl FnMut(u64, &Used),
    ) {
        self.find(
            function,
            range,
            #[inline(always)]
            |address, used| {
                visit(address, used);
                false
            },
        );
    }

    /// The first of those instructions that passes `test`.
    #[inline(always)]
    pub(super) fn find(
        &mut self,
        function: &Function,
        range: Range<u64>,
        mut test: impl FnMut(u64, &Used) -> bool,
    ) -> Option<u64> {
        let (program, memo) = (self.program, self.memo(function));
        program.texts[function.text].find(
            range,
            true,
            #[inline(always)]
            |address, key| {
                let work = || decode(program, function, address);
                match key {
                    Some(words) => memo.get(words, work).is_some_and(|it| test(address, it)),
                    None => work().is_some_and(|used| test(address, &used)),
                }
            },
        )
    }
}

#[inline(never)]
fn decode(program: &Program, function: &Function, address: u64) -> Option<Used> {
    let found = program.decode(function, address)?;
    let (mut reads, writes) = SgprSet::used_by(&found);
    let role = program.role(&found);
    if role == Some(Role::ReadsCondition) {
        reads |= SgprSet::SCC;
    }
    let mut reads_vgpr = false;
    if matches!(role, Some(Role::ReadsLane | Role::Copies)) && !writes.is_empty() {
        found.for_each_vector(|_, _, _| reads_vgpr = true);
    }
    let mut lane = None;
    if matches!(role, Some(Role::ReadsLane | Role::WritesLane)) {
        let number = found.operand(2).and_then(|it| it.value.integer());
        found.for_each_vector(|vgpr, _, _| lane = number.map(|it| (vgpr.index, it as u8)));
    }
    Some(Used { reads, writes, is_late: found.accesses_memory(), role, reads_vgpr, lane })
}

impl Program<'_> {
    /// The lanes that some callee reads and only then writes, so that it may change what its caller
    /// keeps there. Each is the number of a VGPR within its bank, and that of the lane.
    pub(super) fn updated_lanes(&self) -> &BTreeSet<(u16, u8)> {
        self.updated_lanes.get_or_init(|| {
            let (mut updated, mut uses) = (BTreeSet::new(), Uses::new(self));
            for function in self.functions.iter().filter(|it| it.is_callee()) {
                let mut is_read_first = BTreeMap::new();
                uses.visit(function, function.start..function.end, |_, used| {
                    let Some(lane) = used.lane else { return };
                    let is_write = used.role == Some(Role::WritesLane);
                    if *is_read_first.entry(lane).or_insert(!is_write) && is_write {
                        updated.insert(lane);
                    }
                });
            }
            updated
        })
    }
}
