//! The verifier rejects damage. That it accepts each true rewrite is asserted by `try_patch`.

use std::collections::BTreeSet;

use gfxpatch::{Error, Mismatch, Rewriter, Verifier};
use gfxpatch_prove::target;
use gfxpatch_testkit::{
    Line, Object, Pointer, Random, address_in_halves, address_of, assemble, call, kernel,
};

use crate::support::*;

struct Rewrite {
    old: Object,
    new: Patched,
}

impl Rewrite {
    fn of(old: Object) -> Self {
        Self { new: patch(&old), old }
    }

    fn offset(&self, address: u64) -> usize {
        let mut loaded = self.new.after.sections.iter().filter(|section| section.address > 0);
        let section = loaded.find(|section| section.addresses().contains(&address)).unwrap();
        (section.offset + address - section.address) as usize
    }

    /// The first instruction of a function with this mnemonic.
    fn line(&self, function: &str, mnemonic: &str) -> Line {
        let body = self.new.after.body(function);
        body.into_iter().find(|line| line.mnemonic() == mnemonic).expect(mnemonic)
    }

    /// `None` if the damage goes unnoticed.
    fn judge(&self, damage: impl FnOnce(&mut [[u8; 4]])) -> Option<Mismatch> {
        let mut bytes = self.new.bytes.clone();
        damage(bytes.as_chunks_mut().0);
        match Verifier::new().rules(["b0-to-a0"]).unwrap().verify(&self.old, &bytes) {
            Ok(_) => None,
            Err(Error::Unfaithful(mismatch)) => Some(*mismatch),
            Err(other) => panic!("{other}"),
        }
    }

    #[track_caller]
    fn add(&self, address: u64, amount: i32) -> Mismatch {
        let at = self.offset(address) / 4;
        let add = |word: &mut [u8; 4]| {
            *word = i32::from_le_bytes(*word).wrapping_add(amount).to_le_bytes()
        };
        self.judge(|words| add(&mut words[at])).expect("the damage should be noticed")
    }

    #[track_caller]
    fn put(&self, address: u64, text: &str) -> Mismatch {
        let (at, new) = (self.offset(address) / 4, assemble(target(), text));
        let put = |words: &mut [[u8; 4]]| {
            words[at..].iter_mut().zip(new).for_each(|(old, new)| *old = new.to_le_bytes())
        };
        self.judge(put).expect("the damage should be noticed")
    }
}

#[track_caller]
fn assert_names(mismatch: Mismatch, function: &str, what: &str) {
    assert_eq!(mismatch.function.as_deref(), Some(function), "{mismatch}");
    assert!(mismatch.what.contains(what), "{mismatch}");
}

/// Kernels that move, a function that leaves a jump, one with trampolines, pointers and data.
fn ordinary() -> Rewrite {
    let main = format!(
        "{SET_MODE}\n s_clause 1\n again: {}\n s_cbranch_scc1 again\n {}\n {}\n {}\n s_endpgm",
        sites(40),
        address_in_halves(4, "table"),
        call("leaf"),
        address_of(6, "other"),
    );
    let builder = gfx1250()
        .with(kernel("k", main).prefetch_lines(3).revision("B0"))
        .with(kernel("other", format!("{TENSOR}\n {}", work(3))).revision("B0"))
        .function("leaf", format!("{}\n {RETURN}", sites(2)))
        .function("roomy", format!("{SITE}\n {RETURN}\n .fill 8, s_nop 0"))
        .constant("table", &[7; 16])
        .pointer("to_leaf", Pointer::Relative, "leaf")
        .pointer("to_other", Pointer::Relative, "other");
    Rewrite::of(builder.build())
}

/// A branch that no longer reaches, with these registers live.
fn far(live: std::ops::Range<u32>) -> Rewrite {
    let (set, read) = (set_scalars(live.clone()), note_scalars(live));
    let skipped = format!("{}\n {}", sites(4), work(REACH - 12));
    Rewrite::of(one_kernel(format!("{set} s_cbranch_scc1 end\n {skipped}\n end: {read} s_endpgm")))
}

#[test]
fn a_branch_off_by_one() {
    let rewrite = ordinary();
    let branch = rewrite.line("k", "s_cbranch_scc1").address;
    for amount in [-1, 1] {
        let mismatch = rewrite.add(branch, amount);
        assert_eq!(mismatch.new_address, Some(branch));
        assert_eq!(mismatch.old_address, Some(rewrite.old.address("k.again + 320")));
        assert_names(mismatch, "k", "the branch goes to");
    }
}

#[test]
fn a_dropped_half() {
    let rewrite = ordinary();
    for function in ["k", "leaf", "roomy"] {
        let second = rewrite.line(function, "ds_store_b32").address + 8;
        let mismatch = rewrite.put(second, "s_nop 0\n s_nop 0");
        assert_eq!(mismatch.new_address, Some(second));
        assert!(mismatch.what.contains("rule `ds2`"), "{mismatch}");
        assert_names(mismatch, function, "expected `ds_store_b32 v0, v2 offset:4`");
    }
}

#[test]
fn a_stale_builder() {
    let rewrite = ordinary();
    for mnemonic in ["s_add_co_u32", "s_add_nc_u64"] {
        let old = rewrite.new.before.body("k");
        let old = old.iter().find(|line| line.mnemonic() == mnemonic).unwrap();
        let new = rewrite.line("k", mnemonic).address;
        let stale = format!(".long {:#x}", old.words()[1]);
        assert_names(rewrite.put(new + 4, &stale), "k", "the address that this builds");
    }
}

#[test]
fn a_wrong_descriptor() {
    let rewrite = ordinary();
    let [first, second] = ["k", "other"].map(|name| rewrite.new.after.descriptor(name));
    let to_other = second.entry.wrapping_sub(first.entry) as i32;
    assert_names(rewrite.add(first.address + 16, to_other), "k", "expected");
    assert_names(rewrite.add(first.address + 16, 4), "k", "expected");
    assert_names(rewrite.add(first.address + 44, 1 << 4), "k", "prefetch size");
    assert_names(rewrite.add(second.address, 4), "other", "byte 0");
}

#[test]
fn a_wrong_way_into_or_out_of_moved_code() {
    let rewrite = ordinary();
    assert_names(rewrite.add(rewrite.old.address("leaf"), 2), "leaf", "expected");
    let back = rewrite.line("roomy", "s_wait_dscnt").address + 4;
    assert_names(rewrite.add(back, 1), "roomy", "a branch back");
    let endless = Rewrite::of(one_kernel(SITE));
    let body = endless.new.after.symbol("k");
    assert_names(endless.put(body.address + body.size, "v_nop"), "k", "no trap follows");
}

#[test]
fn a_long_jump_through_a_live_pair() {
    let rewrite = far(0..8);
    let jump = rewrite.line("k", "s_get_pc_i64").address;
    let distance = rewrite.line("k", "s_add_nc_u64").words()[1];
    let text = format!(
        "s_get_pc_i64 s[4:5]\n s_add_nc_u64 s[4:5], s[4:5], {distance}\n s_set_pc_i64 s[4:5]"
    );
    assert_names(rewrite.put(jump, &text), "k", "registers 4 and 5, which may hold a value");
    assert_names(rewrite.add(jump + 8, 4), "k", "the branch goes to");
}

#[test]
fn an_island_that_leads_astray_or_in_a_circle() {
    let rewrite = far(0..106);
    let slot = rewrite.line("k", "s_cbranch_scc1").branch_target().unwrap();
    assert_names(rewrite.add(slot, 1), "k", "the branch goes to");
    assert_names(rewrite.put(slot, "here: s_branch here"), "k", "the branch goes to");
}

#[test]
fn a_lost_tag() {
    let rewrite = ordinary();
    let tag = rewrite.new.bytes.windows(3).rposition(|text| text == b"\xa2A0").unwrap();
    let mismatch = rewrite.judge(|words| words.as_flattened_mut()[tag + 1] = b'B').unwrap();
    assert_names(mismatch, "other.kd", "must be \"A0\"");
}

#[test]
fn a_flipped_bit_in_any_word_that_a_section_holds() {
    let (rewrite, mut random) = (ordinary(), Random::new(5));
    let mut flips = 0;
    for section in &rewrite.new.after.sections {
        for offset in (section.offset..section.offset + section.size).step_by(4) {
            let byte = offset + u64::from(random.below(4));
            let byte = byte.min(section.offset + section.size - 1) as usize;
            let flip =
                |words: &mut [[u8; 4]]| words.as_flattened_mut()[byte] ^= 1 << random.below(8);
            // A name that a rewrite adds to a section is free.
            let is_noticed = rewrite.judge(flip).is_some() || section.name == ".shstrtab";
            assert!(is_noticed, "a flip at {byte:#x}, in {}, passes", section.name);
            flips += 1;
        }
    }
    assert!(flips > 1000);
}

#[test]
fn damage_anywhere_gives_an_answer() {
    let (rewrite, mut random) = (ordinary(), Random::new(6));
    let noticed = (0..3000).filter_map(|_| {
        rewrite.judge(|words| {
            let (values, at) = ([0, 4, u32::MAX, random.word()], random.below(words.len() as u32));
            words[at as usize] = random.pick(&values).to_le_bytes();
        })
    });
    assert!(noticed.count() > 1000);
}

#[test]
fn code_that_nothing_points_to_is_found_where_it_went() {
    let dead = |count| {
        gfxpatch_testkit::function(
            format!("dead{count}"),
            format!("s_clause 1\n {}\n {RETURN}", sites(count)),
        )
    };
    let mut builder = gfx1250();
    for count in 1..5 {
        builder = builder.function(&format!("f{count}"), RETURN).with(dead(count).without_symbol());
    }
    let old = builder.function("last", RETURN).build();
    assert_eq!(count(&patch(&old).after.code(), "ds_store_b32"), 20);
}

#[test]
fn the_changes_name_their_rules_and_the_work_of_placement() {
    let old = ordinary().old;
    let new = Rewriter::new().rules(["b0-to-a0", "entry"]).unwrap().rewrite(&old).unwrap().bytes;
    let proof = Verifier::new().record_changes(true).verify(&old, &new).unwrap();
    assert_eq!(proof.rule_sets, ["b0-to-a0", "entry"]);
    let sorted =
        |rules: &[&str]| Vec::from_iter(BTreeSet::from_iter(rules).into_iter().copied()).join(",");
    let of = |function: &str| {
        let own = proof.changes.iter().filter(|change| &*change.function == function);
        Vec::from_iter(
            own.map(|change| (sorted(&change.rules), change.note.as_deref().unwrap_or(""))),
        )
    };
    assert_eq!(of("other"), [("entry".into(), ""), ("tensor".into(), "")]);
    let first_rules = of("k").into_iter().map(|change| change.0).filter(|rules| !rules.is_empty());
    assert_eq!(Vec::from_iter(first_rules.take(2)), ["entry,setreg", "clause"]);
    assert_eq!(of("roomy"), [("ds2".into(), "in a trampoline")]);
    assert_eq!(of("leaf")[0], (String::new(), "the function has moved, and left this jump"));
}
