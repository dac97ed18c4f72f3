//! Outputs of an earlier version, which its walk accepted. No walk takes part here.

use gfxpatch_object::CodeObject;
use gfxpatch_verify::{Claim, Kind, Piece};

use crate::analysis::{ModuleAnalyses, read_program};
use crate::budget::Budget;
use crate::verify::case::Case;
use crate::{Rewriter, Target};

fn read(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/wrong-outputs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn claim(name: &str) -> Claim {
    let text = String::from_utf8(read("claims.txt")).unwrap();
    let pieces = |kind| {
        let lines = text.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        let own = lines.filter(|words| words[..2] == [name, kind]).map(|words| {
            let [a, b, c, d] = [2, 3, 4, 5].map(|at| u64::from_str_radix(words[at], 16).unwrap());
            Piece { old: a..b, new: c..d }
        });
        own.collect()
    };
    Claim::new(pieces("run"), pieces("patch"))
}

/// The kind of the fault, unless the checker has found it, and its message.
fn fault(name: &str, rewriter: &Rewriter) -> Option<(Option<Kind>, String)> {
    let files = [".co", ".out.co"].map(|suffix| read(&format!("{name}{suffix}")));
    let target = Target::of(&files[0]).unwrap();
    let (book, objects) =
        (target.book.unwrap(), files.each_ref().map(|it| CodeObject::parse(it).unwrap()));
    let [old, new] =
        objects.each_ref().map(|it| read_program(it, book.machine, &Budget::alone()).unwrap());
    let module = ModuleAnalyses::new(&old);
    let case = Case::new(target, book, &module, &new, false);
    let (claim, selection) = (claim(name), rewriter.selection(target, book));
    let message = case.judge(&claim, selection).err()?.to_string();
    Some((case.ask_judge(&claim, selection).err().map(|fault| fault.kind), message))
}

#[track_caller]
fn assert_rejected(name: &str, rewriter: &Rewriter, kind: Option<Kind>, part: &str) {
    let (found, message) = fault(name, rewriter).unwrap_or_else(|| panic!("{name} is accepted"));
    assert!(found == kind && message.contains(part), "{name}: {found:?}: {message}");
}

#[test]
fn each_is_rejected_for_its_own_reason() {
    for (name, kind, part) in [
        ("absolute-call", Kind::Address, "went on at 0x1010, which now lies at 0x441c"),
        ("constant-after-end", Kind::Data, "the data at 0x1324 may be loaded"),
        ("constant-bus", Kind::Legality, "src_flat_scratch_base_lo, s5, s[0:1]` is illegal"),
        ("data-word", Kind::Allocation, "names v40, but the kernel `k` can reach it and has 16"),
        ("guard-bypassed", Kind::Trigger, "a site of `tensor` may run"),
        ("jump-through-return-pair", Kind::Clobber, "register 4, which `v_mov_b32_e32 v0, s4`"),
        ("prefetched-pointer", Kind::Data, "the data at 0x1314 may be loaded"),
        ("run-on", Kind::Allocation, "names v16, but the kernel `small` can reach it and has 16"),
        ("run-on-c", Kind::Allocation, "names v49, but the kernel `small` can reach it and has 48"),
        ("table-call", Kind::Address, "went on at 0x1330, which now lies at 0x363c"),
        ("table-in-text", Kind::Trigger, "a site of `tensor` may run"),
        ("table-vector-add", Kind::Address, "now lies at 0x36"),
    ] {
        assert_rejected(name, &Rewriter::new(), Some(kind), part);
    }
}

#[test]
fn a_change_of_m0_under_a_replay_is_rejected() {
    assert_rejected("m0-replay", &Rewriter::new(), None, "brings a finding of `replay`");
}

#[test]
fn a_workgroup_that_no_longer_fits_its_cu_is_rejected() {
    let rewriter = Rewriter::new().rules(["mad-overlap"]).unwrap();
    assert_rejected("cu-mode", &rewriter, Some(Kind::Workgroup), "96 to 104");
}

#[test]
fn a_spill_is_rejected_only_where_spills_are_forbidden() {
    let rewriter = Rewriter::new().rules(["mad-overlap"]).unwrap();
    assert_eq!(fault("load-time-spill", &rewriter), None);
    let rewriter = rewriter.forbid_spills(true);
    assert_rejected("load-time-spill", &rewriter, Some(Kind::Allocation), "more private memory");
}
