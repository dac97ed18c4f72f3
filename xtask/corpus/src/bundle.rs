//! Finds clang's offload bundles in a host library, by their magic.

use std::borrow::Cow;
use std::io::Read;

use anyhow::{Context, Result};
use memchr::memmem::find_iter;

const PLAIN: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED: &[u8] = b"CCOB";

/// The offset of each bundle. The bytes after the magic tell one from a string in the host's code.
pub fn starts(library: &[u8]) -> Vec<usize> {
    let plain = find_iter(library, PLAIN)
        .filter(|at| matches!(number(library, at + PLAIN.len()), Some(1..128)));
    let compressed = find_iter(library, COMPRESSED)
        .filter(|at| matches!(library[at + COMPRESSED.len()..], [2 | 3, 0, 0 | 1, 0, ..]));
    let mut starts: Vec<_> = plain.chain(compressed).collect();
    starts.sort_unstable();
    starts
}

/// The plain form of the bundle with which `bytes` start.
pub fn unpack(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    let Some([version, _, method, ..]) = bytes.strip_prefix(COMPRESSED) else {
        return Ok(bytes.into());
    };
    // Version 3 widens the two sizes in the header from 4 bytes to 8.
    let (header, size_mask) =
        if *version == 2 { (24, u32::MAX as usize) } else { (32, usize::MAX) };
    let stream = number(bytes, 8).and_then(|total| bytes.get(header..total & size_mask));
    let stream = stream.context("a compressed bundle is cut short")?;
    let mut plain = Vec::new();
    if *method == 0 {
        flate2::read::ZlibDecoder::new(stream).read_to_end(&mut plain)?;
    } else {
        let mut decoder = zstd::Decoder::with_buffer(stream)?.single_frame();
        decoder.window_log_max(31)?;
        decoder.read_to_end(&mut plain)?;
    }
    Ok(plain.into())
}

/// Each entry of a plain bundle, with the processor that it is for.
pub fn entries(bundle: &[u8]) -> Option<Vec<(&str, &[u8])>> {
    let part = |start: usize, size| bundle.get(start..)?.get(..size);
    let mut at = PLAIN.len() + 8;
    let entry = |_| {
        let [offset, size, id_size] = [0, 8, 16].map(|field| number(bundle, at + field));
        let id = str::from_utf8(part(at + 24, id_size?)?).ok()?;
        at += 24 + id.len();
        Some((id.rsplit("--").next()?.split(':').next()?, part(offset?, size?)?))
    };
    (0..number(bundle, PLAIN.len())?).map(entry).collect()
}

fn number(bytes: &[u8], at: usize) -> Option<usize> {
    u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?).try_into().ok()
}
