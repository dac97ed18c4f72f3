//! Hands libFuzzer's inputs to [`xtask_fuzz::OFFLOAD`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    xtask_fuzz::OFFLOAD.check(input);
});
