//! However an editor has saved a text, it gives the same result.

use gfxpatch_testkit::saved_forms;

use crate::text::pipe;

/// `expected` is compared word by word, since a listing keeps its own white space.
#[track_caller]
fn assert_every_form(arguments: &str, text: &str, expected: &str) {
    for form in saved_forms(text) {
        let printed = pipe(arguments, &form, 0).stdout;
        let words = printed.trim_start_matches('\u{feff}').split_whitespace();
        assert!(words.eq(expected.split_whitespace()), "{form:?} gives {printed:?}");
    }
}

#[test]
fn assembly() {
    let text = "top: s_nop 1 ; wait\n /* a\n b */\n s_cbranch_scc1 top\n .long 1, 2\n";
    assert_every_form("asm --target gfx1250", text, "BF800001 BFA2FFFE 00000001 00000002");
}

#[test]
fn lines_of_words() {
    let text = "BF800001 ; wait\n\n D8E00301 00000002\n";
    let expected = "s_nop 1 ds_load_2addr_stride64_b32 v[0:1], v2 offset0:1 offset1:3";
    assert_every_form("disasm --target gfx1250 --hex", text, expected);
}

#[test]
fn listings() {
    let text = ".amdgcn_target \"amdgcn-amd-amdhsa--gfx1250\"\n.type f, @function\nf:
        tensor_load_to_lds s[0:3], s[4:11] ; load\n ; asyncmark\n wait_asyncmark (0)\n";
    assert_every_form("waits in", text, &format!("{text} s_wait_tensorcnt 0x0"));
    for ending in ["\n", "\r\n", "\r"] {
        let printed = pipe("waits in", text.replace('\n', ending), 0).stdout;
        assert_eq!(printed, format!("{text} s_wait_tensorcnt 0x0\n").replace('\n', ending));
    }
}
