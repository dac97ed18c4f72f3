//! The quick version: each fuzzer on its seeds, and on a fixed sequence of damage to them.

use std::panic::catch_unwind;

use gfxpatch_testkit::Random;

use crate::{ALL, Fuzzer};

const EXTREMES: [u64; 8] = [0, 1, 0xff00, 1 << 29, 0x7fff_ffff, 1 << 32, 1 << 63, u64::MAX - 3];
/// Tables lie within this many bytes of either end of a file.
const EDGE: u32 = 800;

fn damage(input: &mut Vec<u8>, other: &[u8], random: &mut Random) {
    let length = input.len() as u32;
    let near = random.below(length.min(EDGE));
    let anywhere = random.below(length);
    let at = random.pick(&[near, length - 1 - near, anywhere]) as usize;
    match random.below(8) {
        0..=2 => input[at] ^= 1 << random.below(8),
        3 => input[at] = other[random.below(other.len() as u32) as usize],
        4 | 5 => {
            let field = input[at / 8 * 8..].iter_mut().zip(random.pick(&EXTREMES).to_le_bytes());
            field.for_each(|(byte, extreme)| *byte = extreme);
        }
        6 => input.truncate(at + 1),
        _ => {
            let piece = &other[random.below(other.len() as u32) as usize / 4 * 4..];
            input.splice(at / 4 * 4..at / 4 * 4, piece.iter().copied().take(16));
        }
    }
}

fn run(fuzzer: &Fuzzer, rounds: u64) {
    let seeds = (fuzzer.seeds)();
    let refused = seeds.iter().filter(|seed| !fuzzer.check(seed)).count();
    // Some examples of the rules are refusals.
    let most_refused = if fuzzer.name == crate::PROGRAM.name { seeds.len() / 3 } else { 0 };
    assert!(!seeds.is_empty() && refused <= most_refused, "{refused} seeds are refused");
    let mut accepted = 0;
    for round in 0..rounds {
        let mut random = Random::new(round);
        let [mut input, other] = [(); 2].map(|()| random.pick(&seeds));
        for _ in 0..=random.below(3) {
            damage(&mut input, &other, &mut random);
        }
        let Ok(is_accepted) = catch_unwind(|| fuzzer.check(&input)) else {
            let path = std::env::temp_dir().join(format!("gfxpatch-{}-{round}", fuzzer.name));
            std::fs::write(&path, &input).unwrap();
            panic!("run `cargo xtask fuzz {} --replay {}`", fuzzer.name, path.display());
        };
        accepted += u64::from(is_accepted);
    }
    assert!(0 < accepted && accepted < rounds, "{accepted} of {rounds} inputs are accepted");
}

macro_rules! quick {
    ($($test:ident: $fuzzer:ident * $rounds:literal,)+) => {
        $(#[test]
        fn $test() {
            run(&crate::$fuzzer, $rounds);
        })+

        #[test]
        fn each_fuzzer_has_a_test_and_a_target() {
            assert!(ALL.iter().map(|fuzzer| fuzzer.name).eq([$(stringify!($test)),+]));
            $(let source = include_str!(concat!("../targets/", stringify!($test), ".rs"));
            assert!(source.contains(concat!("::", stringify!($fuzzer), ".check")));
            assert!(include_str!("../Cargo.toml").contains(concat!(stringify!($test), ".rs")));)+
        }
    };
}

quick! {
    elf: ELF * 2000,
    metadata: METADATA * 1000,
    rewrite: REWRITE * 2000,
    program: PROGRAM * 1000,
    decoder: DECODER * 20_000,
    assembler: ASSEMBLER * 5000,
    listing: LISTING * 200,
    bundle: BUNDLE * 500,
    offload: OFFLOAD * 500,
    kpack: KPACK * 500,
    host: HOST * 500,
    archive: ARCHIVE * 2000,
}
