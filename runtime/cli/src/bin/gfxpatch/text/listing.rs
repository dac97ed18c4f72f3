//! The text of one code object, which `gfxpatch asm` turns back into its words.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::{self, Write};

use gfxpatch::Target;
use gfxpatch::assembly::is_plain_name;
use gfxpatch::isa::Flow;
use gfxpatch::read::{Function, FunctionKind, Line, Object};
use gfxpatch_cli::names::demangle;
use gfxpatch_cli::terminal::printable;

use super::{Sink, digits};

/// Where llvm-objdump starts its comments.
const COMMENT_COLUMN: usize = 60;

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

struct Label<'a> {
    address: u64,
    /// Without one, it is named after its address.
    symbol: Option<Cow<'a, str>>,
}

impl Label<'_> {
    fn write(&self, out: &mut Vec<u8>) {
        match &self.symbol {
            Some(name) => out.extend_from_slice(name.as_bytes()),
            None => {
                out.extend_from_slice(b".L");
                write_address(self.address, (self.address | 1).ilog2() as usize / 4 + 1, out);
            }
        }
    }
}

pub struct Listing<'a> {
    target: &'static Target,
    functions: Vec<Function<'a>>,
    /// In address order. Each lies at the start of a line that is printed.
    labels: Vec<Label<'a>>,
    style: &'a Style,
}

impl<'a> Listing<'a> {
    pub fn new(object: &Object<'a>, functions: Vec<Function<'a>>, style: &'a Style) -> Self {
        let mut listing = Self { target: object.target(), functions, labels: Vec::new(), style };
        let named = listing.functions.iter().map(|function| (function.address, &function.name));
        let named = named.chain(object.symbols().iter().map(|found| (found.address, &found.name)));
        let (starts, targets) = listing.survey();
        let mut labels: Vec<_> = named
            .filter(|(address, _)| starts.contains(&listing.functions, *address))
            .map(|(address, name)| Label { address, symbol: Some(name.clone()) })
            .collect();
        let targets = targets.into_iter().filter(|&at| starts.contains(&listing.functions, at));
        labels.extend(targets.map(|address| Label { address, symbol: None }));
        labels.sort_by_key(|label| label.address);
        labels.dedup_by_key(|label| label.address);

        // Local symbols can repeat, and a label cannot.
        let mut seen = HashSet::new();
        for Label { address, symbol } in &mut labels {
            let Some(name) = symbol else { continue };
            if !seen.insert(name.clone()) {
                *name = format!("{name}.{address:X}").into();
            }
            if !is_plain_name(name) {
                *name = format!("\"{}\"", printable(&name).replace('"', "\\x22")).into();
            }
        }
        listing.labels = labels;
        listing
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    /// Where lines start, and where branches go.
    fn survey(&self) -> (Starts, Vec<u64>) {
        let (mut starts, mut targets) = (Starts(Vec::new()), Vec::new());
        for function in &self.functions {
            let mut bits = vec![0; function.bytes().len() / 256 + 1];
            for line in function.instructions_and_padding() {
                let word = (line.address - function.address) as usize / 4;
                bits[word / 64] |= 1 << (word % 64);
                targets.extend(self.labelled_target(&line));
            }
            starts.0.push(bits);
        }
        (starts, targets)
    }

    #[inline]
    fn labelled_target(&self, line: &Line) -> Option<u64> {
        let flow = line.instruction.as_ref()?.flow();
        let takes_label = matches!(flow, Flow::Branch | Flow::Jump | Flow::Call);
        if takes_label && !self.style.no_labels { line.branch_target() } else { None }
    }

    pub fn write(&self, path: &str, sink: &mut Sink) -> io::Result<()> {
        if !self.is_empty() {
            sink.line(format_args!("// {path}: {:?}", self.target))?;
        }
        let mut labels = &self.labels[..];
        for function in &self.functions {
            sink.end_line()?;
            if let Some(name) = self.style.demangle.then(|| demangle(&function.name)).flatten() {
                sink.line(format_args!("// {name}"))?;
            }
            if function.wave != self.target.default_wave() && function.kind != FunctionKind::Data {
                sink.line(format_args!("// wave{}", function.wave.lanes()))?;
            }
            self.write_function(function, &mut labels, sink)?;
        }
        Ok(())
    }

    fn write_function(
        &self,
        function: &Function,
        labels: &mut &[Label],
        sink: &mut Sink,
    ) -> io::Result<()> {
        let mut lines = function.instructions_and_padding();
        while let Some(line) = lines.next() {
            if let Some(label) = labels.first().filter(|label| label.address == line.address) {
                label.write(&mut sink.text);
                sink.text.extend_from_slice(b":\n");
                *labels = &labels[1..];
            }
            let start = sink.text.len();
            sink.text.push(b'\t');
            let zeros = if line.bytes == [0; 4] { zero_words(function, &line, labels) } else { 0 };
            match (&line.instruction, line.bytes.first_chunk()) {
                _ if zeros > 1 => {
                    write!(sink.text, ".fill {zeros}, 4, 0")?;
                    lines.nth(zeros - 2);
                }
                (Some(instruction), _) => {
                    instruction.print(&mut sink.text);
                    if let Some(target) = self.labelled_target(&line) {
                        self.name_target(target, &mut sink.text);
                    }
                }
                (None, Some(&word)) => {
                    write!(sink.text, ".long {:#010x}", u32::from_le_bytes(word))?
                }
                (None, None) => {
                    let bytes: Vec<_> = line.bytes.iter().map(u8::to_string).collect();
                    write!(sink.text, ".byte {}", bytes.join(", "))?;
                }
            }
            if !self.style.no_words {
                write_comment(&line, start, &mut sink.text);
            }
            sink.end_line()?;
        }
        Ok(())
    }

    /// Puts a label in the place of the offset, which is a branch's last operand.
    fn name_target(&self, target: u64, out: &mut Vec<u8>) {
        let label = self.labels.binary_search_by_key(&target, |label| label.address);
        if let (Ok(index), Some(space)) = (label, out.iter().rposition(|&byte| byte == b' ')) {
            out.truncate(space + 1);
            self.labels[index].write(out);
        }
    }
}

/// For each function, a bit per word.
struct Starts(Vec<Vec<u64>>);

impl Starts {
    fn contains(&self, functions: &[Function], address: u64) -> bool {
        let index = functions.partition_point(|function| function.address <= address);
        index.checked_sub(1).is_some_and(|index| {
            let offset = address - functions[index].address;
            let bits = usize::try_from(offset / 256).ok().and_then(|at| self.0[index].get(at));
            offset.is_multiple_of(4) && bits.is_some_and(|bits| bits >> (offset / 4 % 64) & 1 == 1)
        })
    }
}

/// How many zero words lie from `line` to the next label.
fn zero_words(function: &Function, line: &Line, labels: &[Label]) -> usize {
    let rest = &function.bytes()[(line.address - function.address) as usize..];
    let room = labels.first().map_or(u64::MAX, |label| label.address - line.address) / 4;
    let words = rest.as_chunks::<4>().0.iter().take(room.try_into().unwrap_or(usize::MAX));
    words.take_while(|&&word| word == [0; 4]).count()
}

/// Appends the last `count` hexadecimal digits of `address`.
fn write_address(address: u64, count: usize, out: &mut Vec<u8>) {
    let all = [digits((address >> 32) as u32), digits(address as u32)];
    out.extend_from_slice(&all.as_flattened()[16 - count..]);
}

/// Appends ` // 000000001500: B9800641 00000001` to the line that begins at `start`.
#[inline]
fn write_comment(line: &Line, start: usize, out: &mut Vec<u8>) {
    let column = (out.len() + 1).max(start + COMMENT_COLUMN);
    out.extend_from_slice(&[b' '; 64]);
    out.truncate(column);
    let mut head = *b"// 000000000000:";
    head[3..7].copy_from_slice(&digits((line.address >> 32) as u32)[4..]);
    head[7..15].copy_from_slice(&digits(line.address as u32));
    out.extend_from_slice(&head);
    for &word in line.bytes.as_chunks().0 {
        out.extend_from_slice(&super::spaced(u32::from_le_bytes(word)));
    }
}
