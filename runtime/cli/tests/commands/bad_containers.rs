//! Containers that lie, or are damaged.

use gfxpatch::container::{self, Budget};
use gfxpatch::{Error, Rewriter};

use crate::formats::*;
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
    for method in [ZLIB, ZSTD] {
        let size = plain.len() as u64;
        for (claim, cause) in [
            (u64::MAX, "above 32 GiB"),
            (5 << 30, "too much for a file of this size"),
            (size + 1, "does not hold"),
            (size - 1, "does not hold"),
        ] {
            let mut file = compressed(3, method, &plain);
            file[16..24].copy_from_slice(&claim.to_le_bytes());
            assert_says(&failure(&file).to_string(), cause);
        }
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
    let frame = |_| zstd::bulk::compress(EXAMPLE, 1).unwrap();
    let files = [
        bundle(entries),
        compressed(1, ZLIB, &bundle(entries)),
        compressed(2, ZSTD, &bundle(entries)),
        offload_binary(entries[0]).repeat(2),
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
    let stream = zstd::bulk::compress(EXAMPLE, 1).unwrap();
    let file = [&b"\x50\x2a\x4d\x18\0\0\0\0"[..], &stream].concat();
    assert!(*container::find(file, "gfx1250").unwrap().unwrap().bytes == *EXAMPLE);
}
