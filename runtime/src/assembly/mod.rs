//! Assembles many lines of LLVM's syntax, with labels, comments and data.
//!
//! ```
//! use gfxpatch::{Target, assembly::Assembly};
//!
//! let target = Target::named("gfx1250").unwrap();
//! let text = "again: s_nop 1 ; wait\n s_cbranch_scc1 again";
//! let words = Assembly::new(target, target.default_wave(), text).into_words()?;
//! assert_eq!(words, [0xbf800001, 0xbfa2fffe]);
//! # Ok::<(), gfxpatch::assembly::AssemblyError>(())
//! ```

mod directive;
pub(crate) mod source;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use gfxpatch_isa::{Flow, Instruction, Isa, MAX_WORDS, Slot, SyntaxError, Value, WaveSize, Words};
use gfxpatch_memo::Memo;

use self::source::Statement;
pub use self::source::{is_plain_name, lines};
use crate::Target;

/// Keeps the table of repeated instructions in the processor's cache.
const MOST_SEEN: usize = 1 << 15;

/// Why a line does not assemble.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {}: {message}", span.start + 1)]
#[non_exhaustive]
pub struct AssemblyError {
    /// Counted from 1, as [`lines`] divides the text.
    pub line: usize,
    /// The bytes of that line that are at fault.
    pub span: Range<usize>,
    /// What is wrong with them. It quotes the input, so escape it before it reaches a terminal.
    pub message: String,
}

/// The outcome for each line that holds an instruction or data, or is at fault.
#[derive(Debug, Default)]
pub struct Assembly {
    words: Vec<u32>,
    /// Where the words of each statement end.
    ends: Vec<u32>,
    /// By the position of their statements.
    faults: BTreeMap<usize, AssemblyError>,
}

impl Assembly {
    /// Assembles `text`. A bad line does not stop the others.
    pub fn new(target: &Target, wave: WaveSize, text: &str) -> Self {
        let (text, open_comment) = source::without_block_comments(text);
        let mut assembler = Assembler {
            isa: target.isa(),
            wave,
            out: Self::default(),
            labels: HashMap::new(),
            branches: Vec::new(),
            seen: Memo::new(MOST_SEEN),
        };
        for (number, line) in (1..).zip(lines(&text)) {
            if let Err(SyntaxError { span, message }) = assembler.line(number, line) {
                assembler.out.add_fault(AssemblyError { line: number, span, message });
            }
        }
        let mut assembly = assembler.finish();
        if let Some((line, at)) = open_comment {
            let message = source::UNCLOSED.into();
            assembly.add_fault(AssemblyError { line, span: at..at + 2, message });
        }
        assembly
    }

    fn end_statement(&mut self) {
        self.ends.push(self.words.len() as u32);
    }

    fn add_fault(&mut self, error: AssemblyError) {
        self.faults.insert(self.ends.len(), error);
        self.end_statement();
    }

    /// The words of each such line or its fault, in written order.
    pub fn statements(&self) -> impl Iterator<Item = Result<&[u32], &AssemblyError>> {
        let (mut faults, mut start) = (self.faults.iter().peekable(), 0);
        self.ends.iter().enumerate().map(move |(position, &end)| {
            let words = &self.words[std::mem::replace(&mut start, end as usize)..end as usize];
            faults.next_if(|fault| *fault.0 == position).map_or(Ok(words), |fault| Err(fault.1))
        })
    }

    /// All the words, or the first fault.
    pub fn into_words(self) -> Result<Vec<u32>, AssemblyError> {
        self.faults.into_values().next().map_or(Ok(self.words), Err)
    }
}

#[derive(Clone, Copy)]
struct Place {
    word: usize,
    /// How many bad lines, whose sizes are unknown, lie before it.
    gaps: usize,
}

/// A branch that waits for its label.
struct Branch<'t> {
    instruction: Instruction,
    slot: Slot,
    label: &'t str,
    end: Place,
    statement: usize,
    line: usize,
    span: Range<usize>,
}

struct Assembler<'t> {
    isa: &'static Isa,
    wave: WaveSize,
    out: Assembly,
    labels: HashMap<&'t str, Place>,
    branches: Vec<Branch<'t>>,
    /// Real code repeats most of its instructions. This has the words of some, and their count.
    seen: Memo<(Words, u8), &'t str>,
}

/// A fault in `part`, which is a slice of `line`.
fn fault(line: &str, part: &str, message: String) -> SyntaxError {
    SyntaxError { span: span_of(line, part), message }
}

fn span_of(line: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - line.as_ptr().addr();
    start..start + part.len()
}

/// Copying all the words and cutting back avoids a call.
#[inline]
fn append(out: &mut Vec<u32>, (words, count): &(Words, u8)) {
    out.extend_from_slice(words);
    out.truncate(out.len() - MAX_WORDS + usize::from(*count));
}

impl<'t> Assembler<'t> {
    fn here(&self) -> Place {
        Place { word: self.out.words.len(), gaps: self.out.faults.len() }
    }

    fn line(&mut self, number: usize, line: &'t str) -> Result<(), SyntaxError> {
        if let Some(known) = self.seen.find(source::without_comment(line.trim_start())) {
            append(&mut self.out.words, known);
            self.out.end_statement();
            return Ok(());
        }
        let (statement, start) = (Statement::of(line), self.here());
        for &label in &statement.labels {
            if self.labels.insert(label, start).is_some() {
                return Err(fault(line, label, format!("the label `{label}` is defined twice")));
            }
        }
        let code = statement.code;
        if code.starts_with('.') {
            self.out.words.extend(directive::words(line, code, start)?);
        } else if !code.is_empty()
            && let Err(SyntaxError { span, message }) = self.instruction(code)
        {
            let part = code.get(span).unwrap_or(code);
            self.branch(number, line, &statement).ok_or_else(|| fault(line, part, message))?;
        }
        if self.out.words.len() > start.word {
            self.out.end_statement();
        }
        Ok(())
    }

    fn instruction(&mut self, code: &'t str) -> Result<(), SyntaxError> {
        let instruction = self.isa.assemble(code, self.wave)?;
        let own = instruction.words();
        let known = (std::array::from_fn(|at| own.get(at).copied().unwrap_or(0)), own.len() as u8);
        append(&mut self.out.words, &known);
        self.seen.get(code, || Some(known));
        Ok(())
    }

    /// Takes `statement` if it is a branch whose last operand is a name.
    fn branch(&mut self, number: usize, line: &'t str, statement: &Statement<'t>) -> Option<()> {
        let (head, label) = source::split_last_name(statement)?;
        let marked = format!("{head}$label");
        let template = self.isa.template(&marked, self.wave).ok()?;
        let (instruction, [hole]) = (template.instruction, &template.holes[..]) else {
            return None;
        };
        matches!(instruction.flow(), Flow::Branch | Flow::Jump | Flow::Call).then(|| {
            self.out.words.extend(instruction.words());
            self.branches.push(Branch {
                instruction,
                slot: hole.slot,
                label,
                end: self.here(),
                statement: self.out.ends.len(),
                line: number,
                span: span_of(line, label),
            });
        })
    }

    fn finish(mut self) -> Assembly {
        for mut branch in self.branches {
            let label = branch.label;
            let message = match self.labels.get(label) {
                None => format!("no line defines the label `{label}`"),
                Some(target) if target.gaps != branch.end.gaps => {
                    format!("the distance to `{label}` is unknown, since a line between is bad")
                }
                Some(target) => {
                    let distance = target.word as i64 - branch.end.word as i64;
                    let (slot, value) = (branch.slot, Value::Immediate(distance));
                    // The field also takes large unsigned numbers, which would jump backwards.
                    let instruction = &mut branch.instruction;
                    if instruction.set(slot, value).is_ok() && instruction.get(slot) == value {
                        let words = instruction.words();
                        self.out.words[branch.end.word - words.len()..branch.end.word]
                            .copy_from_slice(words);
                        continue;
                    }
                    format!("`{label}` is out of reach: it is {distance} dwords away")
                }
            };
            let error = AssemblyError { line: branch.line, span: branch.span, message };
            self.out.faults.insert(branch.statement, error);
        }
        self.out
    }
}
