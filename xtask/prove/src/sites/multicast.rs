//! Loads that can go to several workgroups.

use crate::draft::Draft;

pub fn tensor(draft: &mut Draft) {
    // Hand-written kernels leave these clear, and LLVM sets them.
    const IGNORED_BITS: u32 = 0x0040_0001;
    let sizes = &[4, 8, 4, 4][..draft.random.pick(&[2, 4])];
    let groups: Vec<_> = sizes.iter().map(|&size| draft.scalar(size).to_string()).collect();
    for _ in 0..=draft.random.below(2) {
        let verb = if draft.random.one_in(8) { "store_from" } else { "load_to" };
        let cleared = draft.random.pick(&[0, 0, IGNORED_BITS]);
        let line = format!("tensor_{verb}_lds {}", groups.join(", "));
        draft.push_edited(&line, |words| words[0] &= !cleared);
    }
    draft.sgprs.needed = 1;
}
