//! Where calls and jumps through registers go.

use std::collections::BTreeSet;

use gfxpatch_isa::Flow;

use super::{Control, FunctionGroup, Program};

/// Where a call, or a jump through registers, may go.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Transfer {
    pub targets: BTreeSet<u64>,
    /// Those of them at which it leaves its group, or calls a function of its own.
    pub callees: BTreeSet<u64>,
    pub exit: Exit,
    /// For a call, whether code outside the group may return to the next instruction.
    pub resumes: bool,
    /// Whether it may go to the group's own return address. The call of a coroutine does.
    pub goes_back: bool,
}

impl Transfer {
    /// Whether it goes to a pointer of which nothing is known.
    pub(super) fn is_blind(&self) -> bool {
        self.exit == Exit::Unknown && self.targets.is_empty()
    }
}

/// Where else a transfer may go than to its targets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    #[default]
    Nowhere,
    /// To the address that a caller outside the group left.
    Return,
    /// Through a pointer: to any function, to an address that was taken, or back to a caller.
    Unknown,
}

pub static RETURN: Transfer = Transfer {
    targets: BTreeSet::new(),
    callees: BTreeSet::new(),
    exit: Exit::Return,
    resumes: false,
    goes_back: true,
};

impl Program<'_> {
    /// `None` for a control whose target is in the instruction, unless it is a call.
    pub fn transfer(&self, control: &Control) -> Option<&Transfer> {
        control.needs_analysis().then_some(())?;
        // Plain returns are so many that they are left out.
        let found = self.transfers.binary_search_by_key(&control.address, |transfer| transfer.0);
        Some(found.map_or(&RETURN, |index| &self.transfers[index].1))
    }

    /// Where a control may go besides to its known targets. In an opaque function, no register is known.
    pub fn exit_of(&self, control: &Control) -> Exit {
        let Some(transfer) = self.transfer(control) else { return Exit::Nowhere };
        let is_opaque = self.function_at(control.address).is_some_and(|it| it.is_opaque);
        if is_opaque && control.flow != Flow::Call { Exit::Unknown } else { transfer.exit }
    }

    /// Whether code outside its group may run after a control.
    pub fn leaves(&self, group: &FunctionGroup, control: &Control) -> bool {
        match self.transfer(control) {
            Some(transfer) => {
                !transfer.callees.is_empty() || self.exit_of(control) != Exit::Nowhere
            }
            None if matches!(control.flow, Flow::End | Flow::Trap) => false,
            None => !control.target().is_some_and(|target| self.is_inside(group, target)),
        }
    }

    /// Whether a jump there stays in a group. It may land at its very end, if nothing else lies there.
    pub(super) fn is_inside(&self, group: &FunctionGroup, target: u64) -> bool {
        group.range().contains(&target)
            || target == group.end && self.function_index(target).is_none()
    }
}
