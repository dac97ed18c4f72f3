//! The two programs, and the steps of the proof.

use gfxpatch_object::Descriptor;
use gfxpatch_targets::machine::WORD;
use gfxpatch_targets::rules::RuleBook;

use super::jumps::Jumps;
use super::{Mismatch, Proof};
use crate::analysis::ModuleAnalyses;
use crate::ir::{EditMode, Function, Program, TextSection, slice_in};
use crate::passes::{Log, PassManager, Selection};
use crate::{Error, Target};

pub struct Case<'p> {
    pub target: &'static Target,
    pub book: &'static RuleBook,
    /// The analyses of the old program.
    pub module: &'p ModuleAnalyses<'p>,
    pub old: &'p Program<'p>,
    pub new: &'p Program<'p>,
    pub jumps: Jumps,
    pub records_changes: bool,
    /// The addresses of the old object's descriptors that point at code, in order.
    old_descriptors: Vec<u64>,
    /// The new object's, by their own address.
    descriptors: Vec<&'p Descriptor<'p>>,
}

pub struct Failure {
    /// How many steps passed.
    steps: u8,
    pub error: Error,
}

impl Failure {
    pub fn progress(&self) -> (u8, Option<u64>) {
        (self.steps, old_address(&self.error))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { steps: 0, error }
    }
}

pub fn old_address(error: &Error) -> Option<u64> {
    match error {
        Error::Unfaithful(mismatch) => mismatch.old_address,
        Error::Refused(refusals) => refusals.first().map(|refusal| refusal.address),
        _ => None,
    }
}

impl<'p> Case<'p> {
    pub fn new(
        target: &'static Target,
        book: &'static RuleBook,
        module: &'p ModuleAnalyses<'p>,
        new: &'p Program<'p>,
        records_changes: bool,
    ) -> Self {
        let mut descriptors: Vec<_> = new.object.descriptors.iter().collect();
        descriptors.sort_unstable_by_key(|descriptor| descriptor.address);
        let (old, jumps) = (module.program, Jumps::new(book.machine));
        let live =
            old.object.descriptors.iter().filter(|it| old.function_index(it.entry()).is_some());
        let mut old_descriptors = Vec::from_iter(live.map(|descriptor| descriptor.address));
        old_descriptors.sort_unstable();
        Self {
            target,
            book,
            module,
            old,
            new,
            jumps,
            records_changes,
            old_descriptors,
            descriptors,
        }
    }

    pub fn has_descriptor_at(&self, old: u64) -> bool {
        self.old_descriptors.binary_search(&old).is_ok()
    }

    pub fn prove(&self, selection: Selection) -> Result<Proof, Failure> {
        let after = |steps| move |error| Failure { steps, error };
        self.check_file()?;
        let mut locations = self.locate_all(selection).map_err(after(1))?;
        self.check_pc_relatives(&locations).map_err(after(2))?;
        self.check_space(&mut locations).map_err(after(3))?;
        self.check_symbols(&locations).map_err(after(4))?;
        self.check_relocations(&locations).map_err(after(5))?;
        let demands = self.module.demands_by_kernel(locations.demands.iter().copied());
        self.check_descriptors(&mut locations, &demands).map_err(after(6))?;
        self.check_metadata(&selection.tags(self.target), &demands).map_err(after(7))?;
        let judged = self.judge(&self.claim(&mut locations), selection);
        let asked = judged.as_deref().unwrap_or_default();
        self.check_no_site_is_left(selection, asked).map_err(after(8))?;
        judged.map_err(after(9))?;

        locations.changes.sort_by_key(|change| change.old_address);
        locations.allowed.sort_by_key(|refusal| refusal.address);
        Ok(Proof {
            target: self.target,
            rule_sets: selection.whole_sets(self.target).map(|set| set.name).collect(),
            functions: self.old.functions.len(),
            sites: locations.sites,
            allowed: locations.allowed,
            changes: locations.changes,
        })
    }

    /// This judges the guards on the final stream, with whatever layout has put into it. The rules
    /// have already been `asked` about some instructions, and leave those alone.
    fn check_no_site_is_left(&self, selection: Selection, asked: &[u64]) -> Result<(), Error> {
        let (module, mut passes) = (ModuleAnalyses::new(self.new), PassManager::new(selection));
        // The dataflow has been over this very code, and any cure would have changed it.
        passes.finder.take_if(|_| self.has_the_same_code());
        for group in &self.new.groups {
            let analysis = module.analyse(group);
            let mut asked = slice_in(asked, group.range(), |&address| address);
            let is_settled = |&address: &u64| {
                asked = &asked[asked.iter().take_while(|&&it| it < address).count()..];
                let found = || self.new.decode(analysis.function_at(address), address);
                asked.first() == Some(&address)
                    || found().is_some_and(|it| self.book.rules_for(&it, selection.enabled) == 0)
            };
            let found = if passes.finder.is_some()
                || selection.adds_prologues()
                || group.is_opaque
                || !self.new.candidates_in(group.range()).iter().all(is_settled)
            {
                passes.run(&analysis, EditMode::Inline).log
            } else {
                Log { refused: passes.faults(&analysis).collect(), ..Log::default() }
            };
            let sites = found.sites.iter().map(|&(address, rules)| {
                (address, self.book.rules[rules.trailing_zeros() as usize].name)
            });
            let refused = found.refused.iter().map(|refusal| (refusal.address, refusal.rule));
            if let Some((address, rule)) = sites.chain(refused).min() {
                let what = format!("a site of `{rule}` is left: {}", self.new_code(address));
                return Err(self.stray(address, what));
            }
        }
        Ok(())
    }

    /// Whether both programs have the same words, and are entered in the same places and ways.
    fn has_the_same_code(&self) -> bool {
        let words = |text: &TextSection<'p>| (text.start, text.bytes(text.start..text.end()));
        let outline = |it: &Function| (it.kind, it.start, it.end, it.limit, it.wave);
        let Self { old, new, .. } = self;
        old.texts.iter().map(words).eq(new.texts.iter().map(words))
            && old.functions.iter().map(outline).eq(new.functions.iter().map(outline))
            && old.pointers == new.pointers
    }

    /// The new section that holds an instruction at `address`.
    pub fn text(&self, address: u64) -> Option<&'p TextSection<'p>> {
        let index = self.new.text_at(address).filter(|_| address.is_multiple_of(WORD))?;
        Some(&self.new.texts[index])
    }

    pub fn new_descriptor(&self, old: &Descriptor) -> Result<&'p Descriptor<'p>, Error> {
        let found = self.descriptors.binary_search_by_key(&old.address, |new| new.address);
        let lost = |_| self.mismatch(old.entry(), None, "its descriptor is gone");
        found.map(|index| self.descriptors[index]).map_err(lost)
    }

    pub fn mismatch(&self, old: u64, new: Option<u64>, what: impl Into<String>) -> Error {
        let function =
            self.old.function_index(old).map(|at| self.old.name(&self.old.functions[at]));
        Mismatch::of_file(what).at(function, Some(old), new).into()
    }

    /// A fault in the new code, for which no old address stands.
    pub fn stray(&self, new: u64, what: impl Into<String>) -> Error {
        let function =
            self.new.function_index(new).map(|at| self.new.name(&self.new.functions[at]));
        Mismatch::of_file(what).at(function, None, Some(new)).into()
    }

    /// What lies at a new address, for a message.
    pub fn new_code(&self, address: u64) -> String {
        let bytes = self.text(address).map_or(&[][..], |text| text.bytes(address..text.end()));
        self.quote(bytes)
    }

    /// The first instruction of `bytes`, for a message.
    pub fn quote(&self, bytes: &[u8]) -> String {
        let isa = self.book.machine.isa;
        match (isa.decode(bytes, isa.waves[0]), bytes.first_chunk()) {
            (Some(instruction), _) => {
                let words = instruction.words().iter().map(|word| format!("{word:08X}"));
                format!("`{instruction}` ({})", Vec::from_iter(words).join(" "))
            }
            (None, Some(word)) => format!("the word {:#010x}", u32::from_le_bytes(*word)),
            (None, None) => "no code".into(),
        }
    }
}
