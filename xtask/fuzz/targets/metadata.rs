//! Hands libFuzzer's inputs to [`xtask_fuzz::METADATA`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    xtask_fuzz::METADATA.check(input);
});
