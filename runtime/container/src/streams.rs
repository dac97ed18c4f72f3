//! Compresses and decompresses.

use std::fmt::Display;
use std::io::{self, Read, Write};

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use gfxpatch_object::Error;
use md5::{Digest, Md5};
use zstd::zstd_safe::{self, CParameter};

use super::limits::{Allowance, make_room};
use super::packing::{Codec, Packing};

/// How many bytes tell whether a file may hold GPU code.
const PROBE_SIZE: u64 = 512;
/// clang's default.
const ZSTD_LEVEL: i32 = 3;
/// The largest window that every decoder accepts. The code for one GPU repeats that for the next,
/// megabytes away. Long-distance matching would take over twice as long, for about the same size.
const ZSTD_WINDOW_LOG: u32 = 27;

fn damaged(cause: impl Display) -> Error {
    Error::BadContainer(format!("a compressed stream cannot be read: {cause}"))
}

fn reader(codec: Codec, stream: &[u8]) -> io::Result<Box<dyn Read + '_>> {
    Ok(match codec {
        Codec::Deflate => Box::new(DeflateDecoder::new(stream)),
        Codec::Gzip => Box::new(MultiGzDecoder::new(stream)),
        Codec::Zlib => Box::new(ZlibDecoder::new(stream)),
        Codec::Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(stream)?;
            decoder.window_log_max(if usize::BITS < 64 { 30 } else { 31 })?;
            Box::new(decoder)
        }
    })
}

/// The first bytes of a stream's content, as far as they can be read. It is an error if the stream
/// fails before the first, since it may then hold anything.
pub fn probe(codec: Codec, stream: &[u8]) -> Result<Vec<u8>, Error> {
    let mut start = Vec::new();
    match reader(codec, stream).map_err(damaged)?.take(PROBE_SIZE).read_to_end(&mut start) {
        Err(error) if start.is_empty() => Err(damaged(error)),
        _ => Ok(start),
    }
}

/// The most content that one byte of a stream can stand for.
fn best_ratio(codec: Codec) -> u64 {
    match codec {
        // A block of four bytes repeats one of them 128 Ki times.
        Codec::Zstd => 1 << 15,
        // A match of two bits copies 258 bytes.
        Codec::Deflate | Codec::Gzip | Codec::Zlib => 1032,
    }
}

/// Replaces `content` by that of a stream.
pub fn unpack(
    Packing { codec, size }: Packing,
    stream: &[u8],
    allowance: &Allowance,
    content: &mut Vec<u8>,
) -> Result<(), Error> {
    let mismatch = |size| damaged(format_args!("it does not hold the {size} bytes that it claims"));
    if let Some(size) = size {
        allowance.unpack(size)?;
        if size > (stream.len() as u64).saturating_mul(best_ratio(codec)) {
            return Err(mismatch(size));
        }
    }
    make_room(content, size.unwrap_or(0))?;
    match size {
        // In one call, the output itself serves as the window.
        Some(size) if codec == Codec::Zstd => {
            let stated = zstd_safe::get_frame_content_size(stream).ok().flatten();
            if stated.is_some_and(|stated| stated > size) {
                return Err(mismatch(size));
            }
            zstd_safe::decompress(content, stream)
                .map_err(|code| damaged(zstd_safe::get_error_name(code)))?;
        }
        _ => {
            let most = size.unwrap_or_else(|| allowance.room()) + 1;
            let reader = reader(codec, stream).map_err(damaged)?;
            reader.take(most).read_to_end(content).map_err(damaged)?;
        }
    }
    match size {
        Some(size) if size != content.len() as u64 => Err(mismatch(size)),
        Some(_) => Ok(()),
        None => allowance.unpack(content.len() as u64),
    }
}

/// The length of the stream with which `bytes` start, whose content has at most `size` bytes.
pub fn length(codec: Codec, bytes: &[u8], size: u64) -> Result<usize, Error> {
    if codec == Codec::Zstd {
        return zstd_safe::find_frame_compressed_size(bytes)
            .map_err(|code| damaged(zstd_safe::get_error_name(code)));
    }
    let mut decoder = ZlibDecoder::new(bytes);
    io::copy(&mut decoder.by_ref().take(size + 1), &mut io::sink()).map_err(damaged)?;
    Ok(decoder.total_in() as usize)
}

/// A stream of a container that can be rewritten, all of which use zstd or zlib.
pub fn pack(codec: Codec, content: &[u8]) -> Result<Vec<u8>, Error> {
    let pack = || {
        if codec != Codec::Zstd {
            let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
            encoder.write_all(content)?;
            return encoder.finish();
        }
        let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
        compressor.set_parameter(CParameter::WindowLog(ZSTD_WINDOW_LOG))?;
        let mut stream = Vec::new();
        stream.try_reserve_exact(zstd_safe::compress_bound(content.len()))?;
        compressor.compress_to_buffer(content, &mut stream)?;
        stream.shrink_to_fit();
        Ok(stream)
    };
    pack().map_err(|error| Error::Limit(format!("compression failed: {error}")))
}

pub fn md5(content: &[u8]) -> Result<[u8; 16], Error> {
    Ok(Md5::digest(content).into())
}
