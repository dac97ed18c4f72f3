//! Templates: assembly with holes, and a few directives.

use gfxpatch_isa::{FormId, Illegal, Instruction, Slot, Words};

use super::expression::{Expression, Scope, Type};
use super::table::lines;
use crate::Diagnostics;

const ORIGINAL: &str = "$original";
const DIRECTIVES: [&str; 7] = [".if", ".else", ".endif", ".rept", ".endr", ".for", ".endfor"];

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
    /// Emits the matched instruction, as it is or with one change.
    Original(Option<Change>),
    /// `.if`, `.else` and `.endif`.
    If(Expression, Vec<Step>, Vec<Step>),
    /// `.rept`, or `.for` with a name that counts from 0. A count below 1 emits nothing.
    Repeat(Option<&'static str>, Expression, Vec<Step>),
}

/// What follows `$original with`.
pub enum Change {
    /// `opcode = mnemonic`: the new form, and the bits in which it differs from the old one.
    Opcode(FormId, Words),
    /// `bits(offset, width) = value`.
    Bits(Box<[Expression; 3]>),
    /// `variable = value`, for a slot of the pattern or else for every source that it has found.
    Slot(Option<Slot>, Expression),
}

impl Step {
    /// Whether what it emits must be judged at each site. The loader has judged constant lines, and
    /// a hole takes only values that its operand can hold.
    pub fn may_be_illegal(&self) -> bool {
        self.any(&mut |step| match step {
            Self::Emit(line) => {
                !line.holes.is_empty() && line.instruction.limits().next().is_some()
            }
            Self::Original(change) => change.is_some(),
            Self::If(..) | Self::Repeat(..) => false,
        })
    }

    /// Whether this step, or one inside it, passes `test`.
    pub(super) fn any(&self, test: &mut impl FnMut(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::If(_, then, otherwise) => {
                    then.iter().chain(otherwise).any(|step| step.any(test))
                }
                Self::Repeat(_, _, body) => body.iter().any(|step| step.any(test)),
                _ => false,
            }
    }
}

/// A line in which each hole is still text.
pub(super) struct Assembled {
    pub instruction: Instruction,
    pub holes: Vec<(Slot, &'static str)>,
    pub legality: Result<(), Illegal>,
}

impl Scope {
    /// `line`, with the text of each table cell and each named piece in place of its `$name`.
    pub(crate) fn paste(&self, line: &'static str) -> &'static str {
        let mut pieces = line.split('$');
        let mut pasted = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let end = piece.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(piece.len());
            match self.words.iter().find(|(column, _)| *column == &piece[..end]) {
                Some((_, cell)) if line.len() == end + 1 => return cell,
                Some(&(column, cell)) => {
                    // A piece may hold the names of others, but not its own.
                    let mut inner = self.clone();
                    inner.words.retain(|word| word.0 != column);
                    let words: Vec<_> = inner.paste(cell).split_whitespace().collect();
                    pasted.extend([&words.join(" "), &piece[end..]]);
                }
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
            let mut texts = [line].into_iter().chain(self.words.iter().map(|word| word.1));
            cell.or_else(|| texts.find_map(|text| text.rmatches(part).next())).unwrap_or(line)
        };
        match self.isa.template(pasted, self.isa.waves[0]) {
            Ok(template) => {
                let holes = template.holes.iter().map(|hole| (hole.slot, in_file(hole.text)));
                let (instruction, legality) = (template.instruction, template.check_legal());
                Some(Assembled { instruction, holes: holes.collect(), legality })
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
        Some(self.line_with_gaps(text, false, diagnostics)?.0)
    }

    /// A line, and the slots in which it has `$_` if it `may_have_gaps`.
    pub(super) fn line_with_gaps(
        &self,
        text: &'static str,
        may_have_gaps: bool,
        diagnostics: &mut Diagnostics,
    ) -> Option<(Line, Vec<Slot>)> {
        let Assembled { instruction, holes, legality } = self.assemble(text, diagnostics)?;
        if let Err(illegal) = legality {
            diagnostics.error(text, format!("this instruction is illegal: {illegal}"));
        }
        let (gaps, holes): (Vec<_>, Vec<_>) =
            holes.into_iter().partition(|hole| may_have_gaps && hole.1 == "_");
        let fill = |(slot, text)| Some((slot, self.expression(text, Type::Operand, diagnostics)?));
        let mut holes: Vec<_> = holes.into_iter().map(fill).collect();
        // A modifier can decide an operand's width, so it is set first.
        holes.sort_by_key(|hole| matches!(hole, Some((Slot::Operand(_), _))));
        let holes = holes.into_iter().collect::<Option<_>>()?;
        Some((Line { text, instruction, holes }, gaps.iter().map(|gap| gap.0).collect()))
    }

    fn change(&self, text: &'static str, diagnostics: &mut Diagnostics) -> Option<Change> {
        let assignment = text.trim().strip_prefix("with ").and_then(|rest| rest.split_once('='));
        let (place, value) =
            assignment.map_or(("", text), |(place, value)| (place.trim(), value.trim()));
        if place == "opcode" {
            return self.opcode_change(value, diagnostics);
        }
        if let Some((offset, width)) =
            place.strip_prefix("bits(").and_then(|rest| rest.strip_suffix(')')?.split_once(','))
        {
            let [offset, width, value] =
                [offset, width, value].map(|text| self.expression(text, Type::Number, diagnostics));
            return Some(Change::Bits([offset?, width?, value?].into()));
        }
        let slot = match self.variables.iter().rfind(|variable| variable.0 == place) {
            Some((_, Expression::Slot(_, slot), _)) => Some(*slot),
            Some((_, Expression::Operand(index), _)) => Some(Slot::Operand(*index)),
            Some((_, Expression::Source, _)) => None,
            _ => {
                diagnostics
                    .error(text, "this is no change that the original can take")
                    .help("write `with opcode = ...`, `with bits(offset, width) = ...`, or `with` an operand of the pattern");
                return None;
            }
        };
        Some(Change::Slot(slot, self.expression(value, Type::Operand, diagnostics)?))
    }

    fn opcode_change(
        &self,
        mnemonic: &'static str,
        diagnostics: &mut Diagnostics,
    ) -> Option<Change> {
        let old = self.matched?;
        let fields = |form: &Instruction| {
            form.operands().map(|found| (found.field, found.dwords, found.bank)).collect::<Vec<_>>()
        };
        let shapes = self.shapes(mnemonic, diagnostics);
        let mut forms = shapes.iter().map(|(shape, _)| shape.sample);
        let blank = self.isa.forms().find(|form| form.form() == old.form())?;
        let Some(new) = forms
            .find(|new| new.fixed_bits().0 == old.fixed_bits().0 && fields(new) == fields(&blank))
        else {
            diagnostics.error(
                mnemonic,
                format!("this has no form with the fields of `{}`", old.mnemonic()),
            );
            return None;
        };
        Some(Change::Opcode(
            new.form(),
            std::array::from_fn(|at| old.fixed_bits().1[at] ^ new.fixed_bits().1[at]),
        ))
    }

    /// The steps of a block of lines. Those with faults are left out.
    pub(crate) fn template(&self, block: &'static str, diagnostics: &mut Diagnostics) -> Vec<Step> {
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
                ".else" | ".endif" | ".endr" | ".endfor" => return (steps, Some(line)),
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
                ".rept" | ".for" => {
                    let counted = rest.split_once(" in 0..").filter(|_| head == ".for");
                    let (name, mut scope) = (counted.map(|(name, _)| name.trim()), self.clone());
                    name.into_iter().for_each(|name| scope.define_local(name, Type::Number));
                    let count = self.expression(
                        counted.map_or(rest, |(_, count)| count),
                        Type::Number,
                        diagnostics,
                    );
                    let (body, closer) = scope.steps(lines, diagnostics);
                    require(closer, if head == ".for" { ".endfor" } else { ".endr" }, diagnostics);
                    steps.extend(count.map(|count| Step::Repeat(name, count, body)));
                }
                ORIGINAL if self.has_site => {
                    steps.push(Step::Original(
                        (!rest.is_empty()).then(|| self.change(rest, diagnostics)).flatten(),
                    ));
                }
                _ if head.starts_with('.') => diagnostics.unknown("directive", head, DIRECTIVES),
                _ => steps.extend(self.line(line, diagnostics).map(Step::Emit)),
            }
        }
        (steps, None)
    }
}
