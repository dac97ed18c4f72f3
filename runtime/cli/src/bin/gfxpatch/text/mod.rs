//! The commands that read or write assembly text.

pub mod asm;
pub mod disasm;
mod hex;
mod listing;
mod outline;
mod recent;
pub mod waits;

use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use gfxpatch::Target;
use gfxpatch::isa::WaveSize;
use gfxpatch_cli::input::Input;
use gfxpatch_cli::terminal;

use crate::Status;

/// `[--wave 32|64]`.
#[derive(clap::Args)]
struct WaveOption {
    /// The wave size, instead of the descriptor's or the target's usual one
    #[arg(long, value_name = "LANES")]
    wave: Option<Lanes>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Lanes {
    #[value(name = "32")]
    Narrow,
    #[value(name = "64")]
    Wide,
}

impl WaveOption {
    fn chosen(&self, target: &Target) -> Result<Option<WaveSize>> {
        let wave = match self.wave {
            None => return Ok(None),
            Some(Lanes::Narrow) => WaveSize::Wave32,
            Some(Lanes::Wide) => WaveSize::Wave64,
        };
        let lanes = wave.lanes();
        ensure!(target.isa().waves.contains(&wave), "{target:?} has no waves of {lanes} lanes");
        Ok(Some(wave))
    }

    fn or_default(&self, target: &Target) -> Result<WaveSize> {
        Ok(self.chosen(target)?.unwrap_or(target.default_wave()))
    }
}

/// Calls `work` with the bytes of a file, or of stdin if there is none or it is `-`.
fn with_bytes(path: Option<&Path>, work: impl FnOnce(&[u8]) -> Result<Status>) -> Result<Status> {
    if let Some(path) = path.filter(|&path| path != Path::new("-")) {
        let file = Input::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        return work(file.load());
    }
    let mut piped = Vec::new();
    io::stdin().read_to_end(&mut piped).context("cannot read stdin")?;
    work(&piped)
}

/// The same with its text.
fn with_text(path: Option<&Path>, work: impl FnOnce(&str) -> Result<Status>) -> Result<Status> {
    with_bytes(path, |bytes| {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        // Without a way out at each byte, this uses vector instructions.
        let is_text = text.bytes().fold(true, |all, byte| all & (byte != 0));
        ensure!(is_text, "the input is not text; `gfxpatch disasm FILE` reads objects");
        work(&text)
    })
}

/// Gathers lines of output, and writes them in blocks that stay in the cache.
#[derive(Default)]
struct Sink {
    text: Vec<u8>,
    status: Status,
}

impl Sink {
    const BLOCK: usize = 1 << 16;

    #[inline]
    fn end_line(&mut self) -> io::Result<()> {
        self.text.push(b'\n');
        self.flush_if_full()
    }

    #[inline]
    fn flush_if_full(&mut self) -> io::Result<()> {
        if self.text.len() >= Self::BLOCK { self.flush() } else { Ok(()) }
    }

    fn line(&mut self, text: impl std::fmt::Display) -> io::Result<()> {
        self.text.extend(terminal::printable(text).as_bytes());
        self.end_line()
    }

    /// The one line that stands for a bad line of the input.
    fn bad_line(&mut self, error: impl std::fmt::Display) -> io::Result<()> {
        self.status = self.status.max(Status::Findings);
        self.line(format_args!("error: {error}"))
    }

    /// Appends `D8E00301 00000002`.
    #[inline]
    fn words(&mut self, words: &[u32]) {
        for (index, &word) in words.iter().enumerate() {
            self.text.extend((index > 0).then_some(b' '));
            self.text.extend_from_slice(&digits(word));
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let written = io::stdout().write_all(&self.text);
        self.text.clear();
        written
    }

    /// Runs `work` to its end, or until the reader of the output leaves.
    fn fill(work: impl FnOnce(&mut Self) -> io::Result<()>) -> Result<Status> {
        let mut sink = Self::default();
        match work(&mut sink).and_then(|()| sink.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(error).context("cannot write to stdout")
            }
            _ => Ok(sink.status),
        }
    }
}

/// Eight upper-case hexadecimal digits, made all at once.
#[inline]
fn digits(word: u32) -> [u8; 8] {
    const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
    let mut nibbles = u64::from(word);
    nibbles = (nibbles | nibbles << 16) & 0x0000_ffff_0000_ffff;
    nibbles = (nibbles | nibbles << 8) & 0x00ff_00ff_00ff_00ff;
    nibbles = (nibbles | nibbles << 4) & (0xf * EACH_BYTE);
    let is_letter = (nibbles + 6 * EACH_BYTE) >> 4 & EACH_BYTE;
    (nibbles + u64::from(b'0') * EACH_BYTE + is_letter * u64::from(b'A' - b'9' - 1)).to_be_bytes()
}
