//! Passes over a replacement whose operands make one of its instructions illegal.

use std::cell::RefCell;

use gfxpatch_isa::{Illegal, Instruction};

use super::Site;
use super::scratch::Held;
use crate::code::{InContext, Memo};
use crate::machine::{Reason, Sequence};

/// The instructions that have turned out to be legal. Patches repeat most of theirs.
pub(super) struct Legal(RefCell<Memo<(), InContext>>);

impl Default for Legal {
    fn default() -> Self {
        Self(Memo::new(4096).into())
    }
}

fn fault_of(instruction: &Instruction, legal: &mut Memo<(), InContext>) -> Option<Illegal> {
    let words = instruction.padded_words().iter().take(4).rev();
    let words = words.fold(0, |all, &word| all << 32 | u128::from(word));
    let key = InContext::cut(words, instruction.words().len(), [instruction.wave() as u8, 0]);
    match key.and_then(|key| legal.get(key, || instruction.check_legal().ok())) {
        Some(()) => None,
        None => instruction.check_legal().err(),
    }
}

/// The cases of one pattern, as they are tried on one site.
pub struct Trial<'s> {
    site: &'s Site<'s>,
    /// The scratch registers that were taken before the first case.
    held: Option<Box<Held>>,
    /// The last instruction for which a case was passed over.
    fault: Option<Box<(Instruction, Illegal)>>,
}

impl<'s> Trial<'s> {
    #[inline]
    pub fn new(site: &'s Site<'s>) -> Self {
        Self { site, held: site.for_trial().0.borrow().clone(), fault: None }
    }

    /// Whether all that a case has made is legal. If not, the case is undone.
    pub fn accepts(&mut self, out: &mut Sequence) -> bool {
        let made = out.items.iter().map(|item| &item.instruction);
        let mut new = made.filter(|&instruction| instruction != self.site.instruction());
        let legal = &mut *self.site.for_trial().1.0.borrow_mut();
        let Some(fault) = new.find_map(|it| Some((*it, fault_of(it, legal)?))) else {
            return true;
        };
        self.fault = Some(fault.into());
        self.site.for_trial().0.replace(self.held.clone());
        out.clear();
        false
    }

    /// A site that one case would have replaced needs a fix, whatever a later case says.
    #[inline]
    pub fn may_leave(&self) -> Result<(), Reason> {
        self.fault.as_ref().map_or(Ok(()), |_| Err(self.refusal(None)))
    }

    /// Why no case applies, with the reason that the rule gives, if it gives one.
    #[cold]
    pub fn refusal(&self, because: Option<&'static str>) -> Reason {
        let Some((instruction, illegal)) = self.fault.as_deref() else {
            return because.unwrap_or_default().into();
        };
        let otherwise = because.map(|it| format!(", and otherwise {it}")).unwrap_or_default();
        format!("its replacement `{instruction}` would be illegal ({illegal}){otherwise}").into()
    }
}
