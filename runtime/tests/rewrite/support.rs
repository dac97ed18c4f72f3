//! Snippets of assembly, and the checks that every rewrite must pass.

use std::borrow::Cow;
use std::fmt::Display;

use gfxpatch::{Error, Refusal, Report, Rewriter, Verifier};
use gfxpatch_prove::target;
use gfxpatch_prove::wave::{State, Stepping, VGPRS, Wave};
use gfxpatch_testkit::{Builder, Line, Loaded, Object, assemble, disassemble};

/// A site of two words, which needs no scratch register.
pub const SITE: &str = "ds_store_2addr_b32 v0, v1, v2 offset1:1";
/// Its replacement, of five words.
pub const SPLIT: &str = "ds_store_b32 v0, v1\n ds_store_b32 v0, v2 offset:4\n s_wait_dscnt 0x0";
/// A site of two words, which gains two `v_nop`.
pub const SET_MODE: &str = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1";
/// A site whose mask is in s4.
pub const TENSOR: &str = "tensor_load_to_lds s[0:3], s[4:11]";
/// A site that no rule can fix.
pub const HOPELESS: &str = "s_get_barrier_state s2, -1";
pub const UNDECODABLE: &str = ".long 0xffffffff";
pub const RETURN: &str = "s_set_pc_i64 s[30:31]";
/// How far a short branch reaches, in words.
pub const REACH: usize = 1 << 15;

pub fn gfx1250() -> Builder {
    Builder::new(target())
}

/// An object with one kernel, `k`.
pub fn one_kernel(text: impl Into<String>) -> Object {
    gfx1250().kernel("k", text.into()).build()
}

/// One word that folds `value` into v8, so that a run shows the path taken and the values seen.
pub fn note(value: impl Display) -> String {
    format!("v_add_nc_u32 v8, {value}, v8")
}

/// Reads these SGPRs, which makes them live.
pub fn note_scalars(numbers: impl IntoIterator<Item = u32>) -> String {
    numbers.into_iter().map(|number| note(format!("s{number}")) + "\n").collect()
}

/// Gives these SGPRs values of their own.
pub fn set_scalars(numbers: impl IntoIterator<Item = u32>) -> String {
    let set = |number| format!("s_mov_b32 s{number}, {:#x}\n", 0x10001 * (number + 1));
    numbers.into_iter().map(set).collect()
}

/// So many words of code that is no site, no padding and no `v_nop`.
pub fn work(words: usize) -> String {
    format!(".fill {words}, v_not_b32 v7, v7")
}

pub fn sites(count: usize) -> String {
    format!(".fill {count}, {SITE}")
}

/// Where a section's header lies in a file of the test kit.
pub fn header_of(file: &[u8], section: &str) -> usize {
    let sections = Loaded::new(file).sections;
    file.len() - 64 * (sections.len() - sections.iter().position(|it| it.name == section).unwrap())
}

pub fn listing(lines: &[Line]) -> Vec<String> {
    lines.iter().map(Line::to_string).collect()
}

#[track_caller]
pub fn assert_code(found: &[Line], expected: &str) {
    let words = assemble(target(), expected);
    assert_eq!(listing(found), listing(&disassemble(target(), 0, &words)));
    assert_eq!(found.iter().flat_map(Line::words).copied().collect::<Vec<_>>(), words);
}

pub fn count(lines: &[Line], mnemonic: &str) -> usize {
    lines.iter().filter(|line| line.mnemonic() == mnemonic).count()
}

/// A rewrite that succeeded.
pub struct Patched {
    pub before: Loaded,
    pub after: Loaded,
    pub bytes: Vec<u8>,
    pub report: Report,
}

/// Rewrites with the default rules.
#[track_caller]
pub fn patch(input: &[u8]) -> Patched {
    patch_with(&Rewriter::new(), input)
}

#[track_caller]
pub fn patch_with(rewriter: &Rewriter, input: &[u8]) -> Patched {
    match try_patch(rewriter, input) {
        Ok(patched) => patched,
        Err(refusals) => panic!("refused: {refusals:#x?}"),
    }
}

#[track_caller]
pub fn refusals(input: &[u8]) -> Vec<Refusal> {
    try_patch(&Rewriter::new(), input).err().expect("the object should be refused")
}

/// Rewrites, and asserts what holds for every input.
#[track_caller]
pub fn try_patch(rewriter: &Rewriter, input: &[u8]) -> Result<Patched, Vec<Refusal>> {
    let output = match rewriter.rewrite(input) {
        Ok(output) => output,
        Err(Error::Refused(refusals)) => return Err(refusals),
        Err(other) => panic!("{other}"),
    };
    assert_eq!(output.report.changed, *output.bytes != *input);
    let again = rewriter.rewrite(&output.bytes).expect("the output can be rewritten");
    assert!(matches!(again.bytes, Cow::Borrowed(_)), "a second run changes {:?}", again.report);
    if let Err(error) = Verifier::from(rewriter).verify(input, &output.bytes) {
        panic!("{error}");
    }
    let (before, after) = (Loaded::new(input), Loaded::new(&output.bytes));
    assert_data_is_kept(&before, &after);
    Ok(Patched { before, after, bytes: output.bytes.into_owned(), report: output.report })
}

fn assert_data_is_kept(before: &Loaded, after: &Loaded) {
    for old in before.symbols.iter().filter(|symbol| !symbol.is_function) {
        let new = after.symbol(&old.name);
        assert_eq!((new.address, new.size), (old.address, old.size), "{} has moved", old.name);
        let range = old.address as usize..(old.address + old.size) as usize;
        let is_same = before.image[range.clone()] == after.image[range];
        assert!(is_same || old.name.ends_with(".kd"), "{} has changed", old.name);
    }
}

impl Patched {
    /// Runs `kernel` before and after, once with s0 = 0 and once with s0 = 1.
    #[track_caller]
    pub fn assert_runs_alike(&self, kernel: &str) {
        for argument in [0, 1] {
            let old = run(&self.before, kernel, Stepping::B0, argument);
            let new = run(&self.after, kernel, Stepping::A0, argument);
            assert_eq!(new.events, old.events, "with s0 = {argument}");
            assert_eq!(new.state.mode, old.state.mode, "MODE, with s0 = {argument}");
            assert!(new.state.lds == old.state.lds, "LDS differs, with s0 = {argument}");
            // A patch may borrow a VGPR, so only those that the original wrote are results.
            let [start, old, new] = [start(argument), old.state, new.state].map(|one| one.vectors);
            let different = (0..VGPRS).find(|&at| old[at] != start[at] && old[at] != new[at]);
            assert_eq!(different, None, "this VGPR differs, with s0 = {argument}");
        }
    }

    /// The instructions that the patched `kernel` runs.
    pub fn trace(&self, kernel: &str, argument: u32) -> Vec<Line> {
        let steps = run(&self.after, kernel, Stepping::A0, argument).trace.into_iter();
        steps.map(|(address, instruction)| Line { address, content: Ok(instruction) }).collect()
    }

    pub fn keeps_address(&self, name: &str) -> bool {
        self.before.symbol(name).address == self.after.symbol(name).address
    }
}

fn start(argument: u32) -> State {
    let mut state = State::default();
    state.scalars[0] = argument;
    // The first register of each bank is an LDS address, which is misaligned to trip stepping A0.
    for (bank, registers) in (0..).zip(state.vectors.chunks_mut(256)) {
        registers[0] = std::array::from_fn(|lane| 0x4000 * bank + 64 * lane as u32 + 1);
    }
    state
}

#[track_caller]
fn run(object: &Loaded, kernel: &str, stepping: Stepping, argument: u32) -> Wave {
    let mut wave = Wave::launch(object, kernel, stepping, start(argument));
    if let Err(stop) = wave.run() {
        panic!("on {stepping:?}, with s0 = {argument}: {stop}");
    }
    wave
}

/// Patches `input`, and runs its kernel `k`.
#[track_caller]
pub fn patch_and_run(input: &[u8]) -> Patched {
    let patched = patch(input);
    patched.assert_runs_alike("k");
    patched
}

/// Asserts that the sites of one rule, or of one step of the engine, are refused.
#[track_caller]
pub fn assert_refused_by(rule: &str, input: &[u8]) {
    let found = refusals(input);
    assert!(!found.is_empty() && found.iter().all(|one| one.rule == rule), "{found:#x?}");
}
