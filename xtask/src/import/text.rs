//! Takes LLVM's text of an instruction apart.

/// One operation of an instruction, as printed.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Text {
    pub mnemonic: String,
    /// Its operands, the items of its address list, and its modifiers.
    pub words: Vec<String>,
}

/// A register as printed, less its source modifiers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Printed {
    /// `v`, `a` or `s`.
    pub file: char,
    pub first: u32,
    pub count: u8,
    pub is_half: bool,
    /// LLVM has added no remark that the operand cannot hold it.
    pub is_valid: bool,
}

impl Text {
    /// Reads the first operation of `line`, or the second of a dual instruction.
    pub fn new(line: &str, second: bool) -> Self {
        let operation = line.split(" :: ").nth(second.into()).unwrap_or_default();
        let mut words = split(operation).into_iter();
        Self { mnemonic: words.next().unwrap_or_default(), words: words.collect() }
    }

    /// The position of the first register that starts at `first` in one of `files`.
    pub fn find(&self, files: &str, first: u32) -> Option<(usize, Printed)> {
        let registers = self
            .words
            .iter()
            .enumerate()
            .filter_map(|(position, word)| Some((position, register(word)?)));
        registers
            .into_iter()
            .find(|(_, printed)| files.contains(printed.file) && printed.first == first)
    }

    /// Where the words of `text` stand together.
    pub fn position(&self, text: &str) -> Option<usize> {
        let wanted = split(text);
        self.words.windows(wanted.len().max(1)).position(|window| window == wanted)
    }

    pub fn register_count(&self) -> usize {
        self.words.iter().filter(|word| register(word).is_some()).count()
    }
}

/// Splits at commas and spaces outside brackets and comments. A list of registers is opened up.
fn split(text: &str) -> Vec<String> {
    let (mut words, mut word, mut depth) = (Vec::new(), String::new(), 0u32);
    for (index, letter) in text.char_indices() {
        match letter {
            '[' if word.is_empty() => continue,
            ']' if depth == 0 => continue,
            ' ' | ',' if depth == 0 => {
                words.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
                continue;
            }
            '(' | '[' => depth += 1,
            '/' if text[index..].starts_with("/*") => depth += 1,
            ')' | ']' | '/' => depth = depth.saturating_sub(1),
            _ => {}
        }
        word.push(letter);
    }
    words.extend((!word.is_empty()).then_some(word));
    words
}

fn register(word: &str) -> Option<Printed> {
    let (word, remark) = word.split_once("/*").unwrap_or((word, ""));
    let word = word.trim_start_matches("sext(").trim_matches(['-', '|', ')']);
    let file = word.chars().next().filter(|file| "vas".contains(*file))?;
    let (numbers, half) = word[1..].split_once('.').unwrap_or((&word[1..], ""));
    let (first, last) =
        numbers.trim_matches(['[', ']']).split_once(':').unwrap_or((numbers, numbers));
    let (first, last) = (first.parse::<u32>().ok()?, last.parse::<u32>().ok()?);
    Some(Printed {
        file,
        first,
        count: (last + 1).checked_sub(first)? as u8,
        is_half: !half.is_empty(),
        is_valid: remark.is_empty(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_opened_and_other_brackets_kept() {
        let text =
            Text::new("a x :: op v[0:3], [v8, -|v9.h|], s4/*Invalid, no*/ sel:[0,1] f(1, 2)", true);
        assert_eq!(
            text.words,
            ["v[0:3]", "v8", "-|v9.h|", "s4/*Invalid, no*/", "sel:[0,1]", "f(1, 2)"]
        );
        assert_eq!(text.find("v", 0).map(|(at, printed)| (at, printed.count)), Some((0, 4)));
        assert!(text.find("v", 9).is_some_and(|(_, printed)| printed.is_half));
        assert!(text.find("s", 4).is_some_and(|(_, printed)| !printed.is_valid));
        assert_eq!(text.position("sel:[0,1] f(1, 2)"), Some(4));
    }
}
