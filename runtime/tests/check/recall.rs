//! Deletes or weakens one wait at a time, and compares the checker with a slow model that walks
//! every path from every load. The model shares only the decoder with the checker.

use std::collections::HashSet;

use gfxpatch::Target;
use gfxpatch::isa::{Access, File, Flow, Instruction, Slot, Value};
use gfxpatch::read::Object;
use gfxpatch_testkit::{Builder, Line, Random, assemble, disassemble};

use crate::kinds;

#[derive(Clone, Copy, PartialEq)]
enum Queue {
    Load,
    Local,
    /// It keeps no order.
    Scalar,
    Store,
    Translation,
}

struct Step {
    instruction: Instruction,
    /// Each register, and whether it is written.
    registers: Vec<(File, u16, bool)>,
    inputs: Vec<(File, u16)>,
    queues: Vec<Queue>,
    next: Vec<usize>,
}

fn count_on(instruction: &Instruction, queue: Queue) -> Option<u32> {
    let count = instruction.words()[0] & 0xffff;
    match (instruction.mnemonic(), queue) {
        ("s_waitcnt", Queue::Load) => instruction.part("vmcnt"),
        ("s_waitcnt", Queue::Local | Queue::Scalar) => instruction.part("lgkmcnt"),
        ("s_wait_storecnt", Queue::Store) | ("s_wait_xcnt", Queue::Translation) => Some(count),
        ("s_wait_storecnt_dscnt", Queue::Store) => Some(count >> 8),
        ("s_wait_loadcnt", Queue::Load) | ("s_wait_dscnt", Queue::Local) => Some(count),
        ("s_wait_kmcnt", Queue::Scalar) => Some(count),
        ("s_wait_loadcnt_dscnt", Queue::Load) => Some(count >> 8),
        ("s_wait_loadcnt_dscnt" | "s_wait_storecnt_dscnt", Queue::Local) => Some(count & 0xff),
        _ => None,
    }
}

fn steps(lines: &[Line]) -> Vec<Step> {
    let step = |(index, line): (usize, &Line)| {
        let (instruction, mut registers, mut inputs) = (line.content.unwrap(), vec![], vec![]);
        instruction.for_each_register(|it, access, _| {
            let all = it.index..it.index + u16::from(it.count);
            inputs.extend(all.clone().filter(|_| access != Access::Write).map(|at| (it.file, at)));
            registers.extend(all.map(|index| (it.file, index, access != Access::Read)));
        });
        let (name, returns) = (line.mnemonic(), registers.iter().any(|it| it.2));
        let queues = match name.split('_').next().unwrap() {
            "ds" => vec![Queue::Local],
            "flat" if returns => vec![Queue::Local, Queue::Load],
            "flat" => vec![Queue::Local],
            "global" | "buffer" | "scratch" if returns || name == "global_inv" => vec![Queue::Load],
            _ if name.starts_with("s_load") => vec![Queue::Scalar],
            _ => Vec::new(),
        };
        let falls = matches!(instruction.flow(), Flow::Next | Flow::Branch).then_some(index + 1);
        let target =
            line.branch_target().and_then(|to| lines.iter().position(|it| it.address == to));
        let next = falls.into_iter().chain(target).filter(|&next| next < lines.len()).collect();
        Step { instruction, registers, inputs, queues, next }
    };
    lines.iter().enumerate().map(step).collect()
}

/// Whether some path uses the result of the load at `load` before a wait has proved it complete.
fn is_exposed(steps: &[Step], load: usize, queue: Queue, overwrites_in_order: bool) -> bool {
    let is_plain_load = |step: &Step| step.queues == [Queue::Load];
    let mut open: Vec<_> = steps[load].next.iter().map(|&next| (next, 0)).collect();
    let mut seen = HashSet::new();
    while let Some((at, age)) = open.pop() {
        let step = &steps[at];
        let is_done = count_on(&step.instruction, queue).is_some_and(|count| count <= age);
        if is_done || age >= 63 || !seen.insert((at, age)) {
            continue;
        }
        let may_overwrite = overwrites_in_order && queue == Queue::Load && is_plain_load(step);
        let mut uses = step.registers.iter().filter(|it| !(it.2 && may_overwrite));
        if uses.any(|it| steps[load].registers.contains(&(it.0, it.1, true))) {
            return true;
        }
        let age = age + u32::from(queue != Queue::Scalar && step.queues.contains(&queue));
        open.extend(step.next.iter().map(|&next| (next, age)));
    }
    false
}

/// Whether an input of the access at `first` is overwritten before its translation is certain. Any
/// branch waits for that, so there is one path.
fn is_replayed(steps: &[Step], first: usize) -> bool {
    let starts = |step: &Step, heads: &str| {
        heads.split(' ').any(|head| step.instruction.mnemonic().starts_with(head))
    };
    let is_vector = |step: &Step| {
        starts(step, "global_ flat_ buffer_ scratch_")
            && !starts(step, "global_wb global_inv global_prefetch")
    };
    let is_scalar = starts(&steps[first], "s_load");
    if !is_scalar && !is_vector(&steps[first]) {
        return false;
    }
    // How many accesses of each queue have been issued since, this one included.
    let mut issued = [(Queue::Translation, 0), (Queue::Load, 0), (Queue::Store, 0)];
    for (at, step) in steps.iter().enumerate().skip(first) {
        let waits = |queue| count_on(&step.instruction, queue);
        let is_done = match is_scalar {
            true => {
                is_vector(step) || waits(Queue::Scalar).or(waits(Queue::Translation)) == Some(0)
            }
            false => {
                starts(step, "s_load")
                    || issued.iter().any(|&(queue, count)| waits(queue).unwrap_or(63) < count)
            }
        };
        let drains = "s_barrier s_getreg s_setreg s_sendmsg s_trap";
        if is_done || step.instruction.flow() != Flow::Next || starts(step, drains) {
            return false;
        }
        let mut written = step.registers.iter().filter(|it| it.2 && at > first && !is_vector(step));
        if written.any(|it| steps[first].inputs.contains(&(it.0, it.1))) {
            return true;
        }
        let is_load = step.queues.contains(&Queue::Load);
        let is_store = is_vector(step) && !is_load || starts(step, "global_wb");
        for (entry, counts) in issued.iter_mut().zip([is_vector(step), is_load, is_store]) {
            entry.1 += u32::from(counts);
        }
    }
    false
}

/// The kinds of finding that the model knows.
const KINDS: [&str; 2] = ["missing-wait", "replay"];

/// Whether the code has each of those.
fn lacks_a_wait(target: &Target, words: &[u32]) -> [bool; 2] {
    let steps = steps(&disassemble(target, 0, words));
    let (mut reached, mut open) = (HashSet::new(), vec![0]);
    while let Some(at) = open.pop() {
        open.extend(steps[at].next.iter().filter(|_| !reached.contains(&at)));
        reached.insert(at);
    }
    let in_order = target.family() == "gfx11";
    let is_early =
        |&at: &usize| steps[at].queues.iter().any(|&it| is_exposed(&steps, at, it, in_order));
    let replays = target.family() == "gfx1250" && reached.iter().any(|&at| is_replayed(&steps, at));
    [reached.iter().any(is_early), replays]
}

/// The changes that were tried, and those of them that left a dependency uncovered.
#[derive(Debug, Default)]
struct Tally {
    changes: usize,
    uncovered: usize,
}

fn object_of(target: &'static Target, words: &[u32]) -> Vec<u8> {
    let text: String = words.iter().map(|word| format!(".long {word:#x}\n")).collect();
    Builder::new(target).kernel("k", text).build().bytes
}

fn weaken_each_wait(target: &'static Target, words: &[u32], tally: &mut Tally) {
    let no_op = assemble(target, "s_nop 0")[0];
    let mut object = object_of(target, words);
    let start = Object::parse(&object).unwrap().functions()[0].bytes().as_ptr_range().start;
    let offset = start.addr() - object.as_ptr().addr();
    for line in disassemble(target, 0, words) {
        let (wait, at) = (line.content.unwrap(), line.address as usize / 4);
        if [Queue::Load, Queue::Local, Queue::Scalar, Queue::Translation]
            .iter()
            .all(|&it| count_on(&wait, it).is_none())
        {
            continue;
        }
        let raised = |by: i64| {
            let mut weaker = wait;
            let count = wait.get(Slot::Operand(0)).integer()?;
            weaker.set(Slot::Operand(0), Value::Immediate(count + by)).ok()?;
            // A field that waits for nothing would wrap around.
            let is_weaker = |queue| count_on(&weaker, queue) >= count_on(&wait, queue);
            let is_valid = |queue| count_on(&weaker, queue).is_none_or(|count| count < 64);
            [Queue::Load, Queue::Local]
                .into_iter()
                .all(|it| is_weaker(it) && is_valid(it))
                .then(|| weaker.words()[0])
        };
        let fields: &[i64] = match wait.mnemonic() {
            "s_waitcnt" => &[1 << 4, 1 << 10],
            "s_wait_loadcnt_dscnt" => &[1, 1 << 8],
            _ => &[1],
        };
        for word in fields.iter().filter_map(|&by| raised(by)).chain([no_op]) {
            let mut changed = words.to_vec();
            changed[at] = word;
            object[offset + 4 * at..][..4].copy_from_slice(&word.to_le_bytes());
            let (expected, kinds) = (lacks_a_wait(target, &changed), kinds(&object));
            let found = KINDS.map(|kind| kinds.contains(&kind));
            // A wait that cures a missing one counts as made, and may cover a replay too.
            let [found, expected] = [found, expected].map(|it| [it[0], it[0] || it[1]]);
            assert_eq!(
                found, expected,
                "{target:?}: {word:#x} at {:#x} of {words:#x?}",
                line.address
            );
            tally.changes += 1;
            tally.uncovered += usize::from(expected[1]);
        }
        object[offset + 4 * at..][..4].copy_from_slice(&words[at].to_le_bytes());
    }
}

fn random_kernel(random: &mut Random) -> String {
    let mut text = String::new();
    for place in 0..24 {
        let [a, b] = [(); 2].map(|()| 2 + random.below(6));
        let line = match random.below(10) {
            0 | 1 => format!("global_load_b32 v{a}, v{b}, s[0:1]"),
            2 => format!("ds_load_b32 v{a}, v0"),
            3 => format!("ds_store_b32 v0, v{a}"),
            4 => format!("flat_load_b32 v{a}, v[0:1]"),
            7 => format!("global_store_b32 v{a}, v{b}, s[0:1]"),
            5 => format!("s_load_b32 s{a}, s[0:1], 0x0"),
            6 => format!("s_cbranch_scc0 place{}", random.below(24)),
            _ => format!("v_xor_b32 v{a}, s{b}, v{b}"),
        };
        text += &format!("place{place}:\n {line}\n");
    }
    text
}

#[test]
fn the_checker_agrees_with_the_model_on_random_kernels() {
    let (mut random, mut tally) = (Random::new(6), Tally::default());
    for name in ["gfx1100", "gfx1200", "gfx1250"].repeat(12) {
        let output = crate::cured(&crate::kernel(name, &random_kernel(&mut random)));
        let object = Object::parse(&output).unwrap();
        let words = words_of(object.functions().iter().find(|it| it.name == "k").unwrap().bytes());
        assert_eq!(lacks_a_wait(object.target(), &words), [false; 2]);
        weaken_each_wait(object.target(), &words, &mut tally);
    }
    assert!(tally.uncovered > 100, "{tally:?}");
}

fn words_of(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect()
}

/// Takes up to eight kernels from each object of a folder. The model knows no calls, banks, halves
/// or messages, so it leaves out the kernels that have them.
#[test]
#[ignore = "needs the corpus: set GFXPATCH_CORPUS to a folder of code objects"]
fn the_checker_agrees_with_the_model_on_the_corpus() {
    let folder = std::env::var_os("GFXPATCH_CORPUS").expect("GFXPATCH_CORPUS names a folder");
    let (mut tally, mut kernels) = (Tally::default(), 0);
    let is_modelled = |it: &gfxpatch::read::Line| {
        it.instruction.is_some_and(|it| {
            !["_pc", "pc_", "msb", "d16", "rtn", "movrel"]
                .iter()
                .any(|part| it.mnemonic().contains(part))
        })
    };
    for entry in std::fs::read_dir(folder).unwrap() {
        let bytes = std::fs::read(entry.unwrap().path()).unwrap();
        let object = Object::parse(&bytes).unwrap();
        let suitable = object.functions().iter().filter(|function| {
            (200..6000).contains(&function.bytes().len())
                && function.instructions().all(|it| is_modelled(&it))
        });
        let suitable: Vec<_> = suitable.collect();
        for function in suitable.iter().step_by(suitable.len().div_ceil(8).max(1)) {
            weaken_each_wait(object.target(), &words_of(function.bytes()), &mut tally);
            kernels += 1;
        }
    }
    println!("{kernels} kernels: {tally:?}");
    assert!(tally.uncovered > 0);
}
