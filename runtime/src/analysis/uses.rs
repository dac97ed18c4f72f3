//! The scalar registers that each instruction of a unit uses.

use std::cell::RefCell;

use gfxpatch_isa::{Isa, WaveSize};

use super::Analysis;
use crate::code::Memo;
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
        let (program, mut known) = (self.program, KNOWN.try_with(RefCell::take).ok().flatten());
        let text = &program.texts[self.unit.text];
        for function in self.members() {
            let key = (std::ptr::from_ref(program.machine.isa), function.wave);
            known.take_if(|known| known.0 != key);
            let (_, memo) = known.get_or_insert_with(|| (key, Memo::new(0)));
            memo.expect(program.object.bytes.len() as u64 / 16);
            for address in text.scalar_instructions(function.start..function.end) {
                let Some(used) = memo.get(text.instruction_bytes(address), || {
                    let found = program.decode(function, address)?;
                    let (reads, writes) = Scalars::used_by(&found);
                    Some(Used { reads, writes, is_late: found.accesses_memory() })
                }) else {
                    continue;
                };
                visit(address, &used);
            }
        }
        // A thread that is ending has nowhere to keep it.
        let _ = KNOWN.try_with(|kept| kept.replace(known));
    }
}
