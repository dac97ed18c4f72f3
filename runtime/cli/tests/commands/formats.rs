//! Writes containers from their descriptions. It shares no code with the library.

use std::io::{Read, Write};

use md5::{Digest, Md5};
use rmpv::Value;

pub const ZLIB: u8 = 0;
pub const ZSTD: u8 = 1;

/// A GPU's name, and what is stored for it.
pub type Entry<'a> = (&'a str, &'a [u8]);

fn numbers(values: &[usize]) -> Vec<u8> {
    values.iter().flat_map(|&value| (value as u64).to_le_bytes()).collect()
}

pub fn padded(mut bytes: Vec<u8>, alignment: usize) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(alignment), 0);
    bytes
}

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

pub fn compressed(version: u8, method: u8, plain: &[u8]) -> Vec<u8> {
    let stream = if method == ZSTD {
        zstd::bulk::compress(plain, 1).unwrap()
    } else {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    };
    compressed_around(version, method, plain, &stream)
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
    let (stream, mut plain) = (&bytes[header_size(version)..], Vec::new());
    if method == ZSTD {
        plain = zstd::decode_all(stream).unwrap();
    } else {
        flate2::read::ZlibDecoder::new(stream).read_to_end(&mut plain).unwrap();
    }
    assert!(compressed_around(version, method, &plain, stream) == bytes, "the header is untrue");
    plain
}

pub fn offload_binary((processor, content): Entry) -> Vec<u8> {
    let strings = padded(format!("arch\0{processor}\0").into_bytes(), 8);
    let (start, image) = (88 + strings.len(), padded(content.to_vec(), 8));
    let fields =
        numbers(&[start + image.len(), 32, 40, 0x4_0001, 72, 1, start, content.len(), 88, 93]);
    [&b"\x10\xff\x10\xad\x01\0\0\0"[..], &fields, &strings, &image].concat()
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

pub fn kpack_frame(file: &[u8], ordinal: usize) -> Vec<u8> {
    let length = |at: usize| u32::from_le_bytes(file[at..at + 4].try_into().unwrap()) as usize;
    let at = (0..ordinal).fold(68, |at, _| at + 4 + length(at));
    file[at + 4..][..length(at)].to_vec()
}

pub fn static_archive(content: &[u8]) -> Vec<u8> {
    let header = format!("!<arch>\n{:<48}{:<10}`\n", "a.o/", content.len());
    [header.as_bytes(), content].concat()
}

pub fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}
