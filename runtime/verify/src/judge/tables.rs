//! Checks the tables in data that hold distances to the code, and so have no relocations.

use super::addresses::check_escape;
use crate::flow::Flow;
use crate::flow::value::Pair;
use crate::{Fault, WORD};

/// Data never changes, so each place that such a table leads to must stay where it is. Numbers count
/// as one if some lead to words that are not seen to run.
pub fn check(flow: &Flow) -> Result<(), Fault> {
    let case = flow.case;
    for (&table, is_from_entry) in flow.data.iter().flat_map(|it| [(it, false), (it, true)]) {
        let words = case.old.loaded(table, usize::MAX).as_chunks().0;
        let entries = (0..).zip(words.iter().map(|&word| i32::from_le_bytes(word)));
        // The high half of a 64-bit distance is its sign.
        let entries = entries.filter(|&(index, word)| index % 2 == 0 || !matches!(word, 0 | -1));
        let targets = Vec::from_iter(entries.map_while(|(index, distance)| {
            let base = table + if is_from_entry { index * WORD } else { 0 };
            Some(base.wrapping_add_signed(distance.into())).filter(|&it| case.old.is_text(it))
        }));
        let is_hidden = |&target: &u64| {
            let is_copied = flow.copies.iter().any(|copy| copy.old.contains(&target));
            !(is_copied || flow.is_seen_to_run(target) || case.claim.start(target).is_none())
                && case.old.word(target) != Some(case.processor.no_op)
        };
        if targets.iter().any(is_hidden) {
            for target in targets {
                let kept = check_escape(case, Pair::same(target));
                kept.map_err(|(kind, what)| kind.at(table, None, format!("in a table, {what}")))?;
            }
        }
    }
    Ok(())
}
