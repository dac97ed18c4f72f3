//! Instructions and their text. The first byte of an input chooses the target and the wave size.

use gfxpatch::assembly::{Assembly, lines};
use gfxpatch::isa::WaveSize;
use gfxpatch::{AsyncMarks, Target};
use gfxpatch_testkit::saved_forms;

use super::accepted;
use crate::seeds::machines;

/// Above this many words, a text is assembled only once.
const MOST_COMPARED: usize = 1 << 16;

fn split_machine(input: &[u8]) -> Option<(&'static Target, WaveSize, &[u8])> {
    let (&choice, rest) = input.split_first()?;
    let (target, wave) = machines()[usize::from(choice) % machines().len()];
    Some((target, wave, rest))
}

/// What decodes is rebuilt to the same words. If its text assembles, the result has the same text.
pub fn decode(input: &[u8]) -> bool {
    let Some((target, wave, bytes)) = split_machine(input) else { return false };
    let Some(instruction) = target.isa().decode(bytes, wave) else { return false };
    let words = instruction.words().iter().flat_map(|word| word.to_le_bytes());
    assert!(bytes.starts_with(&words.collect::<Vec<_>>()));
    assert_eq!(instruction.rebuild(), Ok(instruction));
    instruction.for_each_register(|register, _, _| assert!(register.count > 0, "{instruction:?}"));
    // The decoder takes more than the assembler, such as a misaligned tuple.
    let text = instruction.to_string();
    if let Ok(assembled) = target.isa().assemble(&text, wave) {
        // A literal with its top bit set is widened for a 64-bit operand, as LLVM does it.
        let [old, new] =
            [text, assembled.to_string()].map(|it| it.replace("lit64(", "").replace(')', ""));
        assert_eq!(new, old, "{target:?}: {:08X?}", instruction.words());
    }
    true
}

/// An error points into its line, and the way in which the text is saved changes no word.
pub fn assemble(input: &[u8]) -> bool {
    let Some((target, wave, text)) = split_machine(input) else { return false };
    let text = String::from_utf8_lossy(text);
    let (assembly, all_lines) = (Assembly::new(target, wave, &text), Vec::from_iter(lines(&text)));
    for error in assembly.statements().filter_map(Result::err) {
        assert!(all_lines[error.line - 1].get(error.span.clone()).is_some(), "{error:?}");
    }
    if assembly.statements().flatten().map(<[u32]>::len).sum::<usize>() > MOST_COMPARED {
        return true;
    }
    let outcome = |assembly: &Assembly| -> Vec<_> {
        assembly.statements().map(|it| it.map(<[u32]>::to_vec).map_err(|it| it.line)).collect()
    };
    for form in forms_of(&text) {
        assert_eq!(outcome(&Assembly::new(target, wave, &form)), outcome(&assembly), "{form:?}");
    }
    assembly.into_words().is_ok()
}

/// Lowering only adds lines, adds none twice, and does not depend on how the text is saved.
pub fn lower(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let words = |text: &str| -> Vec<String> {
        lines(text).flat_map(str::split_whitespace).map(String::from).collect()
    };
    let lowered = AsyncMarks::lower_listing(&text, None);
    for form in forms_of(&text) {
        let other = AsyncMarks::lower_listing(&form, None);
        assert_eq!(
            other.as_deref().ok().map(words),
            lowered.as_deref().ok().map(words),
            "{form:?}"
        );
    }
    let Some(lowered) = accepted(lowered) else { return false };
    let mut new = lines(&lowered);
    assert!(lines(&text).all(|old| new.any(|new| new == old)), "a line is lost: {lowered:?}");
    assert_eq!(AsyncMarks::lower_listing(&lowered, None).as_deref(), Ok(&*lowered), "a second run");
    true
}

/// The other ways to save a text that mean the same.
fn forms_of(text: &str) -> impl Iterator<Item = String> {
    // Between quotes, a space and a tab make different names.
    let is_plain = !(text.contains('\r') || text.contains('"') && text.contains('\t'));
    saved_forms(text).into_iter().filter(move |_| is_plain)
}
