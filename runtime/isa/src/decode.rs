//! Finds the form and the length of an instruction, and looks opcodes up by name.

use crate::table::{Code, Form, Isa, Mnemonic, NONE, ROOT_BITS, Role, SEARCH};
use crate::{FormId, Instruction, MAX_WORDS, OpcodeId, WaveSize, Words};

/// Enough bytes for any instruction.
type Chunk = [u8; MAX_WORDS * 4];

impl Isa {
    /// Decodes the instruction at the start of `bytes`, unless it is unknown or cut short.
    #[inline(always)]
    pub fn decode(&'static self, bytes: &[u8], wave: WaveSize) -> Option<Instruction> {
        let spare;
        let chunk = match bytes.first_chunk() {
            Some(chunk) => chunk,
            None => {
                spare = padded(bytes);
                &spare
            }
        };
        let instruction = self.decode_chunk(chunk, wave)?;
        (instruction.size() <= bytes.len()).then_some(instruction)
    }

    /// Decodes the instruction at the start of `words`.
    #[inline(always)]
    pub fn decode_words(&'static self, words: Words, wave: WaveSize) -> Option<Instruction> {
        self.decode(words.map(u32::to_le_bytes).as_flattened(), wave)
    }

    /// The next instruction waits for this one's length, which therefore takes only one look-up.
    #[inline(always)]
    fn decode_chunk(&'static self, chunk: &Chunk, wave: WaveSize) -> Option<Instruction> {
        let head = u64::from_le_bytes(*chunk.first_chunk()?);
        let root = &self.roots[(head as u32 >> (32 - ROOT_BITS)) as usize];
        let cell = (head as u32).wrapping_shr(root.shift.into()) & u32::from(root.mask);
        let (id, mut shortcut) = self.cell(usize::from(root.start) + cell as usize)?;
        let mut second = NONE;
        if root.is_dual && shortcut != SEARCH {
            let other;
            (second, other) = self.cell(self.second_cell(self.form(id), &little_endian(chunk))?)?;
            shortcut = if other == SEARCH { SEARCH } else { shortcut.min(other) };
        }
        let kinds = root.sources.kinds(head);
        let misplaced = kinds.literal.wrapping_shr(shortcut.into());
        let (form, second, length) = match u64::from(shortcut & SEARCH) | kinds.unusual | misplaced
        {
            0 => (id, second, root.dwords + u8::from(kinds.literal != 0)),
            _ => self.search(id, chunk)?,
        };
        Some(Instruction { isa: self, words: little_endian(chunk), form, second, length, wave })
    }

    #[inline(always)]
    fn cell(&self, index: usize) -> Option<(u16, u8)> {
        Some((*self.cells.get(index)?, *self.shortcuts.get(index)?))
    }

    /// The form, the second half and the length, found by trying each form from `id` on.
    #[inline(never)]
    fn search(&self, mut id: u16, chunk: &Chunk) -> Option<(u16, u16, u8)> {
        let words = &little_endian(chunk);
        loop {
            let form = self.forms.get(usize::from(id))?;
            if self.selects(form, words)
                && let Some(second) = self.second_half(form, words)
                && let Some(length) = self.length(form, second, words)
            {
                return Some((id, second, length));
            }
            id = form.next;
        }
    }

    /// Wraps `words` that are known to be an instance of `form`, without searching for the form.
    /// An id from another instruction set gives a meaningless instruction.
    #[inline(always)]
    pub fn instruction(&'static self, form: FormId, words: &[u32], wave: WaveSize) -> Instruction {
        let id = if usize::from(form.0) < self.forms.len() { form.0 } else { 0 };
        let length = words.len().min(MAX_WORDS) as u8;
        let words = std::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
        let second = self.second_half(self.form(id), &words).unwrap_or(NONE);
        Instruction { isa: self, words, form: id, second, length, wave }
    }

    /// A blank instance of every form, and of every pair of forms that makes a dual instruction.
    pub fn forms(&'static self) -> impl Iterator<Item = Instruction> {
        let wave = self.waves.first().copied().unwrap_or(WaveSize::Wave32);
        (0..self.forms.len() as u16).flat_map(move |id| {
            let seconds = match self.encoding(self.form(id)).role {
                Role::Whole => &[NONE],
                Role::First { .. } => self.second_halves(self.form(id)),
                Role::Second => &[][..],
            };
            let is_whole = self.encoding(self.form(id)).role == Role::Whole;
            let present = seconds.iter().filter(move |&&second| is_whole || second != NONE);
            present.map(move |&second| self.blank(id, second, wave))
        })
    }

    /// The opcode with this mnemonic or alias, which has no suffix.
    pub fn opcode(&self, mnemonic: &str) -> Option<OpcodeId> {
        self.find(mnemonic.as_bytes()).map(OpcodeId)
    }

    /// Every opcode with its mnemonic.
    pub fn mnemonics(&self) -> impl Iterator<Item = (OpcodeId, &str)> {
        (0..).map(OpcodeId).zip(self.opcodes.iter().map(|opcode| opcode.name.as_str()))
    }

    pub(crate) fn find(&self, name: &[u8]) -> Option<u16> {
        let mask = self.by_name.len().wrapping_sub(1);
        let start = Mnemonic::hash(name);
        for step in 0..self.by_name.len() {
            let entry = self.by_name[(start + step) & mask];
            let (candidate, opcode) = match self.opcodes.get(usize::from(entry)) {
                Some(opcode) => (&opcode.name, entry),
                None => {
                    let alias = self.aliases.get(usize::from(entry) - self.opcodes.len())?;
                    (&alias.0, alias.1)
                }
            };
            if candidate.as_bytes() == name || candidate.as_bytes().eq_ignore_ascii_case(name) {
                return Some(opcode);
            }
        }
        None
    }

    #[inline]
    pub(crate) fn selects(&self, form: &Form, words: &Words) -> bool {
        let encoding = self.encoding(form);
        let differs = |index: usize, value: u32| (words[index] & encoding.mask[index]) ^ value;
        let [second, third, fourth] = encoding.tail;
        differs(0, form.head) | differs(1, second) | differs(2, third) | differs(3, fourth) == 0
    }

    /// The forms that can complete `first`, by opcode number.
    pub(crate) fn second_halves(&self, first: &Form) -> &'static [u16] {
        let Role::First { opcode, start } = self.encoding(first).role else {
            return &[];
        };
        let start = usize::from(start);
        self.cells.get(start..=start + opcode.max() as usize).unwrap_or_default()
    }

    /// The form that completes `form`: [`NONE`] if it needs none, nothing if it is unknown.
    #[inline]
    fn second_half(&self, form: &Form, words: &Words) -> Option<u16> {
        let Some(cell) = self.second_cell(form, words) else { return Some(NONE) };
        self.cells.get(cell).copied().filter(|&second| second != NONE)
    }

    #[inline(always)]
    fn second_cell(&self, form: &Form, words: &Words) -> Option<usize> {
        let Role::First { opcode, start } = self.encoding(form).role else { return None };
        Some(usize::from(start) + opcode.get(words) as usize)
    }

    /// The length in dwords, unless a source asks for something that the form cannot have.
    #[inline(always)]
    pub(crate) fn length(&self, form: &Form, second: u16, words: &Words) -> Option<u8> {
        let mut literal = self.literal_dwords(form, words)?;
        if let Some(second) = self.forms.get(usize::from(second)) {
            literal = literal.max(self.literal_dwords(second, words)?);
        }
        Some(self.encoding(form).dwords + literal)
    }

    #[inline(always)]
    fn literal_dwords(&self, form: &Form, words: &Words) -> Option<u8> {
        let encoding = self.encoding(form);
        let mut dwords = encoding.fixed_literal_dwords;
        for source in encoding.sources {
            let asked = match self.registers.codes.get(source.get(words) as usize) {
                Some(Code::Literal) => 1,
                Some(Code::Literal64) => 2,
                Some(Code::Extension) => return None,
                _ => continue,
            };
            if asked > encoding.literal_dwords || (dwords != 0 && dwords != asked) {
                return None;
            }
            dwords = asked;
        }
        Some(dwords)
    }

    /// An instance of a form with every field at its default.
    pub(crate) fn blank(&'static self, form: u16, second: u16, wave: WaveSize) -> Instruction {
        let mut blank =
            Instruction { isa: self, words: Words::default(), form, second, length: 0, wave };
        let mut words = blank.fixed_bits().1;
        for half in blank.halves() {
            words = crate::bits::union(words, self.blanks[usize::from(self.layout(half).blank)]);
        }
        let dwords = self.encoding(self.form(form)).dwords;
        blank.length = self.length(self.form(form), second, &words).unwrap_or(dwords);
        blank.words = words;
        blank
    }
}

#[inline]
fn little_endian(bytes: &Chunk) -> Words {
    let (words, _) = bytes.as_chunks();
    std::array::from_fn(|index| u32::from_le_bytes(words[index]))
}

#[cold]
fn padded(bytes: &[u8]) -> Chunk {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

impl Instruction {
    /// Its form, as [`Isa::forms`] gives it.
    #[doc(hidden)]
    pub fn without_operands(&self) -> Self {
        self.isa.blank(self.form, self.second, self.isa.waves[0])
    }
}
