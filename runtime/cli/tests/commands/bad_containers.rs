//! Containers that lie, or are damaged.

use gfxpatch::container;
use gfxpatch::{Budget, Error, Rewriter};
use gfxpatch_testkit::formats::*;
use gfxpatch_testkit::{HostKind, host_file};

use crate::{EXAMPLE, assert_says};

/// Reading and rewriting must agree on it.
fn failure(file: &[u8]) -> Error {
    let read = container::objects(file).find_map(Result::err).unwrap();
    let rewritten = Rewriter::new().rewrite_container(file, &Budget::default()).unwrap_err();
    assert_eq!(read, rewritten.0[0]);
    read.error
}

#[test]
fn a_claimed_size_must_be_sane_and_true() {
    let plain = bundle(&[("gfx1250", EXAMPLE)]);
    let binary = offload_binary_3(&[("gfx1250", EXAMPLE)]);
    for method in [ZLIB, ZSTD] {
        let size = plain.len() as u64;
        for (claim, cause) in [
            (u64::MAX, "above 32 GiB"),
            (5 << 30, "too much for a file of this size"),
            (1 << 30, "does not hold"),
            (size + 1, "does not hold"),
            (size - 1, "does not hold"),
            (binary.len() as u64 - 1, "does not hold"),
        ] {
            let mut file = compressed(3, method, &plain);
            file[16..24].copy_from_slice(&claim.to_le_bytes());
            assert_says(&failure(&file).to_string(), cause);

            let mut file = packed_offload_binary(method, &binary);
            file[32..40].copy_from_slice(&claim.to_le_bytes());
            assert_says(&failure(&file).to_string(), cause);
        }
    }
}

#[test]
fn a_compressed_offload_binary_must_agree_with_its_header() {
    let packed = packed_offload_binary(ZSTD, &offload_binary_3(&[("gfx1250", EXAMPLE)]));
    for (at, value, cause) in [
        (8, 39, "truncated"),
        (8, 40, "neither"),
        (16, 48, "size of its header"),
        (24, 1000, "past its end"),
        (32, 39, "size of its header"),
        (40, 0, "neither"),
    ] {
        let mut file = packed.clone();
        file[at..at + 8].copy_from_slice(&u64::to_le_bytes(value));
        assert_says(&failure(&file).to_string(), cause);
    }
}

#[test]
fn nesting_has_an_end() {
    let nested = |depth| (0..depth).fold(EXAMPLE.to_vec(), |inner, _| compressed(3, ZSTD, &inner));
    assert!(*container::find(nested(8), "gfx1250").unwrap().unwrap().bytes == *EXAMPLE);
    assert_says(&failure(&nested(9)).to_string(), "nest more than 8 deep");
}

#[test]
fn entries_lie_apart_and_nothing_unknown_follows_them() {
    let plain = bundle(&[("gfx1250", EXAMPLE), ("gfx1250", EXAMPLE)]);
    let with = |at: usize, value: u64| {
        let mut file = plain.clone();
        file[at..at + 8].copy_from_slice(&value.to_le_bytes());
        file
    };
    let (count, first, second) = (24, 86, 142);
    for (file, cause) in [
        (with(count, 1 << 60), "entries"),
        (with(first, 0), "overlaps its header"),
        (with(first, (plain.len() - EXAMPLE.len()) as u64), "overlap"),
        (with(second, u64::MAX), "past its end"),
        ([&plain[..], b"\0\0junk"].concat(), "unknown data"),
    ] {
        assert_says(&failure(&file).to_string(), cause);
    }
}

#[test]
fn damage_never_panics_and_what_is_written_can_be_read() {
    let entries: &[Entry] = &[("gfx1250", EXAMPLE), ("gfx1250:x", EXAMPLE)];
    let frame = |_| zstd(EXAMPLE);
    let files = [
        bundle(entries),
        compressed(1, ZLIB, &bundle(entries)),
        compressed(2, ZSTD, &bundle(entries)),
        offload_binary(entries[0]).repeat(2),
        offload_binary_3(entries),
        packed_offload_binary(ZSTD, &offload_binary_3(entries)).repeat(2),
        kpack(entries, None),
        kpack(entries, Some(&frame)),
    ];
    let (rewriter, budget) = (Rewriter::new(), Budget::new(Some(1.try_into().unwrap()), 1 << 30));
    for file in files {
        // The tables of these formats lie at either end.
        for at in (0..200).chain(file.len() - 200..file.len()) {
            let flipped = |mask: u8| [&file[..at], &[file[at] ^ mask], &file[at + 1..]].concat();
            for damaged in [flipped(0x01), flipped(0x90), file[..at].to_vec()] {
                let Ok(new) = rewriter.rewrite_container(&damaged, &budget) else { continue };
                let found = container::objects(new.bytes.to_vec()).filter(Result::is_ok).count();
                assert_eq!(found, new.objects.len(), "damage at {at}");
            }
        }
    }
}

#[test]
fn an_appended_object_is_not_passed_over() {
    let sandbox = crate::Sandbox::with(&[("a", &EXAMPLE.repeat(2))]);
    assert_says(&sandbox.rewrite("a -o b", 2).stderr, "a second code object");
}

#[test]
fn a_zip_archive_without_its_directory_is_not_passed_over() {
    let cut_archive = |content: &[u8]| {
        let mut header = [0; 30];
        header[..9].copy_from_slice(b"PK\x03\x04\x14\0\0\0\x08");
        [&header[..], &gzip(content)[10..]].concat()
    };
    assert_says(&failure(&cut_archive(EXAMPLE)).to_string(), "a zip archive is truncated");
    assert_eq!(container::objects(cut_archive(b"text")).count(), 0);
}

#[test]
fn a_skippable_zstd_frame_hides_nothing() {
    let stream = zstd(EXAMPLE);
    let file = [&b"\x50\x2a\x4d\x18\0\0\0\0"[..], &stream].concat();
    assert!(*container::find(file, "gfx1250").unwrap().unwrap().bytes == *EXAMPLE);
}

#[test]
fn a_text_may_start_with_any_word() {
    for word in ["CCOB", "KPAK", "AKS2", "__CLANG_OFFLOAD_BUNDLE__"] {
        for rest in ["\n", " is a format.\r\n", "_é\t= 1"] {
            let sandbox = crate::Sandbox::with(&[("in/a", [word, rest].concat().as_bytes())]);
            assert_says(&sandbox.rewrite("in -o out", 0).stderr, "1 copied");
            assert_says(&sandbox.rewrite("in/a --dry-run", 2).stderr, "not an ELF file");
        }
    }
}

#[test]
fn code_in_a_later_part_of_a_compressed_file_is_seen() {
    let (text, library) = (b"text\n".repeat(500), bundle(&[("gfx1250", EXAMPLE)]));
    for pack in [gzip, zstd] {
        for code in [EXAMPLE, &library, &compressed(3, ZSTD, &library)] {
            let file = [pack(&text), pack(b""), pack(code), pack(&text)].concat();
            assert!(*container::find(&file, "gfx1250").unwrap().unwrap().bytes == *EXAMPLE);
            let failures = Rewriter::new().rewrite_container(&file, &Budget::default());
            assert_eq!(failures.unwrap_err().0[0].error, Error::Sealed("a compressed file"));
        }
        assert_eq!(container::objects([pack(&text), pack(&text)].concat()).count(), 0);
        assert_eq!(container::objects(pack(b"")).count(), 0);
    }
}

#[test]
fn a_compressed_object_that_is_cut_anywhere_is_reported() {
    let stream = zstd(EXAMPLE);
    for length in 4..stream.len() {
        assert_says(&failure(&stream[..length]).to_string(), "stream cannot be read");
    }
    let stream = gzip(EXAMPLE);
    // Up to three bytes of content are too few to tell anything by.
    let unseen =
        (3..stream.len()).filter(|&length| container::objects(&stream[..length]).count() == 0);
    assert!(unseen.count() <= 6);
}

#[test]
fn zip_entries_may_not_share_their_data() {
    let mut file = zip(&[("a", &[b'x'; 500]), ("b", b"")], ZipMethod::Stored, false);
    let first = file.windows(4).position(|start| start == b"PK\x01\x02").unwrap();
    file.copy_within(first..first + 47, first + 47);
    assert_says(&failure(&file).to_string(), "overlap");
}

#[test]
fn the_zeros_of_a_host_file_must_lie_in_their_segment_and_over_nothing_else() {
    let [object, _] = crate::containers::growing();
    let file = host_file(HostKind::Library, ".hip_fatbin", &[&bundle(&[("gfx1250", &object)])]);
    let bss = file.len() - 64 * 3;
    let (address, size) = (bss + 16, bss + 32);
    for (field, change) in [(size, 1), (address, 4096), (address, -16)] {
        let mut file = file.clone();
        let value = i64::from_le_bytes(file[field..][..8].try_into().unwrap());
        file[field..][..8].copy_from_slice(&(value + change).to_le_bytes());
        let error = Rewriter::new().rewrite_container(&file, &Budget::default()).unwrap_err();
        assert_says(&error.to_string(), "last segment is malformed");
    }
}

#[test]
fn a_host_file_cannot_ask_for_a_huge_alignment() {
    let [object, _] = crate::containers::growing();
    let file = host_file(HostKind::Library, ".hip_fatbin", &[&bundle(&[("gfx1250", &object)])]);
    let rewrite =
        |file: &[u8]| Rewriter::new().rewrite_container(file, &Budget::default()).map(drop);
    rewrite(&file).unwrap();
    // The section that moves, and one after it.
    for from_end in [8, 2] {
        let mut file = file.clone();
        let alignment = file.len() - 64 * from_end + 48;
        file[alignment..][..8].copy_from_slice(&(1u64 << 29).to_le_bytes());
        assert_says(&rewrite(&file).unwrap_err().to_string(), "absurd alignment");
    }
}
