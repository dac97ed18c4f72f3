//! Hands libFuzzer's inputs to [`xtask_fuzz::REWRITE`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    xtask_fuzz::REWRITE.check(input);
});
