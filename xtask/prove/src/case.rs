//! One program, rewritten and run.

use anyhow::{Context, Result, ensure};
use gfxpatch::{Error, Rewriter};
use gfxpatch_testkit::{Loaded, Random};

use crate::Subject;
use crate::compare::same_effects;
use crate::draft::Draft;
use crate::program::{self, Program};
use crate::wave::{Fault, Stepping, Stop, Wave};
use crate::whole::check_allocation;

/// A program with a site, and what it does on stepping B0.
pub struct Case {
    subject: &'static Subject,
    draft: Draft,
    program: Program,
    expected: Wave,
}

/// What became of a case that holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// The rewritten program does what the original does on B0.
    Proved {
        /// The output.
        bytes: Vec<u8>,
        /// Whether its patches lie in reserved room.
        has_trampolines: bool,
    },
    /// It was refused, as it may be, with this reason.
    Refused(String),
}

impl Case {
    /// The case of this number. The subject's sweep has the first numbers, whatever the seed.
    pub fn new(subject: &'static Subject, seed: u64, number: usize) -> Result<Self> {
        let random = Random::new(Random::new(seed).bits() ^ number as u64);
        let sweep = subject.sweep.filter(|sweep| number < sweep.cases);
        let mut draft = Draft::new(random, sweep.is_some());
        match sweep {
            Some(sweep) => (sweep.generate)(&mut draft, number),
            None => (subject.generate)(&mut draft),
        }
        let program = program::build(&mut draft);
        let expected = run(&draft, &Loaded::new(&program.object), Stepping::B0)
            .with_context(|| format!("the original does not run on B0:\n{}", program.text))?;
        Ok(Self { subject, draft, program, expected })
    }

    /// The program before the rewrite.
    pub fn original(&self) -> &[u8] {
        &self.program.object
    }

    /// Its assembly.
    pub fn text(&self) -> &str {
        &self.program.text
    }

    /// Whether its site has no known patch, or the patch may need more registers than are free.
    pub fn may_be_refused(&self) -> bool {
        self.draft.is_hopeless || self.program.lacks_scratch
    }

    /// Rewrites it with the subject's rule set, and checks the result.
    pub fn prove(&self) -> Result<Verdict> {
        let rewriter = Rewriter::new().rules([self.subject.set])?;
        let output = match rewriter.rewrite(self.original()) {
            Err(Error::Refused(refusals)) if self.may_be_refused() => {
                return Ok(Verdict::Refused(refusals[0].reason.clone()));
            }
            other => other?,
        };
        self.check(&output.bytes).map_err(|error| {
            // Recording takes another path through the rewriter, so it serves only this message.
            let recorded = rewriter.clone().record_patches(true).rewrite(self.original());
            let patches = recorded.iter().flat_map(|it| &it.report.patches);
            let patches = patches.flat_map(|patch| &patch.after);
            let patches: String = patches.map(|one| format!("\n    {one}")).collect();
            anyhow::anyhow!("{error:#}\nthe patches are:{patches}")
        })?;
        ensure!(
            !rewriter.rewrite(&output.bytes)?.report.changed,
            "a second run changes the output"
        );
        let has_trampolines = output.report.trampolines > 0;
        Ok(Verdict::Proved { bytes: output.bytes.into_owned(), has_trampolines })
    }

    /// Whether `object` does on the subject's stepping what the original does on B0.
    pub fn check(&self, object: &[u8]) -> Result<()> {
        let object = Loaded::new(object);
        check_allocation(&object, "k")?;
        let found = run(&self.draft, &object, self.subject.stepping)?;
        (self.subject.check_trace)(&found)?;
        same_effects(&found, &self.expected, self.draft.nans)
    }

    /// Whether `object` fails [`check`](Self::check) through a fault of its own, and not through a
    /// gap in the interpreter.
    pub fn catches(&self, object: &[u8]) -> bool {
        let is_gap = |stop: &Stop| matches!(stop.fault, Fault::Unimplemented(_));
        self.check(object).is_err_and(|error| !error.downcast_ref().is_some_and(is_gap))
    }
}

fn run(draft: &Draft, object: &Loaded, stepping: Stepping) -> Result<Wave, Stop> {
    let mut wave = Wave::launch(object, "k", stepping, draft.state.clone());
    wave.cluster = draft.cluster;
    wave.run().map(|()| wave)
}
