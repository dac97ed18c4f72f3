//! The first bytes of files that hold code objects.

pub const BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub const COMPRESSED_BUNDLE: &[u8] = b"CCOB";
pub const OFFLOAD_BINARY: &[u8] = b"\x10\xff\x10\xad";
pub const KPACK: &[u8] = b"KPAK";
pub const AOTRITON: &[u8] = b"AKS2";
