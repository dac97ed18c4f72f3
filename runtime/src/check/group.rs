//! Runs the checked rules over one group, and turns what they would change into findings.

use gfxpatch_isa::{Isa, Register};
use gfxpatch_targets::machine::Planned;
use gfxpatch_targets::rules::RuleBook;

use super::{Checked, Cure, Finding, Located, UNCHECKED};
use crate::Target;
use crate::analysis::Analysis;
use crate::analysis::hazards::{Finder, Found, Remedy};
use crate::ir::{EditMode, Program};
use crate::passes::{PassManager, Selection};

const UNDECIDED: Kind = (UNCHECKED, "This code could not be decided");
const VAGUE: &str = "a register index or bank is not known here, and something is pending";

/// The name of a kind of finding, and its reason.
pub type Kind = (&'static str, &'static str);

pub struct Checker {
    book: &'static RuleBook,
    finder: Option<Finder>,
    /// For the rules that look at single instructions.
    passes: PassManager,
}

impl Finding {
    pub(super) fn new(program: &Program, address: u64, (kind, reason): Kind, cure: Cure) -> Self {
        let owner = program.owner_of(address);
        Self {
            kind,
            reason,
            function: owner.map(|owner| program.name(owner)).unwrap_or_default(),
            at: locate(program, address),
            other: None,
            is_across_call: false,
            register: None,
            cure,
            has_no_symbol: owner.is_some_and(|owner| owner.is_nameless()),
        }
    }
}

pub fn locate(program: &Program, address: u64) -> Located {
    Located { address, instruction: program.decode_at(address) }
}

fn name_of(isa: &Isa, register: Register) -> String {
    let mut name = Vec::new();
    isa.registers.print(register, &mut name);
    String::from_utf8_lossy(&name).into()
}

impl Checker {
    /// `None` if the target has no checked set.
    pub fn new(target: &Target, assumes_cures: bool) -> Option<Self> {
        let book = target.book?;
        let enabled = target.rules_of(|set| set.is_checked);
        let selection = Selection {
            book,
            enabled,
            allowed: enabled,
            records_patches: true,
            forbids_spills: false,
        };
        let mut passes = PassManager::new(selection);
        let mut finder = passes.finder.take();
        finder.iter_mut().for_each(|finder| finder.assumes_cures = assumes_cures);
        (enabled != 0).then_some(Self { book, finder, passes })
    }

    /// Gives the highest VGPR that each block names, and where.
    pub fn check(&mut self, analysis: &Analysis, checked: &mut Checked) -> Vec<(u16, u64)> {
        let (program, findings) = (analysis.program, &mut checked.findings);
        let survey = self.finder.as_ref().map(|finder| finder.survey(analysis)).unwrap_or_default();
        checked.instructions += survey.instructions;
        findings.extend(survey.found.into_iter().map(|found| self.finding(program, found)));

        let sites = self.passes.run(analysis, EditMode::Inline).log;
        let finding = |address, name: &str, cure| {
            let rule = self.book.rules.iter().find(|rule| rule.name == name);
            Finding::new(program, address, rule.map_or(UNDECIDED, |it| (it.name, it.reason)), cure)
        };
        for mut patch in sites.patches {
            let is_kept = patch.before.is_none()
                || patch.after.pop_if(|last| Some(*last) == patch.before).is_some();
            let cure = if is_kept { Cure::Insert(patch.after) } else { Cure::Replace(patch.after) };
            findings.push(finding(patch.address, patch.rule, cure));
        }
        for refusal in sites.allowed.into_iter().chain(sites.refused) {
            findings.push(finding(refusal.address, refusal.rule, Cure::Manual(refusal.reason)));
        }
        for (address, reason) in survey.undecided {
            findings.push(finding(address, UNCHECKED, Cure::Manual(reason.into())));
        }
        survey.highest_vgprs
    }

    fn finding(&self, program: &Program, found: Found) -> Finding {
        let (rule, machine) = (&self.book.rules[found.rule], self.book.machine);
        let bare = |items: Vec<Planned>| items.iter().map(|item| item.instruction).collect();
        let cure = match found.remedy {
            _ if found.is_vague => Cure::Manual(VAGUE.into()),
            Remedy::Insert(items) => Cure::Insert(bare(items)),
            Remedy::Replace(items) => Cure::Replace(bare(items)),
            Remedy::Remove => Cure::Replace(Vec::from_iter(machine.no_op_instruction())),
            Remedy::None(reason) => Cure::Manual(reason.into()),
        };
        let kind = if found.is_vague { UNDECIDED } else { (rule.name, rule.reason) };
        Finding {
            other: found.other.map(|address| locate(program, address)),
            is_across_call: found.is_across_call,
            register: found.register.map(|register| name_of(machine.isa, register)),
            ..Finding::new(program, found.address, kind, cure)
        }
    }
}
