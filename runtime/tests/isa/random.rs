//! Seeded random words and mangled text never panic, and whatever decodes encodes back.

use gfxpatch::isa::table::SEARCH;
use gfxpatch::isa::{Instruction, Isa, MAX_WORDS, Words};

use crate::{bytes, instruction_sets};

/// A xorshift generator.
pub fn numbers() -> impl FnMut() -> u32 {
    let mut state = 0x2545_f491_4f6c_dd1du64;
    move || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        (state >> 32) as u32
    }
}

#[test]
fn whatever_decodes_is_rebuilt_to_the_same_words() {
    let mut next = numbers();
    for (processor, isa) in instruction_sets() {
        // Wholly random words would rarely meet the encodings that have many fixed bits.
        let patterns = isa.forms().map(|form| form.fixed_bits()).chain([Default::default(); 2000]);
        let mut decoded = 0;
        for (mask, value) in patterns.flat_map(|pattern| [pattern; 6]) {
            let words: Words = std::array::from_fn(|index| next() & !mask[index] | value[index]);
            let wave = isa.waves[next() as usize % isa.waves.len()];
            let Some(instruction) = isa.decode(&bytes(&words), wave) else { continue };
            let length = instruction.words().len();
            assert_eq!(instruction.words(), &words[..length], "{processor}");
            assert_eq!(instruction.rebuild(), Ok(instruction), "{processor}");
            let text = instruction.to_string();
            assert!(text.starts_with(instruction.mnemonic()));
            // A literal with its top bit set is widened for a 64-bit operand, as LLVM does it.
            if let Some(same) =
                isa.assemble(&text, wave).ok().filter(|it| it.words().len() <= length)
            {
                assert_eq!(same.to_string(), text, "{processor}");
            }
            instruction
                .for_each_register(|register, _, _| assert!(register.count > 0, "{instruction:?}"));
            let cut = isa.decode(&bytes(&words)[..length * 4 - 1], wave);
            assert!(
                cut.is_none_or(|cut| cut.words().len() < length),
                "{processor}: {instruction:?}"
            );
            decoded += 1;
        }
        assert!(decoded > 4 * isa.forms().count(), "{processor}: only {decoded} decode");
    }
}

#[test]
fn the_shortcuts_agree_with_a_search() {
    let mut next = numbers();
    for (processor, isa) in instruction_sets() {
        let shortcuts = vec![SEARCH; isa.shortcuts.len()].leak();
        let searching: &Isa = Box::leak(Box::new(Isa { shortcuts, ..*isa }));
        let patterns = isa.forms().map(|form| form.fixed_bits()).chain([Default::default(); 5000]);
        for (mask, value) in patterns.flat_map(|pattern| [pattern; 40]) {
            // Ones are likelier, since the codes that matter have many.
            let words: Words = std::array::from_fn(|at| (next() | next()) & !mask[at] | value[at]);
            let facts =
                |found: Instruction| (found.form(), found.second_opcode(), found.words().len());
            let [short, long] =
                [isa, searching].map(|isa| isa.decode_words(words, isa.waves[0]).map(facts));
            assert_eq!(short, long, "{processor}: {words:08X?}");
        }
    }
}

#[test]
fn every_blank_decodes_to_its_own_form() {
    for (processor, isa) in instruction_sets() {
        for blank in isa.forms() {
            assert!(blank.words().len() <= MAX_WORDS);
            assert_eq!(isa.decode(&bytes(blank.words()), blank.wave()), Some(blank), "{processor}");
            assert_eq!(isa.instruction(blank.form(), blank.words(), blank.wave()), blank);
        }
    }
}

#[test]
fn mangled_text_gives_an_instruction_or_an_error_inside_the_line() {
    const PIECES: [&str; 16] = [
        "",
        " ",
        ",",
        "[",
        "]",
        ":",
        "::",
        "(",
        "|",
        "-",
        "$",
        "${",
        "é",
        "/*",
        "0x",
        "99999999999999999999",
    ];
    let mut next = numbers();
    for (processor, isa) in instruction_sets() {
        for blank in isa.forms() {
            let mut line = blank.to_string();
            let start = next() as usize % line.len();
            let end = line.len().min(start + next() as usize % 4);
            line.replace_range(start..end, PIECES[next() as usize % PIECES.len()]);
            match isa.assemble(&line, blank.wave()) {
                Ok(assembled) => assert_eq!(
                    isa.decode(&bytes(assembled.words()), blank.wave()),
                    Some(assembled),
                    "{processor}: {line}"
                ),
                Err(error) => assert!(
                    line.get(error.span.clone()).is_some(),
                    "{processor}: {line}: {error:?}"
                ),
            }
        }
    }
}

#[test]
fn an_opcode_does_not_decode_without_a_modifier_that_it_always_has() {
    let mut tried = 0;
    for (processor, isa) in instruction_sets() {
        let Ok(with) = isa.assemble("ds_gws_sema_v gds", isa.waves[0]) else { continue };
        // The bit is 16 or 17, by generation.
        for bit in [16, 17] {
            let other = isa.decode(&bytes(&[with.words()[0] ^ 1 << bit, 0]), with.wave());
            assert!(
                other.is_none_or(
                    |it| it.opcode() != with.opcode() || it.to_string().ends_with("gds")
                ),
                "{processor}"
            );
        }
        tried += 1;
    }
    assert!(tried > 1);
}
