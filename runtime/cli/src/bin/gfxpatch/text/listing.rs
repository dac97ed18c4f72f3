//! The text of one code object, which `gfxpatch asm` turns back into its words.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io;

use gfxpatch::Target;
use gfxpatch::assembly::is_plain_name;
use gfxpatch::isa::{Flow, Instruction, MAX_WORDS};
use gfxpatch::read::{Function, FunctionKind, Line, Object};
use gfxpatch_cli::names::demangle;
use gfxpatch_cli::terminal::printable;

use super::recent::{Facts, Key, Recent};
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
    starts: Starts,
    style: &'a Style,
}

impl<'a> Listing<'a> {
    pub fn new(object: &Object<'a>, functions: Vec<Function<'a>>, style: &'a Style) -> Self {
        let (target, starts) = (object.target(), Starts(Vec::new()));
        let mut listing = Self { target, functions, labels: Vec::new(), starts, style };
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
        (listing.labels, listing.starts) = (labels, starts);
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

    #[inline(always)]
    fn labelled_target(&self, line: &Line) -> Option<u64> {
        let flow = line.instruction.as_ref()?.flow();
        let takes_label = matches!(flow, Flow::Branch | Flow::Jump | Flow::Call);
        if takes_label && !self.style.no_labels { line.branch_target() } else { None }
    }

    pub fn target(&self) -> &'static Target {
        self.target
    }

    pub fn code_bytes(&self) -> usize {
        self.functions.iter().map(|function| function.bytes().len()).sum()
    }

    pub fn write(&self, path: &str, recent: &mut Recent, sink: &mut Sink) -> io::Result<()> {
        if !self.is_empty() {
            sink.line(format_args!("// {path}: {:?}", self.target))?;
        }
        let mut labels = &self.labels[..];
        for (function, starts) in self.functions.iter().zip(&self.starts.0) {
            sink.end_line()?;
            if let Some(name) = self.style.demangle.then(|| demangle(&function.name)).flatten() {
                sink.line(format_args!("// {name}"))?;
            }
            if function.wave != self.target.default_wave() && function.kind != FunctionKind::Data {
                sink.line(format_args!("// wave{}", function.wave.lanes()))?;
            }
            self.write_function(function, starts, &mut labels, recent, sink)?;
        }
        Ok(())
    }

    fn write_function(
        &self,
        function: &Function,
        starts: &[u64],
        labels: &mut &[Label],
        recent: &mut Recent,
        sink: &mut Sink,
    ) -> io::Result<()> {
        let (code, is_code) = (function.bytes(), function.kind != FunctionKind::Data);
        let (mut offset, mut banks) = (0, 0);
        while offset < code.len() {
            let (address, rest) = (function.address + offset as u64, &code[offset..]);
            if let Some(label) = labels.first().filter(|label| label.address == address) {
                *labels = &labels[1..];
                label.write(&mut sink.text);
                sink.text.extend_from_slice(b":\n");
            }
            let (out, mut length) = (&mut sink.text, line_length(starts, offset).min(rest.len()));
            let (start, key) =
                (out.len(), Key::new(rest, length, function.wave, banks).filter(|_| is_code));
            let facts = key.and_then(|key| recent.recall(key, out)).unwrap_or_else(|| {
                let (facts, is_alike);
                (facts, length, is_alike) = self.write_line(function, offset, labels, banks, out);
                if let Some(key) = key.filter(|_| is_alike) {
                    recent.remember(key, &out[start..], facts);
                }
                facts
            });
            if facts.comment != 0 {
                fill_in_address(address, &mut out[start + usize::from(facts.comment)..]);
            }
            // A branch, where a selection would make each look-up wait for the last.
            if let Some(new) = facts.banks {
                banks = std::hint::black_box(new);
            }
            offset += length;
            sink.end_line()?;
        }
        Ok(())
    }

    /// Also gives how many bytes the line stands for, and whether they read the same anywhere.
    #[inline(never)]
    fn write_line(
        &self,
        function: &Function,
        offset: usize,
        labels: &[Label],
        banks: u8,
        out: &mut Vec<u8>,
    ) -> (Facts, usize, bool) {
        let mut lines = function.instructions_and_padding();
        lines.skip_bytes(offset);
        let (start, rest) = (out.len(), &function.bytes()[offset..]);
        let Some(line) = lines.next() else { return (Facts::default(), rest.len(), false) };
        let (zeros, target) = (zero_words(rest, line.address, labels), self.labelled_target(&line));
        out.push(b'\t');
        match (zeros, &line.instruction) {
            (2.., _) => out.extend(format!(".fill {zeros}, 4, 0").bytes()),
            (_, Some(instruction)) => instruction.print_with_banks(banks, out),
            (_, None) => out.extend(data(line.bytes).bytes()),
        }
        if let Some(target) = target {
            self.name_target(target, out);
        }
        let mut facts = Facts {
            comment: 0,
            banks: Some(self.banks_after(&line, banks)).filter(|&new| new != banks),
        };
        if !self.style.no_words {
            let comment = write_comment(line.bytes, start, out);
            fill_in_address(line.address, &mut out[comment..]);
            facts.comment = u8::try_from(comment - start).unwrap_or(0);
        }
        // Whether a word is unknown can depend on those after it.
        (
            facts,
            line.bytes.len().max(4 * zeros),
            zeros == 0 && target.is_none() && line.instruction.is_some(),
        )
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

/// The distance from the line at `offset` to the next. After the last line it is too long.
#[inline]
fn line_length(starts: &[u64], offset: usize) -> usize {
    let next = offset / 4 + 1;
    let chunk = |at: usize| u128::from(starts.get(next / 64 + at).copied().unwrap_or(0));
    4 + 4 * ((chunk(0) | chunk(1) << 64) >> (next % 64)).trailing_zeros() as usize
}

fn data(bytes: &[u8]) -> String {
    match bytes.first_chunk() {
        Some(&word) => format!(".long {:#010x}", u32::from_le_bytes(word)),
        None => format!(".byte {}", bytes.iter().map(u8::to_string).collect::<Vec<_>>().join(", ")),
    }
}

/// How many zero words start `rest`, which lies at `address`, before the next label.
fn zero_words(rest: &[u8], address: u64, labels: &[Label]) -> usize {
    let room = labels.first().map_or(u64::MAX, |label| label.address - address) / 4;
    let words = rest.as_chunks::<4>().0.iter().take(room.try_into().unwrap_or(usize::MAX));
    words.take_while(|&&word| word == [0; 4]).count()
}

/// Appends the last `count` hexadecimal digits of `address`.
fn write_address(address: u64, count: usize, out: &mut Vec<u8>) {
    let all = [digits((address >> 32) as u32), digits(address as u32)];
    out.extend_from_slice(&all.as_flattened()[16 - count..]);
}

/// Appends ` // 000000000000: B9800641 00000001` to the line that begins at `start`, and gives the
/// place of the slashes.
fn write_comment(bytes: &[u8], start: usize, out: &mut Vec<u8>) -> usize {
    let (column, words) = ((out.len() + 1).max(start + COMMENT_COLUMN), bytes.as_chunks().0);
    // Writing into spaces, and cutting the rest off, needs no copy of a varying length.
    out.extend_from_slice(&[b' '; COMMENT_COLUMN + 16 + 9 * MAX_WORDS]);
    out.truncate(column + 16 + 9 * words.len());
    let (head, tail) = out[column..].split_at_mut(16);
    head.copy_from_slice(b"// 000000000000:");
    for (place, &word) in tail.as_chunks_mut::<9>().0.iter_mut().zip(words) {
        place[1..].copy_from_slice(&digits(u32::from_le_bytes(word)));
    }
    column
}

#[inline]
fn fill_in_address(address: u64, comment: &mut [u8]) {
    let high = if address >> 32 == 0 { [b'0'; 8] } else { digits((address >> 32) as u32) };
    comment[3..7].copy_from_slice(&high[4..]);
    comment[7..15].copy_from_slice(&digits(address as u32));
}
