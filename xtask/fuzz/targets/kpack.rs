//! Hands libFuzzer's inputs to [`xtask_fuzz::KPACK`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    xtask_fuzz::KPACK.check(input);
});
