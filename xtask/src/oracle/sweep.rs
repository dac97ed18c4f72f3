//! Looks for opcodes, forms, operands and modifiers that LLVM knows and the spec lacks.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use gfxpatch_isa::table::Code;
use gfxpatch_isa::{Bit, Instruction, Isa, WaveSize, Words};

use super::differences::{Check, Report};
use super::padded;
use crate::probe::{Decoded, Probe, is_unsupported};

/// The windows of the first dword, as shift and width, that are swept under every prefix of 9
/// bits. Between them they hold each opcode field.
const WINDOWS: [(u32, u32); 2] = [(12, 11), (8, 9)];

/// The other bits. LLVM wants unused fields clear, but some opcodes need vector sources, a
/// missing base, a returning atomic or a channel mask.
const BACKGROUNDS: [Words; 5] = [
    [0; 5],
    [0x0000_0000, 0x1c02_0100, 0, 0, 0],
    [0x0000_007c, 0x0010_0000, 0, 0, 0],
    [0x0000_0100, 0x007c_0000, 0, 0, 0],
    [0x0000_0100, 0x007f_0000, 0, 0, 0],
];

/// Asks LLVM about every leading bit pattern that the engine does not decode.
pub fn opcode_space(
    probe: &mut Probe,
    isa: &'static Isa,
    wave: WaveSize,
    report: &mut Report,
) -> Result<()> {
    let heads = WINDOWS.into_iter().flat_map(|(shift, width)| {
        (0..1 << (9 + width))
            .map(move |index: u32| (index >> width) << 23 | (index & ((1 << width) - 1)) << shift)
    });
    let words = heads.flat_map(|head| {
        BACKGROUNDS.map(|[first, rest @ ..]| [head | first, rest[0], rest[1], rest[2], rest[3]])
    });
    let unknown: Vec<_> = words.filter(|&words| isa.decode_words(words, wave).is_none()).collect();
    unknown.chunks(1 << 16).try_for_each(|chunk| compare(probe, isa, wave, chunk, report))
}

/// Asks LLVM's assembler about each name that any processor has, in LLVM or among `spec_names`.
///
/// This finds opcodes that no background above makes valid, and aliases.
pub fn mnemonics(
    probe: &mut Probe,
    isa: &Isa,
    spec_names: &[&str],
    report: &mut Report,
) -> Result<()> {
    let mut names: BTreeSet<String> = spec_names.iter().map(|&name| name.to_owned()).collect();
    for internal in probe.internal_names()? {
        // The mnemonic is some part of the capitals at the start.
        let mut name = String::new();
        for word in internal.split('_').take_while(|word| !word.contains(char::is_lowercase)) {
            name.extend([if name.is_empty() { "" } else { "_" }, &word.to_lowercase()]);
            names.insert(name.clone());
        }
    }
    let is_known = |name: &str| {
        let mut stems = isa.encodings.iter().filter_map(|it| name.strip_suffix(it.suffix));
        stems.any(|stem| isa.opcode(stem).is_some())
    };
    names.retain(|name| !is_known(name));
    let answers = probe.assemble_all(names.iter().map(String::as_str))?;
    for (name, answer) in names.iter().zip(answers) {
        if !answer.is_err_and(|message| is_unsupported(&message)) {
            report.add(Check::Unnamed, "", &[], name);
        }
    }
    Ok(())
}

/// Changes what each of `witnesses` treats as fixed or ignored, and offers it every extension.
pub fn neighbours(probe: &mut Probe, witnesses: &[Instruction], report: &mut Report) -> Result<()> {
    let Some((isa, wave)) = witnesses.first().map(|first| (first.isa(), first.wave())) else {
        return Ok(());
    };
    let extensions: Vec<_> = (0..)
        .zip(isa.registers.codes)
        .filter(|(_, code)| **code == Code::Extension)
        .map(|(code, _)| code)
        .collect();
    let mut variations = Vec::new();
    for witness in witnesses {
        let (words, fixed, ignored) =
            (padded(witness.words()), witness.fixed_bits().0, witness.ignored_bits());
        for bit in (0..32 * witness.words().len() as u8)
            .map(Bit)
            .filter(|bit| bit.get(&fixed) || bit.get(&ignored))
        {
            let mut flipped = words;
            bit.put(&mut flipped, !bit.get(&words));
            // Reaching another known form shows nothing new.
            if bit.get(&ignored) || isa.decode_words(flipped, wave).is_none() {
                variations.push(flipped);
            }
        }
        let first_source = witness
            .operands()
            .find(|operand| operand.is_source_code)
            .and_then(|operand| operand.field);
        for (field, &code) in
            first_source.iter().flat_map(|field| extensions.iter().map(move |code| (field, code)))
        {
            let mut extended = words;
            field.put(&mut extended, code);
            extended[usize::from(field.word) + 1..].fill(0);
            variations.extend(isa.decode_words(extended, wave).is_none().then_some(extended));
        }
    }
    compare(probe, isa, wave, &variations, report)
}

/// Reports the words in which LLVM sees a valid instruction that the engine reads otherwise.
fn compare(
    probe: &mut Probe,
    isa: &'static Isa,
    wave: WaveSize,
    variations: &[Words],
    report: &mut Report,
) -> Result<()> {
    let mut seen = HashSet::new();
    let answers = variations.iter().zip(probe.decode_all(variations)?);
    let differing: Vec<(&Words, String, Decoded)> = answers
        .filter_map(|(words, decoded)| {
            let (decoded, ours) = (decoded?, isa.decode_words(*words, wave));
            // Where LLVM gives up on a long instruction, it may still read a prefix of it.
            let is_prefix = ours.is_some_and(|ours| decoded.dwords < ours.words().len());
            let ours = ours.map(|ours| ours.to_string()).unwrap_or_default();
            (!is_prefix && ours != decoded.text && seen.insert(decoded.text.clone()))
                .then_some((words, ours, decoded))
        })
        .collect();
    let assembled =
        probe.assemble_all(differing.iter().map(|(.., decoded)| decoded.text.as_str()))?;
    for ((words, ours, decoded), assembled) in differing.iter().zip(assembled) {
        // LLVM's decoder is lax, so only words that its assembler gives back count.
        let words = &words[..decoded.dwords.min(words.len())];
        if assembled.is_ok_and(|assembled| assembled == words) {
            report.add(
                if ours.is_empty() { Check::Missing } else { Check::Ignored },
                ours,
                words,
                &decoded.text,
            );
        }
    }
    Ok(())
}
