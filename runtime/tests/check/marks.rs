//! Async marks. In a sequence, `L` is an async load, `M` a mark and `W2` a wait for all but two.

use gfxpatch::isa::WaveSize;
use gfxpatch::{AsyncMarks, Mark, MarkError, Target};
use gfxpatch_testkit::assemble;

/// Each target, and its column in a row of counts for gfx900, gfx942, gfx1010 and gfx1250.
const TARGETS: &[(&str, usize)] = &[("gfx900", 0), ("gfx942", 1), ("gfx1010", 2), ("gfx1250", 3)];

fn listing(target: &str, sequence: &str) -> String {
    let mut text =
        format!("\t.amdgcn_target \"amdgcn-amd-amdhsa--{target}\"\n\t.type f,@function\nf:\n");
    let (is_new, mut open) = (target == "gfx1250", Vec::new());
    for (number, word) in sequence.split_whitespace().enumerate() {
        let line = match word {
            "L" if is_new => "global_load_async_to_lds_b32 v0, v1, s[0:1]".into(),
            "L" if target == "gfx942" => "global_load_lds_dword v[0:1], off".into(),
            "L" => "global_load_dword v[0:1], off lds".into(),
            "S" => "global_store_async_from_lds_b32 v0, v1, s[0:1]".into(),
            "T" => "tensor_load_to_lds s[0:3], s[4:11]".into(),
            "load" if is_new => "global_load_b32 v2, v[0:1], off".into(),
            "load" => "global_load_dword v2, v[0:1], off".into(),
            "store" if is_new => "global_store_b32 v[0:1], v2, off".into(),
            "store" => "global_store_dword v[0:1], v2, off".into(),
            "call" if is_new => "s_swap_pc_i64 s[30:31], s[0:1]".into(),
            "call" => "s_swappc_b64 s[30:31], s[0:1]".into(),
            "M" => "; asyncmark".into(),
            "{" | "(" => {
                open.push(number);
                if word == "{" {
                    format!("s_cbranch_scc0 .L{number}")
                } else {
                    format!(".L{number}:")
                }
            }
            "}" => format!(".L{}:", open.pop().unwrap()),
            ")" => format!("s_cbranch_scc0 .L{}", open.pop().unwrap()),
            wait => format!("; wait_asyncmark({})", wait.strip_prefix('W').unwrap()),
        };
        text += &format!("\t{line}\n");
    }
    text + "\ts_endpgm\n"
}

/// The lines that lowering adds.
fn added(target: &str, sequence: &str) -> Vec<String> {
    let before = listing(target, sequence);
    let after = AsyncMarks::lower_listing(&before, None).unwrap();
    assert_eq!(AsyncMarks::lower_listing(&after, None).unwrap(), after, "a second run adds more");
    let (waits, others): (Vec<_>, Vec<_>) =
        after.lines().partition(|line| line.starts_with("\ts_wait"));
    assert!(others.into_iter().eq(before.lines()));
    waits.into_iter().map(|line| line.trim().to_owned()).collect()
}

#[track_caller]
fn assert_counts(sequence: &str, counts: [Option<u8>; 4]) {
    for &(target, column) in TARGETS {
        let wait = counts[column].map(|count| match target {
            "gfx1250" => format!("s_wait_asynccnt {count:#x}"),
            _ => format!("s_waitcnt vmcnt({count})"),
        });
        assert_eq!(added(target, sequence), Vec::from_iter(wait), "{target}: {sequence}");
    }
}

fn marked(loads: usize) -> String {
    "L M ".repeat(loads)
}

#[test]
fn joins_keep_the_newest_sixteen_marks() {
    let [five, many] = [5, 18].map(marked);
    assert_counts(&format!("{five} ( {{ {many} }} ) W3"), [Some(3); 4]);
    assert_counts(&format!("{five} ( {{ {five} }} ) W3"), [Some(3); 4]);
    assert_counts(&format!("{{ {five} }} {{ {many} }} W17"), [Some(15); 4]);
    assert_counts(&format!("{many} W17"), [Some(17); 4]);
    assert_counts(&format!("{} W16", marked(16)), [Some(15); 4]);
    assert_counts(&format!("{} W17", marked(17)), [None; 4]);
}

#[test]
fn a_count_is_the_age_of_the_marked_operation() {
    assert_counts("L L L M L L L L L M L L M W2", [Some(7); 4]);
    assert_counts("L M load L M W1", [2, 2, 2, 1].map(Some));
    assert_counts("L M store L M W1", [2, 2, 1, 1].map(Some));
    assert_counts("L M L W0", [Some(1); 4]);
    assert_counts("L M { L L M } W1", [Some(2); 4]);
    assert_counts("L M L M { L L } W1", [Some(1); 4]);
    assert_counts("L M L M call L M W1", [None, None, None, Some(1)]);
    assert_eq!(
        added("gfx1250", "T L M T T L M W1"),
        ["s_wait_asynccnt 0x1", "s_wait_tensorcnt 0x2"]
    );
}

#[test]
fn cases_that_clang_23_gets_wrong() {
    assert_counts("L M M W0", [Some(0); 4]);
    assert_counts(&format!("{{ {} }} L M W17", marked(18)), [Some(16); 4]);
    assert_counts(&format!("{} W69", marked(70)), [Some(62); 4]);
    assert_eq!(added("gfx1250", "L M S M W1"), ["s_wait_asynccnt 0x0"]);
}

#[test]
fn a_wait_that_is_there_is_kept_and_counts_only_if_it_is_enough() {
    let lowered = |wait: &str| {
        let text = listing("gfx1250", "L M L M W1").replace("s_endpgm", wait);
        AsyncMarks::lower_listing(&text, None).unwrap().matches("s_wait_asynccnt").count()
    };
    assert_eq!(
        ["s_wait_asynccnt 0", "s_wait_asynccnt 1", "s_wait_asynccnt 2"].map(lowered),
        [1, 1, 2]
    );
}

#[test]
fn spelling_does_not_matter() {
    let plain = listing("gfx1250", "L M W0");
    let bare = plain.replace("; ", "").replace("wait_asyncmark", "WAIT_ASYNCMARK");
    let odd = format!("\u{feff}{}", bare.replace('\n', "\r\n"));
    let lowered = AsyncMarks::lower_listing(&odd, None).unwrap();
    assert_eq!(lowered.replace("\ts_wait_asynccnt 0x0\r\n", ""), odd);
    assert_ne!(lowered, odd);
}

#[test]
fn comments_and_labels_hide_no_instruction_or_mark() {
    let plain = listing("gfx1250", "L M W0");
    let before_load = ["g: /* a */", "/* a; b */", "/* a // b */", "/* a\n b */", "/**/ /**/"];
    let lines_before = ["\"a b\":", "# a /* note\n", ".ascii \"\\\"/*\"\n"];
    let prefixes = before_load.iter().chain(&lines_before);
    let prefixed = prefixes.map(|prefix| ("global_load", format!("{prefix} global_load")));
    let others = [
        ("v0,", "v0 /*v256*/,"),
        ("; wait_asyncmark(0)", "# wait_asyncmark(0)"),
        ("; wait_asyncmark(0)", "/* wait_asyncmark(0) */"),
        ("; asyncmark", "/* asyncmark */"),
    ];
    for (old, new) in prefixed.chain(others.map(|(old, new)| (old, new.into()))) {
        let text = plain.replace(old, &new);
        let lowered = AsyncMarks::lower_listing(&text, None).unwrap();
        assert_eq!(lowered.replacen("\ts_wait_asynccnt 0x0\n", "", 1), text, "{new}");
        assert_ne!(lowered, text, "{new}");
    }
}

#[test]
fn what_cannot_be_read_is_an_error_with_its_line() {
    let marks = ["; wait_asyncmark(x)", "wait_asyncmark 0", "; wait_asyncmark 0"];
    let comments = ["/* never closed", "wait_asyncmark(0) /* goes\n on */"];
    let statements = ["my_macro 1", ".rept 2", ".long 0", "s_branch nowhere"];
    for bad in [&marks[..], &comments, &statements].concat() {
        let text = listing("gfx1250", "L M W0").replace("; asyncmark", bad);
        assert!(
            matches!(AsyncMarks::lower_listing(&text, None), Err(MarkError::Line(5, _))),
            "{bad}"
        );
    }
    let lower = |text: &str| AsyncMarks::lower_listing(text, None).map(drop);
    assert_eq!(lower("; wait_asyncmark(0)"), Err(MarkError::NoTarget));
    assert_eq!(lower(&listing("gfx1200", "M W0")), Err(MarkError::Unsupported("gfx1200")));
}

#[test]
fn a_side_table_serves_a_binary() {
    let target = Target::named("gfx1250").unwrap();
    let load = "global_load_async_to_lds_b32 v0, v1, s[0:1]";
    let text = format!("{load}\n {load}\n s_cbranch_scc0 end\n {load}\n end:\n s_endpgm");
    let code: Vec<_> = assemble(target, &text).into_iter().flat_map(u32::to_le_bytes).collect();
    let lower = |marks: &[_]| AsyncMarks::of(target).unwrap().lower(&code, WaveSize::Wave32, marks);
    let waits = lower(&[(12, Mark::Set), (40, Mark::Wait(0))]).unwrap();
    assert!(matches!(&waits[..], [(40, wait)] if wait.to_string() == "s_wait_asynccnt 0x1"));
    assert!(matches!(lower(&[(2, Mark::Set)]), Err(MarkError::Offset(2, _))));
}
