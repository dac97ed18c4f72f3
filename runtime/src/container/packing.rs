//! Says how a member is compressed.

/// A kind of compressed stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    Deflate,
    Gzip,
    Zlib,
    Zstd,
}

#[derive(Clone, Copy)]
pub struct Packing {
    pub codec: Codec,
    /// The size that the container claims for the content.
    pub size: Option<u64>,
}
