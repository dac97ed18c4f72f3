//! Hands libFuzzer's inputs to [`xtask_fuzz::ARCHIVE`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    xtask_fuzz::ARCHIVE.check(input);
});
