//! A position in a line of assembly, and the lexical pieces that can be read there.

use crate::EncodeError;

/// Why a line does not fit a form. Most forms that are tried fail, so this holds no heap text.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Failure {
    /// The byte range at fault. An empty one stands for the word that starts there.
    pub span: (usize, usize),
    pub reason: Reason,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Expected(&'static str),
    Missing(&'static str),
    Encode(EncodeError),
    UnknownMnemonic,
    NoSuchForm,
    Unrecognised,
    Repeated,
    Conflict,
}

impl From<EncodeError> for Reason {
    fn from(error: EncodeError) -> Self {
        Self::Encode(error)
    }
}

impl Failure {
    /// The failure that got further into the line, which is the more useful one to report.
    #[inline]
    pub fn furthest(self, other: Self) -> Self {
        if other.span > self.span { other } else { self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Numeric {
    Integer(i64),
    Float(f64),
}

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'t> {
    pub line: &'t str,
    pub at: usize,
}

#[inline]
pub(crate) fn is_word(byte: u8) -> bool {
    const IS_WORD: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0u8);
        while byte.is_ascii() {
            table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_';
            byte += 1;
        }
        table
    };
    IS_WORD[usize::from(byte)]
}

/// Whether two words are the same in either letter case. Most differ in length, and none is long.
#[inline(always)]
pub(crate) fn is_spelled(word: &[u8], name: &str) -> bool {
    word.len() == name.len() && word.iter().zip(name.bytes()).all(|(a, b)| a | 0x20 == b | 0x20)
}

impl<'t> Cursor<'t> {
    #[inline]
    pub fn rest(&self) -> &'t [u8] {
        self.line.as_bytes().get(self.at..).unwrap_or_default()
    }

    /// The next byte, or 0 at the end.
    #[inline]
    pub fn peek(&self) -> u8 {
        self.line.as_bytes().get(self.at).copied().unwrap_or(0)
    }

    /// Skips white space and block comments.
    #[inline(always)]
    pub fn skip_space(&mut self) {
        self.at += usize::from(self.peek() == b' ');
        if matches!(self.peek(), 1..=b' ' | b'/') {
            self.skip_more_space();
        }
    }

    #[inline(never)]
    fn skip_more_space(&mut self) {
        loop {
            match self.peek() {
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                b'/' if self.skip_comment() => {}
                _ => return,
            }
        }
    }

    fn skip_comment(&mut self) -> bool {
        let body = self.rest().strip_prefix(b"/*");
        let length = body.and_then(|body| body.windows(2).position(|pair| pair == b"*/"));
        self.at += length.map_or(0, |length| length + 4);
        length.is_some()
    }

    /// Whether nothing but a comment is left.
    #[inline]
    pub fn at_end(&mut self) -> bool {
        self.skip_space();
        matches!(self.rest(), [] | [b';', ..] | [b'/', b'/', ..])
    }

    /// Takes `byte` if it comes next after any space.
    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let start = self.at;
        self.skip_space();
        let found = self.peek() == byte;
        self.at = if found { self.at + 1 } else { start };
        found
    }

    #[inline]
    pub fn expect(&mut self, byte: u8, what: &'static str) -> Result<(), Failure> {
        if self.eat(byte) { Ok(()) } else { Err(self.here(Reason::Expected(what))) }
    }

    /// Takes `text` in either letter case, with any space around its punctuation. On a mismatch
    /// the cursor is left at the start of the word that differs.
    #[inline]
    pub fn eat_loosely(&mut self, text: &str) -> bool {
        let mut word = self.at;
        for byte in text.bytes() {
            if is_word(byte) {
                if !self.peek().eq_ignore_ascii_case(&byte) {
                    self.at = word;
                    return false;
                }
                self.at += 1;
            } else if byte == b' ' || self.eat(byte) {
                if !matches!(byte, b')' | b']') {
                    self.skip_space();
                }
                word = self.at;
            } else {
                self.at = word;
                return false;
            }
        }
        true
    }

    /// Takes the bytes for which `wanted` holds.
    #[inline]
    pub fn take(&mut self, wanted: impl Fn(u8) -> bool) -> &'t [u8] {
        let rest = self.rest();
        let (taken, _) =
            rest.split_at(rest.iter().position(|&byte| !wanted(byte)).unwrap_or(rest.len()));
        self.at += taken.len();
        taken
    }

    /// Takes `name(`, if that comes next.
    #[inline]
    pub fn eat_call(&mut self, name: &str) -> bool {
        let mut ahead = *self;
        let found = self.peek() | 0x20 == name.as_bytes()[0]
            && is_spelled(ahead.take(is_word), name)
            && ahead.eat(b'(');
        if found {
            *self = ahead;
            self.skip_space();
        }
        found
    }

    /// Takes `$name` or `${text}` and gives the name or the text.
    pub fn hole(&mut self) -> Result<&'t str, Failure> {
        let start = self.at;
        self.at += 1;
        let braced = self.peek() == b'{';
        self.at += usize::from(braced);
        let first = self.at;
        self.take(|byte| if braced { byte != b'}' } else { is_word(byte) });
        let text = self.line.get(first..self.at).filter(|text| !text.is_empty());
        match text {
            Some(text) if !braced || self.eat(b'}') => Ok(text),
            _ => Err(self.since(start, Reason::Expected("`$name` or `${...}`"))),
        }
    }

    /// Takes a decimal, hexadecimal, binary or octal integer, or a decimal fraction. Integers may
    /// use all 64 bits.
    #[inline]
    pub fn number(&mut self) -> Result<Numeric, Failure> {
        let start = self.at;
        let negative = self.peek() == b'-';
        self.at += usize::from(negative || self.peek() == b'+');
        let (radix, prefix) = match self.rest() {
            [b'0', b'x' | b'X', ..] => (16, 2),
            [b'0', b'b' | b'B', ..] => (2, 2),
            [b'0', b'0'..=b'9', ..] => (8, 1),
            _ => (10, 0),
        };
        self.at += prefix;
        let digits = self.take(|byte| char::from(byte).is_digit(radix));
        if digits.is_empty() {
            self.at = start;
            return Err(self.here(Reason::Expected("a number")));
        }
        if radix == 10 && is_fraction(self.rest()) {
            return self.fraction(start);
        }
        let magnitude = digits.iter().try_fold(0u64, |sum, &byte| {
            sum.checked_mul(radix.into())?.checked_add(char::from(byte).to_digit(radix)?.into())
        });
        let number = magnitude.and_then(|magnitude| {
            if negative { 0i64.checked_sub_unsigned(magnitude) } else { Some(magnitude as i64) }
        });
        number.map(Numeric::Integer).ok_or_else(|| self.since(start, EncodeError::OutOfRange))
    }

    fn fraction(&mut self, start: usize) -> Result<Numeric, Failure> {
        self.take(|byte| byte == b'.' || byte.is_ascii_digit());
        if self.peek() | 0x20 == b'e' {
            self.at += 1;
            self.take(|byte| matches!(byte, b'+' | b'-' | b'0'..=b'9'));
        }
        let value = self.line.get(start..self.at).and_then(|text| text.parse().ok());
        let finite = value.filter(|value: &f64| value.is_finite());
        finite.map(Numeric::Float).ok_or_else(|| self.since(start, Reason::Expected("a number")))
    }

    /// A failure at whatever comes next.
    pub fn here(&self, reason: Reason) -> Failure {
        let mut ahead = *self;
        ahead.skip_space();
        Failure { span: (ahead.at, ahead.at), reason }
    }

    /// A failure of the text from `start` to here.
    pub fn since(&self, start: usize, reason: impl Into<Reason>) -> Failure {
        Failure { span: (start, self.at), reason: reason.into() }
    }
}

/// Whether the text after some digits makes them a fraction. A point before a letter does not.
#[inline]
fn is_fraction(rest: &[u8]) -> bool {
    match rest {
        [b'.', next, ..] => !next.is_ascii_alphabetic(),
        [b'.'] | [b'e' | b'E', b'0'..=b'9' | b'+' | b'-', ..] => true,
        _ => false,
    }
}
