//! Loads that can go to several workgroups.

use crate::draft::{Draft, Role, Tuple};

/// Sometimes leaves a store in flight, which a page fault would replay with these registers.
fn store_before(draft: &mut Draft, store: impl FnOnce(Tuple) -> String) {
    if draft.random.one_in(3) {
        let line = store(draft.vector(Role::Src0, 1));
        draft.push(line);
    }
}

pub fn tensor(draft: &mut Draft) {
    // Hand-written kernels leave these clear, and LLVM sets them.
    const IGNORED_BITS: u32 = 0x0040_0001;
    let sizes = &[4, 8, 4, 4][..draft.random.pick(&[2, 4])];
    let (group1, may_overlap) = (draft.scalar(8), draft.random.one_in(3));
    let group = |&size: &u32| match draft.random.below(3) {
        _ if size == 8 => group1.to_string(),
        half @ ..2 if may_overlap => group1.half(half).to_string(),
        _ => draft.scalar(size).to_string(),
    };
    let groups: Vec<_> = sizes.iter().map(group).collect();
    let (base, data) = (group1.half(0).half(0), draft.vector(Role::Src1, 1));
    store_before(draft, |offset| format!("global_store_b32 {offset}, {data}, {base}"));
    for _ in 0..=draft.random.below(2) {
        let verb = if draft.random.one_in(8) { "store_from" } else { "load_to" };
        let cleared = draft.random.pick(&[0, 0, IGNORED_BITS]);
        let line = format!("tensor_{verb}_lds {}", groups.join(", "));
        draft.push_edited(&line, |words| words[0] &= !cleared);
    }
    draft.sgprs.needed = if groups.contains(&group1.half(0).to_string()) { 8 } else { 1 };
}

pub fn tensor_in_any_cluster(draft: &mut Draft) {
    tensor(draft);
    let some_cluster = 1 + draft.random.below(15);
    (draft.cluster_dimensions, draft.cluster) = draft.random.pick(&[
        (None, 0),
        (None, some_cluster),
        (Some([0, 0, 0]), 0),
        (Some([1, 1, 1]), 0),
        (Some([2, 1, 1]), some_cluster),
        (Some([1, 1, 4]), some_cluster),
    ]);
    draft.sgprs.needed += 1;
}

pub fn cluster(draft: &mut Draft) {
    let (form, dwords) = draft.random.pick(&[
        ("b32", 1),
        ("b64", 2),
        ("b128", 4),
        ("async_to_lds_b8", 1),
        ("async_to_lds_b32", 1),
        ("async_to_lds_b64", 1),
        ("async_to_lds_b128", 1),
    ]);
    let (base, block) = (draft.scalar(2), draft.vector(Role::Src1, 32));
    store_before(draft, |offset| format!("global_store_block {offset}, {block}, {base}"));
    let target = draft.vector(Role::Dst, dwords);
    let address = match draft.random.one_in(2) {
        true => format!("{}, off", draft.vector(Role::Src0, 2)),
        false => format!("{}, {}", draft.vector(Role::Src0, 1), draft.scalar(2)),
    };
    let offset = i64::from(draft.random.below(1 << 24)) - (1 << 23);
    let scope = draft.sometimes(3, "scope:SCOPE_DEV");
    draft.push(format!("cluster_load_{form} {target}, {address} offset:{offset} {scope}"));
    draft.push("s_wait_loadcnt 0");
    draft.sgprs.needed = u32::from(!address.ends_with("off"));
}
