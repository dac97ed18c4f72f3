//! Where the lines of a listing start, and which of them have labels.

use std::borrow::Cow;

use gfxpatch::assembly::is_plain_name;
use gfxpatch::isa::scan::{Flags, Walker, positions};
use gfxpatch::isa::{Flow, Isa, MAX_WORDS};
use gfxpatch::read::{Function, FunctionKind, Line, Object, Symbol};
use gfxpatch_cli::terminal::printable;

use super::digits;

/// What is known of a word. It is zero unless a line starts there.
#[derive(Clone, Copy, Default)]
pub struct Mark(u8);

impl Mark {
    /// These bits hold the length of an instruction that reads the same wherever it stands.
    const DWORDS: u8 = 7;
    const START: u8 = 8;
    const LABEL: u8 = 16;
    /// The label is a symbol's name.
    const NAME: u8 = 32;

    #[inline]
    pub fn dwords(self) -> usize {
        (self.0 & Self::DWORDS).into()
    }

    #[inline]
    pub fn has_label(self) -> bool {
        self.0 & Self::LABEL != 0
    }

    fn is_named(self) -> bool {
        self.0 & Self::NAME != 0
    }

    /// Adds `bits` if a line starts here, and tells whether one does.
    fn label(&mut self, bits: u8) -> bool {
        self.0 |= if self.0 == 0 { 0 } else { bits };
        self.0 != 0
    }
}

pub struct Outline<'a> {
    pub functions: Vec<Function<'a>>,
    /// Where the marks of each function start.
    firsts: Vec<usize>,
    marks: Vec<Mark>,
    /// In address order.
    names: Vec<(u64, Cow<'a, str>)>,
}

/// Where a branch goes, if a label can stand for its offset.
#[inline(always)]
pub fn labelled_target(line: &Line) -> Option<u64> {
    let flow = line.instruction.as_ref()?.flow();
    if matches!(flow, Flow::Branch | Flow::Jump | Flow::Call) { line.branch_target() } else { None }
}

pub fn zero_words(code: &[u8]) -> usize {
    code.as_chunks::<4>().0.iter().take_while(|&&word| word == [0; 4]).count()
}

fn word_count(function: &Function) -> usize {
    function.bytes().len().div_ceil(4)
}

impl<'a> Outline<'a> {
    pub fn new(object: &Object<'a>, functions: Vec<Function<'a>>, labels_targets: bool) -> Self {
        let mut marks = vec![Mark::default(); functions.iter().map(word_count).sum()];
        let (mut firsts, mut targets, mut end) = (Vec::new(), Vec::new(), 0);
        let (isa, mut walker) = (object.target().isa(), object.target().walker());
        for function in &functions {
            firsts.push(end);
            let own = &mut marks[end..][..word_count(function)];
            let visit = |target| targets.push((firsts.len() - 1, target));
            Survey { isa, function, marks: own, visit }.run(walker.as_mut());
            end += word_count(function);
        }
        let mut outline = Self { functions, firsts, marks, names: Vec::new() };
        for (near, target) in targets.into_iter().filter(|_| labels_targets) {
            outline.position(near, target).map(|at| outline.marks[at].label(Mark::LABEL));
        }
        outline.add_names(object.symbols());
        outline
    }

    fn add_names(&mut self, symbols: &[Symbol<'a>]) {
        let named = self.functions.iter().map(|function| (function.address, &function.name));
        for (address, name) in named.chain(symbols.iter().map(|it| (it.address, &it.name))) {
            if let Some(at) = self.position(0, address)
                && !self.marks[at].is_named()
                && self.marks[at].label(Mark::LABEL | Mark::NAME)
            {
                self.names.push((address, name.clone()));
            }
        }
        // Local symbols can repeat, and a label cannot. Lengths tell most long names apart.
        self.names.sort_unstable_by(|a, b| (a.1.len(), &a.1, a.0).cmp(&(b.1.len(), &b.1, b.0)));
        for alike in self.names.chunk_by_mut(|a, b| a.1 == b.1) {
            for (address, name) in &mut alike[1..] {
                *name = format!("{name}.{address:X}").into();
            }
        }
        self.names.sort_unstable_by_key(|name| name.0);
        for (_, name) in self.names.iter_mut().filter(|name| !is_plain_name(&name.1)) {
            *name = format!("\"{}\"", printable(&name).replace('"', "\\x22")).into();
        }
    }

    /// One for each word of a function.
    pub fn marks(&self, function: usize) -> &[Mark] {
        &self.marks[self.firsts[function]..][..word_count(&self.functions[function])]
    }

    /// Where the mark of an address is. It is likely to lie in the function `near`.
    #[inline]
    fn position(&self, near: usize, address: u64) -> Option<usize> {
        let inside = |index: usize| {
            let function = self.functions.get(index)?;
            let offset = usize::try_from(address.wrapping_sub(function.address)).ok()?;
            (offset < function.bytes().len() && offset.is_multiple_of(4))
                .then(|| self.firsts[index] + offset / 4)
        };
        let after = || self.functions.partition_point(|function| function.address <= address);
        inside(near).or_else(|| inside(after().checked_sub(1)?))
    }

    /// The mark of an address, if that has a label.
    #[inline]
    pub fn label_at(&self, near: usize, address: u64) -> Option<Mark> {
        Some(self.marks[self.position(near, address)?]).filter(|mark| mark.has_label())
    }

    /// A label without a symbol is named after its address.
    pub fn write_label(&self, mark: Mark, address: u64, out: &mut Vec<u8>) {
        if mark.is_named()
            && let Ok(index) = self.names.binary_search_by_key(&address, |name| name.0)
        {
            return out.extend_from_slice(self.names[index].1.as_bytes());
        }
        let count = (address | 1).ilog2() as usize / 4 + 1;
        let (leading, end) = (address << (64 - 4 * count), out.len() + 2 + count);
        out.extend_from_slice(b".L");
        out.extend_from_slice(&digits((leading >> 32) as u32));
        out.extend_from_slice(&digits(leading as u32));
        out.truncate(end);
    }
}

/// Marks where the lines of a function start, and visits the targets of its branches.
struct Survey<'s, V> {
    isa: &'static Isa,
    function: &'s Function<'s>,
    marks: &'s mut [Mark],
    visit: V,
}

impl<V: FnMut(u64)> Survey<'_, V> {
    fn run(mut self, walker: Option<&mut Walker>) {
        if self.function.kind == FunctionKind::Data {
            return self.marks.fill(Mark(Mark::START));
        }
        let code = self.function.bytes();
        let mut at = walker.map_or(0, |walker| self.scan(walker));
        while at < self.marks.len() {
            let mut step = self.decode(at);
            // In a run of zeros, the decoder sees the same at each word but the last few.
            if step == 1 && code[4 * at..].starts_with(&[0; 4 * (MAX_WORDS + 1)]) {
                step += zero_words(&code[4 * at..]) - MAX_WORDS;
                self.marks[at..at + step].fill(Mark(Mark::START));
            }
            at += step;
        }
    }

    /// Gives how far it has come. It leaves out the end, where an instruction may be cut short, and
    /// the zeros there, each of which it would decode.
    fn scan(&mut self, walker: &mut Walker) -> usize {
        let (isa, function, words) = (self.isa, self.function, self.function.bytes().as_chunks().0);
        let end = words.iter().rposition(|&word| word != [0; 4]).unwrap_or(0);
        let decode = |at: usize| isa.decode(&function.bytes()[4 * at..], function.wave);
        walker.walk(words, 0..end.saturating_sub(MAX_WORDS), &decode, &mut |found| {
            for position in positions(found.starts) {
                let (at, flags) = (found.first + position, found.flags(position));
                match flags.has(Flags::UNSURE | Flags::FLOW) || words[at] == [0; 4] {
                    true => _ = self.decode(at),
                    false => self.marks[at] = Mark(Mark::START | flags.dwords() as u8),
                }
            }
        })
    }

    /// Gives how many words the line at `at` takes.
    #[inline(never)]
    fn decode(&mut self, at: usize) -> usize {
        let Some(line) = line_at(self.function, at) else { return 1 };
        labelled_target(&line).map(&mut self.visit);
        let dwords = line.bytes.len().div_ceil(4);
        // Whether a word is unknown, and what stands for a zero, depends on the words after it.
        let is_alike = line.instruction.is_some() && !line.bytes.starts_with(&[0; 4]);
        self.marks[at] = Mark(Mark::START | if is_alike { dwords as u8 } else { 0 });
        dwords
    }
}

#[inline(always)]
pub fn line_at<'a>(function: &Function<'a>, word: usize) -> Option<Line<'a>> {
    let mut lines = function.instructions_and_padding();
    lines.skip_bytes(4 * word);
    lines.next()
}
