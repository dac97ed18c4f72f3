//! Rewrites each content once, however many loads ask for it at a time.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};

use gfxpatch::{Error, Rewriter};

use crate::api::{self, Status};
use crate::lock;
use crate::settings::Settings;

/// This keeps a search short.
const MOST_ENTRIES: usize = 4096;

/// The new bytes, unless nothing had to change.
pub type Output = Option<Arc<Vec<u8>>>;

/// The least recently used comes first.
static ENTRIES: Mutex<VecDeque<Arc<Entry>>> = Mutex::new(VecDeque::new());

struct Entry {
    /// The whole input is the key, since a hash that collided would load the wrong code.
    input: Vec<u8>,
    rules: Vec<String>,
    outcome: OnceLock<Result<Output, Arc<Error>>>,
}

impl Entry {
    fn size(&self) -> usize {
        let output = self.outcome.get().and_then(|outcome| outcome.as_ref().ok()?.as_ref());
        self.input.len() + output.map_or(0, |output| output.len())
    }
}

/// `rewriter` applies `rules`. The outer error is a lack of memory, which is not remembered.
pub fn rewrite(
    input: &[u8],
    rules: &[String],
    rewriter: &Rewriter,
    settings: &Settings,
) -> Result<Result<Output, Arc<Error>>, Status> {
    let entry = find_or_add(input, rules)?;
    let outcome = entry.outcome.get_or_init(|| {
        let mut output = Vec::new();
        let report =
            rewriter.rewrite_into(input, &mut output).inspect_err(|_| settings.dump(input))?;
        settings.log(format_args!("{} bytes for {}: {report}", input.len(), report.target.name()));
        Ok(report.changed.then(|| Arc::new(output)))
    });
    trim(settings.cache_bytes);
    Ok(outcome.clone())
}

fn find_or_add(input: &[u8], rules: &[String]) -> Result<Arc<Entry>, Status> {
    let mut entries = lock(&ENTRIES);
    let found = entries.iter().rposition(|entry| entry.input == input && entry.rules == rules);
    let entry = match found.and_then(|index| entries.remove(index)) {
        Some(entry) => entry,
        None => {
            let mut copy = Vec::new();
            copy.try_reserve_exact(input.len()).map_err(|_| api::OUT_OF_RESOURCES)?;
            copy.extend_from_slice(input);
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
        let stays = (bytes <= most_bytes && count <= MOST_ENTRIES) || entry.outcome.get().is_none();
        if !stays {
            (bytes, count) = (bytes.saturating_sub(entry.size()), count - 1);
        }
        stays
    });
}

pub fn clear() {
    lock(&ENTRIES).clear();
}
