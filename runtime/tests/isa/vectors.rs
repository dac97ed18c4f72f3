//! Replays the instances on which `cargo xtask oracle` saw LLVM agree.

use std::collections::HashSet;
use std::path::Path;

use gfxpatch::isa::WaveSize;

use crate::{bytes, instruction_sets, isa};

#[test]
fn every_opcode_reads_and_writes_as_llvm_does() {
    for (processor, isa) in instruction_sets() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join(format!("tests/isa/vectors/{processor}.txt"));
        let vectors = std::fs::read_to_string(path)
            .unwrap_or_else(|_| panic!("run `cargo xtask oracle {processor} --store`"));
        let mut seen = HashSet::new();
        for line in vectors.lines().filter(|line| !line.starts_with('#')) {
            let (words, text) = line.split_once('\t').expect("a tab follows the words");
            let words: Vec<_> =
                words.split(' ').map(|word| u32::from_str_radix(word, 16).unwrap()).collect();
            let decoded = isa
                .decode(&bytes(&words), isa.waves[0])
                .unwrap_or_else(|| panic!("{processor}: {line}"));
            assert_eq!(
                (decoded.words(), decoded.to_string().as_str()),
                (&words[..], text),
                "{processor}"
            );
            assert_eq!(decoded.rebuild(), Ok(decoded), "{processor}");
            for spelling in [text.to_owned(), text.to_uppercase()] {
                let assembled = isa
                    .assemble(&spelling, isa.waves[0])
                    .unwrap_or_else(|error| panic!("{processor}: {spelling}: {error}"));
                let meaningful = |words: &[u32]| -> Vec<_> {
                    words
                        .iter()
                        .zip(decoded.ignored_bits())
                        .map(|(word, ignored)| word & !ignored)
                        .collect()
                };
                assert_eq!(
                    meaningful(assembled.words()),
                    meaningful(&words),
                    "{processor}: {spelling}"
                );
            }
            seen.extend([Some(decoded.opcode()), decoded.second_opcode()]);
        }
        let missing: Vec<_> =
            isa.mnemonics().filter(|(id, _)| !seen.contains(&Some(*id))).collect();
        assert!(missing.is_empty(), "{processor} has no vector for {missing:?}");
    }
}

#[test]
fn shipped_words_that_llvm_refuses_decode() {
    let cases: [(&[u32], &str); 3] = [
        (&[0xd031_0000, 0, 0x7c7c_1410], "tensor_load_to_lds s[16:19], s[20:27]"),
        (
            &[0xd031_4000, 0, 0x100c_0400],
            "tensor_store_from_lds s[0:3], s[4:11], s[12:15], s[16:19]",
        ),
        (
            &[0xcc35_0000, 0x0002_0501, 0xcc88_0000, 0x0402_0108],
            "v_wmma_scale_f32_32x16x128_f4 v[0:15], v[8:23], v[0:7], v[0:15], v1, v2",
        ),
    ];
    for (words, text) in cases {
        let decoded = isa("gfx1250").decode(&bytes(words), WaveSize::Wave32).expect(text);
        assert_eq!(decoded.to_string(), text);
        assert_eq!(decoded.rebuild().unwrap().words(), words);
    }
}
