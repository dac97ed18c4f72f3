//! Talks to `probe.cpp`, which exposes LLVM's disassembler, assembler and opcode descriptions.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use gfxpatch_isa::{WaveSize, Words};

use xtask_support::llvm::Llvm;

/// Requests are sent in batches that fit in a pipe, so that neither side can block the other.
const BATCH_BYTES: usize = 16 * 1024;

/// A running probe for one processor and wave size.
pub struct Probe {
    child: Child,
    answers: BufReader<ChildStdout>,
    assembled: HashMap<String, Assembled>,
    descriptions: HashMap<String, Description>,
}

/// The words of a line, or LLVM's complaint.
pub type Assembled = Result<Vec<u32>, String>;

/// What LLVM decodes.
#[derive(Debug, Clone)]
pub struct Decoded {
    pub dwords: usize,
    /// LLVM's internal name for the form.
    pub name: String,
    /// The text, less the second space that LLVM puts after some mnemonics.
    pub text: String,
    /// The internal operands: registers as `r` and a number, and other values as numbers.
    pub operands: Vec<String>,
}

/// What LLVM knows of a form.
#[derive(Debug, Clone)]
pub struct Description {
    /// How many of the internal operands are results. They come first.
    pub outputs: usize,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    /// For each internal operand, its type and the result that it is tied to.
    pub operands: Vec<(u8, Option<usize>)>,
}

impl Probe {
    pub fn start(llvm: &Llvm, processor: &str, wave: WaveSize, has_halves: bool) -> Result<Self> {
        let wave = match wave {
            WaveSize::Wave32 => "+wavefrontsize32,-wavefrontsize64",
            WaveSize::Wave64 => "-wavefrontsize32,+wavefrontsize64",
        };
        let features = format!("{wave}{}", if has_halves { ",+real-true16" } else { "" });
        let mut child = Command::new(llvm.build("xtask/src/probe/probe.cpp")?)
            .args([processor, &features])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let answers = BufReader::new(child.stdout.take().context("the probe has no output")?);
        let mut probe =
            Self { child, answers, assembled: HashMap::new(), descriptions: HashMap::new() };
        probe.answer().with_context(|| format!("this LLVM does not know {processor}"))?;
        Ok(probe)
    }

    pub fn decode_all(&mut self, instructions: &[Words]) -> Result<Vec<Option<Decoded>>> {
        let requests =
            instructions.iter().map(|[a, b, c, d, e]| format!("d {a:x} {b:x} {c:x} {d:x} {e:x}"));
        let decoded = |answer: &String| {
            let [dwords, name, text, operands] = columns(answer)?;
            let (name, text) = (name.to_owned(), text.replace("  ", " "));
            Some(Decoded { dwords: dwords.parse().ok()?, name, text, operands: items(operands) })
        };
        Ok(self.ask(requests)?.iter().map(decoded).collect())
    }

    pub fn decode(&mut self, words: Words) -> Result<Option<Decoded>> {
        Ok(self.decode_all(&[words])?.pop().flatten())
    }

    pub fn assemble_all<'a>(
        &mut self,
        lines: impl IntoIterator<Item = &'a str>,
    ) -> Result<Vec<Assembled>> {
        let assembled = |answer: &String| match answer.strip_prefix('!') {
            Some(message) => Err(message.to_owned()),
            None => Ok(answer
                .split_whitespace()
                .filter_map(|word| u32::from_str_radix(word, 16).ok())
                .collect()),
        };
        Ok(self
            .ask(lines.into_iter().map(|line| format!("a {line}")))?
            .iter()
            .map(assembled)
            .collect())
    }

    pub fn assemble(&mut self, line: &str) -> Result<Assembled> {
        if !self.assembled.contains_key(line) {
            let answer = self.assemble_all([line])?.remove(0);
            self.assembled.insert(line.to_owned(), answer);
        }
        Ok(self.assembled[line].clone())
    }

    pub fn describe(&mut self, name: &str) -> Result<Description> {
        if !self.descriptions.contains_key(name) {
            let answer = self.ask([format!("i {name}")])?.remove(0);
            let description = parse_description(&answer)
                .with_context(|| format!("odd answer from the probe: {answer}"))?;
            self.descriptions.insert(name.to_owned(), description);
        }
        Ok(self.descriptions[name].clone())
    }

    /// The internal names of the opcodes of all processors, such as `V_ADD_F32_e32_gfx11`.
    pub fn internal_names(&mut self) -> Result<Vec<String>> {
        Ok(items(&self.ask(["n ".to_owned()])?.remove(0)))
    }

    fn ask(&mut self, requests: impl IntoIterator<Item = String>) -> Result<Vec<String>> {
        let (mut requests, mut answers) = (requests.into_iter().peekable(), Vec::new());
        while requests.peek().is_some() {
            let (mut batch, mut count) = (String::new(), 0);
            while let Some(request) = requests.next_if(|_| batch.len() < BATCH_BYTES) {
                batch.extend([&request, "\n"]);
                count += 1;
            }
            self.child
                .stdin
                .as_mut()
                .context("the probe has no input")?
                .write_all(batch.as_bytes())?;
            for _ in 0..count {
                answers.push(self.answer()?);
            }
        }
        Ok(answers)
    }

    fn answer(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.answers.read_line(&mut line)? > 0, "the LLVM probe stopped");
        line.pop();
        Ok(line)
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        // Waiting closes the probe's input, which ends it.
        let _ = self.child.wait();
    }
}

/// Whether the assembler's `message` says that the processor lacks an opcode.
pub fn is_unsupported(message: &str) -> bool {
    message.contains("instruction not supported") || message.starts_with("invalid instruction")
}

fn columns<const N: usize>(answer: &str) -> Option<[&str; N]> {
    answer.split('\t').collect::<Vec<_>>().try_into().ok()
}

fn items(column: &str) -> Vec<String> {
    column.split_whitespace().map(str::to_owned).collect()
}

fn parse_description(answer: &str) -> Option<Description> {
    let [outputs, reads, writes, operands] = columns(answer)?;
    let operands = operands.split_whitespace().map(|operand| {
        let (ty, tied) = operand.split_once(',')?;
        Some((ty.parse().ok()?, tied.parse().ok()))
    });
    Some(Description {
        outputs: outputs.parse().ok()?,
        reads: items(reads),
        writes: items(writes),
        operands: operands.collect::<Option<_>>()?,
    })
}
