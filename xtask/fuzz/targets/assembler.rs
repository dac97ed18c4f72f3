//! Hands libFuzzer's inputs to [`xtask_fuzz::ASSEMBLER`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    xtask_fuzz::ASSEMBLER.check(input);
});
