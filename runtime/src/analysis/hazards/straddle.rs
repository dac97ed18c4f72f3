//! Looks back from an instruction for two of its sources that were computed on either side of a
//! window's first instruction.
//!
//! The dataflow keeps the least age of each register over all paths, which loses how far apart two
//! writes are on any one of them. So this walks the few instructions of each path.

use std::collections::HashSet;

use gfxpatch_targets::timing::{Straddle, Touch, Window};

use super::cells::{Use, is_about};
use super::cure::Site;
use super::dataflow::Dataflow;
use super::steps::Step;
use super::tracker::Conflict;
use crate::ir::values_of;

/// A search that passes more instructions than this takes the hazard to be there.
const MOST_STEPS: usize = 8192;

/// How far a search has come on one path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SearchState {
    /// A bit for each use of the second instruction whose newest write has been passed.
    passed: u64,
    /// Whether a first instruction has been passed after such a write.
    is_across: bool,
    /// How many more instructions of the class can come before the next write.
    left: u8,
}

enum Sight {
    Nothing,
    End,
    /// The earlier write, of this cell.
    Found(u16),
}

impl Dataflow {
    /// The conflict, unless its window asks for a straddle and no path has one.
    pub(super) fn confirm(&self, site: &Site, step: &Step, conflict: Conflict) -> Option<Conflict> {
        let (window, uses) = (&self.timing.windows[conflict.window], self.pool.uses(step));
        let Some(straddle) = &window.straddled else { return Some(conflict) };
        uses.iter().filter(|used| is_source(used)).nth(1)?;
        let edges = self.edges.get_or_init(|| site.analysis.cfg().edges());
        let start = SearchState { passed: 0, is_across: false, left: straddle.ahead };
        let mut paths = vec![(site.block, site.index as usize, start)];
        let (mut seen, mut work) = (HashSet::new(), 0);
        'paths: while let Some((block, end, mut search)) = paths.pop() {
            for index in (self.blocks[block].start..end).rev() {
                work += 1;
                match self.look(window, straddle, uses, &self.steps[index], &mut search) {
                    Sight::Nothing if work > MOST_STEPS => return Some(conflict),
                    Sight::Nothing => {}
                    Sight::End => continue 'paths,
                    Sight::Found(cell) => {
                        return Some(Conflict { source: Some(index as u32), cell, ..conflict });
                    }
                }
            }
            for from in values_of(edges, block) {
                work += 1;
                if work > MOST_STEPS {
                    return Some(conflict);
                }
                if seen.insert((from, search)) {
                    paths.push((from, self.blocks[from].end, search));
                }
            }
        }
        None
    }

    /// Takes a search back over one step.
    fn look(
        &self,
        window: &Window,
        straddle: &Straddle,
        uses: &[Use],
        step: &Step,
        search: &mut SearchState,
    ) -> Sight {
        let classes = self.pool.behaviour(step).classes;
        let drains =
            |&(counter, count): &(u8, u8)| count == 0 && window.drained_by >> counter & 1 == 1;
        if step.leaves
            || window.ends.iter().any(|end| end.0 & classes != 0)
            || self.pool.waits(step).iter().any(drains)
        {
            return Sight::End;
        }
        let mut results = self.pool.uses(step).iter().filter(|used| used.is(Touch::Writes));
        if classes & straddle.by == 0 {
            search.is_across |= search.passed != 0
                && window.first.is_some_and(|first| first & classes != 0)
                && results.any(|result| is_about(window, result.cells().start));
            return Sight::Nothing;
        }
        let is_first_write = search.passed == 0;
        for (position, source) in (0..u64::BITS).zip(uses).filter(|(_, used)| is_source(used)) {
            let Some(result) = results.clone().find(|result| result.overlaps(source, window))
            else {
                continue;
            };
            if search.is_across && search.passed >> position & 1 == 0 {
                return Sight::Found(result.cells().start.max(source.cells().start));
            }
            search.passed |= 1 << position;
        }
        search.left = match search.left {
            _ if is_first_write && search.passed != 0 => straddle.apart,
            0 => return Sight::End,
            left => left - 1,
        };
        Sight::Nothing
    }
}

fn is_source(used: &Use) -> bool {
    used.is_vector() && used.is(Touch::Reads)
}
