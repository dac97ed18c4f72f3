//! Reads a whole assembly file in LLVM's syntax, so that one file serves clang and the tests.

use std::collections::HashMap;

use crate::builder::{Datum, Word};
use crate::expression::{self, is_name_part};
use crate::{Builder, Function, Object, function, kernel};

impl Builder {
    /// The object that clang and lld make of an assembly file, apart from the addresses of its
    /// sections. The crate's documentation lists the directives.
    pub fn from_source(target: &str, source: &str) -> Self {
        let mut reader = Reader::default();
        source.lines().for_each(|line| reader.read(line));
        reader.finish(Self::named(target).end_padding(None))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Default)]
enum Section {
    #[default]
    Text,
    Constants,
    Variables,
    Metadata,
}

/// A function, or the words between two.
#[derive(Default)]
struct Chunk<'a> {
    name: String,
    alignment: u64,
    lines: Vec<Statement<'a>>,
}

enum Statement<'a> {
    Instruction(&'a str),
    /// A line in the syntax of [`Builder::function`].
    Plain(String),
}

#[derive(Default)]
struct Reader<'a> {
    section: Section,
    chunks: Vec<Chunk<'a>>,
    is_in_chunk: bool,
    /// Of the next chunk.
    alignment: u64,
    data: Vec<(&'a str, Section, Vec<u8>)>,
    /// The chunk of each label in the code.
    owners: HashMap<&'a str, usize>,
    /// The place, the size and the value of each word that depends on addresses.
    words: Vec<(String, usize, &'a str)>,
    functions: Vec<&'a str>,
    globals: Vec<&'a str>,
    sized: Vec<&'a str>,
    /// Without their code.
    kernels: Vec<Function>,
    has_metadata: bool,
}

impl<'a> Reader<'a> {
    fn read(&mut self, line: &'a str) {
        let mut line = line.split(';').next().unwrap_or_default().trim();
        if self.section == Section::Metadata && line != ".end_amdgpu_metadata" {
            return self.read_metadata(line);
        }
        while let Some((label, rest)) =
            line.split_once(':').filter(|(label, _)| label.chars().all(is_name_part))
        {
            self.define(label);
            line = rest.trim();
        }
        let (head, rest) = line.split_once(' ').unwrap_or((line, ""));
        let arguments = || rest.split(',').map(str::trim);
        let first = arguments().next().unwrap_or_default();
        let number = || expression::number(first).unwrap_or_else(|| panic!("`{line}`: no number"));
        match head {
            "" | ".protected" | ".end_amdhsa_kernel" | ".amdhsa_next_free_sgpr" => {}
            ".amdhsa_wavefront_size32" => assert_eq!(number(), 1, "a source is for wave32"),
            ".amdhsa_user_sgpr_kernarg_segment_ptr" => self.kernel().user_sgprs = 2,
            ".amdhsa_enable_private_segment" => {}
            ".amdhsa_private_segment_fixed_size" => self.kernel().private_bytes = number() as u32,
            ".amdhsa_user_sgpr_count" => self.kernel().user_sgprs = number() as u32,
            ".text" | ".end_amdgpu_metadata" => self.section = Section::Text,
            ".rodata" => self.section = Section::Constants,
            ".data" => self.section = Section::Variables,
            ".section" => self.read(first),
            ".amdgpu_metadata" => (self.section, self.has_metadata) = (Section::Metadata, true),
            ".globl" => self.globals.push(first),
            ".type" => self.functions.extend(rest.ends_with("@function").then_some(first)),
            ".size" => {
                self.sized.push(first);
                self.is_in_chunk &= self.section != Section::Text;
            }
            ".amdhsa_kernel" => self.kernels.push(kernel(first, "").user_sgprs(0)),
            ".amdhsa_next_free_vgpr" => self.kernel().vgprs = Some(number() as u32),
            ".p2align" if self.section == Section::Text => self.alignment = 1 << number(),
            ".p2align" => assert!(first == "6" || number() <= 3, "data is aligned to 8 bytes"),
            ".long" => arguments().for_each(|value| self.add_value(4, value)),
            ".quad" => arguments().for_each(|value| self.add_value(8, value)),
            ".rept" | ".endr" => self.add(Statement::Plain(line.into())),
            _ if head.starts_with('.') => panic!("`{line}`: the directive is not supported"),
            _ => self.add(Statement::Instruction(line)),
        }
    }

    /// Takes the workgroup size from a kernel's entry, if that is written on one line.
    fn read_metadata(&mut self, line: &str) {
        let value = |key| line.split_once(key)?.1.split([',', '}']).next().map(str::trim);
        let lanes = value(".max_flat_workgroup_size:").and_then(expression::number);
        let kernel = self.kernels.iter_mut().find(|it| Some(&*it.name) == value(".name:"));
        if let Some((kernel, lanes)) = kernel.zip(lanes) {
            kernel.lanes = lanes as u32;
        }
    }

    fn kernel(&mut self) -> &mut Function {
        self.kernels.last_mut().expect("the directive follows .amdhsa_kernel")
    }

    fn define(&mut self, label: &'a str) {
        if self.section != Section::Text {
            self.data.push((label, self.section, Vec::new()));
        } else if self.functions.contains(&label) {
            self.open_chunk(label.into());
        } else {
            self.add(Statement::Plain(format!("{label}:")));
            self.owners.insert(label, self.chunks.len() - 1);
        }
    }

    fn open_chunk(&mut self, name: String) {
        let alignment = std::mem::take(&mut self.alignment).max(4);
        self.chunks.push(Chunk { name, alignment, lines: Vec::new() });
        self.is_in_chunk = true;
    }

    fn add(&mut self, statement: Statement<'a>) {
        assert!(self.section == Section::Text, "data holds only .long and .quad");
        if !self.is_in_chunk {
            self.open_chunk(format!("unnamed{}", self.chunks.len()));
        }
        let chunk = self.chunks.last_mut().expect("one is open");
        let alignment = std::mem::take(&mut self.alignment);
        if alignment > 4 {
            chunk.alignment = chunk.alignment.max(alignment);
            chunk.lines.push(Statement::Plain(format!(".align {alignment}")));
        }
        chunk.lines.push(statement);
    }

    fn add_value(&mut self, size: usize, value: &'a str) {
        let known = expression::number(value);
        let bits = known.unwrap_or_default();
        let place = if self.section == Section::Text {
            let label = format!("word{}", self.words.len());
            let words = [bits as u32, (bits >> 32) as u32].map(|word| word.to_string());
            let mark = if known.is_none() { format!("{label}: ") } else { String::new() };
            self.add(Statement::Plain(format!("{mark}.long {}", words[..size / 4].join(","))));
            format!("{}.{label}", self.chunks[self.chunks.len() - 1].name)
        } else {
            let (name, _, bytes) = self.data.last_mut().expect("data begins with a label");
            bytes.extend(&bits.to_le_bytes()[..size]);
            format!("{name} + {}", bytes.len() - size)
        };
        self.words.extend(known.is_none().then_some((place, size, value)));
    }

    /// Gives each label in a sum the name by which all functions know it.
    fn qualified(&self, sum: &str) -> String {
        let term = |term: &str| match self.owners.get(term.trim_end_matches(['+', '-']).trim()) {
            Some(&owner) => format!("{}.{}", self.chunks[owner].name, term.trim_start()),
            None => term.to_owned(),
        };
        sum.split_inclusive(['+', '-']).map(term).collect()
    }

    fn is_symbol(&self, name: &str) -> bool {
        self.owners.contains_key(name)
            || self.functions.contains(&name)
            || self.data.iter().any(|datum| datum.0 == name)
    }

    /// Turns an operand that names a symbol into an expression. LLVM counts from the literal.
    fn instruction(&self, line: &str) -> String {
        let (mnemonic, operands) = line.split_once(' ').unwrap_or((line, ""));
        let is_branch = mnemonic.contains("branch") || mnemonic.starts_with("s_call");
        let whole = if mnemonic.ends_with("64") { "wide" } else { "low" };
        let operand = |text: &str| {
            let name = text.trim().split(|one| !is_name_part(one)).next().unwrap_or_default();
            if !self.is_symbol(name) {
                return text.to_owned();
            }
            let rest = &text.trim()[name.len()..];
            let parts = [("@rel64", "wide"), ("@rel32@lo", "low"), ("@rel32@hi", "high")];
            let part = parts.iter().find_map(|(it, part)| Some((*part, rest.strip_prefix(it)?)));
            let (part, rest) = part.unwrap_or((whole, rest));
            let sum = self.qualified(&format!("{name}{rest}"));
            match () {
                () if is_branch => format!("${{{sum}}}"),
                () if is_difference(&sum) => format!("${{{part}({sum})}}"),
                () => format!("${{{part}({sum} - . - 4)}}"),
            }
        };
        format!("{mnemonic} {}", Vec::from_iter(operands.split(',').map(operand)).join(","))
    }

    fn function(&self, chunk: &Chunk) -> Function {
        let line = |statement: &Statement| match statement {
            Statement::Instruction(line) => self.instruction(line) + "\n",
            Statement::Plain(line) => format!("{line}\n"),
        };
        let (name, text) = (chunk.name.as_str(), String::from_iter(chunk.lines.iter().map(line)));
        let kernel = self.kernels.iter().find(|kernel| kernel.name == name);
        Function {
            text: text.into(),
            alignment: chunk.alignment,
            is_local: !self.globals.contains(&name),
            lacks_size: !self.sized.contains(&name),
            lacks_symbol: !self.functions.contains(&name),
            ..kernel.cloned().unwrap_or_else(|| function(name, ""))
        }
    }

    fn finish(self, builder: Builder) -> Builder {
        let mut builder = builder.with_all(self.chunks.iter().map(|chunk| self.function(chunk)));
        builder.has_metadata = self.has_metadata;
        for (name, section, bytes) in &self.data {
            let datum = match section {
                Section::Constants => Datum::Constant(bytes.clone()),
                _ => Datum::Variable(bytes.clone()),
            };
            builder.data.push((name.to_string(), datum));
            builder.unnamed.extend((!self.sized.contains(name)).then(|| name.to_string()));
        }
        let word = |(place, size, value): &(String, usize, &str)| Word {
            place: place.clone(),
            size: *size,
            value: self.qualified(value),
            is_relocated: !is_difference(value),
        };
        builder.words = self.words.iter().map(word).collect();
        builder
    }
}

/// Whether a sum takes one address from another.
fn is_difference(sum: &str) -> bool {
    sum.split('-').skip(1).any(|term| !term.trim().starts_with(|one: char| one.is_ascii_digit()))
}

/// The object of an assembly file whose first line is a comment that begins with its processor.
pub fn object_of(source: &str) -> Object {
    let target = source.trim_start_matches([';', ' ']).split(['.', '\n']).next();
    Builder::from_source(target.unwrap_or_default(), source).build()
}
