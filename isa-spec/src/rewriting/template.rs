//! Templates: assembly with holes, and a few directives.

use gfxpatch_isa::{Instruction, Slot};

use super::expression::{Expression, Scope, Type};
use super::table::lines;
use crate::Diagnostics;

const ORIGINAL: &str = "$original";
const DIRECTIVES: [&str; 5] = [".if", ".else", ".endif", ".rept", ".endr"];

/// One instruction, with what goes into its holes.
#[derive(Clone)]
pub struct Line {
    /// As written.
    pub text: &'static str,
    /// The constant words.
    pub instruction: Instruction,
    /// An operand for each hole.
    pub holes: Vec<(Slot, Expression)>,
}

/// A part of a template.
pub enum Step {
    /// Emits an instruction.
    Emit(Line),
    /// Emits the matched instruction as it is.
    Original,
    /// `.if`, `.else` and `.endif`.
    If(Expression, Vec<Step>, Vec<Step>),
    /// `.rept` and `.endr`. A count below 1 emits nothing.
    Repeat(Expression, Vec<Step>),
}

impl Step {
    /// Whether this step, or one inside it, passes `test`.
    pub(super) fn any(&self, test: &mut impl FnMut(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::If(_, then, otherwise) => {
                    then.iter().chain(otherwise).any(|step| step.any(test))
                }
                Self::Repeat(_, body) => body.iter().any(|step| step.any(test)),
                _ => false,
            }
    }
}

/// A line in which each hole is still text.
pub(super) struct Assembled {
    pub instruction: Instruction,
    pub holes: Vec<(Slot, &'static str)>,
}

impl Scope {
    /// `line`, with the words of the table's row in place of their `$column`.
    pub(super) fn paste(&self, line: &'static str) -> &'static str {
        let mut pieces = line.split('$');
        let mut pasted = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let end = piece.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(piece.len());
            match self.words.iter().find(|(column, _)| *column == &piece[..end]) {
                Some((_, cell)) if line.len() == end + 1 => return cell,
                Some((_, cell)) => pasted.extend([cell, &piece[end..]]),
                None => pasted.extend(["$", piece]),
            }
        }
        if pasted == line { line } else { pasted.leak() }
    }

    pub(super) fn assemble(
        &self,
        line: &'static str,
        diagnostics: &mut Diagnostics,
    ) -> Option<Assembled> {
        let pasted = self.paste(line);
        // Messages point into the file, which does not hold the pasted line.
        let in_file = |part: &'static str| {
            if std::ptr::eq(pasted, line) {
                return part;
            }
            let cell = self.words.iter().map(|word| word.1).find(|cell| *cell == part);
            cell.or(line.rmatches(part).next()).unwrap_or(line)
        };
        match self.isa.template(pasted, self.isa.waves[0]) {
            Ok(template) => {
                let holes = template.holes.iter().map(|hole| (hole.slot, in_file(hole.text)));
                Some(Assembled { instruction: template.instruction, holes: holes.collect() })
            }
            Err(error) => {
                let part = pasted.get(error.span).unwrap_or(pasted);
                let diagnostic = diagnostics
                    .error(in_file(part), format!("cannot assemble this: {}", error.message));
                if part.as_ptr() == pasted.as_ptr() && self.isa.opcode(part).is_none() {
                    diagnostic.suggest(part, self.isa.mnemonics().map(|(_, name)| name));
                }
                None
            }
        }
    }

    pub(super) fn line(&self, text: &'static str, diagnostics: &mut Diagnostics) -> Option<Line> {
        let Assembled { instruction, holes } = self.assemble(text, diagnostics)?;
        let mut fill =
            |(slot, text)| Some((slot, self.expression(text, Type::Operand, diagnostics)?));
        let mut holes: Vec<_> = holes.into_iter().map(&mut fill).collect();
        // A modifier can decide an operand's width, so it is set first.
        holes.sort_by_key(|hole| matches!(hole, Some((Slot::Operand(_), _))));
        Some(Line { text, instruction, holes: holes.into_iter().collect::<Option<_>>()? })
    }

    /// The steps of a block of lines. Those with faults are left out.
    pub(super) fn template(&self, block: &'static str, diagnostics: &mut Diagnostics) -> Vec<Step> {
        let mut lines = lines(block);
        let (steps, stray) = self.steps(&mut lines, diagnostics);
        if let Some(stray) = stray {
            diagnostics.error(stray, format!("this `{stray}` closes nothing"));
        }
        steps
    }

    /// Reads up to a line that closes a block, and gives that line too.
    fn steps(
        &self,
        lines: &mut dyn Iterator<Item = &'static str>,
        diagnostics: &mut Diagnostics,
    ) -> (Vec<Step>, Option<&'static str>) {
        let mut steps = Vec::new();
        while let Some(line) = lines.next() {
            let (head, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            let require = |found: Option<&str>, closer: &str, diagnostics: &mut Diagnostics| {
                if found != Some(closer) {
                    diagnostics.error(line, format!("this `{head}` has no `{closer}`"));
                }
            };
            match head {
                ".else" | ".endif" | ".endr" => return (steps, Some(line)),
                ".if" => {
                    let condition = self.expression(rest, Type::Condition, diagnostics);
                    let (then, closer) = self.steps(lines, diagnostics);
                    let (otherwise, closer) = match closer {
                        Some(".else") => self.steps(lines, diagnostics),
                        other => (Vec::new(), other),
                    };
                    require(closer, ".endif", diagnostics);
                    steps.extend(condition.map(|condition| Step::If(condition, then, otherwise)));
                }
                ".rept" => {
                    let count = self.expression(rest, Type::Number, diagnostics);
                    let (body, closer) = self.steps(lines, diagnostics);
                    require(closer, ".endr", diagnostics);
                    steps.extend(count.map(|count| Step::Repeat(count, body)));
                }
                ORIGINAL if self.has_site && rest.is_empty() => steps.push(Step::Original),
                _ if head.starts_with('.') => diagnostics.unknown("directive", head, DIRECTIVES),
                _ => steps.extend(self.line(line, diagnostics).map(Step::Emit)),
            }
        }
        (steps, None)
    }
}
