//! Finds missing waits, hazards and untrue descriptors in a code object, and changes nothing.
//!
//! ```
//! # let bytes = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/example/tile.co"))?;
//! let checked = gfxpatch::check::check(&bytes)?;
//! for finding in &checked.findings {
//!     println!("{}: {:#x}: {}", finding.kind, finding.at.address, finding.reason);
//! }
//! assert!(checked.instructions > 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod allocation;
mod group;
mod lines;

use std::collections::HashSet;
use std::sync::Arc;

use allocation::Needs;
use gfxpatch_isa::Instruction;
use gfxpatch_object::CodeObject;
use group::Checker;
pub use lines::source_lines;

use crate::analysis::{ModuleAnalyses, read_program};
use crate::budget::Budget;
use crate::ir::Program;
use crate::{Error, Target};

/// The kind of a finding about a kernel that allocates fewer VGPRs than it uses.
pub const ALLOCATION: &str = "vgpr-count";
/// The kind of a finding about code that could not be decided.
pub const UNCHECKED: &str = "unchecked";

/// Which functions are to be checked, by their names, unless it is all.
type Wanted<'w> = Option<&'w dyn Fn(&str) -> bool>;

/// What a code object holds.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Checked {
    /// Its processor.
    pub target: &'static Target,
    /// Whether the spec has checks for that processor. If not, nothing has been looked at.
    pub is_covered: bool,
    /// Known hazards of the processor that the spec does not describe.
    pub not_covered: &'static [&'static str],
    /// How many instructions can be reached, and so have been checked.
    pub instructions: usize,
    /// In address order.
    pub findings: Vec<Finding>,
}

/// Something that can make the code compute a wrong result.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Finding {
    /// The name of a rule, [`ALLOCATION`] or [`UNCHECKED`].
    pub kind: &'static str,
    /// What is wrong, in one line.
    pub reason: &'static str,
    /// The symbol of the function, or else the section's name.
    pub function: Arc<str>,
    /// The instruction at fault.
    pub at: Located,
    /// The instruction that it conflicts with.
    pub other: Option<Located>,
    /// Whether it conflicts with what a caller or callee may have left pending instead.
    pub is_across_call: bool,
    /// The register that they share. A VGPR has its physical number.
    pub register: Option<String>,
    /// What to do about it.
    pub cure: Cure,
    /// Code without a symbol can seem to belong to any function once it has moved.
    has_no_symbol: bool,
}

impl Finding {
    /// Whether both are of one kind, in one function and on one register. A rewrite keeps these,
    /// while addresses and instructions can change.
    pub fn is_like(&self, other: &Self) -> bool {
        self.key() == other.key()
    }

    fn key(&self) -> (&str, &str, Option<&str>) {
        (self.function.trim_end_matches(".moved"), self.kind, self.register.as_deref())
    }
}

/// An instruction and its address.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Located {
    /// The address.
    pub address: u64,
    /// `None` if the bytes there do not decode.
    pub instruction: Option<Instruction>,
}

/// What removes a finding.
#[derive(Debug, Clone)]
pub enum Cure {
    /// These go before the instruction.
    Insert(Vec<Instruction>),
    /// These take its place.
    Replace(Vec<Instruction>),
    /// No rule can do it. The text says why, or what else to do.
    Manual(String),
}

/// Every kind of finding that some target of this build can have, in order.
pub fn kinds() -> Vec<&'static str> {
    let sets = Target::all().flat_map(Target::rule_sets).filter(|set| set.is_checked);
    let rules = sets.flat_map(|set| set.rules).copied();
    let mut kinds: Vec<_> = rules.chain([ALLOCATION, UNCHECKED]).collect();
    kinds.sort_unstable();
    kinds.dedup();
    kinds
}

/// Checks every function of a code object. Each cure counts as made, so that a missing wait is
/// reported at the first instruction that needs it and not at all the later ones.
pub fn check(code_object: &[u8]) -> Result<Checked, Error> {
    run(code_object, true, None)
}

/// Like [`check`], for the functions whose symbols are `wanted` and those that they branch into.
pub fn check_functions(
    code_object: &[u8],
    wanted: impl Fn(&str) -> bool,
) -> Result<Checked, Error> {
    run(code_object, true, Some(&wanted))
}

/// The findings of `new`, a rewrite of `old`, that are [like](Finding::is_like) none in `old`.
/// Those in a function that could not be checked in `old` are left out.
pub fn added(old: &[u8], new: &[u8]) -> Result<Checked, Error> {
    let mut checked = check(new)?;
    if checked.findings.is_empty() {
        return CodeObject::parse(old).map(|_| checked);
    }
    keep_new(&mut checked, &run(old, false, None)?);
    Ok(checked)
}

/// Whether [`added`] would find anything.
pub(crate) fn adds_findings(target: &'static Target, old: &Program, new: &Program) -> bool {
    let mut checked = check_program(target, new, true, None);
    if !checked.findings.is_empty() {
        keep_new(&mut checked, &check_program(target, old, false, None));
    }
    !checked.findings.is_empty()
}

/// No cure must be assumed in `old`, since a patch can make one and so bring out the findings that it
/// hid.
fn keep_new(checked: &mut Checked, old: &Checked) {
    let known: HashSet<_> = old.findings.iter().map(Finding::key).collect();
    // Where the old code was not followed, it may have had any finding.
    let undecided = old.findings.iter().filter(|it| it.kind == UNCHECKED && it.register.is_none());
    let undecided: HashSet<_> = undecided.map(|finding| finding.key().0).collect();
    let nameless = old.findings.iter().filter(|finding| finding.has_no_symbol).map(Finding::key);
    let nameless: HashSet<_> = nameless.map(|(_, kind, register)| (kind, register)).collect();
    checked.findings.retain(|finding| {
        let key @ (function, kind, register) = finding.key();
        !(known.contains(&key)
            || undecided.contains(function)
            || nameless.contains(&(kind, register)))
    });
}

impl Checked {
    fn new(target: &'static Target) -> Self {
        Self { target, is_covered: false, not_covered: &[], instructions: 0, findings: Vec::new() }
    }
}

fn run(input: &[u8], assumes_cures: bool, wanted: Wanted) -> Result<Checked, Error> {
    let (target, object) = (Target::of(input)?, CodeObject::parse(input)?);
    let Some(book) = target.book.filter(|_| target.rules_of(|set| set.is_checked) != 0) else {
        return Ok(Checked::new(target));
    };
    let program = read_program(&object, book.machine, &Budget::alone())?;
    Ok(check_program(target, &program, assumes_cures, wanted))
}

fn check_program(
    target: &'static Target,
    program: &Program,
    assumes_cures: bool,
    wanted: Wanted,
) -> Checked {
    let mut checked = Checked::new(target);
    let Some(mut checker) = Checker::new(target, assumes_cures) else { return checked };
    checked.is_covered = true;
    checked.not_covered = target.timing.map_or(&[], |timing| timing.unchecked);
    let module = ModuleAnalyses::new(program);
    let mut needs = Needs::default();
    for group in &program.groups {
        let mut names = program.members(group).iter().map(|member| program.name(member));
        if wanted.is_none_or(|wanted| names.any(|name| wanted(&name))) {
            let analysis = module.analyse(group);
            needs.add(&analysis, &checker.check(&analysis, &mut checked));
        }
    }
    needs.check(&module, &mut checked.findings);
    checked.findings.sort_by_key(|finding| finding.at.address);
    checked
}
