//! Hands libFuzzer's inputs to [`xtask_fuzz::DECODER`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    xtask_fuzz::DECODER.check(input);
});
