//! Evaluates the code that builds an address from the program counter.

use crate::listing::{Line, first_register, hex};

pub const GET_PC: &str = "s_get_pc_i64";

pub struct Builder {
    pub target: u64,
    /// The addresses of its additions, whose constants may change.
    pub steps: Vec<u64>,
    /// How many lines it takes, up to its last addition.
    length: usize,
}

/// The builder with which `lines` start.
pub fn builder(lines: &[Line]) -> Option<Builder> {
    /// The scheduler may put a few other instructions in between.
    const WINDOW: usize = 16;
    let get = lines.first().filter(|line| line.mnemonic() == GET_PC)?;
    let pair = *get.operands().first()?;
    let low = first_register(pair)?;
    let (low, high) = (format!("s{low}"), format!("s{}", low + 1));
    let (mut target, mut steps) = (get.end(), Vec::new());
    for (line, length) in lines.iter().zip(1..=WINDOW).skip(1) {
        let [destination, source, constant] = line.operands()[..] else { continue };
        let (addend, is_last) = match line.mnemonic() {
            _ if destination != source => continue,
            "s_add_nc_u64" if source == pair => (number(constant)?, true),
            "s_add_co_u32" if source == low => (number(constant)? & 0xffff_ffff, false),
            "s_add_co_ci_u32" if source == high => (number(constant)? << 32, true),
            _ => continue,
        };
        target = target.wrapping_add(addend);
        steps.push(line.address);
        if is_last {
            return Some(Builder { target, steps, length });
        }
    }
    None
}

fn number(text: &str) -> Option<u64> {
    let bare = text.split_once('(').map_or(text, |(_, rest)| rest.trim_end_matches(')'));
    if bare.starts_with("0x") { hex(bare) } else { bare.parse().ok().map(i64::cast_unsigned) }
}

/// The target and length of the long jump with which `lines` start. It does nothing else but wait.
pub fn long_jump(lines: &[Line]) -> Option<(u64, usize)> {
    let waits =
        |from: usize| lines[from..].iter().take_while(|it| it.text.starts_with("s_wait_")).count();
    let start = waits(0);
    let builder = builder(&lines[start..])?;
    let end = start + builder.length;
    let last = end + waits(end);
    let jump = lines.get(last)?;
    // A jump with a 32-bit constant is padded to the size of one with a 64-bit constant.
    let is_narrow = builder.steps.len() == 1 && lines[end - 1].words.len() == 2;
    let is_padded = is_narrow && lines.get(last + 1).is_some_and(|line| line.text == "s_nop 0");
    let is_pure = lines[start + 1..end]
        .iter()
        .all(|line| builder.steps.contains(&line.address) || line.text.starts_with("s_wait_"));
    (is_pure && jump.mnemonic() == "s_set_pc_i64" && jump.operands() == lines[start].operands())
        .then_some((builder.target, last + 1 + usize::from(is_padded)))
}

/// The target and length of a branch that was made long: a long jump alone, or the branch itself
/// aimed at one, with a way around it in between.
pub fn relaxed(branch: &Line, lines: &[Line]) -> Option<(u64, usize)> {
    if branch.mnemonic() == "s_branch" {
        return long_jump(lines);
    }
    let [first, around, rest @ ..] = lines else { return None };
    if !is_same_branch(branch, first) || first.branch_target() != Some(around.end()) {
        return None;
    }
    let (target, length) = long_jump(rest)?;
    (around.mnemonic() == "s_branch" && around.branch_target() == Some(rest[length - 1].end()))
        .then_some((target, 2 + length))
}

/// Whether two branches differ in their offset at most.
pub fn is_same_branch(old: &Line, new: &Line) -> bool {
    old.words[0] >> 16 == new.words[0] >> 16
}
