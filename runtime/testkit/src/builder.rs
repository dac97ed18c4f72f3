//! What a test says about a whole code object.

use std::sync::Arc;

use gfxpatch::Target;

use crate::{Function, Object, function, kernel};

/// What lies between functions, or after the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Padding {
    /// Zero words.
    Zeros,
    /// `s_nop 0`.
    NoOps,
    /// `s_code_end`, or `s_nop 0` where there is none.
    Filler,
}

/// How the loader fills in a pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pointer {
    /// From the load address and an addend.
    Relative,
    /// From a global symbol and an addend.
    Absolute,
}

#[derive(Debug, Clone)]
pub(crate) enum Datum {
    Constant(Vec<u8>),
    Variable(Vec<u8>),
    Pointer(Pointer, String),
}

/// Bytes of code or data that the linker or the loader fills in.
#[derive(Debug, Clone)]
pub(crate) struct Word {
    pub place: String,
    pub size: usize,
    pub value: String,
    pub is_relocated: bool,
}

/// A code object in the making. Functions lie in the order in which they are added.
#[derive(Debug, Clone)]
pub struct Builder {
    pub(crate) target: &'static Target,
    pub(crate) texts: Vec<(String, Vec<Function>)>,
    pub(crate) data: Vec<(String, Datum)>,
    /// The data that has no symbol.
    pub(crate) unnamed: Vec<String>,
    pub(crate) words: Vec<Word>,
    pub(crate) aliases: Vec<(String, String)>,
    pub(crate) unloaded: Vec<(String, Vec<u8>)>,
    pub(crate) padding: Padding,
    pub(crate) end_padding: Option<Padding>,
    pub(crate) version: u8,
    pub(crate) has_symtab: bool,
    pub(crate) has_metadata: bool,
    pub(crate) raw_metadata: Option<Vec<u8>>,
}

impl Builder {
    /// An empty object of version 6, which will be padded as a compiler pads it.
    pub fn new(target: &'static Target) -> Self {
        Self {
            target,
            texts: vec![(".text".into(), Vec::new())],
            data: Vec::new(),
            unnamed: Vec::new(),
            words: Vec::new(),
            aliases: Vec::new(),
            unloaded: Vec::new(),
            padding: Padding::NoOps,
            end_padding: Some(Padding::Filler),
            version: 6,
            has_symtab: true,
            has_metadata: true,
            raw_metadata: None,
        }
    }

    /// The same, for the target of this name.
    pub fn named(target: &str) -> Self {
        Self::new(Target::named(target).unwrap_or_else(|| panic!("no target is named {target}")))
    }

    /// Adds a kernel or a device function.
    pub fn with(self, function: Function) -> Self {
        self.with_all([function])
    }

    /// Adds several.
    pub fn with_all(mut self, functions: impl IntoIterator<Item = Function>) -> Self {
        self.texts.last_mut().expect("there is always a text section").1.extend(functions);
        self
    }

    /// Adds a [`kernel`] with its defaults.
    pub fn kernel(self, name: &str, text: impl Into<Arc<str>>) -> Self {
        self.with(kernel(name, text))
    }

    /// Adds a [`function`] with its defaults.
    pub fn function(self, name: &str, text: impl Into<Arc<str>>) -> Self {
        self.with(function(name, text))
    }

    /// Starts another executable section.
    pub fn text_section(mut self, name: &str) -> Self {
        self.texts.push((name.into(), Vec::new()));
        self
    }

    /// Adds a function symbol of size 0 at a label or another symbol.
    pub fn alias(mut self, name: &str, place: &str) -> Self {
        self.aliases.push((name.into(), place.into()));
        self
    }

    /// Adds to `.rodata`, which lies before the code.
    pub fn constant(self, name: &str, bytes: &[u8]) -> Self {
        self.datum(name, Datum::Constant(bytes.to_vec()))
    }

    /// Adds to `.data`, which lies after the code.
    pub fn variable(self, name: &str, bytes: &[u8]) -> Self {
        self.datum(name, Datum::Variable(bytes.to_vec()))
    }

    /// Adds a pointer to `.data`. `place` is a sum such as `f + 8`.
    pub fn pointer(self, name: &str, kind: Pointer, place: &str) -> Self {
        self.datum(name, Datum::Pointer(kind, place.into()))
    }

    fn datum(mut self, name: &str, datum: Datum) -> Self {
        self.data.push((name.into(), datum));
        self
    }

    /// Adds a section that is not loaded, such as debug data.
    pub fn unloaded_section(mut self, name: &str, bytes: &[u8]) -> Self {
        self.unloaded.push((name.into(), bytes.to_vec()));
        self
    }

    /// Chooses what lies between functions.
    pub fn padding(self, padding: Padding) -> Self {
        Self { padding, ..self }
    }

    /// Chooses what follows the last function of each section. Plain assembly has `None`.
    pub fn end_padding(self, end_padding: Option<Padding>) -> Self {
        Self { end_padding, ..self }
    }

    /// Sets the code object version.
    pub fn version(self, version: u8) -> Self {
        Self { version, ..self }
    }

    /// Leaves out `.symtab`.
    pub fn stripped(self) -> Self {
        Self { has_symtab: false, ..self }
    }

    /// Leaves out the metadata note.
    pub fn without_metadata(self) -> Self {
        Self { has_metadata: false, ..self }
    }

    /// Puts these bytes into the metadata note, instead of a description of the kernels.
    pub fn raw_metadata(self, bytes: &[u8]) -> Self {
        Self { raw_metadata: Some(bytes.to_vec()), ..self }
    }

    /// Assembles and links it.
    pub fn build(&self) -> Object {
        crate::link::link(self)
    }
}
