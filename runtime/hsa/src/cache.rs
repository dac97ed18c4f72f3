//! Rewrites each content once, however many loads ask for it at a time.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, OnceLock};

use gfxpatch::{Budget, Error, Growth, Rewriter};

use crate::api::Status;
use crate::buffer::Buffer;
use crate::lock;
use crate::settings::{Settings, say};

/// This keeps a search short.
const MOST_ENTRIES: usize = 4096;

/// The new bytes, unless nothing had to change.
pub type Output = Option<Arc<Buffer>>;

/// The outer error is a lack of memory, which is not remembered.
type Outcome = Result<Result<Output, Arc<Error>>, Status>;

/// The least recently used comes first.
static ENTRIES: Mutex<VecDeque<Arc<Entry>>> = Mutex::new(VecDeque::new());

struct Entry {
    /// The whole input is the key, since a hash that collided would load the wrong code.
    input: Buffer,
    rules: Vec<String>,
    outcome: OnceLock<Outcome>,
}

impl Entry {
    fn size(&self) -> usize {
        let output =
            self.outcome.get().and_then(|outcome| outcome.as_ref().ok()?.as_ref().ok()?.as_ref());
        self.input.len() + output.map_or(0, |output| output.len())
    }
}

/// `rewriter` applies `rules`.
pub fn rewrite(
    input: &[u8],
    rules: &[String],
    rewriter: &Rewriter,
    settings: &Settings,
) -> Outcome {
    let entry = find_or_add(input, rules)?;
    let outcome = entry.outcome.get_or_init(|| {
        let budget = Budget::new(Some(NonZeroUsize::MIN), Budget::DEFAULT_MEMORY);
        let rewritten = rewriter.rewrite_with(input, &budget, |report, new| {
            settings.log(format_args!(
                "{} bytes for {}: {report}",
                input.len(),
                report.target.name()
            ));
            report.growth.iter().for_each(warn_of_lost_occupancy);
            let copy = || Buffer::new(new.size(), |buffer| new.write_to(buffer)).map(Arc::new);
            report.changed.then(copy).transpose()
        });
        match rewritten.inspect_err(|_| settings.dump(input)) {
            Ok(output) => output.map(Ok),
            Err(error) => Ok(Err(error.into())),
        }
    });
    trim(settings.cache_bytes);
    outcome.clone()
}

/// HIP computes occupancy from the original, and a program may size a grid by it.
fn warn_of_lost_occupancy(growth: &Growth) {
    let (kernel, (old, new)) = (&growth.kernel, growth.vector_registers);
    let (waves, fewer) = growth.waves_per_simd;
    if fewer < waves {
        say(format_args!(
            "warning: {kernel} grows from {old} to {new} VGPRs, so a SIMD holds {fewer} of its waves, while HIP still counts on {waves}. If its whole grid must be resident at once, rewrite it ahead of time"
        ));
    }
}

fn find_or_add(input: &[u8], rules: &[String]) -> Result<Arc<Entry>, Status> {
    let mut entries = lock(&ENTRIES);
    let found = entries.iter().rposition(|entry| *entry.input == *input && entry.rules == rules);
    let entry = match found.and_then(|index| entries.remove(index)) {
        Some(entry) => entry,
        None => {
            let copy = Buffer::new(input.len(), |buffer| buffer.write_all(input))?;
            Arc::new(Entry { input: copy, rules: rules.to_vec(), outcome: OnceLock::new() })
        }
    };
    entries.push_back(entry.clone());
    Ok(entry)
}

/// An entry whose rewrite is under way stays, so that later loads wait for it.
fn trim(most_bytes: usize) {
    let mut entries = lock(&ENTRIES);
    let (mut bytes, mut count) = (entries.iter().map(|it| it.size()).sum::<usize>(), entries.len());
    entries.retain(|entry| {
        let fits = bytes <= most_bytes && count <= MOST_ENTRIES;
        let stays = entry.outcome.get().is_none_or(|outcome| fits && outcome.is_ok());
        if !stays {
            (bytes, count) = (bytes.saturating_sub(entry.size()), count - 1);
        }
        stays
    });
}

pub fn clear() {
    lock(&ENTRIES).clear();
}
