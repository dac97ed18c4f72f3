//! The scalar registers that each instruction of a unit uses.

use std::cell::RefCell;
use std::ops::Range;

use gfxpatch_isa::{Isa, WaveSize};

use super::Analysis;
use crate::code::{Function, Memo};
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

impl Analysis<'_> {
    /// Visits the instructions that may use scalar registers, in address order.
    pub(super) fn for_each_use(&self, mut visit: impl FnMut(u64, &Used)) {
        for function in self.members() {
            self.for_each_use_in(function, function.start..function.end, &mut visit);
        }
    }

    /// The same for a part of one function.
    #[inline]
    pub(super) fn for_each_use_in(
        &self,
        function: &Function,
        range: Range<u64>,
        mut visit: impl FnMut(u64, &Used),
    ) {
        let (program, mut known) = (self.program, KNOWN.try_with(RefCell::take).ok().flatten());
        let text = &program.texts[self.unit.text];
        let scope = (std::ptr::from_ref(program.machine.isa), function.wave);
        known.take_if(|known| known.0 != scope);
        let (_, memo) = known.get_or_insert_with(|| (scope, Memo::new(0)));
        memo.expect(program.object.bytes.len() as u64 / 16);
        for address in text.scalar_instructions(range) {
            let work = || self.decode_use(function, address);
            let own;
            let used = match text.instruction_key(address) {
                Some((key, _)) => memo.get(key, work),
                None => {
                    own = work();
                    own.as_ref()
                }
            };
            if let Some(used) = used {
                visit(address, used);
            }
        }
        // A thread that is ending has nowhere to keep it.
        let _ = KNOWN.try_with(|kept| kept.replace(known));
    }

    #[inline(never)]
    fn decode_use(&self, function: &Function, address: u64) -> Option<Used> {
        let found = self.program.decode(function, address)?;
        let (reads, writes) = Scalars::used_by(&found);
        Some(Used { reads, writes, is_late: found.accesses_memory() })
    }
}
