//! Each container format, in each of its variants.

use gfxpatch_testkit::formats::*;
use gfxpatch_testkit::{HostKind, host_file};

use super::object::{EXAMPLE, growing};

const TARGET: &str = "gfx1250";

/// One object outgrows its place, and one stays within it.
fn entries(grows: &[u8]) -> [Entry<'_>; 2] {
    [(TARGET, grows), ("gfx1250:xnack+", EXAMPLE)]
}

pub fn bundles() -> Vec<Vec<u8>> {
    let (plain, small) = (bundle(&entries(&growing())), bundle(&[(TARGET, EXAMPLE)]));
    let kinds = [1, 2, 3].into_iter().flat_map(|version| [(version, ZLIB), (version, ZSTD)]);
    let mut seeds: Vec<_> =
        kinds.map(|(version, method)| compressed(version, method, &plain)).collect();
    let series = [padded(seeds[0].clone(), 64), padded(seeds[1].clone(), 64), small].concat();
    seeds.extend([series, plain]);
    seeds
}

pub fn offload_binaries() -> Vec<Vec<u8>> {
    let [first, second] = entries(&growing()).map(offload_binary);
    let mut version_2 = first.clone();
    // It counts the entries where the first version gives their size.
    (version_2[4], version_2[24]) = (2, 1);
    let version_3 = offload_binary_3(&entries(&growing()));
    let [zlib, zstd] = [ZLIB, ZSTD].map(|method| packed_offload_binary(method, &version_3));
    vec![[&*first, &second].concat(), first, version_2, version_3, zlib, zstd]
}

pub fn kpacks() -> Vec<Vec<u8>> {
    let object = growing();
    let entries = entries(&object);
    vec![kpack(&entries, None), kpack(&entries, Some(&|ordinal| zstd(entries[ordinal].1)))]
}

pub fn host_files() -> Vec<Vec<u8>> {
    let object = growing();
    let plain = bundle(&[(TARGET, &object)]);
    let packed = compressed(3, ZSTD, &plain);
    let [first, second] = entries(&object).map(offload_binary);
    let mut seeds = vec![
        host_file(HostKind::Object, ".hip_fatbin", &[&packed]),
        host_file(HostKind::Object, ".llvm.offloading", &[&first]),
        host_file(HostKind::Library, ".hip_fatbin", &[&plain, &packed]),
        host_file(HostKind::Library, ".rodata", &[&packed, EXAMPLE]),
    ];
    for kind in [HostKind::Program, HostKind::Library] {
        seeds.push(host_file(kind, ".hip_fatbin", &[&packed, &packed]));
        seeds.push(host_file(kind, ".llvm.offloading", &[&first, &second]));
    }
    seeds
}

pub fn archives() -> Vec<Vec<u8>> {
    let packed = compressed(1, ZLIB, &bundle(&[(TARGET, EXAMPLE)]));
    let mut seeds = vec![
        static_archive(EXAMPLE),
        tar("a.co", &packed),
        [b"MZ....", &*packed].concat(),
        gzip(&tar("a.co", EXAMPLE)),
        [gzip(&packed[..100]), gzip(&packed[100..])].concat(),
        zstd(&static_archive(&packed)),
        [&b"\x50\x2a\x4d\x18\0\0\0\0"[..], &zstd(EXAMPLE)].concat(),
    ];
    for method in [ZipMethod::Stored, ZipMethod::Deflate, ZipMethod::Zstd] {
        let files = [("a.py", &b"pass\n"[..]), ("a.so", &packed)];
        seeds.extend([false, true].map(|is_wide| zip(&files, method, is_wide)));
    }
    seeds
}
