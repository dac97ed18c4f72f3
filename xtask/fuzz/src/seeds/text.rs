//! Instructions, assembly and listings.

use std::sync::LazyLock;

use gfxpatch::Target;
use gfxpatch::isa::{Instruction, MAX_WORDS, WaveSize};

const DIRECTIVES: &str = "\
.text /* two\n lines */\n# a comment
top: \"a b\": s_nop 1 ; wait
 s_cbranch_scc1 top // back
 s_branch \"a b\"
.long 1, -1, 0x10, 0b11, 017
.fill 3, 4, 0
.p2alignl 4, 7
.p2align 2
";

/// The first target of each instruction set, with each of its wave sizes.
pub fn machines() -> &'static [(&'static Target, WaveSize)] {
    static MACHINES: LazyLock<Vec<(&Target, WaveSize)>> = LazyLock::new(|| {
        let mut all: Vec<_> = Target::all().collect();
        all.dedup_by(|a, b| std::ptr::eq(a.isa(), b.isa()));
        all.iter().flat_map(|&it| it.isa().waves.iter().map(move |&wave| (it, wave))).collect()
    });
    &MACHINES
}

/// Some of the instances that `cargo xtask oracle` has stored for every opcode.
fn instances(target: &'static Target, wave: WaveSize) -> impl Iterator<Item = Instruction> {
    const STEP: usize = 13;
    let folder = xtask_support::workspace().join("runtime/tests/isa/vectors");
    let mut alike = Target::all().filter(|other| std::ptr::eq(other.isa(), target.isa()));
    let text =
        alike.find_map(|it| std::fs::read_to_string(folder.join(format!("{it:?}.txt"))).ok());
    let text = text.expect("each instruction set has vectors");
    let lines = text.lines().filter_map(|line| line.split_once('\t')).step_by(STEP);
    let found = lines.filter_map(|(_, text)| target.isa().assemble(text, wave).ok());
    found.collect::<Vec<_>>().into_iter()
}

fn for_each_machine(seed: impl Fn(Instruction) -> Vec<u8>) -> Vec<Vec<u8>> {
    let all = machines().iter().zip(0u8..).flat_map(|(&(target, wave), choice)| {
        instances(target, wave).map(move |instruction| (choice, instruction))
    });
    all.map(|(choice, instruction)| [vec![choice], seed(instruction)].concat()).collect()
}

pub fn instructions() -> Vec<Vec<u8>> {
    for_each_machine(|instruction| {
        let words = instruction.words().iter().chain(&[0; MAX_WORDS]).take(MAX_WORDS);
        words.flat_map(|word| word.to_le_bytes()).collect()
    })
}

pub fn assembly() -> Vec<Vec<u8>> {
    let mut seeds = for_each_machine(|instruction| format!("{instruction}\n").into());
    seeds.extend((0..machines().len() as u8).map(|it| [&[it], DIRECTIVES.as_bytes()].concat()));
    seeds
}

pub fn listings() -> Vec<Vec<u8>> {
    let old_call = "s_swappc_b64 s[30:31], s[0:1]";
    let targets = [
        ("gfx900", "global_load_dword v[0:1], off lds", old_call),
        ("gfx942", "global_load_lds_dword v[0:1], off", old_call),
        ("gfx1010", "global_load_dword v[0:1], off lds", old_call),
        (
            "gfx1250",
            "global_load_async_to_lds_b32 v0, v1, s[0:1]",
            "s_swap_pc_i64 s[30:31], s[0:1]",
        ),
        ("gfx1250", "tensor_load_to_lds s[0:3], s[4:11]", "s_wait_tensorcnt 1"),
    ];
    let listing = |(target, load, other)| {
        format!(
            "\t.amdgcn_target \"amdgcn-amd-amdhsa--{target}\"\n\t.type f,@function\nf: /* entry */
\t{load}\n\t; asyncmark\n1:\t{load}\n\tasyncmark\n\ts_cbranch_scc0 .L1\n\t{other}
.L1:\n\t; wait_asyncmark(1)\n\ts_cbranch_scc1 1b\n\twait_asyncmark(0) // all\n\ts_endpgm
size = 4\n.amdgpu_metadata\na: b\n.end_amdgpu_metadata\n"
        )
    };
    targets.map(listing).map(String::into_bytes).into()
}
