//! `gfxpatch asm` and `gfxpatch disasm`.

use std::fs::File;

use gfxpatch::Target;
use gfxpatch::read::Object;
use gfxpatch_testkit::{Builder, Padding, function};

use crate::{EXAMPLE, Outcome, Sandbox, assert_says};

const GFXPATCH: &str = env!("CARGO_BIN_EXE_gfxpatch");
const LOOP: &str = "top: v_add_f32 v1, v2, v3 ; sum\n\n// back\ns_cbranch_scc1 top\n.long 1, -1\n";
const LOOP_WORDS: &str = "06020702\nBFA2FFFE\n00000001 FFFFFFFF\n";

/// Runs a command with `input` on stdin. It must end with `status`.
#[track_caller]
pub fn pipe(arguments: &str, input: impl AsRef<[u8]>, status: i32) -> Outcome {
    let sandbox = Sandbox::with(&[("in", input.as_ref())]);
    let mut command = sandbox.command(GFXPATCH, arguments);
    let output = command.stdin(File::open(sandbox.path("in")).unwrap()).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(output.status.code(), Some(status), "{arguments}: {stdout}{stderr}");
    Outcome { status, stdout, stderr }
}

#[test]
fn a_banked_register_shows_its_physical_number() {
    let text = "s_set_vgpr_msb 0x81\n v_add_f32 v1, -v2, v3\n s_cbranch_scc0 0\n v_add_f32 v1, -v2, v3\n s_endpgm";
    let object = Builder::named("gfx1250").kernel("k", text).build().bytes;
    let listing = pipe("disasm --no-words in", object, 0).stdout;
    let sums: Vec<_> =
        listing.lines().filter_map(|line| line.strip_prefix("\tv_add_f32_e64 ")).collect();
    assert_eq!(sums, ["v1 /*v513*/, -v2 /*v258*/, v3", "v1, -v2, v3"]);
}

#[test]
fn the_form_of_the_text_changes_no_word() {
    let wide = format!("\u{feff}{LOOP}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms = [
        LOOP.to_owned(),
        LOOP.to_uppercase(),
        LOOP.replace('\n', "\r\n"),
        LOOP.replace('\n', "\r"),
        LOOP.replace(' ', "\t"),
        LOOP.trim_end().to_owned(),
        format!("\u{feff}{LOOP}"),
        format!("/* s_nop 0\n s_nop 1 */ .text\n# not /* a block\n.p2align 8\n{LOOP}"),
    ];
    for form in forms.map(String::into_bytes).into_iter().chain([wide]) {
        assert_eq!(pipe("asm --target GFX1250", &form, 0).stdout, LOOP_WORDS, "{form:?}");
        assert_eq!(pipe("asm --target gfx1250 in", &form, 0).stdout, LOOP_WORDS);
    }
}

#[test]
fn a_bad_line_gives_one_error_line_and_the_rest_go_on() {
    let outcome = pipe("asm --target gfx1250", "s_nop 1\n  s_mov_b32 s0, v1\ns_endpgm", 1);
    let lines: Vec<_> = outcome.stdout.lines().collect();
    assert_eq!((lines.len(), lines[0], lines[2]), (3, "BF800001", "BFB00000"));
    assert!(lines[1].starts_with("error: line 2, column 17: "), "{lines:?}");
    assert_says(&outcome.stderr, "\n    s_mov_b32 s0, v1\n                  ^^\n");
}

#[test]
fn each_fault_of_a_text_is_named() {
    let cases = [
        ("s_branch nowhere", "column 10: no line defines the label `nowhere`"),
        ("a:\na: s_nop 0", "line 2, column 1: the label `a` is defined twice"),
        ("s_branch far\n.fill 32768, 4, 0\nfar:", "out of reach"),
        ("s_branch end\nno_such_thing\nend:", "the distance to `end` is unknown"),
        ("a: s_mov_b32 s0, a", "line 1, column 18"),
        (".long 0x100000000", "column 7: expected a number"),
        (".long", "expected a number"),
        (".fill 67108864, 2, 0", "`.fill COUNT, 4, WORD`"),
        ("s_nop 0\n.fill 67108864, 4, 0", "more than 256 MiB"),
        ("s_nop 0\n.p2align 4", "name the padding"),
        ("oops\n.p2alignl 4, 0", "the padding is unknown"),
        (".rept 2", "`.rept` is not supported"),
        ("s_nop 0 /* open", "column 9: this comment is never closed"),
        ("s_nop \x1b[2J", "\\u{1b}"),
    ];
    for (text, message) in cases {
        let outcome = pipe("asm --target gfx1250", text, 1);
        assert_says(&outcome.stdout, message);
        assert!(!(outcome.stdout + &outcome.stderr).contains('\x1b'));
    }
    let reach = pipe("asm --target gfx1250", "s_branch far\n.fill 32767, 4, 0\nfar:", 0);
    assert!(reach.stdout.starts_with("BFA07FFF\n"));
    let padded = pipe("asm --target gfx1250", "s_nop 0\n.p2alignl 4, 7", 0);
    assert_eq!(padded.stdout, "BF800000\n00000007 00000007 00000007\n");
    assert_says(&pipe("asm --target gfx1", "", 2).stderr, "gfx1250");
    assert_says(&pipe("asm --target gfx1250", EXAMPLE, 2).stderr, "not text");
}

#[test]
fn lines_of_words_are_disassembled_one_by_one() {
    let text = "\u{feff}d8e00301 0x00000002\r\n\n[0x01,0x00,0x80,0xbf] ; bytes\nD8E00301\n\
                BF800001 BF800001\nFFFFFFFF\nBF80001\n";
    let outcome = pipe("disasm --target gfx1250 --hex", text, 1);
    let expected = [
        "ds_load_2addr_stride64_b32 v[0:1], v2 offset0:1 offset1:3",
        "s_nop 1",
        "error: line 4: this `ds_load_2addr_stride64_b32` takes 2 words, but the line has 1",
        "error: line 5: this `s_nop` takes 1 word, but the line has 2",
        "error: line 6: this is no instruction of gfx1250",
        "error: line 7: `BF80001` is not 8 hexadecimal digits",
    ];
    assert_eq!(outcome.stdout.lines().collect::<Vec<_>>(), expected);
    pipe("disasm --hex", "", 2);
}

#[test]
fn words_whose_text_would_not_assemble_back_are_data() {
    let cases = [
        ("gfx1250", "7FC20507"),
        ("gfx942", "D3C00004 00020408"),
        // Three scalar sources, and a long dual instruction that fits the short form.
        ("gfx1250", "D6130000 000C0401"),
        ("gfx1250", "CF208102 00000103 01000000"),
    ];
    for (target, words) in cases {
        let text = pipe(&format!("disasm --target {target} --hex"), words, 0).stdout;
        assert!(text.starts_with(".long 0x") && text.contains("/* v_"), "{text}");
        assert_eq!(pipe(&format!("asm --target {target}"), &text, 0).stdout.trim(), words);

        let data = text.split("/*").next().unwrap();
        let object = Builder::named(target).kernel("k", data).build();
        assert_says(&pipe("disasm in", &object.bytes, 0).stdout, text.trim());
    }
}

#[test]
fn the_wave_size_comes_from_the_descriptor_or_the_flag() {
    let narrow = "v_cmp_eq_u32_e32 vcc_lo, v0, v1";
    let words = pipe("asm --target gfx1200 --wave 64", "v_cmp_eq_u32 vcc, v0, v1", 0).stdout;
    assert_says(&pipe("disasm --target gfx1200 --hex", &words, 0).stdout, narrow);
    assert_says(&pipe("disasm --target gfx1200 --hex --wave 64", &words, 0).stdout, "vcc, v0");
    assert_says(&pipe("asm --target gfx1250 --wave 64", "", 2).stderr, "no waves of 64");

    let mut bytes = Builder::named("gfx1200").kernel("k", narrow).build().bytes;
    let descriptor = Object::parse(&bytes).unwrap().kernels().unwrap()[0].descriptor.address();
    bytes[descriptor as usize + 57] = 0;
    assert_says(&pipe("disasm in", &bytes, 0).stdout, "// wave64\nk:\n\tv_cmp_eq_u32_e32 vcc, v0");
    assert_says(&pipe("disasm in --wave 32", &bytes, 0).stdout, narrow);
}

#[test]
fn a_listing_assembles_to_the_code_that_it_shows() {
    // One branch lands in a literal, where no label can stand.
    let main = "top: s_branch 1\n v_mov_b32 v0, 0x12345\n s_cbranch_scc0 odd.inside\n s_branch top";
    for target in Target::all() {
        let built = Builder::new(target)
            .kernel("main", main)
            .with(function("odd", ".long 0xffffffff\n inside: s_nop 1").aligned(64))
            .alias("say \"\x1b\"; //", "odd.inside")
            .function("last", "s_nop 0\n s_nop 0\n here: s_branch here")
            .padding(Padding::Zeros)
            .build();
        let listing = pipe("disasm in", &built.bytes, 0).stdout;
        for part in
            ["\ts_branch 1 ", "\ts_branch main ", "\ts_branch .L", ".long 0xffffffff", ".fill"]
        {
            assert_says(&listing, part);
        }
        assert!(!listing.contains('\x1b'));
        let words = pipe(&format!("asm --target {target:?}"), &listing, 0).stdout;
        let words = words.split_whitespace().map(|word| u32::from_str_radix(word, 16).unwrap());
        let object = Object::parse(&built).unwrap();
        let code = object.functions().iter().flat_map(|function| function.bytes()).copied();
        assert!(words.flat_map(u32::to_le_bytes).eq(code), "{listing}");
    }
}

#[test]
fn more_instructions_than_either_command_remembers_keep_their_words() {
    // Each moves another literal into v0, and the first few come again at the end.
    let literals = (1000..71_000).chain(1000..1100);
    let data: String = literals.clone().map(|it| format!(".long 0x7e0002ff, {it}\n")).collect();
    let object = Builder::named("gfx1250").kernel("k", data + "s_endpgm").build().bytes;
    let listing = pipe("disasm in", object, 0).stdout;
    let words: String = literals.map(|literal| format!("7E0002FF {literal:08X}\n")).collect();
    assert!(pipe("asm --target gfx1250", listing, 0).stdout.starts_with(&words));
}

#[test]
fn a_line_has_the_layout_of_llvm_objdump() {
    let line = format!("\t{:59}// 00000000156C: BFA2FFF6\n", "s_cbranch_scc1 65526");
    assert_says(&pipe("disasm in --no-labels", EXAMPLE, 0).stdout, &line);
    assert_says(&pipe("disasm in --no-words", EXAMPLE, 0).stdout, "\ts_cbranch_scc1 .L1548\n");
}

#[test]
fn kernels_are_chosen_by_either_name() {
    let builder = Builder::named("gfx1250").kernel("_ZN4blas4gemmIfEEvPT_", "s_nop 1");
    let object = builder.kernel("other", "s_nop 2").build().bytes;
    for pattern in ["4gemmIf", "BLAS::gemm<float>", "blas::*(float*)"] {
        let listing = pipe(&format!("disasm in -C --kernel {pattern}"), &object, 0).stdout;
        assert_says(&listing, "// void blas::gemm<float>(float*)\n");
        assert!(!listing.contains("other"));
    }
    assert_says(&pipe("disasm in --kernel gemv", &object, 2).stderr, "matches `gemv`");
    assert_says(&pipe("disasm in --target gfx1200", &object, 2).stderr, "the input has gfx1250");
    assert_says(&pipe("disasm in", &object[..100], 2).stderr, "truncated");
}
