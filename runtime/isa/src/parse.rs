//! Assembles a line by trying the forms of its mnemonic in order.

use std::ops::Range;

use crate::bits::union;
use crate::cursor::{Cursor, Failure, Reason, is_spelled, is_word};
use crate::encode::Check;
use crate::syntax::parse_plain;
use crate::table::{Form, Isa, Kind, MAX_OPERANDS, Modifier, NONE, OperandSpec, Presence, Role};
use crate::token::{Content, Token};
use crate::{EncodeError, File, Half, Illegal, Instruction, Slot, Value, WaveSize, Words};

/// Why a line does not assemble.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SyntaxError {
    /// The bytes of the line that are at fault.
    pub span: Range<usize>,
    /// What is wrong with them.
    pub message: String,
}

impl std::fmt::Display for SyntaxError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for SyntaxError {}

/// An instruction in which some slots are left to be filled in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Template<'t> {
    /// The instruction, with a valid default in each hole.
    pub instruction: Instruction,
    /// The holes, in the order in which they are written.
    pub holes: Vec<Hole<'t>>,
}

impl Template<'_> {
    /// Finds a limit that the instruction breaks whatever fills its holes.
    #[inline]
    pub fn check_legal(&self) -> Result<(), Illegal> {
        let holes = self.holes.iter().map(|hole| self.instruction.slot_bits(hole.slot));
        self.instruction.check_limits(&holes.fold(Words::default(), union))
    }
}

/// A `$name` or `${text}` in a template.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hole<'t> {
    /// The slot that it stands for.
    pub slot: Slot,
    /// The name or the text, borrowed from the line.
    pub text: &'t str,
}

impl Isa {
    /// Assembles one legal instruction in LLVM's syntax. A comment may follow it.
    pub fn assemble(&'static self, line: &str, wave: WaveSize) -> Result<Instruction, SyntaxError> {
        let (template, legality) = self.parse(line, wave)?;
        let Some(hole) = template.holes.first() else {
            return legality.map(|()| template.instruction).map_err(|illegal| SyntaxError {
                span: line.len() - line.trim_start().len()..line.trim_end().len(),
                message: illegal.to_string(),
            });
        };
        let start = hole.text.as_ptr().addr() - line.as_ptr().addr();
        Err(SyntaxError {
            span: start - 1..start + hole.text.len(),
            message: "only a template can have variables".into(),
        })
    }

    /// Assembles an instruction in which `$name` or `${text}` may stand for an operand or for the
    /// value of a modifier. The first form in which it is legal is chosen, or else the first that
    /// it fits, so ask [`Template::check_legal`] before it runs.
    pub fn template<'t>(
        &'static self,
        line: &'t str,
        wave: WaveSize,
    ) -> Result<Template<'t>, SyntaxError> {
        self.parse(line, wave).map(|(template, _)| template)
    }

    fn parse<'t>(
        &'static self,
        line: &'t str,
        wave: WaveSize,
    ) -> Result<(Template<'t>, Result<(), Illegal>), SyntaxError> {
        let mut illegal = None;
        let mut cursor = Cursor { line, at: 0 };
        let mut attempt = Attempt::new(self, wave);
        let mut best: Option<(usize, Failure)> = None;
        let mut note = |progress: usize, failure: Failure| {
            if best.is_none_or(|(most, earlier)| (progress, failure.span) > (most, earlier.span)) {
                best = Some((progress, failure));
            }
        };
        let (firsts, span) =
            self.candidates(&mut cursor).map_err(|failure| explain(line, failure))?;
        note(0, Failure { span, reason: Reason::NoSuchForm });
        for first in firsts.filter(|&id| self.encoding(self.form(id)).role != Role::Second) {
            match attempt.run(first, cursor) {
                Ok(instruction) => {
                    let template =
                        Template { instruction, holes: std::mem::take(&mut attempt.holes) };
                    match template.check_legal() {
                        Ok(()) => return Ok((template, Ok(()))),
                        broken => _ = illegal.get_or_insert((template, broken)),
                    }
                }
                Err(failure) => note(attempt.progress.max(failure.span.0), failure),
            }
        }
        let failure = best.map_or(Failure { span, reason: Reason::NoSuchForm }, |best| best.1);
        illegal.ok_or_else(|| explain(line, failure))
    }

    /// Reads a mnemonic, and gives the forms that its suffix allows and its place in the line.
    fn candidates<'t>(
        &'static self,
        cursor: &mut Cursor<'t>,
    ) -> Result<(impl Iterator<Item = u16> + use<'t>, (usize, usize)), Failure> {
        cursor.skip_space();
        let start = cursor.at;
        let word = cursor.take(is_word);
        let (mut name, mut suffix) = (word, &word[..0]);
        let opcode = loop {
            if let Some(opcode) = self.find(name) {
                break &self.opcodes[usize::from(opcode)];
            }
            let cut = name.iter().rposition(|&byte| byte == b'_');
            (name, suffix) =
                word.split_at(cut.ok_or_else(|| cursor.since(start, Reason::UnknownMnemonic))?);
        };
        let is_suffix = move |known: &str| is_spelled(suffix, known);
        let allows =
            move |&id: &u16| suffix.is_empty() || is_suffix(self.encoding(self.form(id)).suffix);
        let forms =
            (opcode.first_form..opcode.first_form + u16::from(opcode.form_count)).filter(allows);
        if forms.clone().next().is_none()
            && !self.encodings.iter().any(|encoding| is_suffix(encoding.suffix))
        {
            return Err(cursor.since(start, Reason::UnknownMnemonic));
        }
        Ok((forms, (start, cursor.at)))
    }
}

/// The state of trying one form on a line.
struct Attempt<'t> {
    isa: &'static Isa,
    wave: WaveSize,
    tokens: [Token<'t>; MAX_OPERANDS],
    /// What each token stands for.
    specs: [Option<&'static OperandSpec>; MAX_OPERANDS],
    operands: u8,
    modifiers: u8,
    /// The bits that written modifiers cover, and their values.
    written: (Words, Words),
    /// The names that must agree with their context: the number of each, and its place.
    names: Vec<(&'static Modifier, u32, (usize, usize))>,
    holes: Vec<Hole<'t>>,
    /// How far the line was read. Of several forms that fail, the furthest is reported.
    progress: usize,
}

impl<'t> Attempt<'t> {
    fn new(isa: &'static Isa, wave: WaveSize) -> Self {
        let tokens = [Token::plain(Value::Off, (0, 0)); MAX_OPERANDS];
        Self {
            isa,
            wave,
            tokens,
            specs: [None; MAX_OPERANDS],
            operands: 0,
            modifiers: 0,
            written: Default::default(),
            names: Vec::new(),
            holes: Vec::new(),
            progress: 0,
        }
    }

    fn run(&mut self, first: u16, mut cursor: Cursor<'t>) -> Result<Instruction, Failure> {
        let isa = self.isa;
        (self.operands, self.modifiers, self.progress) = (0, 0, 0);
        self.written = Default::default();
        self.names.clear();
        self.holes.clear();
        let start = cursor.at;
        self.half(isa.form(first), &mut cursor)?;
        let mut second = NONE;
        if let Role::First { .. } = isa.encoding(isa.form(first)).role {
            if !cursor.eat_loosely("::") {
                return Err(cursor.here(Reason::Expected("`::` and a second operation")));
            }
            let (mut seconds, span) = isa.candidates(&mut cursor)?;
            let found = seconds.find(|id| isa.second_halves(isa.form(first)).contains(id));
            second = found.ok_or(Failure { span, reason: Reason::NoSuchForm })?;
            self.half(isa.form(second), &mut cursor)?;
        }
        if !cursor.at_end() {
            return Err(cursor.here(Reason::Expected("the end of the line")));
        }
        self.progress = cursor.at;
        let instruction = self.encode(isa.blank(first, second, self.wave))?;
        instruction.check_form().map_err(|error| cursor.since(start, error))?;
        for &(modifier, number, span) in &self.names {
            // A hole may stand for the context.
            if self.holes.is_empty() && isa.named_number(modifier, &instruction.words) != number {
                return Err(Failure { span, reason: Reason::Conflict });
            }
        }
        Ok(instruction)
    }

    fn half(&mut self, form: &Form, cursor: &mut Cursor<'t>) -> Result<(), Failure> {
        self.operands(form, cursor)?;
        let mut seen = 0u32;
        while !cursor.at_end() && cursor.peek() != b':' {
            if cursor.eat(b',') {
                cursor.skip_space();
            }
            seen |= 1 << self.modifier(form, seen, cursor)?;
        }
        for (modifier, index) in self.isa.modifiers_of(form).zip(0..32) {
            if modifier.presence == Presence::Required && seen >> index & 1 == 0 {
                return Err(Failure {
                    span: (0, cursor.at),
                    reason: Reason::Missing(modifier.name),
                });
            }
            self.modifiers += 1;
        }
        Ok(())
    }

    fn operands(&mut self, form: &Form, cursor: &mut Cursor<'t>) -> Result<(), Failure> {
        // Whether a list has begun, and whether its bracket is still open.
        let (mut in_list, mut is_open) = (false, false);
        for (position, spec) in self.isa.operands_of(form).enumerate() {
            let is_listed = spec.has(OperandSpec::LISTED);
            let token = if is_listed && in_list && !is_open {
                Token::plain(
                    Value::Off,
                    self.tokens[usize::from(self.operands - 1) % MAX_OPERANDS].span,
                )
            } else if let Some(default) = self.omitted(spec, cursor) {
                Token::plain(default, (cursor.at, cursor.at))
            } else {
                // As in LLVM, the commas are optional.
                let _ = position > 0 && cursor.eat(b',');
                if cursor.at_end() {
                    return Err(cursor.here(Reason::Expected("another operand")));
                }
                is_open |= is_listed && !in_list && cursor.eat(b'[');
                let token = self.isa.parse_operand(form, spec, cursor)?;
                is_open = is_open && !cursor.eat(b']');
                token
            };
            if is_open && !is_listed {
                return Err(Failure { span: token.span, reason: Reason::Expected("`]`") });
            }
            in_list = is_listed;
            if let Content::Hole(text) = token.content {
                self.holes.push(Hole { slot: Slot::Operand(self.operands), text });
            }
            self.tokens[usize::from(self.operands) % MAX_OPERANDS] = token;
            self.specs[usize::from(self.operands) % MAX_OPERANDS] = Some(spec);
            self.operands += 1;
        }
        if is_open { cursor.expect(b']', "`]`") } else { Ok(()) }
    }

    /// The default of an optional immediate, if the line ends before it.
    #[inline]
    fn omitted(&self, spec: &OperandSpec, cursor: &mut Cursor) -> Option<Value> {
        let Kind::Immediate(row) = spec.kind else { return None };
        let immediate = self.isa.modifier(row);
        (immediate.presence != Presence::Required && cursor.at_end())
            .then_some(Value::Immediate(immediate.default.into()))
    }

    /// Reads a modifier that is not yet `seen`, and gives its position among those of `form`.
    fn modifier(&mut self, form: &Form, seen: u32, cursor: &mut Cursor<'t>) -> Result<u8, Failure> {
        let start = *cursor;
        let name = { start }.take(is_word);
        let mut failure = start.here(Reason::Unrecognised);
        // Most modifiers are written under their own name, so those are tried first.
        for wants_name in [true, false] {
            for (modifier, index) in self.isa.modifiers_of(form).zip(0..32) {
                let is_named = is_spelled(name, modifier.name);
                if is_named != wants_name {
                    continue;
                }
                *cursor = start;
                match self.modifier_value(modifier, is_named, cursor) {
                    Ok(_) if seen >> index & 1 != 0 => {
                        return Err(cursor.since(start.at, Reason::Repeated));
                    }
                    Ok(Content::Hole(text)) => {
                        self.holes.push(Hole { slot: Slot::Modifier(self.modifiers + index), text })
                    }
                    Ok(Content::Value(value)) => self
                        .write(modifier, value)
                        .map_err(|reason| cursor.since(start.at, reason))?,
                    Err(other) => {
                        failure = failure.furthest(other);
                        continue;
                    }
                }
                return Ok(index);
            }
        }
        Err(failure)
    }

    fn modifier_value(
        &mut self,
        modifier: &'static Modifier,
        is_named: bool,
        cursor: &mut Cursor<'t>,
    ) -> Result<Content<'t>, Failure> {
        let start = *cursor;
        let raw = |raw: u32| Content::Value(Value::Immediate(raw.into()));
        let failure = match self.isa.parse_number(modifier, cursor) {
            Ok(value) if !is_word(cursor.peek()) && cursor.peek() != b':' => {
                if modifier.context.width != 0 {
                    self.names.push((modifier, value, (start.at, cursor.at)));
                }
                return Ok(raw(value & modifier.field.max()));
            }
            Ok(_) => start.here(Reason::Unrecognised),
            Err(failure) => failure,
        };
        *cursor = start;
        cursor.take(is_word);
        if !is_named || !cursor.eat_loosely(":") {
            return Err(failure);
        }
        match cursor.peek() {
            b'$' => cursor.hole().map(Content::Hole),
            _ => parse_plain(modifier, cursor).map(raw).map_err(|other| failure.furthest(other)),
        }
    }

    fn write(&mut self, modifier: &Modifier, value: Value) -> Result<(), Reason> {
        let (mask, words) = &mut self.written;
        let raw = value.integer().unwrap_or(0) as u32;
        if (modifier.field.get(words) ^ raw) & modifier.field.get(mask) != 0 {
            return Err(Reason::Conflict);
        }
        modifier.field.put(mask, u32::MAX);
        modifier.field.put(words, raw);
        Ok(())
    }

    fn encode(&self, mut instruction: Instruction) -> Result<Instruction, Failure> {
        let (mask, written) = self.written;
        instruction.words =
            std::array::from_fn(|index| instruction.words[index] & !mask[index] | written[index]);
        let check = if self.holes.is_empty() { Check::Exact } else { Check::Valid };
        // Sources must agree with a mandatory literal, and some widths depend on other operands.
        let stage = |spec: &OperandSpec| {
            if spec.is_mandatory_literal() { 0 } else { 1 + u8::from(spec.widths.is_some()) }
        };
        let specs = &self.specs[..usize::from(self.operands).min(MAX_OPERANDS)];
        let operands = || specs.iter().map_while(|&spec| spec).zip(&self.tokens);
        let stages = operands().fold(0u8, |stages, (spec, _)| stages | 1 << stage(spec));
        for now in (0..3).filter(|now| stages >> now & 1 != 0) {
            for (spec, token) in operands().filter(|(spec, _)| stage(spec) == now) {
                put(&mut instruction, spec, token, check)
                    .map_err(|error| Failure { span: token.span, reason: error.into() })?;
            }
        }
        // A list that selects any high half must select all of them.
        if instruction
            .words
            .iter()
            .zip(mask)
            .zip(written)
            .any(|((now, mask), was)| now & mask != was)
            && operands().any(|(spec, _)| spec.half.get(&written))
            && let Some((_, token)) = operands().find(|(spec, _)| {
                spec.half.get(&mask) && spec.half.get(&instruction.words) != spec.half.get(&written)
            })
        {
            return Err(Failure { span: token.span, reason: EncodeError::WrongHalf.into() });
        }
        // Operands that share bits must have asked for the same thing.
        for (spec, token) in operands().filter(|(spec, _)| {
            spec.is_mandatory_literal() || spec.accumulator.exists() || spec.switch.exists()
        }) {
            let Content::Value(wanted) = token.content else { continue };
            let agrees = match (wanted, instruction.value(spec)) {
                (Value::Register(wanted), Value::Register(held)) => {
                    (wanted.file, wanted.index) == (held.file, held.index)
                }
                (Value::Literal(_) | Value::Off | Value::Register(_), held) => wanted == held,
                _ => true,
            };
            if !agrees {
                let reason = if spec.is_mandatory_literal() {
                    EncodeError::SecondLiteral.into()
                } else {
                    Reason::Conflict
                };
                return Err(Failure { span: token.span, reason });
            }
        }
        Ok(instruction)
    }
}

#[inline]
fn put(
    instruction: &mut Instruction,
    spec: &OperandSpec,
    token: &Token,
    check: Check,
) -> Result<(), EncodeError> {
    match token.content {
        Content::Value(mut value) => {
            // A modifier may have chosen the high half already.
            if let Value::Register(register) = &mut value
                && register.file != File::Scalar
                && !spec.half_is_inside()
                && spec.half.get(&instruction.words)
                && register.half.replace(Half::High) == Some(Half::Low)
            {
                return Err(EncodeError::WrongHalf);
            }
            instruction.put(spec, value, check)?;
        }
        Content::Hole(_) if spec.kind == Kind::Vector => {
            spec.switch.put(&mut instruction.words, true)
        }
        Content::Hole(_) => {}
    }
    match token.modifiers == Default::default() {
        true => Ok(()),
        false => instruction.put_source_modifiers(spec, token.modifiers),
    }
}

#[cold]
fn explain(line: &str, failure: Failure) -> SyntaxError {
    let (start, end) = failure.span;
    let mut cursor = Cursor { line, at: start };
    cursor.skip_space();
    let start = cursor.at;
    if end <= start {
        cursor.take(|byte| !byte.is_ascii_whitespace() && !b",()".contains(&byte));
    }
    let span = start..end.max(cursor.at);
    let text = line.get(span.clone()).unwrap_or_default();
    let message = match failure.reason {
        Reason::Expected(what) if text.is_empty() => format!("expected {what}"),
        Reason::Expected(what) => format!("expected {what}, found `{text}`"),
        Reason::Missing(name) => format!("this form needs the modifier `{name}`"),
        Reason::Encode(error) => format!("`{text}`: {error}"),
        Reason::UnknownMnemonic if text.is_empty() => "expected an instruction".into(),
        Reason::UnknownMnemonic => format!("unknown instruction `{text}`"),
        Reason::NoSuchForm => format!("`{text}` has no form that can stand here"),
        Reason::Unrecognised if text.is_empty() => "the instruction is incomplete".into(),
        Reason::Unrecognised => format!("`{text}` is not valid here"),
        Reason::Repeated => format!("`{text}` is given twice"),
        Reason::Conflict => format!("`{text}` contradicts another part of the instruction"),
    };
    SyntaxError { span, message }
}
