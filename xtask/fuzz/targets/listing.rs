//! Hands libFuzzer's inputs to [`xtask_fuzz::LISTING`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    xtask_fuzz::LISTING.check(input);
});
