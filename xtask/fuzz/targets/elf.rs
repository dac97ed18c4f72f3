//! Hands libFuzzer's inputs to [`xtask_fuzz::ELF`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    xtask_fuzz::ELF.check(input);
});
