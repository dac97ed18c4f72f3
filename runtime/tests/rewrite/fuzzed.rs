//! One case for each kind of fault that fuzzing has found in code objects.

use gfxpatch::read::Object;
use gfxpatch::{Error, Rewriter, Verifier};
use gfxpatch_testkit::{Builder, Loaded, Pointer, Random, assemble, call, function, kernel};

use crate::support::*;

/// Offsets in a section header.
const NAME: usize = 0;
const TYPE: usize = 4;
const FLAGS: usize = 8;
const OFFSET: usize = 24;
const SIZE: usize = 32;
const INFO: usize = 44;

fn growing() -> Builder {
    gfx1250().kernel("k", format!("{}\n s_endpgm", sites(100)))
}

fn set(file: &mut [u8], at: usize, value: u32) {
    file[at..][..4].copy_from_slice(&value.to_le_bytes());
}

/// Where each entry of both symbol tables lies that has this address.
fn symbols_at(file: &[u8], address: u64) -> Vec<usize> {
    let loaded = Loaded::new(file);
    let tables = [".symtab", ".dynsym"].map(|name| loaded.section(name));
    let entries = tables.iter().flat_map(|it| (it.offset..it.offset + it.size).step_by(24));
    entries
        .map(|at| at as usize)
        .filter(|at| file[at + 8..][..8] == address.to_le_bytes())
        .collect()
}

/// What [`patch_with`] asserts, for a file that the test kit's loader would not take.
fn assert_proved(rewriter: &Rewriter, file: &[u8]) {
    let output = rewriter.rewrite(file).unwrap().bytes;
    Verifier::from(rewriter).verify(file, &output).unwrap();
    assert!(*output != *file && !rewriter.rewrite(&output).unwrap().report.changed);
}

#[test]
fn a_file_that_contradicts_itself_is_refused() {
    let sound = growing()
        .pointer("p", Pointer::Relative, "k")
        .unloaded_section(".debug_x", &[0; 8])
        .build()
        .bytes;
    let debug_name = sound[header_of(&sound, ".debug_x") + NAME].into();
    for (section, field, value, cause) in [
        ("", TYPE, 1, "null one"),
        (".text", NAME, 1 << 20, "name offset"),
        (".text", NAME, debug_name, "named as debug data"),
        (".rela.dyn", NAME, debug_name, "named as debug data"),
        (".note", FLAGS, 6, "executable"),
        (".note", SIZE, 30, "note"),
        (".rodata", TYPE, 5, "a descriptor overlaps"),
        (".rodata", FLAGS, 0, "no loaded data"),
        (".symtab", INFO, 99, "fewer symbols"),
        (".symtab", FLAGS, 2, "marked as loaded"),
        (".strtab", FLAGS, 2, "names is damaged"),
        (".shstrtab", TYPE, 1, "names is damaged"),
        (".shstrtab", SIZE, 200, "headers overlap"),
    ] {
        let mut file = sound.clone();
        set(&mut file, header_of(&sound, section) + field, value);
        match Rewriter::new().rewrite(&file) {
            Err(Error::Malformed(reason)) => assert!(reason.contains(cause), "{cause}: {reason}"),
            other => panic!("{cause}: {:?}", other.map(|output| output.report)),
        }
    }
}

#[test]
fn names_that_share_their_bytes_cannot_cost_quadratic_time() {
    let long = "x".repeat(20_000);
    let builder = growing().constant(&long, &[0; 8]);
    let built = (0..2000).fold(builder, |all, at| all.constant(&format!("c{at}"), &[0; 8])).build();
    let mut file = built.bytes.clone();
    Object::parse(&file).unwrap();
    let first = symbols_at(&built, built.address(&long))[0];
    (1..2000).for_each(|index| file.copy_within(first..first + 4, first + 24 * index));
    let error = Object::parse(&file).err().unwrap();
    assert!(error.to_string().contains("times as long"), "{error}");
}

#[test]
fn a_symbol_may_start_or_end_inside_a_site() {
    let built = gfx1250()
        .kernel("k", format!("{SITE}\n next: {}", sites(99)))
        .alias("inside", "k.next")
        .build();
    let mut file = built.bytes.clone();
    for at in symbols_at(&built, built.address("inside")) {
        // A label, which starts no function.
        file[at + 4] = 0;
        file[at + 8] += 4;
    }
    symbols_at(&built, built.address("k")).iter().for_each(|at| set(&mut file, at + 16, 796));
    assert_proved(&Rewriter::new(), &file);
}

#[test]
fn a_size_may_reach_into_the_padding_of_a_later_function() {
    let built = gfx1250()
        .kernel("first", format!("{}\n s_endpgm", sites(40)))
        .kernel("k", format!("{SITE}\n s_endpgm"))
        .with(function("after", "s_endpgm").without_symbol())
        .build();
    let mut file = built.bytes.clone();
    symbols_at(&built, built.address("k")).iter().for_each(|at| set(&mut file, at + 16, 1 << 20));
    let rewriter = Rewriter::new().rules(["b0-to-a0", "prefetch"]).unwrap();
    assert_proved(&rewriter, &file);
}

#[test]
fn a_size_ends_with_its_section_even_if_another_follows_at_once() {
    // The kernel fills its section, and either outgrows it or stays.
    for first in [sites(1), "s_clause 0\n v_nop".into()] {
        let code = format!("{first}\n {}\n s_endpgm", work(61));
        let builder = gfx1250().end_padding(None).kernel("k", code);
        let built = builder.text_section(".text.more").function("next", work(20)).build();
        let (mut file, start) = (built.bytes.clone(), built.address("k"));
        assert_eq!(built.address("next"), start + 256);
        symbols_at(&built, start).iter().for_each(|at| set(&mut file, at + 16, 296));
        assert_proved(&Rewriter::new(), &file);
    }
}

#[test]
fn execution_ends_with_its_section_even_if_another_follows_at_once() {
    let builder = gfx1250().end_padding(None).kernel("k", format!("{SITE}\n {}", work(62)));
    patch(&builder.text_section(".text.more").function("next", RETURN).build());
}

#[test]
fn every_kind_of_debug_data_may_be_dropped() {
    for name in [".zdebug_info", ".gdb_index", ".sframe"] {
        let patched = patch(&growing().unloaded_section(name, &[0xee; 8]).build());
        assert_eq!(patched.report.dropped_sections, [name]);
    }
}

#[test]
fn an_unused_section_header_may_state_anything() {
    let mut file = growing().unloaded_section(".unused", &[0xee; 8]).build().bytes;
    let header = header_of(&file, ".unused");
    set(&mut file, header + TYPE, 0);
    assert_proved(&Rewriter::new(), &file);
}

#[test]
fn a_moved_body_without_a_symbol_may_start_like_padding() {
    for start in ["s_nop 0", ".long 0"] {
        let builder = gfx1250()
            .function("f", format!("{start}\n {}\n {RETURN}", sites(200)))
            .function("next", RETURN);
        assert_eq!(patch(&builder.stripped().build()).report.moved_functions, 1);
    }
}

#[test]
fn a_trampoline_in_dead_code_does_not_make_an_unknown_word_reachable() {
    let dead = format!("{}\n {UNDECODABLE}\n {RETURN}", sites(100));
    let text = format!("s_get_pc_i64 s[4:5]\n {}\n s_endpgm\n {dead}", note_scalars([4]));
    assert_eq!(patch(&one_kernel(text)).report.trampolines, 100);
}

#[test]
fn a_cure_in_a_trampoline_is_not_asked_for_again() {
    let hasty = "ds_load_b32 v1, v0\n v_not_b32 v2, v1";
    let text = format!(
        "s_wait_kmcnt 0\n {hasty}\n s_get_pc_i64 s[4:5]\n {}\n {hasty}\n s_endpgm",
        note_scalars([4])
    );
    let input = gfx1250().end_padding(None).function("f", text).build();
    let patched = patch_with(&Rewriter::new().rules(["hazards"]).unwrap(), &input);
    assert!(patched.report.trampolines > 0 && patched.after.section(".text.moved").size > 0);
}

#[test]
fn code_without_a_symbol_is_found_again_in_any_order() {
    for seed in 0..50 {
        let (mut random, mut builder) = (Random::new(seed), gfx1250());
        for index in 0..4 {
            let [named, unnamed] = [(); 2].map(|()| sites(random.pick(&[1, 3, 8, 14, 30])));
            let runs_on = note(index);
            let unnamed = random.pick(&[format!("{runs_on}\n {unnamed}\n {RETURN}"), runs_on]);
            builder = builder
                .kernel(&format!("k{index}"), format!("{named}\n s_endpgm"))
                .with(function(format!("f{index}"), unnamed).without_symbol());
        }
        patch(&builder.build());
    }
}

#[test]
fn half_a_site_is_refused_even_in_dead_code() {
    let half = assemble(gfxpatch_prove::target(), SITE)[0];
    let text = format!("{}\n s_endpgm\n .long {half}", sites(100));
    let input = gfx1250().end_padding(None).kernel("k", text).build();
    assert_eq!(refusals(&input)[0].rule, "decode");
}

#[test]
fn the_new_segment_stays_within_the_addresses_that_can_be_read() {
    let mut file = growing().variable("v", &[0; 8]).build().bytes;
    let address = header_of(&file, ".data") + 16;
    file[address..][..8].copy_from_slice(&((1u64 << 40) - 8).to_le_bytes());
    let error = Rewriter::new().rewrite(&file).unwrap_err();
    assert!(error.to_string().contains("would need addresses"), "{error}");
}

fn with_cures(other: &str) -> Rewriter {
    Rewriter::new().rules([other, "hazards"]).unwrap()
}

/// Uses the PC in a way that cannot be followed.
fn pin() -> String {
    format!("s_get_pc_i64 s[4:5]\n {}", note_scalars([4]))
}

#[test]
fn banks_are_followed_through_trampolines_in_another_section() {
    // With the banks unknown, v1 and v257 could be one register, and the last use would wait too.
    let body = format!(
        "s_wait_kmcnt 0\n {}\n s_set_vgpr_msb 0x40
         top: ds_load_b32 v1, v0\n ds_load_b32 v2, v0\n v_not_b32 v2, v0
         ds_load_b32 v1, v0\n v_not_b32 v3, v1\n s_cbranch_scc1 top\n s_set_vgpr_msb 0",
        pin()
    );
    let callee = "s_set_vgpr_msb 0x40\n ds_load_b32 v1, v0\n s_set_vgpr_msb 0\n s_wait_dscnt 0";
    let callee = format!("{callee}\n ds_load_b32 v1, v0\n s_wait_dscnt 0\n {RETURN}");
    let input = gfx1250()
        .end_padding(None)
        .function("f", callee)
        .with(kernel("k", format!("{body}\n s_endpgm")).vgprs(300))
        .build();
    let patched = patch_with(&with_cures("b0-to-a0"), &input);
    assert!(patched.report.trampolines > 0 && patched.after.section(".text.moved").size > 0);
    assert_eq!(gfxpatch::check::check(&patched.bytes).unwrap().findings.len(), 0);
}

#[test]
fn a_cured_function_may_end_in_what_reads_as_padding() {
    // What is left of the last instruction is a branch and no-ops, and those look like padding.
    let runs_on = gfx1250()
        .with(function("f", "ds_load_b32 v1, v0\n v_add_f32 v2, 1.5, v1").without_size())
        .kernel("k", "s_endpgm");
    assert!(patch_with(&with_cures("entry"), &runs_on.build()).report.changed);
}

#[test]
fn cures_in_code_that_would_read_differently_are_refused() {
    let lone_clause =
        Builder::named("gfx1200").with(kernel("k", "s_clause 0").without_size().prefetch_lines(1));
    let refused = try_patch(&with_cures("prefetch"), &lone_clause.build()).err().unwrap();
    assert!(refused[0].reason.contains("neither a size nor"), "{refused:?}");
}

#[test]
fn such_code_is_cured_if_the_result_holds() {
    let hasty = kernel("k", "ds_load_b32 v1, v0\n v_not_b32 v2, v1").without_size();
    let patched = patch_with(&with_cures("entry"), &gfx1250().with(hasty).build());
    assert!(patched.report.sites.contains(&("missing-wait", 1)), "{:?}", patched.report);
}

#[test]
fn a_jump_that_cannot_be_made_anew_is_refused_even_in_dead_code() {
    let refused = refusals(&one_kernel("s_endpgm\n s_add_pc_i64 42\n s_endpgm"));
    assert!(refused[0].reason.contains("leads to no instruction"), "{refused:?}");
    let words = function("words", format!("s_add_pc_i64 0\n {}", note(1))).without_symbol();
    let object = gfx1250().kernel("k", "s_endpgm").with(words);
    assert!(!patch(&object.build()).report.changed);
    let refused = refusals(&object.pointer("p", Pointer::Relative, "words").build());
    assert!(refused[0].reason.contains("may be data"), "{refused:?}");
}

#[test]
fn a_descriptor_may_lie_in_an_executable_section_if_it_is_data() {
    let built = growing().build();
    let mut file = built.bytes.clone();
    set(&mut file, header_of(&built, ".rodata") + FLAGS, 6);
    assert_proved(&Rewriter::new(), &file);

    let mut output = Rewriter::new().rewrite(&file).unwrap().bytes.into_owned();
    output[Loaded::new(&built).section(".rodata").offset as usize] ^= 1;
    assert!(matches!(Verifier::new().verify(&file, &output), Err(Error::Unfaithful(_))));

    // Its second half is then taken for code.
    let descriptor = Loaded::new(&built).symbol("k.kd").address;
    symbols_at(&built, descriptor).iter().for_each(|at| set(&mut file, at + 16, 32));
    let error = Rewriter::new().rewrite(&file).unwrap_err();
    assert!(error.to_string().contains("descriptor"), "{error}");
}

#[test]
fn a_trampoline_may_lead_back_into_padding() {
    let open_ended = kernel("k", format!("{}\n {SITE}", pin())).without_size();
    assert_eq!(patch(&gfx1250().with(open_ended).build()).report.trampolines, 1);
}

#[test]
fn a_load_without_interlocks_does_not_overtake_a_patch_that_borrows_its_register() {
    let text = "s_waitcnt 0\n v_mad_u64_u32 v[0:1], null, v1, 2, v[2:3]
        lds_param_load v4, attr0.x wait_vdst:14\n lds_param_load v5, attr0.x wait_vdst:14
        s_waitcnt 0\n s_setpc_b64 s[30:31]";
    let input = Builder::named("gfx1100").function("f", text).build();
    let patched = patch_with(&Rewriter::new().rules(["hazards"]).unwrap(), &input);
    assert_eq!(patched.report.sites, [("mad-overlap", 1)]);
}

#[test]
fn a_trampoline_never_leads_back_past_a_size_that_cuts_its_site() {
    let built = one_kernel(format!("{}\n {SITE}", pin()));
    let (mut file, symbol) = (built.bytes.clone(), Loaded::new(&built).symbol("k").clone());
    symbols_at(&built, symbol.address)
        .iter()
        .for_each(|at| set(&mut file, at + 16, symbol.size as u32 - 4));
    assert!(refusals(&file)[0].reason.contains("ends inside an instruction"));
}

#[test]
fn a_relocation_in_the_code_writes_over_what_it_did() {
    let literal = "s_mov_b64 s[2:3], 0x123456789";
    let built = gfx1250()
        .function("grows", format!("{}\n {RETURN}", sites(3)))
        .function("f", format!("{SITE}\n {literal}\n {SITE}\n {RETURN}\n .fill 20, s_nop 0"))
        .kernel("k", format!("{}\n s_endpgm", sites(40)))
        .pointer("p", Pointer::Relative, "grows")
        .build();
    let entry = Loaded::new(&built).section(".rela.dyn").offset as usize;
    let written_over = |file: &[u8]| {
        let loaded = Loaded::new(file);
        loaded.image[loaded.relocations[0].address as usize..][..8].to_vec()
    };
    let start = built.address("f");
    let mut refused = Vec::new();
    for place in start..built.address("k") - 8 {
        let mut file = built.bytes.clone();
        set(&mut file, entry, place as u32);
        match Rewriter::new().rewrite(&file) {
            Ok(output) => {
                assert_eq!(written_over(&output.bytes), written_over(&file), "{place:#x}");
                assert_proved(&Rewriter::new(), &file);
            }
            Err(_) => refused.push(place - start),
        }
    }
    // Only those that touch a site.
    assert_eq!(refused, Vec::from_iter((0..8).chain(13..28)));
}

#[test]
fn a_section_without_bytes_never_seems_to_end_the_file() {
    let built = growing().unloaded_section(".extra", &[0; 8]).build();
    let length = Rewriter::new().rewrite(&built).unwrap().bytes.len();
    let header = header_of(&built, ".extra");
    // `SHT_NULL` and `SHT_NOBITS`, at an offset inside the new section table.
    for kind in [0, 8] {
        let mut file = built.bytes.clone();
        set(&mut file, header + TYPE, kind);
        set(&mut file, header + OFFSET, length as u32 - 64);
        assert_proved(&Rewriter::new(), &file);
    }
}

#[test]
fn the_jump_that_the_last_function_leaves_may_be_longer_than_it_was() {
    let wall = format!("{}\n {RETURN}", work(REACH));
    let built = gfx1250()
        .end_padding(None)
        .kernel("k", format!("{}\n s_endpgm", call("last")))
        .with(function("last", format!("{SITE}\n {RETURN}\n .fill 8, s_code_end")).without_size())
        .text_section(".text.more")
        .function("wall", wall)
        .build();
    assert_proved(&Rewriter::new(), &built);
}
