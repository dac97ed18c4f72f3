//! Descriptors, symbols, padding and metadata stay true.

use gfxpatch::Rewriter;
use gfxpatch_testkit::{Loaded, Padding, kernel};

use crate::support::*;

const LINE: u64 = 128;

fn grown(count: usize) -> gfxpatch_testkit::Function {
    kernel("k", format!("{}\n s_endpgm", sites(count)))
}

#[test]
fn a_descriptor_changes_only_in_its_entry() {
    let k = grown(500).vgprs(200).user_sgprs(32).private_bytes(48).dynamic_stack();
    let patched = patch_and_run(&gfx1250().with(k).build());
    let (old, new) = (patched.before.descriptor("k"), patched.after.descriptor("k"));
    assert_eq!((&new.bytes[..16], &new.bytes[24..]), (&old.bytes[..16], &old.bytes[24..]));
    assert_eq!(patched.after.notes, patched.before.notes);
}

#[test]
fn both_symbol_tables_follow_a_kernel() {
    let after = patch(&gfx1250().with(grown(500)).alias("same", "k").build()).after;
    for table in [&after.symbols, &after.dynamic_symbols] {
        let find = |name| table.iter().find(|symbol| symbol.name == name).unwrap();
        assert_eq!(
            (find("k").address, find("k").size),
            (after.descriptor("k").entry, 500 * 20 + 4)
        );
        assert_eq!((find("same").address, find("same").size), (find("k").address, 0));
    }
}

#[test]
fn a_symbol_of_size_zero_keeps_it() {
    let after = patch_and_run(&gfx1250().with(grown(500).without_size()).build()).after;
    assert_eq!(
        (after.symbol("k").address, after.symbol("k").size),
        (after.descriptor("k").entry, 0)
    );
}

#[test]
fn a_kernel_whose_size_changed_prefetches_exactly_itself() {
    // 19 sites and the end take 384 bytes, and 20 take 404.
    for (count, declared, expected) in
        [(19, 1, 3), (20, 1, 4), (1, 9, 1), (2000, 1, 255), (20, 0, 0)]
    {
        let after = patch(&gfx1250().with(grown(count).prefetch_lines(declared)).build()).after;
        assert_eq!(after.descriptor("k").prefetch_lines, expected, "{count} sites");
    }
}

#[test]
fn a_kernel_whose_size_is_the_same_keeps_its_prefetch() {
    let same = kernel("same", format!("s_clause 1\n {}\n s_endpgm", work(200))).prefetch_lines(2);
    let after = patch(&gfx1250().with(grown(100)).with(same).build()).after;
    assert_eq!(after.descriptor("same").prefetch_lines, 2);
}

#[test]
fn prefetch_never_runs_past_the_loaded_bytes() {
    let evicted = kernel("k", "s_endpgm").prefetch_lines(200);
    let input = gfx1250()
        .function("f", format!("{}\n {RETURN}", sites(32)))
        .with(evicted)
        .function("next", format!("{}\n {RETURN}", work(8000)));
    let after = patch(&input.build()).after;
    let descriptor = after.descriptor("k");
    assert!(
        descriptor.entry + LINE * u64::from(descriptor.prefetch_lines) <= after.image.len() as u64
    );
}

#[track_caller]
fn assert_padded(object: &Loaded, name: &str) {
    let end = object.body(name).last().unwrap().end();
    let padded = end.next_multiple_of(LINE) + 3 * LINE;
    assert!(object.is_code(padded - 4), "fetch runs ahead to {padded:#x}");
    let padding = object.lines(end..padded);
    assert_eq!(count(&padding, "s_code_end"), padding.len());
}

#[test]
fn code_that_has_grown_ends_in_padding_as_a_compilers_does() {
    for end_padding in [None, Some(Padding::Filler)] {
        for count in [1, 7, 20, 30, 500] {
            println!("{count} sites and {end_padding:?}");
            let input = gfx1250().with(grown(count)).end_padding(end_padding);
            assert_padded(&patch(&input.build()).after, "k");
        }
    }
}

fn revision(object: &Loaded, kernel: &str) -> Option<String> {
    object.metadata(kernel)[".gfx1250_revision"].as_str().map(str::to_owned)
}

#[test]
fn the_revision_tag_is_set_where_there_is_one() {
    let input = gfx1250()
        .with(grown(1).revision("B0"))
        .with(kernel("no_sites", "s_endpgm").revision("B0"))
        .kernel("untagged", "s_endpgm");
    let after = patch(&input.build()).after;
    let tags = ["k", "no_sites", "untagged"].map(|name| revision(&after, name));
    assert_eq!(tags, [Some("A0".into()), Some("A0".into()), None]);
}

#[test]
fn the_tag_alone_is_a_change() {
    let patched = patch(&gfx1250().with(kernel("k", "s_endpgm").revision("B0")).build());
    assert_eq!(revision(&patched.after, "k").as_deref(), Some("A0"));
}

#[test]
fn the_tag_waits_for_the_whole_set() {
    let input = gfx1250().with(grown(1).revision("B0")).build();
    let after = patch_with(&Rewriter::new().rules(["ds2"]).unwrap(), &input).after;
    assert_eq!(revision(&after, "k").as_deref(), Some("B0"));
}

#[test]
fn sections_that_describe_no_code_are_kept() {
    let patched =
        patch(&gfx1250().with(grown(500)).unloaded_section(".comment", b"ours\0").build());
    assert_eq!(patched.after.section(".comment").contents(&patched.bytes), b"ours\0");
}

#[test]
fn debug_data_that_cannot_be_converted_is_dropped_and_reported() {
    let input = gfx1250().with(grown(500)).unloaded_section(".debug_line", &[0xee; 40]);
    let patched = patch(&input.build());
    assert_eq!(patched.report.dropped_sections, [".debug_line"]);
    assert!(patched.after.sections.iter().all(|one| one.name != ".debug_line" || one.size == 0));
}
