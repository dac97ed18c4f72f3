//! Writes and reads immediates and modifiers in the syntaxes that the spec gives them.

use crate::bits::lone;
use crate::cursor::{Cursor, Failure, Numeric, Reason};
use crate::print::{decimal, hexadecimal};
use crate::table::{Case, Isa, Modifier, Numeral, Piece};
use crate::{EncodeError, Field, Words};

impl Isa {
    /// Appends the text for what `modifier` holds in `words`, unless its syntax has none.
    pub fn print_number(&self, modifier: &Modifier, words: &Words, out: &mut Vec<u8>) -> bool {
        let value = modifier.field.get(words);
        let context = modifier.context.get(words).wrapping_shl(modifier.field.width().into());
        (context != 0 && self.print_syntax(modifier.syntax, value | context, out))
            || self.print_syntax(modifier.syntax, value, out)
    }

    /// The number whose name [`Self::print_number`] gives: with its context, if a case has that.
    pub(crate) fn named_number(&self, modifier: &Modifier, words: &Words) -> u32 {
        let value = modifier.field.get(words);
        let context = modifier.context.get(words).wrapping_shl(modifier.field.width().into());
        if self.has_case(modifier.syntax, value | context) { value | context } else { value }
    }

    #[inline]
    fn pieces_of(&self, case: &Case) -> &'static [Piece] {
        &self.pieces[case.pieces.range()]
    }

    fn has_case(&self, syntax: u16, value: u32) -> bool {
        self.syntaxes[usize::from(syntax)].iter().any(|case| {
            value & case.mask == case.value
                && self.pieces_of(case).iter().all(|piece| match piece {
                    Piece::Nested(field, inner) => self.has_case(*inner, field.get(&lone(value))),
                    _ => true,
                })
        })
    }

    /// The part called `name` of a syntax, or of one that it hands the whole number to.
    pub(crate) fn part(&self, syntax: u16, name: &str) -> Option<&'static Modifier> {
        self.syntaxes[usize::from(syntax)].iter().find_map(|case| match self.pieces_of(case) {
            [Piece::Parts(_, rows)] => {
                rows.iter().map(|&row| self.modifier(row)).find(|part| part.name == name)
            }
            [Piece::Nested(field, inner)] if field.0[0].shift == 0 => self.part(*inner, name),
            _ => None,
        })
    }

    fn print_syntax(&self, syntax: u16, value: u32, out: &mut Vec<u8>) -> bool {
        let start = out.len();
        let cases = self.syntaxes[usize::from(syntax)].iter();
        cases.filter(|case| value & case.mask == case.value).any(|case| {
            let printed =
                self.pieces_of(case).iter().all(|piece| self.print_piece(piece, &lone(value), out));
            if !printed {
                out.truncate(start);
            }
            printed
        })
    }

    fn print_piece(&self, piece: &Piece, value: &Words, out: &mut Vec<u8>) -> bool {
        match piece {
            Piece::Text(text) => out.extend_from_slice(&self.texts.as_bytes()[text.range()]),
            Piece::Nested(field, syntax) => {
                return self.print_syntax(*syntax, field.get(value), out);
            }
            Piece::Numeral(field, numeral) => {
                let raw = field.get(value);
                let number = field.extend(raw, numeral.signed) + i64::from(numeral.bias);
                out.extend((number < 0).then_some(b'-'));
                match number.unsigned_abs() {
                    magnitude if magnitude >= numeral.hex_from.into() => {
                        hexadecimal(magnitude, out)
                    }
                    magnitude => decimal(magnitude as u32, out),
                }
                return raw >= numeral.minimum.into();
            }
            Piece::Parts(separator, rows) => {
                let is_default = |part: &Modifier| part.field.get(value) == part.default;
                let parts = rows.iter().map(|&row| self.modifier(row));
                let show_all = parts.clone().all(is_default);
                let mut before = "";
                return parts.filter(|part| show_all || !is_default(part)).all(|part| {
                    out.extend_from_slice(std::mem::replace(&mut before, separator).as_bytes());
                    self.print_number(part, value, out)
                });
            }
        }
        true
    }

    /// Reads the raw value of `modifier` by the case of its syntax that takes the most text.
    /// Any context that the case stands for lies above it.
    pub(crate) fn parse_number(
        &self,
        modifier: &Modifier,
        cursor: &mut Cursor,
    ) -> Result<u32, Failure> {
        let mut ahead = *cursor;
        let number = self.parse_syntax(modifier.syntax, &mut ahead)?;
        if number.unbounded_shr((modifier.field.width() + modifier.context.width).into()) != 0 {
            return Err(ahead.since(cursor.at, EncodeError::OutOfRange));
        }
        *cursor = ahead;
        Ok(number)
    }

    fn parse_syntax(&self, syntax: u16, cursor: &mut Cursor) -> Result<u32, Failure> {
        let start = *cursor;
        let mut best = None;
        let mut failure = Failure { span: (start.at, start.at), reason: Reason::Unrecognised };
        for case in self.syntaxes[usize::from(syntax)] {
            let mut attempt = start;
            match self.parse_case(case, &mut attempt) {
                Ok(value) if best.is_none() || attempt.at > cursor.at => {
                    (best, *cursor) = (Some(value), attempt)
                }
                Ok(_) => {}
                Err(other) => failure = failure.furthest(other),
            }
        }
        best.ok_or(failure)
    }

    #[inline]
    fn parse_case(&self, case: &Case, cursor: &mut Cursor) -> Result<u32, Failure> {
        let mut value = lone(case.value);
        for piece in self.pieces_of(case) {
            match piece {
                Piece::Text(text) if cursor.eat_loosely(&self.texts[text.range()]) => {}
                Piece::Text(_) => {
                    return Err(Failure {
                        span: (cursor.at, cursor.at),
                        reason: Reason::Unrecognised,
                    });
                }
                Piece::Nested(field, syntax) => {
                    let start = cursor.at;
                    let nested = self.parse_syntax(*syntax, cursor)?;
                    if nested > field.max() {
                        return Err(cursor.since(start, EncodeError::OutOfRange));
                    }
                    field.put(&mut value, nested);
                }
                Piece::Numeral(field, numeral) => {
                    field.put(&mut value, parse_numeral(field, numeral, cursor)?)
                }
                Piece::Parts(_, rows) => self.parse_parts(rows, &mut value, cursor)?,
            }
        }
        Ok(value[0])
    }

    fn parse_parts(
        &self,
        rows: &[u16],
        value: &mut Words,
        cursor: &mut Cursor,
    ) -> Result<(), Failure> {
        let parts = rows.iter().map(|&row| self.modifier(row));
        parts.clone().for_each(|part| part.field.put(value, part.default));
        let mut seen = 0u32;
        let mut ahead = *cursor;
        loop {
            let start = ahead.at;
            let mut failure = Failure { span: (start, start), reason: Reason::Unrecognised };
            let found = parts.clone().zip(0..32).find_map(|(part, index)| {
                let parsed = self.parse_number(part, &mut ahead);
                Some((part, index, parsed.map_err(|other| failure = failure.furthest(other)).ok()?))
            });
            match found {
                Some((_, index, _)) if seen >> index & 1 != 0 => {
                    return Err(ahead.since(start, Reason::Repeated));
                }
                Some((part, index, raw)) => {
                    part.field.put(value, raw);
                    seen |= 1 << index;
                }
                None if seen == 0 || failure.span.0 > start => return Err(failure),
                None => return Ok(()),
            }
            *cursor = ahead;
            let _ = ahead.eat(b'|') || ahead.eat(b'&') || ahead.eat(b',');
            ahead.skip_space();
        }
    }
}

/// Reads a plain number for the whole of `modifier`, which is allowed whatever its syntax.
pub(crate) fn parse_plain(modifier: &Modifier, cursor: &mut Cursor) -> Result<u32, Failure> {
    let numeral =
        Numeral { hex_from: 0, signed: modifier.signed, wraps: false, bias: 0, minimum: 0 };
    parse_numeral(&modifier.field, &numeral, cursor)
}

fn parse_numeral(field: &Field, numeral: &Numeral, cursor: &mut Cursor) -> Result<u32, Failure> {
    let start = cursor.at;
    let Numeric::Integer(number) = cursor.number()? else {
        return Err(cursor.since(start, Reason::Expected("an integer")));
    };
    let number = number.wrapping_sub(numeral.bias.into());
    let other_reading = || field.narrow(number, !numeral.signed).filter(|_| numeral.wraps);
    let raw = field.narrow(number, numeral.signed).or_else(other_reading);
    raw.filter(|&raw| raw >= numeral.minimum.into())
        .ok_or_else(|| cursor.since(start, EncodeError::OutOfRange))
}
