//! The demands on an output, given the flow of its input.

mod addresses;
mod allocation;
mod approach;
mod effect;
mod patches;
mod stale;
mod tables;
mod triggers;

use std::collections::BTreeSet;

use crate::flow::Flow;
use crate::{Case, Effort, Fault, Passed};
use addresses::{check_passed_on, check_uses, taken_by_callees};
use allocation::Launches;
use approach::Approaches;
use stale::Search;

pub fn all(case: &Case, effort: Effort) -> Result<Passed, Fault> {
    let mut flow = Flow::new(case, effort)?;
    let (mut taken, mut asked) = (Vec::new(), BTreeSet::new());
    loop {
        flow.close(taken)?;
        taken = taken_by_callees(&flow, &mut asked);
        if taken.is_empty() {
            break;
        }
    }
    let launches = Launches::new(&flow);
    let approaches = Approaches::follow_all(&flow)?;
    check_uses(&flow)?;
    check_passed_on(&flow, &mut Search::new(&flow, &launches))?;
    tables::check(&flow)?;
    let suspects = triggers::check(&flow, &approaches)?;
    launches.check_descriptors()?;
    Ok(Passed { suspects, ..patches::check(&flow, &approaches, &launches)? })
}
