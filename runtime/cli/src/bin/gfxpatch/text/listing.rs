//! The text of one code object, which `gfxpatch asm` turns back into its words.

use std::io;

use gfxpatch::Target;
use gfxpatch::isa::{Flow, Instruction};
use gfxpatch::read::{Function, FunctionKind, Line, Object};
use gfxpatch_cli::names::demangle;

use super::Sink;
use super::outline::{Mark, Outline, labelled_target, line_at, zero_words};
use super::recent::{Recent, Shape, Texts};

#[derive(clap::Args)]
pub struct Style {
    /// Give branches their offsets, as llvm-objdump does
    #[arg(long)]
    no_labels: bool,
    /// Leave out the comments with addresses and words
    #[arg(long)]
    no_words: bool,
    /// Add each function's C++ name as a comment
    #[arg(long, short = 'C')]
    demangle: bool,
}

pub struct Listing<'a> {
    target: &'static Target,
    outline: Outline<'a>,
    style: &'a Style,
}

/// How far a listing has come.
#[derive(Clone, Copy)]
struct Place {
    function: usize,
    word: usize,
    banks: u8,
}

impl<'a> Listing<'a> {
    pub fn new(object: &Object<'a>, functions: Vec<Function<'a>>, style: &'a Style) -> Self {
        let outline = Outline::new(object, functions, !style.no_labels);
        Self { target: object.target(), outline, style }
    }

    pub fn is_empty(&self) -> bool {
        self.outline.functions.is_empty()
    }

    pub fn target(&self) -> &'static Target {
        self.target
    }

    pub fn write(&self, path: &str, recent: &mut Recent, sink: &mut Sink) -> io::Result<()> {
        if !self.is_empty() {
            sink.line(format_args!("// {path}: {:?}", self.target))?;
        }
        for (index, function) in self.outline.functions.iter().enumerate() {
            sink.end_line()?;
            if let Some(name) = self.style.demangle.then(|| demangle(&function.name)).flatten() {
                sink.line(format_args!("// {name}"))?;
            }
            if function.wave != self.target.default_wave() && function.kind != FunctionKind::Data {
                sink.line(format_args!("// wave{}", function.wave.lanes()))?;
            }
            self.write_function(index, recent, sink)?;
        }
        Ok(())
    }

    fn write_function(&self, index: usize, recent: &mut Recent, sink: &mut Sink) -> io::Result<()> {
        let (function, marks) = (&self.outline.functions[index], self.outline.marks(index));
        let mut place = Place { function: index, word: 0, banks: 0 };
        while let Some(&mark) = marks.get(place.word) {
            let code = &function.bytes()[4 * place.word..];
            let key = Recent::key(code, mark.dwords(), function.wave, place.banks);
            (place.word, place.banks) = match key.and_then(|key| recent.find(key)) {
                Some(shape) if shape.is_plain() && !mark.has_label() => {
                    recent.texts.write(
                        &shape,
                        function.address + 4 * place.word as u64,
                        &mut sink.text,
                    );
                    (place.word + mark.dwords(), shape.banks)
                }
                found => self.write_line(function, marks, place, found, recent, &mut sink.text),
            };
            sink.flush_if_full()?;
        }
        Ok(())
    }

    /// Writes any line with its label, and gives the word and the banks after it.
    #[inline(never)]
    fn write_line(
        &self,
        function: &Function,
        marks: &[Mark],
        Place { function: index, word: at, banks }: Place,
        found: Option<Shape>,
        recent: &mut Recent,
        out: &mut Vec<u8>,
    ) -> (usize, u8) {
        let (mark, address) = (marks[at], function.address + 4 * at as u64);
        if mark.has_label() {
            self.outline.write_label(mark, address, out);
            out.extend_from_slice(b":\n");
        }
        let add = |texts: &mut Texts| self.add_line(function, marks, at, banks, texts);
        let key = || Recent::key(&function.bytes()[4 * at..], mark.dwords(), function.wave, banks);
        let known = found.or_else(|| recent.get(key()?, |texts| add(texts).0));
        let (shape, dwords) = match known {
            Some(shape) => (shape, mark.dwords()),
            None => add(&mut recent.texts),
        };
        if shape.is_plain() {
            recent.texts.write(&shape, address, out);
        } else {
            let name = |target, out: &mut Vec<u8>| self.name_target(index, target, out);
            recent.texts.write_branch(&shape, address, out, name);
        }
        if known.is_none() {
            recent.texts.forget_from(&shape);
        }
        (at + dwords, shape.banks)
    }

    /// The line at the word `at`, and how many words it stands for.
    #[inline(never)]
    fn add_line(
        &self,
        function: &Function,
        marks: &[Mark],
        at: usize,
        banks: u8,
        texts: &mut Texts,
    ) -> (Shape, usize) {
        let Some(line) = line_at(function, at) else { return (texts.add(None, None, |_| ()), 1) };
        let zeros = zeros_before_label(&function.bytes()[4 * at..], &marks[at..]);
        let has_text = line.instruction.is_some_and(|it| it.assembles_back());
        let target = labelled_target(&line).filter(|_| has_text && !self.style.no_labels);
        let distance = target.and_then(|it| (it.wrapping_sub(line.address) as i64).try_into().ok());
        let bytes = (!self.style.no_words).then_some(line.bytes);
        let mut shape = texts.add(bytes, distance, |out| match (zeros, &line.instruction) {
            (2.., _) => out.extend(format!(".fill {zeros}, 4, 0").bytes()),
            (_, Some(instruction)) if has_text => instruction.print_with_banks(banks, out),
            (_, Some(instruction)) => print_as_data(instruction, out),
            (_, None) => out.extend(data(line.bytes).bytes()),
        });
        shape.banks = self.banks_after(&line, banks);
        (shape, line.bytes.len().div_ceil(4).max(zeros))
    }

    /// Like llvm-objdump, this follows the text, and forgets the banks where a block ends.
    fn banks_after(&self, line: &Line, banks: u8) -> u8 {
        let goes_on = |it: &&Instruction| {
            matches!(it.flow(), Flow::Next | Flow::Call | Flow::IndirectCall | Flow::Trap)
        };
        let instruction = line.instruction.as_ref().filter(goes_on);
        instruction.map_or(0, |instruction| self.target.banks_set_by(instruction).unwrap_or(banks))
    }

    /// Puts a label in the place of the offset, which is a branch's last operand.
    #[inline]
    fn name_target(&self, function: usize, target: u64, out: &mut Vec<u8>) {
        if let Some(mark) = self.outline.label_at(function, target)
            && let Some(space) = out.iter().rposition(|&byte| byte == b' ')
        {
            out.truncate(space + 1);
            self.outline.write_label(mark, target, out);
        }
    }
}

/// For an instruction whose text the assembler would reject, or encode in another way.
#[cold]
pub fn print_as_data(instruction: &Instruction, out: &mut Vec<u8>) {
    let words = Vec::from_iter(instruction.words().iter().map(|word| format!("{word:#010x}")));
    out.extend(format!(".long {} /* {instruction} */", words.join(", ")).bytes());
}

fn data(bytes: &[u8]) -> String {
    match bytes.first_chunk() {
        Some(&word) => format!(".long {:#010x}", u32::from_le_bytes(word)),
        None => format!(".byte {}", bytes.iter().map(u8::to_string).collect::<Vec<_>>().join(", ")),
    }
}

/// How many zero words start `code` before the next label.
fn zeros_before_label(code: &[u8], marks: &[Mark]) -> usize {
    let room = marks.iter().skip(1).zip(code.as_chunks::<4>().0);
    let after = room.take_while(|&(mark, &word)| word == [0; 4] && !mark.has_label()).count();
    after + zero_words(&code[4 * after..code.len().min(4 * after + 4)])
}
