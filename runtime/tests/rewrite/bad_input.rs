//! Files that are cut short, damaged, or of another kind.

use gfxpatch::{Error, Rewriter};
use gfxpatch_testkit::{Pointer, Random, call, kernel};

use crate::support::*;

fn sample() -> Vec<u8> {
    let text =
        format!("{SET_MODE}\n top: {TENSOR}\n {}\n s_cbranch_scc1 top\n s_endpgm", sites(30));
    gfx1250()
        .function("f", format!("{}\n {RETURN}", sites(3)))
        .function("g", format!("{SITE}\n {RETURN}\n .fill 8, s_nop 0"))
        .with(kernel("k", text).revision("B0").prefetch_lines(1))
        .kernel("caller", format!("{}\n s_endpgm", call("f")))
        .pointer("p", Pointer::Relative, "f")
        .pointer("q", Pointer::Absolute, "g")
        .build()
        .bytes
}

#[track_caller]
fn error(input: &[u8]) -> Error {
    let error = Rewriter::new().rewrite(input).expect_err("the input is bad");
    assert_eq!(error.to_string().lines().count(), 1, "{error}");
    error
}

fn error_with(offset: usize, bytes: &[u8]) -> Error {
    let mut input = sample();
    input[offset..][..bytes.len()].copy_from_slice(bytes);
    error(&input)
}

#[test]
fn a_file_cut_at_any_length_says_so() {
    let input = sample();
    for length in 0..input.len() {
        match error(&input[..length]) {
            Error::Truncated { size, needed } => {
                assert!(size == length as u64 && size < needed && needed <= input.len() as u64);
            }
            Error::NotACodeObject(_) if length < 4 => {}
            other => panic!("at {length} bytes: {other}"),
        }
    }
}

#[test]
fn other_kinds_of_file_are_named() {
    for input in [&b"s_endpgm\n"[..], b"MZ\x90\0", &[0; 4096]] {
        assert!(matches!(error(input), Error::NotACodeObject(_)));
    }
    let (class_32, big_endian, x86_64) = ((4, [1]), (5, [2]), (18, [62]));
    for (offset, bytes) in [class_32, big_endian, x86_64] {
        assert!(matches!(error_with(offset, &bytes), Error::NotACodeObject(_)));
    }
}

#[test]
fn an_unknown_gpu_is_named_by_its_number() {
    assert_eq!(error_with(48, &[0xfd]), Error::UnknownTarget { machine: 0xfd });
}

#[test]
fn only_the_low_byte_of_the_flags_chooses_the_target() {
    let mut input = sample();
    input[49] = 0x07;
    assert_eq!(patch(&input).bytes[48..52], input[48..52]);
}

#[test]
fn a_relocatable_object_is_told_to_be_linked() {
    let error = error_with(16, &[1]);
    assert!(error == Error::Relocatable && error.to_string().contains("link"));
}

#[test]
fn other_abis_and_versions_are_unsupported() {
    for (offset, byte) in [(7, 65), (8, 1), (8, 9)] {
        assert!(matches!(error_with(offset, &[byte]), Error::Unsupported(_)));
    }
}

#[test]
fn damage_never_causes_a_panic() {
    const EXTREMES: [u64; 7] = [0, 1, 0xff00, 0x7fff_ffff, 1 << 32, 1 << 63, u64::MAX - 3];
    let (original, rewriter, mut failures) = (sample(), Rewriter::new(), Vec::new());
    for seed in 0..20_000 {
        let (mut input, mut random) = (original.clone(), Random::new(seed));
        for _ in 0..=random.below(3) {
            let at = random.below(input.len() as u32 - 8) as usize;
            match random.below(3) {
                0 => input[at] ^= 1 << random.below(8),
                1 => input[at] = random.word() as u8,
                _ => {
                    input[at / 8 * 8..][..8].copy_from_slice(&random.pick(&EXTREMES).to_le_bytes())
                }
            }
        }
        let size =
            std::panic::catch_unwind(|| rewriter.rewrite(&input).map_or(0, |out| out.bytes.len()));
        if !size.is_ok_and(|size| size < 1 << 24) {
            failures.push(seed);
        }
    }
    assert!(failures.is_empty(), "these seeds panic or give a huge file: {failures:?}");
}
