//! Writes containers from their descriptions. It shares no code with the library.

use std::io::{Read, Write};

use md5::{Digest, Md5};
use rmpv::Value;

use crate::elf::put;

/// The first method of a compressed bundle.
pub const ZLIB: u8 = 0;
/// The second.
pub const ZSTD: u8 = 1;

/// A GPU's name, and what is stored for it.
pub type Entry<'a> = (&'a str, &'a [u8]);

fn numbers(values: &[usize]) -> Vec<u8> {
    values.iter().flat_map(|&value| (value as u64).to_le_bytes()).collect()
}

/// With zeros up to a multiple of `alignment`.
pub fn padded(mut bytes: Vec<u8>, alignment: usize) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(alignment), 0);
    bytes
}

/// clang's offload bundle, with an empty entry for the host.
pub fn bundle(entries: &[Entry]) -> Vec<u8> {
    let mut header = [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &numbers(&[entries.len() + 1])].concat();
    let host = "host-x86_64-unknown-linux-gnu-";
    header.extend([&numbers(&[4096, 0, host.len()]), host.as_bytes()].concat());
    let mut body = Vec::new();
    for (processor, content) in entries {
        let id = format!("hipv4-amdgcn-amd-amdhsa--{processor}");
        body = padded(body, 4096);
        header.extend(
            [&numbers(&[4096 + body.len(), content.len(), id.len()]), id.as_bytes()].concat(),
        );
        body.extend(*content);
    }
    [padded(header, 4096), body].concat()
}

fn header_size(version: u8) -> usize {
    [20, 24, 32][usize::from(version) - 1]
}

fn pack(method: u8, plain: &[u8]) -> Vec<u8> {
    if method == ZSTD {
        zstd(plain)
    } else {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    }
}

fn unpack(method: u8, stream: &[u8]) -> Vec<u8> {
    if method == ZSTD {
        return zstd::decode_all(stream).unwrap();
    }
    let mut plain = Vec::new();
    flate2::read::ZlibDecoder::new(stream).read_to_end(&mut plain).unwrap();
    plain
}

/// A compressed bundle of version 1, 2 or 3.
pub fn compressed(version: u8, method: u8, plain: &[u8]) -> Vec<u8> {
    compressed_around(version, method, plain, &pack(method, plain))
}

fn compressed_around(version: u8, method: u8, plain: &[u8], stream: &[u8]) -> Vec<u8> {
    let sizes = numbers(&[header_size(version) + stream.len(), plain.len()]);
    let sizes = match version {
        1 => sizes[8..12].to_vec(),
        2 => [&sizes[..4], &sizes[8..12]].concat(),
        _ => sizes,
    };
    [b"CCOB", &[version, 0, method, 0][..], &sizes, &Md5::digest(plain)[..8], stream].concat()
}

/// The content of a compressed bundle, whose header must be true.
pub fn decompressed(version: u8, method: u8, bytes: &[u8]) -> Vec<u8> {
    let stream = &bytes[header_size(version)..];
    let plain = unpack(method, stream);
    assert!(compressed_around(version, method, &plain, stream) == bytes, "the header is untrue");
    plain
}

/// LLVM's offload binary, version 1.
pub fn offload_binary((processor, content): Entry) -> Vec<u8> {
    let strings = padded(format!("arch\0{processor}\0").into_bytes(), 8);
    let (start, image) = (88 + strings.len(), padded(content.to_vec(), 8));
    let fields =
        numbers(&[start + image.len(), 32, 40, 0x4_0001, 72, 1, start, content.len(), 88, 93]);
    [&b"\x10\xff\x10\xad\x01\0\0\0"[..], &fields, &strings, &image].concat()
}

const OFFLOAD_3: &[u8] = b"\x10\xff\x10\xad\x03\0\0\0";
const OFFLOAD_HEADER: usize = 40;

/// LLVM's offload binary, version 3, not compressed.
pub fn offload_binary_3(entries: &[Entry]) -> Vec<u8> {
    let first_record = OFFLOAD_HEADER + 40 * entries.len();
    let key = first_record + 24 * entries.len();
    let (mut records, mut rest, mut table) = (Vec::new(), b"arch\0".to_vec(), Vec::new());
    for (processor, _) in entries {
        records.extend(numbers(&[key, key + rest.len(), processor.len()]));
        rest.extend(processor.bytes().chain([0]));
    }
    for (index, (_, content)) in entries.iter().enumerate() {
        rest = padded(rest, 8);
        let record = first_record + 24 * index;
        table.extend(numbers(&[0x4_0001, record, 1, key + rest.len(), content.len()]));
        rest.extend(*content);
    }
    let body = padded([table, records, rest].concat(), 8);
    let fields = numbers(&[OFFLOAD_HEADER + body.len(), OFFLOAD_HEADER, entries.len(), 0]);
    [OFFLOAD_3, &fields, &body].concat()
}

fn offload_binary_around(plain: &[u8], stream: &[u8]) -> Vec<u8> {
    let [total, unpacked] = [OFFLOAD_HEADER + stream.len(), plain.len()].map(|it| numbers(&[it]));
    padded([OFFLOAD_3, &total, &plain[16..32], &unpacked, stream].concat(), 8)
}

/// The compressed form of an offload binary of version 3.
pub fn packed_offload_binary(method: u8, plain: &[u8]) -> Vec<u8> {
    offload_binary_around(plain, &pack(method, &plain[OFFLOAD_HEADER..]))
}

/// The reverse. The header must be true.
pub fn unpacked_offload_binary(method: u8, bytes: &[u8]) -> Vec<u8> {
    let total = u64::from_le_bytes(bytes[8..16].try_into().unwrap());
    let stream = &bytes[OFFLOAD_HEADER..total as usize];
    let body = unpack(method, stream);
    let plain = [OFFLOAD_3, &bytes[32..40], &bytes[16..32], &[0; 8], &body].concat();
    assert!(offload_binary_around(&plain, stream) == bytes, "the header is untrue");
    plain
}

fn map<'a>(pairs: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    Value::Map(pairs.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

/// `frame` compresses the object of an ordinal. Without it, objects are stored as they are.
pub fn kpack(entries: &[Entry], frame: Option<&dyn Fn(usize) -> Vec<u8>>) -> Vec<u8> {
    let described = entries.iter().enumerate().map(|(ordinal, (processor, content))| {
        let fields = [
            ("type", "hsaco".into()),
            ("ordinal", ordinal.into()),
            ("original_size", content.len().into()),
        ];
        (*processor, map(fields))
    });
    let mut table =
        vec![("group_name", "test".into()), ("toc", map([("lib/a.so#0", map(described))]))];
    let mut data = Vec::new();
    if let Some(frame) = frame {
        data.extend((entries.len() as u32).to_le_bytes());
        for frame in (0..entries.len()).map(frame) {
            data.extend([&(frame.len() as u32).to_le_bytes()[..], &frame].concat());
        }
        table.push(("compression_scheme", "zstd-per-kernel".into()));
        table.extend([("zstd_offset", 64.into()), ("zstd_size", data.len().into())]);
    } else {
        let mut blobs = Vec::new();
        for (_, content) in entries {
            data = padded(data, 64);
            blobs.push(map([("offset", (64 + data.len()).into()), ("size", content.len().into())]));
            data.extend(*content);
        }
        table.extend([("compression_scheme", "none".into()), ("blobs", blobs.into())]);
    }
    let header = padded([&b"KPAK\x01\0\0\0"[..], &numbers(&[64 + data.len()])].concat(), 64);
    let mut file = [header, data].concat();
    rmpv::encode::write_value(&mut file, &map(table)).unwrap();
    file
}

/// The compressed object of an ordinal.
pub fn kpack_frame(file: &[u8], ordinal: usize) -> Vec<u8> {
    let length = |at: usize| u32::from_le_bytes(file[at..at + 4].try_into().unwrap()) as usize;
    let at = (0..ordinal).fold(68, |at, _| at + 4 + length(at));
    file[at + 4..][..length(at)].to_vec()
}

/// An archive of one member.
pub fn static_archive(content: &[u8]) -> Vec<u8> {
    let header = format!("!<arch>\n{:<48}{:<10}`\n", "a.o/", content.len());
    [header.as_bytes(), content].concat()
}

/// A gzip file of one member.
pub fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

/// A zstd file of one frame.
pub fn zstd(content: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(content, 1).unwrap()
}

/// A tar archive of one file.
pub fn tar(name: &str, content: &[u8]) -> Vec<u8> {
    let size = content.len();
    let mut header = format!("{name:\0<100}{:\0<24}{size:011o}{:\0<13}{:8}0", "0000644", "", "");
    header = format!("{header:\0<257}ustar\x0000");
    header
        .replace_range(148..155, &format!("{:06o}\0", header.bytes().map(u32::from).sum::<u32>()));
    [padded(header.into(), 512), padded(content.to_vec(), 512), vec![0; 1024]].concat()
}

/// How a zip archive keeps its files.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub enum ZipMethod {
    Stored = 0,
    Deflate = 8,
    Zstd = 93,
}

/// A zip archive of named files. A wide one has the 64-bit sizes and offsets of large archives.
pub fn zip(files: &[(&str, &[u8])], method: ZipMethod, is_wide: bool) -> Vec<u8> {
    let narrow = |value: usize| if is_wide { u32::MAX } else { value as u32 };
    let (mut file, mut directory) = (Vec::new(), Vec::new());
    for &(name, content) in files {
        let packed = gzip(content);
        let (deflated, checksum) = packed[10..].split_at(packed.len() - 18);
        let stored = match method {
            ZipMethod::Stored => content.to_vec(),
            ZipMethod::Deflate => deflated.to_vec(),
            ZipMethod::Zstd => zstd(content),
        };
        let wide = [&[1, 0, 24, 0], &*numbers(&[content.len(), stored.len(), file.len()])].concat();
        let extra = if is_wide { &wide[..] } else { &[] };
        let mut fields = Vec::new();
        put!(fields, 45u16, 0u16, method as u16, 0u32);
        fields.extend(&checksum[..4]);
        put!(fields, narrow(stored.len()), narrow(content.len()));
        put!(fields, name.len() as u16, extra.len() as u16);
        let offset = narrow(file.len()).to_le_bytes();
        let entry = [b"PK\x01\x02\x2d\0", &*fields, &[0; 10], &offset, name.as_bytes(), extra];
        directory.extend(entry.concat());
        file.extend([b"PK\x03\x04", &*fields, name.as_bytes(), extra, &stored].concat());
    }
    let (count, size, start) = (files.len(), directory.len(), file.len());
    file.extend(directory);
    if is_wide {
        file.extend([b"PK\x06\x06", &*numbers(&[44, 0x2d_002d])].concat());
        put!(file, 0u32, count as u64, count as u64, size as u64, start as u64);
        file.extend(b"PK\x06\x07");
        put!(file, 0u32, (start + size) as u64, 1u32);
    }
    file.extend(b"PK\x05\x06");
    put!(file, 0u32, count as u16, count as u16, narrow(size), narrow(start), 0u16);
    file
}
