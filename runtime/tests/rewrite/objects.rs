//! Objects as they come from many toolchains. The LLVM tests have those that need a linker.

use gfxpatch::{Error, Rewriter, container};
use gfxpatch_testkit::{Builder, Padding, Pointer, call, function, kernel};

use crate::support::*;

/// Two kernels and a function that all outgrow their places.
fn crowded(builder: Builder, has_sizes: bool) -> Builder {
    let sized = |one: gfxpatch_testkit::Function| if has_sizes { one } else { one.without_size() };
    let body = format!("{}\n {}\n s_endpgm", sites(100), call("f"));
    builder
        .with(sized(function("f", format!("{}\n {}\n {RETURN}", sites(3), note(3)))))
        .with(sized(kernel("k", &*body).revision("B0")))
        .with(sized(kernel("other", body)))
        .pointer("table", Pointer::Relative, "f")
}

#[track_caller]
fn assert_fixed(input: &[u8]) -> Patched {
    let patched = patch_and_run(input);
    patched.assert_runs_alike("other");
    assert_eq!(count(&patched.after.code(), "ds_store_2addr_b32"), 0);
    assert_eq!(patched.after.pointer("table"), patched.before.pointer("table"));
    patched
}

#[test]
fn symbols_without_sizes_zero_padding_and_stripping_go_together() {
    for choice in 0..16 {
        let is_set = |bit: u32| choice >> bit & 1 == 1;
        let mut builder = crowded(gfx1250(), is_set(0)).alias("also_k", "k").alias("also_f", "f");
        if is_set(1) {
            builder = builder.padding(Padding::Zeros).end_padding(None);
        }
        builder = if is_set(2) { builder.stripped() } else { builder };
        builder = if is_set(3) { builder.without_metadata() } else { builder };
        let after = assert_fixed(&builder.build()).after;
        for (alias, name) in [("also_k", "k"), ("also_f", "f")] {
            assert_eq!(after.symbol(alias).address, after.symbol(name).address);
        }
    }
}

#[test]
fn every_version_and_xnack_setting_is_kept() {
    const IDENTITY: std::ops::Range<usize> = 0..16;
    const FEATURES: usize = 49;
    for (version, xnack) in (4..=6).flat_map(|version| (0..4).map(move |xnack| (version, xnack))) {
        let mut input = crowded(gfx1250().version(version), true).build().bytes;
        input[FEATURES] = input[FEATURES] & !3 | xnack;
        let output = assert_fixed(&input).bytes;
        assert_eq!((&output[IDENTITY], output[FEATURES]), (&input[IDENTITY], input[FEATURES]));
    }
}

#[test]
fn calls_cross_executable_sections() {
    let far = format!("{}\n {}\n s_endpgm", sites(100), call("f"));
    let builder = crowded(gfx1250(), true).text_section(".text.far").kernel("far", far);
    assert_fixed(&builder.build()).assert_runs_alike("far");
}

#[test]
fn an_object_without_code_is_unchanged() {
    let data = gfx1250().constant("pi", &[3, 1, 4]).variable("count", &[0; 4]);
    for builder in [gfx1250(), data.clone(), data.end_padding(None).without_metadata()] {
        assert!(!patch(&builder.build()).report.changed);
    }
}

#[test]
fn an_object_ends_after_its_last_segment_whether_bare_or_embedded() {
    const FIRST_SEGMENT: usize = 64;
    let mut object = crowded(gfx1250(), true).build().bytes;
    let end = object.len() as u64;
    for (field, value) in [(8, end), (32, 100)] {
        object[FIRST_SEGMENT + field..][..8].copy_from_slice(&value.to_le_bytes());
    }
    let cut = Rewriter::new().rewrite(&object).unwrap_err();
    assert_eq!(cut, Error::Truncated { size: end, needed: end + 100 });

    object.extend([7; 100]);
    let archive = [b"!<arch>\n", &object[..], b"something else"].concat();
    assert!(*container::find(archive, "gfx1250").unwrap().unwrap().bytes == *object);
}
