//! Debug data, written here byte by byte. The LLVM tests cover what compilers write.

use gfxpatch::Rewriter;
use gfxpatch_testkit::Builder;
use gimli::{BaseAddresses, DebugLine, DebugLineOffset, EhFrame, LittleEndian, UnwindSection};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol};

use crate::support::*;

/// A kernel that moves to a new segment, and the address that it has before.
fn moving() -> (Builder, u64) {
    let builder = gfx1250().kernel("k", format!("{}\n s_endpgm", sites(500)));
    let start = builder.build().address("k");
    (builder, start)
}

fn record(parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    [&(content.len() as u32).to_le_bytes(), &content[..]].concat()
}

/// A table of version 4 that gives lines 1, 2 and 3 to the first two sites and the rest.
fn line_table(start: u64) -> Vec<u8> {
    let header =
        record(&[&[4, 1, 1, 0xfb, 14, 13, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1], b"\0k.c\0\0\0\0\0"]);
    let (copy, next_line, to_end) = (1, 13 + 2 * 14 + 6, [2, 0xe5, 7, 0, 1, 1]);
    record(&[
        &[4, 0],
        &header,
        &[0, 9, 2],
        &start.to_le_bytes(),
        &[copy, next_line, next_line],
        &to_end,
    ])
}

/// A unit of version 4 whose abbreviations start at 0.
fn unit(entries: &[u8]) -> Vec<u8> {
    record(&[&[4, 0, 0, 0, 0, 0, 8], entries])
}

fn rows(patched: &Patched) -> Vec<(u64, u64)> {
    let section =
        DebugLine::new(patched.after.section(".debug_line").contents(&patched.bytes), LittleEndian);
    let mut rows = section.program(DebugLineOffset(0), 8, None, None).unwrap().rows();
    let start = patched.after.symbol("k").address;
    let next = || {
        rows.next_row().unwrap().map(|(_, row)| (row.address() - start, row.line().unwrap().get()))
    };
    std::iter::from_fn(next).collect()
}

const ROWS: [(u64, u64); 4] = [(0, 1), (20, 2), (40, 3), (500 * 20 + 4, 3)];

#[test]
fn a_line_table_needs_no_unit() {
    let (builder, start) = moving();
    let patched = patch(&builder.unloaded_section(".debug_line", &line_table(start)).build());
    assert!(!patched.keeps_address("k") && patched.report.dropped_sections.is_empty());
    assert_eq!(rows(&patched), ROWS);
}

#[test]
fn what_is_dropped_takes_along_only_what_depends_on_it() {
    let (mut builder, start) = moving();
    let lost = [".debug_info", ".debug_abbrev", ".debug_aranges", ".debug_frame", ".debug_new"];
    for name in lost.into_iter().chain([".debug_str"]) {
        builder = builder.unloaded_section(name, &[0xee; 40]);
    }
    let patched = patch(&builder.unloaded_section(".debug_line", &line_table(start)).build());
    assert_eq!(patched.report.dropped_sections, lost);
    assert!(lost.iter().all(|name| patched.after.section(name).size == 0));
    assert_eq!(rows(&patched), ROWS);
}

#[test]
fn debug_data_is_left_alone_if_no_instruction_moves() {
    let input = gfx1250().kernel("k", format!("s_clause 0x1\n {}\n s_endpgm", work(2)));
    let patched = patch(&input.unloaded_section(".debug_line", &[0xee; 40]).build());
    assert!(patched.report.changed && patched.report.dropped_sections.is_empty());
}

fn dropped(sections: &[(&str, &[u8])]) -> Vec<String> {
    let add =
        |builder: Builder, &(name, bytes): &(&str, &[u8])| builder.unloaded_section(name, bytes);
    patch(&sections.iter().fold(moving().0, add).build()).report.dropped_sections
}

#[test]
fn entries_may_nest_to_any_depth() {
    let (abbreviations, entries) = ([1, 0x0b, 1, 0, 0, 0], unit(&vec![1; 200_000]));
    assert!(dropped(&[(".debug_abbrev", &abbreviations), (".debug_info", &entries)]).is_empty());
}

#[test]
fn entries_that_would_cost_quadratic_time_are_dropped() {
    let with_flags = |count| {
        // Each attribute is a flag that takes no byte.
        let abbreviations = [&[1, 0x0b, 0][..], &[0x3f, 0x19].repeat(count), &[0, 0, 0]].concat();
        dropped(&[(".debug_abbrev", &abbreviations), (".debug_info", &unit(&vec![1; count]))])
    };
    assert!(with_flags(10).is_empty());
    assert_eq!(with_flags(50_000), [".debug_abbrev", ".debug_info"]);
}

#[test]
fn lists_that_would_cost_quadratic_memory_are_dropped() {
    let with_ranges = |count: u64| {
        // Each entry names the same list.
        let entries = unit(&[1, 0, 0, 0, 0].repeat(count as usize));
        let pairs = (1..=count).flat_map(|at| [at << 32, (at << 32) + 4]).chain([0, 0]);
        let list: Vec<_> = pairs.flat_map(u64::to_le_bytes).collect();
        let abbreviations = [1, 0x0b, 0, 0x55, 0x17, 0, 0, 0];
        dropped(&[
            (".debug_abbrev", &abbreviations),
            (".debug_info", &entries),
            (".debug_ranges", &list),
        ])
    };
    assert!(with_ranges(10).is_empty());
    assert_eq!(with_ranges(20_000), [".debug_abbrev", ".debug_info", ".debug_ranges"]);
}

/// A function that moves, with loaded frames for it and for four bytes at `other`.
fn with_frames(other: u64) -> Vec<u8> {
    let build = |frames: &[u8]| {
        let builder = gfx1250().function("f", format!("{}\n {RETURN}", sites(500)));
        let builder = builder.function("next", RETURN).constant("frames", frames);
        let builder = builder.variable("table", &[0xee; 8]).unloaded_section(".eh_frame", &[]);
        builder.unloaded_section(".eh_frame_hdr", &[]).build()
    };
    // Addresses are relative to their own place, and have 8 bytes.
    let mut frames = record(&[&[0; 4], b"\x01zR\0", &[4, 4, 16, 1, 0x1c, 0, 0, 0]]);
    let layout = build(&vec![0; frames.len() + 2 * 28]);
    for (start, size) in [(layout.address("f"), 500 * 8 + 4u64), (other, 4)] {
        let to_common = frames.len() as u32 + 4;
        let start = start.wrapping_sub(layout.address("frames") + frames.len() as u64 + 8);
        let parts = [&to_common.to_le_bytes()[..], &start.to_le_bytes(), &size.to_le_bytes()];
        frames.extend(record(&[&parts.concat(), &[0; 4]]));
    }
    let mut file = build(&frames).bytes;
    for names in [[".rodata", ".eh_frame"], [".data", ".eh_frame_hdr"]] {
        let [loaded, empty] = names.map(|name| header_of(&file, name));
        (0..4).for_each(|byte| file.swap(loaded + byte, empty + byte));
    }
    file
}

#[test]
fn frames_outlive_a_search_table_that_cannot_reach_their_code() {
    for (other, dropped) in [(1 << 20, &[][..]), (1 << 33, &[".eh_frame_hdr"])] {
        let input = with_frames(other);
        let output = Rewriter::new().rewrite(&input).unwrap();
        assert_eq!(output.report.dropped_sections, dropped);
        let [before, after] =
            [&input[..], &output.bytes].map(|file| ElfFile64::<Endianness>::parse(file).unwrap());
        let [old, new] = [&before, &after].map(|file| file.section_by_name(".eh_frame").unwrap());
        assert_ne!(new.address(), old.address());
        let frames = EhFrame::new(new.data().unwrap(), LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(new.address());
        let body = after.symbol_by_name("f.moved").unwrap();
        let entry =
            frames.fde_for_address(&bases, body.address(), EhFrame::cie_from_offset).unwrap();
        assert_eq!((entry.initial_address(), entry.len()), (body.address(), body.size()));
    }
}
