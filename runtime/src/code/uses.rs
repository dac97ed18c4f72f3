//! The registers that each instruction uses.

use std::cell::RefCell;
use std::ops::Range;

use gfxpatch_isa::{Isa, WaveSize};

use super::{Function, Memo, Program};
use crate::machine::{Banks, Role, Scalars, Vectors, for_each_vector};

#[derive(Clone, Copy, Default)]
pub struct Used {
    pub reads: Scalars,
    pub writes: Scalars,
    /// Whether it is a memory instruction, which may read or write them at any later time.
    pub is_late: bool,
    pub role: Option<Role>,
    /// Whether it copies from a VGPR into an SGPR.
    pub reads_vector: bool,
    /// The [groups] of VGPRs that it may name.
    vector_groups: u32,
}

/// A bit for every eight VGPRs, in whichever bank.
fn groups(tuple: Range<u16>) -> u32 {
    let (first, count) = (tuple.start / 8, tuple.end.div_ceil(8) - tuple.start / 8);
    (!u32::MAX.unbounded_shl(count.into())).rotate_left(first.into())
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
        &mut self.known.get_or_insert_with(|| (scope, Memo::new(1 << 15))).1
    }

    /// Visits the instructions in a part of a function that may use scalar registers, in order.
    #[inline(always)]
    pub fn visit(
        &mut self,
        function: &Function,
        range: Range<u64>,
        mut visit: impl FnMut(u64, &Used),
    ) {
        self.search(
            function,
            range,
            true,
            #[inline(always)]
            |address, _, used| {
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
        test: impl Fn(&Used) -> bool,
    ) -> Option<u64> {
        self.search(function, range, true, |_, _, used| test(used))
    }

    /// The instructions of a function that may name one of `vectors`, in whichever bank.
    pub(super) fn naming(&mut self, function: &Function, vectors: &Vectors) -> Vec<u64> {
        let (program, mut wanted, mut any_bank) = (self.program, 0, Vectors::NONE);
        for number in vectors.members().map(|number| number % Banks::SIZE) {
            wanted |= groups(number..number + 1);
            // A tuple can reach from one bank into the next.
            [number, number + Banks::SIZE].into_iter().for_each(|it| any_bank.insert(it..it + 1));
        }
        let (mut exact, mut found) = (Memo::<bool>::new(4096), Vec::new());
        let mut names = |address, key: Option<u128>| {
            let work = || {
                let (instruction, mut meets) = (program.decode(function, address)?, false);
                let note = |tuple, _| meets |= any_bank.meets(tuple);
                Some(!for_each_vector(&instruction, Banks::ZERO, note) || meets)
            };
            key.map_or_else(work, |key| exact.get(key, work).copied()) == Some(true)
        };
        self.search(function, function.start..function.end, false, |address, key, used| {
            if used.vector_groups & wanted != 0 && names(address, key) {
                found.push(address);
            }
            false
        });
        found
    }

    #[inline(always)]
    fn search(
        &mut self,
        function: &Function,
        range: Range<u64>,
        only_scalars: bool,
        mut test: impl FnMut(u64, Option<u128>, &Used) -> bool,
    ) -> Option<u64> {
        let (program, memo) = (self.program, self.memo(function));
        program.texts[function.text].find(
            range,
            only_scalars,
            #[inline(always)]
            |address, key| {
                let work = || decode(program, function, address);
                match key {
                    Some(words) => memo.get(words, work).is_some_and(|it| test(address, key, it)),
                    None => work().is_some_and(|used| test(address, key, &used)),
                }
            },
        )
    }
}

#[inline(never)]
fn decode(program: &Program, function: &Function, address: u64) -> Option<Used> {
    let found = program.decode(function, address)?;
    let (mut reads, writes) = Scalars::used_by(&found);
    let (role, mut vector_groups) = (program.role(&found), 0);
    if role == Some(Role::ReadsCondition) {
        reads |= Scalars::CONDITION;
    }
    if !for_each_vector(&found, Banks::ZERO, |tuple, _| vector_groups |= groups(tuple)) {
        vector_groups = u32::MAX;
    }
    let is_copy = matches!(role, Some(Role::ReadsLane | Role::Copies));
    let reads_vector = is_copy && !writes.is_empty() && vector_groups != 0;
    Some(Used {
        reads,
        writes,
        is_late: found.accesses_memory(),
        role,
        reads_vector,
        vector_groups,
    })
}
