//! Resolves what each operand code stands for.

use gfxpatch_isa::table::{self, Code, Named, Numbered};
use gfxpatch_isa::{File, Register, WaveSize};

use super::{model, names, overlay, require};
use crate::Diagnostics;
use crate::source::Name;

/// The inline integers, which are the same in every generation.
const INTEGERS: std::ops::RangeInclusive<usize> = 128..=208;
/// The decoder looks only here for codes that lengthen an instruction.
const LENGTHENING: std::ops::RangeInclusive<usize> = 224..=255;

/// The registers and constants of an instruction set.
#[derive(Clone)]
pub struct RegisterSet {
    /// The wave sizes, the default first.
    pub waves: &'static [WaveSize],
    /// The table.
    pub table: table::Registers,
    codes: Vec<(Name, model::Code)>,
    implicit: Vec<(Name, model::Implicit)>,
    removed: Vec<Name>,
}

impl RegisterSet {
    pub(super) fn new(
        files: &[model::Registers],
        extensions: &[(Name, model::Extension)],
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let (mut codes, mut implicit, mut floats) = (Vec::new(), Vec::new(), Vec::new());
        for file in files {
            for name in &file.remove {
                require("register", &codes, name.0, diagnostics);
                codes.retain(|(other, _)| other != name);
            }
            overlay("register", &mut codes, file.codes.0.clone(), diagnostics);
            overlay("implicit register", &mut implicit, file.implicit.0.clone(), diagnostics);
            let named = file.floats.iter().map(|(text, float)| (Name(text), float.clone()));
            overlay("constant", &mut floats, named.collect(), diagnostics);
        }
        let waves = files
            .iter()
            .rev()
            .find_map(|file| file.waves.as_deref())
            .unwrap_or(&[gfxpatch_isa::WaveSize::Wave32]);
        let waves = waves.iter().copied();
        let literal = |wide: bool| {
            codes.iter().find_map(|(_, code)| match *code {
                model::Code::Literal(code) if !wide => Some(code),
                model::Code::Literal64(code) if wide => Some(code),
                _ => None,
            })
        };
        let table = table::Registers {
            codes: Box::leak(Box::new(classify(&codes, &floats, extensions, diagnostics))),
            numbered: codes.iter().filter_map(numbered).collect::<Vec<_>>().leak(),
            named: &[],
            floats: floats.iter().map(float).collect::<Vec<_>>().leak(),
            implicit: &[],
            literals: [literal(false), literal(true)],
            vector_count: files.iter().rev().find_map(|file| file.vector_count).unwrap_or(256),
            vector_alignment: files
                .iter()
                .rev()
                .find_map(|file| file.vector_alignment)
                .unwrap_or(1),
        };
        let removed = files.iter().flat_map(|file| file.remove.clone()).collect();
        let waves = waves.collect::<Vec<_>>().leak();
        let mut set = Self { waves, table, codes, implicit, removed };
        set.table.named = set
            .codes
            .iter()
            .filter_map(|code| set.named(code, diagnostics))
            .collect::<Vec<_>>()
            .leak();
        set.table.implicit = set
            .implicit
            .iter()
            .map(|(_, what)| set.implicit_register(what, diagnostics))
            .collect::<Vec<_>>()
            .leak();
        if let Some((name, _)) = set.implicit.get(u8::BITS as usize) {
            diagnostics.error(name.0, "there can be at most 8 implicit registers");
        }
        set
    }

    /// The names of the implicit registers.
    pub fn implicit_names(&self) -> impl Iterator<Item = &'static str> {
        names(&self.implicit)
    }

    /// Whether a folder has removed the register with this name.
    pub(super) fn was_removed(&self, name: &str) -> bool {
        self.removed.iter().any(|removed| removed.0 == name)
    }

    /// The mask over the implicit registers that `wanted` names.
    pub(super) fn implicit_mask(&self, wanted: &[Name], diagnostics: &mut Diagnostics) -> u8 {
        wanted.iter().fold(0, |mask, name| {
            require("implicit register", &self.implicit, name.0, diagnostics);
            let position = self.implicit_names().position(|known| known == name.0);
            mask | position.and_then(|position| 1u8.checked_shl(position as u32)).unwrap_or(0)
        })
    }

    /// The code and the width of a named scalar register.
    pub(super) fn scalar(&self, name: Name, diagnostics: &mut Diagnostics) -> (u8, u8) {
        match require("register", &self.codes, name.0, diagnostics) {
            Some(&model::Code::Single(code)) => return (code, 1),
            Some(&model::Code::Pair(code)) => return (code, 2),
            Some(_) => _ = diagnostics.error(name.0, format!("`{name}` is no `Single` or `Pair`")),
            None => {}
        }
        (0, 1)
    }

    fn named(
        &self,
        (name, code): &(Name, model::Code),
        diagnostics: &mut Diagnostics,
    ) -> Option<Named> {
        let (code, count, reads) = match *code {
            model::Code::Single(code) => (code, 1, None),
            model::Code::Pair(code) => (code, 2, None),
            model::Code::Null(code) => (code, 0, None),
            model::Code::Special { code, reads } => (code, 0, reads),
            _ => return None,
        };
        Some(Named {
            name: name.0,
            code,
            count,
            reads: self.implicit_mask(reads.as_slice(), diagnostics),
        })
    }

    fn implicit_register(&self, what: &model::Implicit, diagnostics: &mut Diagnostics) -> Register {
        let (code, count) = match *what {
            model::Implicit::Condition => return Register::new(File::Condition, 0, 1),
            model::Implicit::Mask(name) => (self.scalar(name, diagnostics).0, 0),
            model::Implicit::Whole(name) => self.scalar(name, diagnostics),
        };
        Register::new(File::Scalar, code.into(), count)
    }
}

fn numbered((name, code): &(Name, model::Code)) -> Option<Numbered> {
    let model::Code::Numbered { first, count } = *code else { return None };
    Some(Numbered { prefix: name.0, first, count })
}

fn float((text, float): &(Name, model::Float)) -> table::Float {
    let (half, bfloat, single, double) = float.bits;
    table::Float {
        code: float.code,
        text: [text.0, float.wide.unwrap_or(text.0)],
        bits: [half.into(), bfloat.into(), single.into(), double],
    }
}

fn classify(
    codes: &[(Name, model::Code)],
    floats: &[(Name, model::Float)],
    extensions: &[(Name, model::Extension)],
    diagnostics: &mut Diagnostics,
) -> [Code; 256] {
    let registers = codes.iter().map(|(name, code)| match *code {
        model::Code::Numbered { first, count } => (name, first, count, Code::Scalar),
        model::Code::Single(code) => (name, code, 1, Code::Scalar),
        model::Code::Pair(code) => (name, code, 2, Code::Scalar),
        model::Code::Null(code) => (name, code, 1, Code::Null),
        model::Code::Special { code, .. } => (name, code, 1, Code::Special),
        model::Code::Literal(code) => (name, code, 1, Code::Literal),
        model::Code::Literal64(code) => (name, code, 1, Code::Literal64),
    });
    let floats = floats.iter().map(|(name, float)| (name, float.code, 1, Code::Inline));
    let extensions = extensions.iter().flat_map(|(name, extension)| {
        extension.codes.1.iter().map(move |&code| (name, code, 1, Code::Extension))
    });
    let mut table = [Code::Reserved; 256];
    let mut owners = [""; 256];
    table[INTEGERS].fill(Code::Inline);
    for (name, first, count, class) in registers.chain(floats).chain(extensions) {
        for code in (usize::from(first)..256).take(count.into()) {
            if table[code] != Code::Reserved && table[code] != class {
                diagnostics
                    .error(name.0, format!("operand code {code} has two meanings"))
                    .also(owners[code], "the other one");
                break;
            }
            if matches!(class, Code::Literal | Code::Literal64 | Code::Extension)
                && !LENGTHENING.contains(&code)
            {
                diagnostics
                    .error(name.0, format!("a code that adds a dword must lie in {LENGTHENING:?}"));
            }
            (table[code], owners[code]) = (class, name.0);
        }
    }
    table
}
