//! The registers that each instruction uses.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gfxpatch_isa::{Isa, WaveSize};
use gfxpatch_memo::{Kept, Memo, with_kept};
use gfxpatch_targets::machine::{Role, SgprSet, names_vgpr};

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

thread_local!(static KNOWN: Kept<(*const Isa, WaveSize), Memo<Used>> = const { Cell::new(None) });

impl Program<'_> {
    /// Visits the instructions in a part of a function that may use SGPRs, in order.
    #[inline(always)]
    pub fn visit_uses(
        &self,
        function: &Function,
        range: Range<u64>,
        mut visit: impl FnMut(u64, &Used),
    ) {
        self.find_use(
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
    pub(super) fn find_use(
        &self,
        function: &Function,
        range: Range<u64>,
        mut test: impl FnMut(u64, &Used) -> bool,
    ) -> Option<u64> {
        let (text, scope) =
            (&self.texts[function.text], (std::ptr::from_ref(self.machine.isa), function.wave));
        let search = |memo: &mut Memo<Used>| {
            text.find(
                range,
                true,
                #[inline(always)]
                |address, key| {
                    let work = || self.used_at(function, address);
                    match key {
                        Some(words) => memo.get(words, work).is_some_and(|it| test(address, it)),
                        None => work().is_some_and(|used| test(address, &used)),
                    }
                },
            )
        };
        with_kept(&KNOWN, scope, || Memo::new(1 << 14), search)
    }

    #[inline(never)]
    fn used_at(&self, function: &Function, address: u64) -> Option<Used> {
        let found = self.decode(function, address)?;
        let ((mut reads, writes), role) = (SgprSet::used_by(&found), self.role(&found));
        if role == Some(Role::ReadsCondition) {
            reads |= SgprSet::SCC;
        }
        let is_copy = matches!(role, Some(Role::ReadsLane | Role::Copies));
        let (reads_vgpr, mut lane) = (is_copy && !writes.is_empty() && names_vgpr(&found), None);
        if matches!(role, Some(Role::ReadsLane | Role::WritesLane)) {
            let number = found.operand(2).and_then(|it| it.value.integer());
            found.for_each_vector(|vgpr, _, _| lane = number.map(|it| (vgpr.index, it as u8)));
        }
        Some(Used { reads, writes, is_late: found.accesses_memory(), role, reads_vgpr, lane })
    }

    /// The lanes that some callee reads and only then writes, so that it may change what its caller
    /// keeps there. Each is the number of a VGPR within its bank, and that of the lane.
    pub(super) fn updated_lanes(&self) -> &BTreeSet<(u16, u8)> {
        self.updated_lanes.get_or_init(|| {
            let mut updated = BTreeSet::new();
            for function in self.functions.iter().filter(|it| it.is_callee()) {
                let mut is_read_first = BTreeMap::new();
                self.visit_uses(function, function.start..function.end, |_, used| {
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
