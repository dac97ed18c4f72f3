//! Hands libFuzzer's inputs to [`xtask_fuzz::BUNDLE`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    xtask_fuzz::BUNDLE.check(input);
});
