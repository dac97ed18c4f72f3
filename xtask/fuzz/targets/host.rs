//! Hands libFuzzer's inputs to [`xtask_fuzz::HOST`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    xtask_fuzz::HOST.check(input);
});
