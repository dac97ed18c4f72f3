//! `machine.ron`: binds the engine's vocabulary to a target's instructions and registers.

use std::mem::discriminant;

use std::ops::RangeInclusive;

use gfxpatch_isa::{Bits, Flow, Isa, Value};
use serde::Deserialize;

use super::expression::{Expression, Scope, Type};
use super::pattern::Shape;
use super::template::Step;
use crate::{Diagnostics, Folder};

pub(crate) const FILE: &str = "machine.ron";

/// A folder states only the entries in which it differs from its parent.
#[derive(Deserialize)]
#[serde(rename = "Machine", deny_unknown_fields)]
struct Written {
    cache_line: Option<u64>,
    end_padding: Option<u64>,
    #[serde(borrow)]
    no_op: Option<&'static str>,
    filler: Option<&'static str>,
    trap: Option<&'static str>,
    jump: Option<&'static str>,
    long_jump: Option<&'static str>,
    drain: Option<&'static str>,
    switch_banks: Option<&'static str>,
    invert_exec: Option<&'static str>,
    save: Option<WrittenTransfers>,
    restore: Option<WrittenTransfers>,
    scalars: Option<Scalars>,
    vectors: Option<Vectors>,
    roles: Option<Vec<WrittenRole>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenTransfers {
    scalar: &'static str,
    vector: &'static str,
}

/// Moves a live register out of the way of a patch, or back.
pub struct Transfers {
    /// Between `scalar` and `lane` of `vector`.
    pub scalar: Vec<Step>,
    /// Between `vector` and `offset` of private memory.
    pub vector: Vec<Step>,
}

/// Sets of scalar registers, by operand code.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scalars {
    /// A patch may borrow a free one of these.
    pub scratch: Vec<RangeInclusive<u8>>,
    /// The calling convention lets a callee overwrite these.
    pub call_clobbered: Vec<RangeInclusive<u8>>,
    /// It lets a callee overwrite these too, and they hold neither arguments nor results.
    #[serde(default)]
    pub temporaries: Vec<RangeInclusive<u8>>,
    /// Where it puts the return address.
    pub return_address: Vec<RangeInclusive<u8>>,
    /// If any of these is used, the metadata counts all of them on top of the others.
    pub counted_apart: Vec<RangeInclusive<u8>>,
}

/// Sets of vector registers in the first bank, as the calling convention uses them.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vectors {
    /// These may hold a callee's results.
    pub results: Vec<RangeInclusive<u8>>,
    /// A callee may overwrite these, and they hold neither arguments nor results.
    pub call_clobbered: Vec<RangeInclusive<u8>>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRole {
    #[serde(rename = "match")]
    pattern: &'static str,
    #[serde(rename = "if")]
    guard: Option<&'static str>,
    role: RoleKind,
}

type RoleKind = gfxpatch_isa::vocabulary::Role<&'static str>;

/// What some instructions mean to the engine.
pub struct Role {
    /// The instructions.
    pub shape: Shape,
    /// What must hold of them.
    pub guard: Option<Expression>,
    /// The variant of the runtime's `Role`.
    pub name: String,
    /// Its number, if it takes one.
    pub argument: Option<Expression>,
    /// Whether the scan must find these instructions. Others are only asked about.
    pub is_scanned: bool,
}

/// The checked content of `machine.ron`.
pub struct Machine {
    /// The size of an instruction cache line.
    pub cache_line: u64,
    /// How far instruction fetch may run past the last line of code.
    pub end_padding: u64,
    /// Does nothing.
    pub no_op: u32,
    /// Fills space that holds no code.
    pub filler: u32,
    /// Follows a function that has no terminator.
    pub trap: u32,
    /// An unconditional short branch.
    pub jump: u32,
    /// Where every short branch keeps its offset.
    pub branch_offset: Bits,
    /// Jumps `distance` bytes from its own start, through the registers `pair`.
    pub long_jump: Vec<Step>,
    /// Waits for everything in flight.
    pub drain: Vec<Step>,
    /// Goes from the banks `old` to `new`.
    pub switch_banks: Vec<Step>,
    /// Inverts EXEC, and changes nothing else. Empty if no instruction can.
    pub invert_exec: Vec<Step>,
    /// Saves a register.
    pub save: Transfers,
    /// Restores it.
    pub restore: Transfers,
    /// The uses of the scalar registers.
    pub scalars: Scalars,
    /// The uses of the vector registers.
    pub vectors: Vectors,
    /// The first that matches applies.
    pub roles: Vec<Role>,
}

/// The files of a folder and its ancestors, nearest first.
struct Layers<'d> {
    written: Vec<Written>,
    /// Where to point if an entry is missing.
    needed_by: &'static str,
    isa: &'static Isa,
    diagnostics: &'d mut Diagnostics,
}

impl Layers<'_> {
    fn entry<T>(&mut self, name: &str, get: impl Fn(&Written) -> Option<T>) -> Option<T> {
        let found = self.written.iter().find_map(get);
        if found.is_none() {
            self.diagnostics
                .error(self.needed_by, format!("this set needs `{name}` in a `{FILE}`"));
        }
        found
    }

    fn word(
        &mut self,
        name: &str,
        flow: Flow,
        get: impl Fn(&Written) -> Option<&'static str>,
    ) -> Option<u32> {
        let text = self.entry(name, get)?;
        let instruction = Scope::new(self.isa, false).line(text, self.diagnostics)?.instruction;
        match instruction.words() {
            &[word] if instruction.flow() == flow => Some(word),
            _ => {
                self.diagnostics
                    .error(text, format!("`{name}` must be one dword, with the flow `{flow:?}`"));
                None
            }
        }
    }

    /// The engine refits all short branches alike, so they must agree in where the offset is.
    fn branch_offset(&mut self) -> Option<Bits> {
        let branches = self
            .isa
            .forms()
            .filter(|form| matches!(form.flow(), Flow::Branch | Flow::Jump | Flow::Call));
        let mut fields = branches.map(|branch| {
            let slot =
                branch.slots().find(|&slot| matches!(branch.get(slot), Value::Immediate(_)))?;
            (branch.words().len() == 1).then(|| branch.slot_bits(slot)[0])
        });
        let mask =
            fields.next().flatten().filter(|&first| fields.all(|other| other == Some(first)));
        if mask.is_none() {
            self.diagnostics.error(
                self.needed_by,
                "this set needs short branches of one dword, with their offsets in the same bits",
            );
        }
        mask.map(|mask| Bits::at(mask.trailing_zeros() as u8, mask.count_ones() as u8))
    }

    fn template(
        &mut self,
        text: Option<&'static str>,
        parameters: &[(&'static str, Type)],
    ) -> Vec<Step> {
        let mut scope = Scope::new(self.isa, false);
        parameters.iter().for_each(|&(name, kind)| scope.define_local(name, kind));
        scope.template(text.unwrap_or_default(), self.diagnostics)
    }

    fn transfers(
        &mut self,
        name: &str,
        get: impl Fn(&Written) -> Option<WrittenTransfers>,
    ) -> Option<Transfers> {
        let (written, vector) = (self.entry(name, get)?, ("vector", Type::Operand));
        let scalar = self.template(
            Some(written.scalar),
            &[("scalar", Type::Operand), vector, ("lane", Type::Number)],
        );
        Some(Transfers {
            scalar,
            vector: self.template(Some(written.vector), &[vector, ("offset", Type::Number)]),
        })
    }

    /// Each kind of role comes from the nearest file that has it.
    fn inherited_roles(&mut self) -> Option<Vec<WrittenRole>> {
        self.entry("roles", |file| file.roles.as_ref().map(drop))?;
        let mut all: Vec<WrittenRole> = Vec::new();
        for roles in self.written.iter().filter_map(|file| file.roles.as_ref()) {
            let taken: Vec<_> = all.iter().map(|it| discriminant(&it.role)).collect();
            all.extend(roles.iter().filter(|it| !taken.contains(&discriminant(&it.role))).cloned());
        }
        Some(all)
    }

    fn roles(&mut self, written: &WrittenRole) -> Vec<Role> {
        let mut shapes = Scope::new(self.isa, false).shapes(written.pattern, self.diagnostics);
        // The role of a dual instruction is that of its first half, whichever the second is.
        shapes.dedup_by_key(|(shape, _)| (shape.text, shape.form()));
        let lower = |(shape, scope): (Shape, Scope)| {
            let mut check = |text, kind| scope.expression(text, kind, self.diagnostics);
            let guard = written.guard.and_then(|text| check(text, Type::Condition));
            let (is_scanned, argument) = match written.role {
                RoleKind::OpensClause(text)
                | RoleKind::SetsBanks(text)
                | RoleKind::LoadsBanks(text) => (true, check(text, Type::Number)),
                other => (
                    matches!(
                        other,
                        RoleKind::ReadsPc | RoleKind::LosesBanks | RoleKind::EntersExpertMode
                    ),
                    None,
                ),
            };
            let name = format!("{:?}", written.role)
                .chars()
                .take_while(char::is_ascii_alphabetic)
                .collect();
            Role { shape, guard, name, argument, is_scanned }
        };
        shapes.into_iter().map(lower).collect()
    }
}

impl Machine {
    pub(super) fn lower(
        folder: &Folder,
        needed_by: &'static str,
        isa: &'static Isa,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let files = folder.layers(FILE).into_iter().flatten().rev();
        let written: Vec<_> = files.map(|file| file.parse(diagnostics)).collect::<Option<_>>()?;
        if written.is_empty() {
            diagnostics
                .error(needed_by, format!("this set needs a `{FILE}`"))
                .help(format!("add one to `{}`, or extend a folder that has one", folder.name));
            return None;
        }
        let mut layers = Layers { written, needed_by, isa, diagnostics };
        let cache_line =
            layers.entry("cache_line", |file| file.cache_line.filter(|&size| size > 0));
        let end_padding = layers.entry("end_padding", |file| file.end_padding);
        let no_op = layers.word("no_op", Flow::Next, |file| file.no_op);
        let filler = layers.word("filler", Flow::Trap, |file| file.filler);
        let trap = layers.word("trap", Flow::Trap, |file| file.trap);
        let jump = layers.word("jump", Flow::Jump, |file| file.jump);
        let branch_offset = layers.branch_offset();
        let long_jump = layers.entry("long_jump", |file| file.long_jump);
        let long_jump =
            layers.template(long_jump, &[("pair", Type::Operand), ("distance", Type::Number)]);
        let drain = layers.entry("drain", |file| file.drain);
        let drain = layers.template(drain, &[]);
        let switch_banks = layers.written.iter().find_map(|file| file.switch_banks);
        let switch_banks =
            layers.template(switch_banks, &[("old", Type::Number), ("new", Type::Number)]);
        let invert_exec = layers.written.iter().find_map(|file| file.invert_exec);
        let invert_exec = layers.template(invert_exec, &[]);
        let save = layers.transfers("save", |file| file.save);
        let restore = layers.transfers("restore", |file| file.restore);
        let scalars = layers.entry("scalars", |file| file.scalars.clone());
        let roles = layers.inherited_roles()?;
        let roles = roles.iter().flat_map(|role| layers.roles(role)).collect();
        Some(Self {
            cache_line: cache_line?,
            end_padding: end_padding?,
            no_op: no_op?,
            filler: filler?,
            trap: trap?,
            jump: jump?,
            branch_offset: branch_offset?,
            long_jump,
            drain,
            switch_banks,
            invert_exec,
            save: save?,
            restore: restore?,
            scalars: scalars?,
            vectors: layers.written.iter().find_map(|it| it.vectors.clone()).unwrap_or_default(),
            roles,
        })
    }
}
