//! The first bytes of files that hold code objects.

pub const BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub const COMPRESSED_BUNDLE: &[u8] = b"CCOB";
pub const OFFLOAD_BINARY: &[u8] = b"\x10\xff\x10\xad";
pub const KPACK: &[u8] = b"KPAK";
pub const AOTRITON: &[u8] = b"AKS2";

/// Whether a file is a text whose first word happens to be `magic`. In a container, small binary
/// numbers follow it at once.
pub fn is_only_a_word(bytes: &[u8], magic: &[u8]) -> bool {
    let mut next = bytes.iter().skip(magic.len()).take(16).peekable();
    str::from_utf8(magic).is_ok_and(|word| !word.contains(char::is_control))
        && next.peek().is_some()
        && next.all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}
