//! The scalar registers that each instruction of a unit uses.

use std::cell::RefCell;
use std::ops::Range;

use gfxpatch_isa::{Isa, WaveSize};

use super::Analysis;
use crate::code::{Function, Memo, Program};
use crate::machine::Scalars;

#[derive(Clone, Copy, Default)]
pub struct Used {
    pub reads: Scalars,
    pub writes: Scalars,
    /// Whether it is a memory instruction, which may read or write them at any later time.
    pub is_late: bool,
}

/// The instruction set and the wave size for which the answers hold.
type Answers = ((*const Isa, WaveSize), Memo<Used>);

thread_local! {
    /// Functions, and the objects of one library, repeat each other's instructions.
    static KNOWN: RefCell<Option<Answers>> = const { RefCell::new(None) };
}

/// Reads instructions with the thread's memo, which it gives back when it is dropped.
pub(super) struct Uses<'p> {
    program: &'p Program<'p>,
    known: Option<Answers>,
}

impl Drop for Uses<'_> {
    fn drop(&mut self) {
        // A thread that is ending has nowhere to keep it.
        let _ = KNOWN.try_with(|kept| kept.replace(self.known.take()));
    }
}

impl Uses<'_> {
    /// Visits the instructions in a part of a function that may use scalar registers, in order.
    #[inline(always)]
    pub fn visit(
        &mut self,
        function: &Function,
        range: Range<u64>,
        mut visit: impl FnMut(u64, &Used),
    ) {
        let program = self.program;
        let scope = (std::ptr::from_ref(program.machine.isa), function.wave);
        self.known.take_if(|known| known.0 != scope);
        let (_, memo) = self.known.get_or_insert_with(|| (scope, Memo::new(8192)));
        program.texts[function.text].visit_scalars(
            range,
            #[inline(always)]
            |address, key| {
                let work = || decode(program, function, address);
                match key {
                    Some(key) => memo.get(key, work).map(|used| visit(address, used)),
                    None => work().map(|used| visit(address, &used)),
                };
            },
        );
    }
}

#[inline(never)]
fn decode(program: &Program, function: &Function, address: u64) -> Option<Used> {
    let found = program.decode(function, address)?;
    let (reads, writes) = Scalars::used_by(&found);
    Some(Used { reads, writes, is_late: found.accesses_memory() })
}

impl<'p> Analysis<'p> {
    pub(super) fn uses(&self) -> Uses<'p> {
        Uses { program: self.program, known: KNOWN.try_with(RefCell::take).ok().flatten() }
    }

    /// Visits the instructions that may use scalar registers, in address order.
    pub(super) fn for_each_use(&self, mut visit: impl FnMut(u64, &Used)) {
        let mut uses = self.uses();
        for function in self.members() {
            uses.visit(function, function.start..function.end, &mut visit);
        }
    }
}
