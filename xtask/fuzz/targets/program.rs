//! Hands libFuzzer's inputs to [`xtask_fuzz::PROGRAM`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    xtask_fuzz::PROGRAM.check(input);
});
