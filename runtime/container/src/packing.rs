//! Says how a member is compressed.

/// A kind of compressed stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    Deflate,
    Gzip,
    Zlib,
    Zstd,
}

pub const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";

impl Codec {
    /// Tells a zstd stream and a zlib stream by their first bytes.
    pub fn of(stream: &[u8]) -> Option<Self> {
        match *stream {
            _ if stream.starts_with(ZSTD_MAGIC) => Some(Self::Zstd),
            // Deflate with a window of any size, and a check over both bytes.
            [method, flags, ..] if method & 0x8f == 8 => {
                u16::from_be_bytes([method, flags]).is_multiple_of(31).then_some(Self::Zlib)
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Packing {
    pub codec: Codec,
    /// The size that the container claims for the content.
    pub size: Option<u64>,
}
