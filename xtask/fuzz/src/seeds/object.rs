//! Code objects, and the parts of one.

use std::sync::LazyLock;

use gfxpatch::Target;
use gfxpatch_testkit::{
    Builder, Loaded, Padding, Pointer, address_in_halves, address_of, assemble, call, function,
    kernel,
};

use crate::property::object::CHOICE_AT;

pub const EXAMPLE: &[u8] = include_bytes!("../../../../docs/example/tile.co");
const SITE: &str = "ds_store_2addr_b32 v0, v1, v2 offset1:1";
const RETURN: &str = "s_set_pc_i64 s[30:31]";
/// It needs a scalar register, so the metadata changes.
const TENSOR: &str = "tensor_load_to_lds s[0:3], s[4:11]";
/// No instruction starts with this word. In a program, it ends a function.
const DIVIDER: u32 = u32::MAX;
const MOST_FUNCTIONS: usize = 8;

fn gfx1250() -> Builder {
    Builder::named("gfx1250")
}

/// A small object that needs a new segment.
pub fn growing() -> Vec<u8> {
    gfx1250().kernel("k", format!(".fill 200, {SITE}\n s_endpgm")).stripped().build().bytes
}

/// The first target of each instruction set that has rules.
fn rewritable() -> &'static [&'static Target] {
    static TARGETS: LazyLock<Vec<&Target>> = LazyLock::new(|| {
        let mut all: Vec<_> = Target::all().filter(|it| !it.rule_sets().is_empty()).collect();
        all.dedup_by(|a, b| std::ptr::eq(a.isa(), b.isa()));
        all
    });
    &TARGETS
}

/// The `choice` that switches on every rule set of a target, and every record.
fn every_set(target: &Target) -> u8 {
    let bits = target.rule_sets().iter().zip(0..);
    bits.fold(1 << 7, |choice, (set, bit)| choice | u8::from(!set.is_default) << bit)
}

/// Functions that move, stay, leave a jump, or have room for their patches.
fn with_calls() -> Builder {
    let main = format!(
        "top: {TENSOR}\n .fill 30, {SITE}\n s_cbranch_scc1 top\n {}\n {}\n s_endpgm",
        address_in_halves(20, "table"),
        call("grows")
    );
    let pinned = format!(
        "{}\n s_cbranch_scc1 in\n s_set_pc_i64 s[4:5]\n in: {SITE}\n {RETURN}",
        address_of(20, "in")
    );
    gfx1250()
        .function("grows", format!("s_mov_b64 s[20:21], 0\n .fill 3, {SITE}\n {RETURN}"))
        .function("roomy", format!("{SITE}\n {RETURN}\n .fill 8, s_nop 0"))
        .with(function("pinned", pinned).local())
        .with(kernel("k", main).revision("B0").prefetch_lines(1).cluster([2, 1, 1]))
        .constant("table", &[1; 8])
        .pointer("p", Pointer::Relative, "grows")
        .pointer("q", Pointer::Absolute, "roomy")
}

pub fn objects() -> Vec<Vec<u8>> {
    let more = function("more", format!("{SITE}\n {RETURN}")).without_size();
    let split = with_calls().text_section(".text.more").with(more);
    let bare = with_calls().stripped().without_metadata().padding(Padding::Zeros).end_padding(None);
    let mut seeds = Vec::from([with_calls(), split, bare].map(|builder| builder.build().bytes));
    seeds.extend([EXAMPLE.to_vec(), growing()]);
    for &target in rewritable() {
        let examples = target.rules().map(|rule| &rule.examples[0]).filter(|it| it.after.is_ok());
        let kernels = examples.step_by(3).take(3).enumerate().map(|(index, example)| {
            kernel(format!("k{index}"), format!("{}\n s_endpgm", example.before))
        });
        let mut bytes = Builder::new(target).with_all(kernels).build().bytes;
        bytes[CHOICE_AT] = every_set(target);
        seeds.push(bytes);
    }
    seeds
}

fn with_sites() -> Builder {
    let text = format!("{TENSOR}\n {SITE}\n s_endpgm");
    gfx1250().with(kernel("k", text).revision("B0").cluster([2, 1, 1])).kernel("other", "s_endpgm")
}

pub fn notes() -> Vec<Vec<u8>> {
    /// The sizes, the type and the owner.
    const HEADER: usize = 20;
    let note = |file: &[u8]| Loaded::new(file).section(".note").contents(file)[HEADER..].to_vec();
    vec![note(&with_sites().build()), note(EXAMPLE)]
}

/// A sound object with this metadata.
pub fn around_note(note: &[u8]) -> Vec<u8> {
    with_sites().raw_metadata(note).build().bytes
}

/// Every example of every rule, as a kernel or before a caller.
pub fn programs() -> Vec<Vec<u8>> {
    let program = |index: usize, choice, kinds, text: &str| {
        let words = assemble(rewritable()[index], text).into_iter().flat_map(u32::to_le_bytes);
        [index as u8, choice, kinds, 0].into_iter().chain(words).collect()
    };
    let mut seeds = Vec::new();
    for (index, &target) in rewritable().iter().enumerate() {
        for example in target.rules().flat_map(|rule| rule.examples) {
            let text = format!("{}\n s_endpgm", example.before);
            seeds.extend([0, every_set(target)].map(|choice| program(index, choice, 0, &text)));
        }
        if target.name() == "gfx1250" {
            // The divider stands for the padding, so the caller's distance is true.
            let text = format!(
                "f: {TENSOR}\n .fill 30, {SITE}\n {RETURN}\n .long {DIVIDER}
                 top: {}\n {SITE}\n s_cbranch_scc1 top\n {}\n s_endpgm",
                call("f"),
                address_in_halves(20, "top")
            );
            seeds.push(program(index, 0, 1, &text));
        }
    }
    seeds
}

/// The choice of rules, and a sound object with these words. Four bytes come before them: the
/// target, that choice, a bit for each function that is no kernel, and one for each without a size.
pub fn around_program(input: &[u8]) -> Option<(u8, Vec<u8>)> {
    let (&[target, choice, kinds, sizes], code) = input.split_first_chunk()?;
    let words: Vec<_> = code.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    let bodies = words.splitn(MOST_FUNCTIONS, |&word| word == DIVIDER);
    let functions = bodies.enumerate().map(|(index, words)| {
        let name = format!("f{index}");
        let text: String = words.iter().map(|word| format!(".long {word}\n")).collect();
        let part = if kinds >> index & 1 == 0 { kernel(name, text) } else { function(name, text) };
        if sizes >> index & 1 == 0 { part } else { part.without_size() }
    });
    let target = rewritable()[usize::from(target) % rewritable().len()];
    Some((choice, Builder::new(target).with_all(functions).build().bytes))
}
