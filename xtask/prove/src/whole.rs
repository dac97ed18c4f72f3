//! The differential test of a whole code object.

use std::cell::OnceCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use gfxpatch::check::{self, Finding};
use gfxpatch::{Error, Report, Rewriter, Rewritten, Verifier};
use gfxpatch_testkit::Loaded;

use crate::Nans;
use crate::compare::same_effects;
use crate::wave::{LANES, M0, State, Stepping, VGPRS, Wave};

/// What each launch finds in s2 and s3. Bit 31 of the first is never set.
const ARGUMENTS: [[u32; 2]; 3] = [[0, 0], [0x7fff_ffff, 1], [0x35a6_c959, 2]];

/// A demand that a rewrite can fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[allow(missing_docs)]
pub enum Demand {
    #[error("the input does not run on B0")]
    InputRuns,
    #[error("a panic")]
    NoPanic,
    #[error("the output does not do what the input does")]
    SameResult,
    #[error("the rewrite fails")]
    Rewritten,
    #[error("`verify` rejects the output")]
    Verified,
    #[error("a second run does not leave the output alone")]
    Idempotent,
    #[error("the rewrite adds a finding")]
    NoNewFinding,
}

/// Why an object fails its test.
#[derive(Debug, thiserror::Error)]
#[error("{demand}, with {sets}: {detail:#}")]
pub struct Failure {
    /// The first that it fails.
    pub demand: Demand,
    /// The rule sets of the rewrite.
    pub sets: String,
    /// What was seen.
    pub detail: anyhow::Error,
}

/// The registers at a launch: v0 to v3 hold misaligned LDS addresses, and M0 and every SGPR that
/// could hold a multicast mask would trip stepping A0.
pub fn launch_state() -> State {
    let mut state = State::default();
    for (number, register) in (0..4).zip(&mut state.vectors) {
        *register = std::array::from_fn(|lane| 0x1000 * number + 64 * lane as u32 + 1);
    }
    state.scalars[M0] = 0x1_0004;
    state
}

/// An object, and what each of its kernels does on stepping B0.
pub struct Original<'a> {
    bytes: &'a [u8],
    nans: Nans,
    states: &'a [State],
    /// Each kernel with each of the states, in that order.
    runs: Vec<(String, Wave)>,
    findings: OnceCell<Vec<Finding>>,
}

impl<'a> Original<'a> {
    /// Launches each kernel with three sets of arguments.
    pub fn new(bytes: &'a [u8], nans: Nans) -> Result<Self, Failure> {
        static STATES: LazyLock<[State; 3]> = LazyLock::new(|| {
            ARGUMENTS.map(|arguments| {
                let mut state = State { scc: arguments[1] == 1, ..launch_state() };
                state.scalars[2..4].copy_from_slice(&arguments);
                state
            })
        });
        Self::launched_with(bytes, &*STATES, nans)
    }

    /// Launches each kernel from each of the `states`.
    pub fn launched_with(
        bytes: &'a [u8],
        states: &'a [State],
        nans: Nans,
    ) -> Result<Self, Failure> {
        let (object, mut runs) = (Loaded::new(bytes), Vec::new());
        for kernel in object.symbols.iter().filter_map(|symbol| symbol.name.strip_suffix(".kd")) {
            for state in states {
                let wave = run(&object, kernel, Stepping::B0, state);
                let wave = wave.map_err(failure(Demand::InputRuns, &["no rules"]))?;
                runs.push((kernel.to_owned(), wave));
            }
        }
        Ok(Self { bytes, nans, states, runs, findings: OnceCell::new() })
    }

    /// Runs `output` from the same states, and gives its waves if they do what the original's did.
    pub fn compare(&self, output: &[u8], stepping: Stepping) -> Result<Vec<Wave>> {
        let object = Loaded::new(output);
        let compare = |((kernel, expected), state): (&(String, Wave), &State)| {
            if !object.notes.is_empty() {
                check_allocation(&object, kernel)?;
            }
            let found = run(&object, kernel, stepping, state)?;
            same_effects(&found, expected, self.nans).with_context(|| launch(kernel, state))?;
            Ok(found)
        };
        self.runs.iter().zip(self.states.iter().cycle()).map(compare).collect()
    }

    /// Rewrites it with these rule sets, and makes every [`Demand`] of the result. A refusal fails
    /// [`Demand::Rewritten`], and its detail is the library's error.
    pub fn test(&self, sets: &[&str]) -> Result<Report, Failure> {
        let mut verified = Ok(());
        let report = self.rewrite(sets, |rewriter, output| {
            let stepping = if sets.contains(&"b0-to-a0") { Stepping::A0 } else { Stepping::B0 };
            self.compare(output, stepping).map_err(failure(Demand::SameResult, sets))?;
            verified = Verifier::from(rewriter).verify(self.bytes, output).map(drop);
            is_left_alone(rewriter, output).map_err(failure(Demand::Idempotent, sets))
        })?;
        // It comes last, so that it hides no other failure.
        verified.map_err(anyhow::Error::from).map_err(failure(Demand::Verified, sets))?;
        Ok(report)
    }

    /// The same, but demands only that the rewrite succeeds and adds no finding.
    pub fn test_findings(&self, sets: &[&str]) -> Result<Report, Failure> {
        self.rewrite(sets, |_, _| Ok(()))
    }

    fn rewrite(
        &self,
        sets: &[&str],
        demand: impl FnOnce(&Rewriter, &[u8]) -> Result<(), Failure>,
    ) -> Result<Report, Failure> {
        let work = || {
            let rewriter = Rewriter::new().rules(sets).expect("the sets are known");
            let output = rewriter.rewrite(self.bytes).map_err(anyhow::Error::from);
            let Rewritten { bytes, report, .. } =
                output.map_err(failure(Demand::Rewritten, sets))?;
            demand(&rewriter, &bytes)?;
            if report.changed {
                self.adds_no_finding(&bytes).map_err(failure(Demand::NoNewFinding, sets))?;
            }
            Ok(report)
        };
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or_default();
            Err(failure(Demand::NoPanic, sets)(anyhow::anyhow!("{text}")))
        })
    }

    fn adds_no_finding(&self, output: &[u8]) -> Result<()> {
        // Several rule sets share one check of the input, which settles nearly all outputs.
        let known = || check::check(self.bytes).map_or(Vec::new(), |checked| checked.findings);
        let is_known = |new: &Finding| {
            let mut known = self.findings.get_or_init(known).iter();
            known.any(|old| new.is_like(old))
        };
        if !check::check(output)?.findings.iter().all(is_known)
            && let Some(found) = check::added(self.bytes, output)?.findings.first()
        {
            let instruction = found.at.instruction.map(|one| one.to_string()).unwrap_or_default();
            bail!("{} at {:#x}, `{instruction}`: {}", found.kind, found.at.address, found.reason);
        }
        Ok(())
    }
}

impl Failure {
    /// The first reason, if the rewriter refused some sites.
    pub fn refusal(&self) -> Option<&str> {
        match self.detail.downcast_ref() {
            Some(Error::Refused(sites)) if self.demand == Demand::Rewritten => {
                Some(&sites.first()?.reason)
            }
            _ => None,
        }
    }
}

fn failure(demand: Demand, sets: &[&str]) -> impl FnOnce(anyhow::Error) -> Failure {
    move |detail| Failure { demand, sets: sets.join(","), detail }
}

fn launch(kernel: &str, state: &State) -> String {
    format!("in {kernel}, with s2 = {:#x} and s3 = {:#x}", state.scalars[2], state.scalars[3])
}

fn run(object: &Loaded, kernel: &str, stepping: Stepping, state: &State) -> Result<Wave> {
    // To copy the VGPRs that the wave does not have would take longer than most runs.
    let vectors = state.vectors.iter().take(object.descriptor(kernel).vgprs as usize);
    let own = State { vectors: vectors.copied().collect(), lds: state.lds.clone(), ..*state };
    let mut wave = Wave::launch(object, kernel, stepping, own);
    wave.run().with_context(|| launch(kernel, state))?;
    Ok(wave)
}

fn is_left_alone(rewriter: &Rewriter, output: &[u8]) -> Result<()> {
    let report = rewriter.rewrite(output)?.report;
    ensure!(!report.changed, "it patches {:?}", report.sites);
    Ok(())
}

/// The descriptor and the metadata agree, and the largest workgroup still fits.
pub(crate) fn check_allocation(object: &Loaded, kernel: &str) -> Result<()> {
    const SIMDS: u64 = 4;
    let descriptor = object.descriptor(kernel);
    let declared = |key: &'static str| object.metadata(kernel)[key].as_u64().context(key);
    let (vgprs, private_bytes) = (u64::from(descriptor.vgprs), u64::from(descriptor.private_bytes));
    ensure!(declared(".vgpr_count")?.max(1).next_multiple_of(16) == vgprs, ".vgpr_count is untrue");
    ensure!(declared(".private_segment_fixed_size")? == private_bytes, "the stack size is untrue");
    let waves = declared(".max_flat_workgroup_size")?.div_ceil(SIMDS * LANES as u64);
    ensure!(waves * vgprs <= VGPRS as u64, "a workgroup no longer fits in {vgprs} VGPRs a wave");
    Ok(())
}
