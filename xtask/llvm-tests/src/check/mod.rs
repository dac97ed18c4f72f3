//! Checks a rewrite whose patches are inline, from LLVM's view of the two files alone.
//!
//! Nothing here uses the library or its spec: the rules are stated a second time.

mod addresses;
pub mod data;
mod sites;
mod walk;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::listing::{Line, Listing};
use crate::readelf::{Elf, Symbol};
use crate::tools::Tools;

const MOVED_SUFFIX: &str = ".moved";

pub struct Object {
    pub elf: Elf,
    pub listing: Listing,
}

impl Object {
    pub fn read(tools: &Tools, file: &Path) -> Result<Self> {
        Ok(Self { elf: Elf::read(tools, file)?, listing: tools.disassemble(file)? })
    }

    pub fn lines(&self, symbol: &Symbol) -> &[Line] {
        self.listing.within(symbol.range.clone())
    }
}

/// One function in both files.
struct Function<'a> {
    old: &'a Symbol,
    new: &'a Symbol,
    /// Differs from `new` if that is only a jump.
    body: &'a Symbol,
    is_kernel: bool,
}

/// How much was checked.
#[derive(Default)]
pub struct Tally {
    functions: usize,
    forwarded: usize,
    sites: usize,
    branches: usize,
    relaxed: usize,
    builders: usize,
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { functions, forwarded, sites, branches, relaxed, builders } = self;
        write!(
            formatter,
            "{functions} functions ({forwarded} forwarded), {sites} sites, \
             {branches} branches ({relaxed} relaxed), {builders} address builders"
        )
    }
}

pub fn check(old: &Object, new: &Object) -> Result<Tally> {
    if let Some(line) = new.listing.0.iter().find(|line| line.is_unknown()) {
        anyhow::bail!("unknown word: {line}");
    }
    sites::none_left(&new.listing)?;
    data::check_tables(&new.elf)?;
    let functions = pair_functions(&old.elf, &new.elf)?;
    only_padding_outside_functions(old).context("in the old file")?;
    only_padding_outside_functions(new)?;

    let mut walk = walk::Walk::default();
    for function in &functions {
        let name = &function.old.name;
        walk.function(old, new, function).with_context(|| format!("in {name}"))?;
    }
    walk.check_branches()?;
    // As a value, a function's address is that of its symbol, even if only a jump is there.
    let pointers: HashMap<_, _> =
        functions.iter().map(|it| (it.old.range.start, it.new.range.start)).collect();
    let pointer = |address| match old.elf.section_at(address) {
        Some(section) if section.is_code => {
            pointers.get(&address).or(walk.map.get(&address)).copied()
        }
        _ => Some(address),
    };
    walk.check_builders(pointer)?;
    data::check_relocations(&old.elf, &new.elf, pointer)?;
    data::check_data(&old.elf, &new.elf, &functions)?;
    data::check_metadata(&old.elf, &new.elf)?;
    Ok(walk.tally)
}

/// Local names can repeat, so symbols are paired by their order.
fn pair_functions<'a>(old: &'a Elf, new: &'a Elf) -> Result<Vec<Function<'a>>> {
    let (bodies, kept): (Vec<_>, Vec<_>) =
        new.symbols.iter().partition(|symbol| symbol.name.ends_with(MOVED_SUFFIX));
    let names = kept.iter().map(|symbol| &symbol.name);
    ensure!(old.symbols.iter().map(|symbol| &symbol.name).eq(names), "the symbols' names differ");
    let kernels: HashSet<_> =
        old.descriptors().filter_map(|it| it.name.strip_suffix(".kd")).collect();
    let mut functions = Vec::new();
    for (old, new) in old.symbols.iter().zip(kept) {
        let (name, is_kernel) = (&old.name, kernels.contains(old.name.as_str()));
        if !old.is_function {
            ensure!(old.range == new.range, "the data symbol {name} has moved");
            continue;
        }
        ensure!(is_kernel || old.range.start == new.range.start, "{name} has lost its address");
        let body = bodies.iter().find(|body| body.name.strip_suffix(MOVED_SUFFIX) == Some(name));
        functions.push(Function { old, new, body: body.unwrap_or(&new), is_kernel });
    }
    Ok(functions)
}

fn only_padding_outside_functions(object: &Object) -> Result<()> {
    let functions = object.elf.symbols.iter().filter(|symbol| symbol.is_function);
    let mut ranges: Vec<_> = functions.map(|symbol| symbol.range.clone()).collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup();
    let mut end = 0;
    for range in ranges.into_iter().chain(std::iter::once(u64::MAX..u64::MAX)) {
        ensure!(end <= range.start, "functions overlap at {:#x}", range.start);
        for line in object.listing.within(end..range.start) {
            let is_padding = matches!(line.text.as_str(), "s_code_end" | "s_nop 0" | "v_illegal");
            ensure!(is_padding, "code outside any function: {line}");
        }
        end = range.end;
    }
    Ok(())
}
