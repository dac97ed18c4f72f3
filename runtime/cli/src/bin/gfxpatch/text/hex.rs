//! `gfxpatch disasm --hex`: one instruction a line, as words or as bytes.

use anyhow::{Context, Result, bail, ensure};
use gfxpatch::isa::{Instruction, MAX_WORDS, WaveSize};
use gfxpatch::{Target, assembly};

use super::Sink;
use super::listing::print_as_data;
use crate::Status;

pub fn run(target: &Target, wave: WaveSize, text: &str) -> Result<Status> {
    let mut bytes = Vec::new();
    Sink::fill(|sink| {
        for (number, line) in (1u64..).zip(assembly::lines(text)) {
            let code = line.split([';', '#']).next().unwrap_or_default();
            let code = code.split_once("//").map_or(code, |(code, _)| code).trim();
            if code.is_empty() {
                continue;
            }
            match read(code, &mut bytes).and_then(|()| decode(target, wave, &mut bytes)) {
                Ok(instruction) => {
                    match instruction.assembles_back() {
                        true => instruction.print(&mut sink.text),
                        false => print_as_data(&instruction, &mut sink.text),
                    }
                    sink.end_line()?;
                }
                Err(error) => sink.bad_line(format_args!("line {number}: {error}"))?,
            }
        }
        Ok(())
    })
}

/// Takes `BF800001`, or `[0x01,0x00,0x80,0xbf]` as llvm-mc prints it.
fn read(code: &str, bytes: &mut Vec<u8>) -> Result<()> {
    bytes.clear();
    let mut width = None;
    let tokens = code.split(|c: char| c.is_whitespace() || matches!(c, ',' | '[' | ']'));
    for token in tokens.filter(|token| !token.is_empty()) {
        let digits = token.strip_prefix("0x").or(token.strip_prefix("0X")).unwrap_or(token);
        let width = *width.get_or_insert(if digits.len() == 2 { 2 } else { 8 });
        let value = u32::from_str_radix(digits, 16).ok();
        let value = value.filter(|_| digits.len() == width && !digits.starts_with('+'));
        let value =
            value.with_context(|| format!("`{token}` is not {width} hexadecimal digits"))?;
        bytes.extend(&value.to_le_bytes()[..width / 2]);
    }
    ensure!(!bytes.is_empty() && bytes.len().is_multiple_of(4), "these are no whole words");
    Ok(())
}

fn decode(target: &Target, wave: WaveSize, bytes: &mut Vec<u8>) -> Result<Instruction> {
    let given = bytes.len() / 4;
    // Zeros after the end tell a cut instruction from an unknown one.
    bytes.resize(MAX_WORDS * 4, 0);
    let Some(instruction) = target.isa().decode(bytes, wave) else {
        bail!("this is no instruction of {target:?}");
    };
    let (name, needed) = (instruction.mnemonic(), instruction.words().len());
    let plural = if needed == 1 { "" } else { "s" };
    ensure!(needed == given, "this `{name}` takes {needed} word{plural}, but the line has {given}");
    Ok(instruction)
}
