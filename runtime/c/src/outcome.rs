//! Rewrites, and puts the result into forms that C can read.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::num::NonZeroUsize;

use gfxpatch::container::{Failures, ObjectReport};
use gfxpatch::{Budget, Error, Rewriter};

use crate::{GFXPATCH_BAD_ARGUMENT, GFXPATCH_BAD_INPUT, GFXPATCH_NO_SPILLS, GFXPATCH_REFUSED};

/// A thread keeps the memory of a freed output up to this size for its next call. glibc would give
/// such a small block's pages back to the kernel each time.
const LARGEST_KEPT: usize = 1 << 20;

thread_local!(static FREED: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

#[derive(Default)]
pub struct Outcome {
    pub output: Vec<u8>,
    pub changed: bool,
    pub sites: BTreeMap<&'static str, usize>,
    pub report: CString,
    pub error: CString,
}

pub struct Failure {
    pub status: c_int,
    lines: Vec<String>,
}

impl Failure {
    pub fn new(status: c_int, cause: impl ToString) -> Self {
        Self { status, lines: vec![cause.to_string()] }
    }
}

impl From<Failures> for Failure {
    fn from(failures: Failures) -> Self {
        let is_refusal = failures.0.iter().all(|it| matches!(it.error, Error::Refused(_)));
        let status = if is_refusal { GFXPATCH_REFUSED } else { GFXPATCH_BAD_INPUT };
        let lines = failures.0.iter().flat_map(|failure| {
            failure.error.lines().into_iter().map(|line| placed(&failure.place, line))
        });
        Self { status, lines: lines.collect() }
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self { error: c_text(failure.lines), ..Self::default() }
    }
}

impl Outcome {
    pub fn free(self) {
        if self.output.capacity() <= LARGEST_KEPT {
            // A thread that is ending has nowhere to keep it.
            let _ = FREED.try_with(|freed| freed.set(self.output));
        }
    }

    pub fn of(
        input: &[u8],
        rules: Option<&str>,
        allow: Option<&str>,
        threads: usize,
        flags: c_int,
    ) -> Result<Self, Failure> {
        if flags & !GFXPATCH_NO_SPILLS != 0 {
            return Err(Failure::new(GFXPATCH_BAD_ARGUMENT, format!("unknown flags {flags:#x}")));
        }
        let bad_name = |error| Failure::new(GFXPATCH_BAD_ARGUMENT, error);
        let allow = allow.into_iter().flat_map(|names| names.split_terminator(','));
        let mut rewriter = Rewriter::new().allow(allow).map_err(bad_name)?;
        rewriter = rewriter.forbid_spills(flags & GFXPATCH_NO_SPILLS != 0);
        if let Some(names) = rules {
            rewriter = rewriter.rules(names.split(',')).map_err(bad_name)?;
        }
        let budget = Budget::new(NonZeroUsize::new(threads), Budget::DEFAULT_MEMORY);
        budget.recycle(FREED.try_with(Cell::take).unwrap_or_default());
        let new = rewriter.rewrite_container(input, &budget)?;
        if new.objects.is_empty() {
            return Err(Failure::new(GFXPATCH_BAD_INPUT, "the input holds no GPU code"));
        }
        let mut sites = BTreeMap::new();
        for (rule, count) in new.objects.iter().flat_map(|it| &it.report).flat_map(|it| &it.sites) {
            *sites.entry(*rule).or_default() += count;
        }
        let report = c_text(new.objects.iter().flat_map(describe));
        Ok(Self {
            output: new.bytes.into_vec(),
            changed: new.changed,
            sites,
            report,
            ..Self::default()
        })
    }
}

fn describe(object: &ObjectReport) -> impl Iterator<Item = String> {
    let done = object.report.as_ref().map_or("passed through".to_owned(), ToString::to_string);
    let allowed = object.report.iter().flat_map(|report| &report.allowed);
    let lines = [format!("{}: {done}", object.processor.escape_debug())].into_iter();
    let lines = lines.chain(allowed.map(|site| format!("left unfixed {site}")));
    lines.map(|line| placed(&object.place, line))
}

fn placed(place: &str, line: String) -> String {
    if place.is_empty() { line } else { format!("{}: {line}", place.escape_debug()) }
}

fn c_text(lines: impl IntoIterator<Item = String>) -> CString {
    let lines = lines.into_iter().map(|line| line.replace(char::is_control, "?") + "\n");
    CString::new(lines.collect::<String>()).unwrap_or_default()
}
