//! Passes over a replacement whose operands make one of its instructions illegal.

use gfxpatch_isa::{Illegal, Instruction};

use super::Site;
use crate::machine::{Reason, Sequence};

/// The cases of one pattern, as they are tried on one site.
pub struct Trial<'s> {
    site: &'s Site<'s>,
    /// The last instruction for which a case was passed over.
    fault: Option<Box<(Instruction, Illegal)>>,
}

impl<'s> Trial<'s> {
    #[inline]
    pub fn new(site: &'s Site<'s>) -> Self {
        Self { site, fault: None }
    }

    /// Whether all that a case has made is legal. If not, the case is undone.
    pub fn accepts(&mut self, out: &mut Sequence) -> bool {
        let Some(fault) = self.site.reject_illegal(out) else { return true };
        self.fault = Some(fault.into());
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
