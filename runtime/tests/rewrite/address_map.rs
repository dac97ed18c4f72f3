//! The map from old addresses to new ones, and the count of what was added.

use gfxpatch::{Rewriter, SpanKind};

use crate::support::*;

fn record(input: &[u8]) -> Patched {
    patch_with(&Rewriter::new().record_addresses(true), input)
}

fn added(patched: &Patched) -> (i64, i64) {
    patched.report.added.map(|added| (added.instructions, added.bytes)).unwrap()
}

#[test]
fn it_is_made_only_on_request() {
    let report = patch(&one_kernel(format!("{SITE}\n s_endpgm"))).report;
    assert!(report.addresses.is_none() && report.added.is_none());
}

#[test]
fn it_follows_a_kernel_to_a_new_segment() {
    let input = one_kernel(format!("{}\n site: {SITE}\n end: s_endpgm", sites(499)));
    let patched = record(&input);
    let (map, body) = (patched.report.addresses.as_ref().unwrap(), patched.after.body("k"));
    let [.., first, second, wait, end] = &body[..] else { unreachable!() };
    assert!(!patched.keeps_address("k"));
    assert_eq!(map.new_address(input.address("k.site")), first.address);
    assert_eq!(map.new_address(input.address("k.end")), end.address);
    for line in [first, second, wait] {
        assert_eq!(map.old_address(line.address), Some(input.address("k.site")));
    }
    assert_eq!(map.old_address(end.address), Some(input.address("k.end")));
    assert_eq!(map.old_address(input.address("k")), None, "the old place holds padding");
    let data = patched.before.symbol("k.kd").address;
    assert_eq!(map.new_address(data), data);
    assert_eq!(added(&patched), (2 * 500, 12 * 500));
}

#[test]
fn a_trampoline_leads_back_to_its_site() {
    let input = one_kernel(format!("{}\n site: {SITE}\n s_endpgm\n .fill 8, s_nop 0", work(1)));
    let (patched, site) = (record(&input), input.address("k.site"));
    let map = patched.report.addresses.as_ref().unwrap();
    let trampoline = patched.after.line(map.new_address(site)).branch_target().unwrap();
    let apart: Vec<_> = map.spans().filter(|span| span.kind == SpanKind::Apart).collect();
    assert_eq!(Vec::from_iter(apart.iter().map(|span| span.new.start)), [trampoline]);
    assert_eq!(map.old_address(trampoline + 8), Some(site));
    // A branch and a no-op at the site, then three instructions and a branch back.
    assert_eq!(added(&patched), (5, 24));
}

#[test]
fn an_object_that_does_not_change_maps_to_itself() {
    let input = one_kernel("s_endpgm");
    let patched = record(&input);
    let start = input.address("k");
    assert_eq!(patched.report.addresses.as_ref().unwrap().old_address(start), Some(start));
    assert_eq!(added(&patched), (0, 0));
}
