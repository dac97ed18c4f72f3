//! Checks that a rewrite keeps debug data true, by what LLVM's tools read from it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use gfxpatch::{AddressMap, Rewriter, SpanKind};
use xtask_support::capture;

use crate::listing::hex;
use crate::readelf::Elf;
use crate::tools::Tools;

/// An instruction of the input, and one of the output that stands for it.
type Pair = (u64, u64);

/// How many damaged copies of each section are tried.
const DAMAGES: u64 = 100;

/// Rewrites `old` with the default rules and `more_rules`, and says how much it compared.
pub fn check(tools: &Tools, old: &Path, more_rules: &[String]) -> Result<String> {
    let (input, scratch) = (std::fs::read(old)?, tempfile::tempdir()?);
    let sets = gfxpatch::Target::of(&input)?.rule_sets().iter().filter(|set| set.is_default);
    let rules = sets.map(|set| set.name).chain(more_rules.iter().map(String::as_str));
    let rewriter = Rewriter::new().rules(rules)?;
    survives_damage(&rewriter, &input, &Elf::read(tools, old)?)?;
    let output = rewriter.record_addresses(true).rewrite(&input)?;
    let (new, report) = (&scratch.path().join("new.co"), output.report);
    std::fs::write(new, output.bytes)?;
    ensure!(report.dropped_sections.is_empty(), "dropped: {:?}", report.dropped_sections);
    let map = report.addresses.context("no rule applies")?;
    let pairs = pair_up(tools, old, new, &map)?;

    let files = [old, new];
    let [before, after] = files.map(|file| complaints(tools, file));
    let (before, after) = (before?, after?);
    ensure!(after.is_subset(&before), "llvm-dwarfdump --verify now finds {after:#?}");
    let lines = compare("source line", files, &pairs, |file, at| lines(tools, file, at))?;
    let dump = |option: &'static str| {
        move |file: &Path| tools.read("llvm-dwarfdump", &[option.into()], file)
    };
    let locations = compare("variables", files, &pairs, |file, addresses| {
        Ok(look_up(&ranges(&dump("--debug-info")(file)?), addresses))
    })?;
    let frames = compare("unwind rules", files, &pairs, |file, addresses| {
        Ok(look_up(&frame_rows(&dump("--debug-frame")(file)?), addresses))
    })?;
    let moved = pairs.iter().filter(|(old, new)| old != new).count();
    Ok(format!(
        "{} instructions: {moved} moved, {lines} with a line, {locations} in a range, {frames} in a frame; {} trampolines",
        pairs.len(),
        report.trampolines
    ))
}

/// Damaged debug data is no reason to panic, to refuse, or to write a huge file.
fn survives_damage(rewriter: &Rewriter, input: &[u8], elf: &Elf) -> Result<()> {
    let is_debug = |name: &str| name.starts_with(".debug_") || name.starts_with(".eh_frame");
    for section in elf.sections.iter().filter(|it| is_debug(&it.name) && !it.range.is_empty()) {
        let (start, size) = (section.offset as usize, section.range.clone().count());
        for seed in 0..DAMAGES {
            let (mut damaged, mut random) = (input.to_vec(), fastrand::Rng::with_seed(seed));
            for _ in 0..random.usize(1..4) {
                let rest = &mut damaged[start + random.usize(..size)..start + size];
                let (length, byte) = (random.usize(1..10).min(rest.len()), random.u8(..));
                match random.u8(..4) {
                    0 => rest[..length].fill(0xff),
                    1 => rest[..length].fill(0),
                    2 => rest[0] ^= 1 << (byte % 8),
                    _ => rest[0] = byte,
                }
            }
            let place = || format!("with {} damaged by seed {seed}", section.name);
            let output = rewriter.rewrite(&damaged).with_context(place)?;
            ensure!(output.bytes.len() < 8 * input.len(), "the output is huge {}", place());
        }
    }
    Ok(())
}

/// The map comes from the library, so the listings must bear it out.
fn pair_up(tools: &Tools, old: &Path, new: &Path, map: &AddressMap) -> Result<Vec<Pair>> {
    let (before, after, mut pairs) = (tools.disassemble(old)?, tools.disassemble(new)?, Vec::new());
    for span in map.spans() {
        for line in after.within(span.new.clone()) {
            let origin = map.old_address(line.address).context("the map has a hole")?;
            // LLVM loses step after a word that it does not know.
            let Some(source) = before.at(origin) else { continue };
            if span.kind == SpanKind::Kept
                && origin == span.old.start + line.address - span.new.start
            {
                ensure!(source.mnemonic() == line.mnemonic(), "{line} is mapped to {source}");
            }
            pairs.push((origin, line.address));
        }
    }
    Ok(pairs)
}

/// Gives the number of instructions for which there is an answer.
fn compare(
    what: &str,
    [old, new]: [&Path; 2],
    pairs: &[Pair],
    ask: impl Fn(&Path, &[u64]) -> Result<Vec<String>>,
) -> Result<usize> {
    let (olds, news): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
    let (before, after) = (ask(old, &olds)?, ask(new, &news)?);
    ensure!(before.len() == pairs.len() && after.len() == pairs.len(), "answers are missing");
    for ((old, new), (before, after)) in pairs.iter().zip(before.iter().zip(&after)) {
        ensure!(before == after, "{what} at {old:#x}:\n{before}\nbut now, at {new:#x}:\n{after}");
    }
    Ok(before.iter().filter(|answer| !answer.is_empty()).count())
}

/// The kinds of fault that LLVM's verifier finds, without their numbers.
fn complaints(tools: &Tools, file: &Path) -> Result<BTreeSet<String>> {
    let output = tools.command("llvm-dwarfdump").arg("--verify").arg(file).output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(text.starts_with("Verifying"), "llvm-dwarfdump cannot verify: {text}");
    let faults = text.lines().filter(|line| line.contains("error:") || line.contains("warning:"));
    let words = |line: &str| {
        line.split(' ').filter(|word| !word.contains("0x")).map(|word| format!("{word} ")).collect()
    };
    Ok(faults.map(words).collect())
}

/// File, line and column of each address, and of the calls that were inlined to reach it.
fn lines(tools: &Tools, file: &Path, addresses: &[u64]) -> Result<Vec<String>> {
    let list = tempfile::NamedTempFile::new()?;
    std::fs::write(&list, String::from_iter(addresses.iter().map(|at| format!("{at:#x}\n"))))?;
    let mut symbolizer = tools.command("llvm-symbolizer");
    symbolizer.args(["--functions=none", "--obj"]).arg(file).stdin(list.reopen()?);
    let text = String::from_utf8(capture(&mut symbolizer)?.stdout)?;
    // Without a line, the file comes from a symbol, if it is a local one.
    let answers = text
        .split_terminator("\n\n")
        .map(|answer| if answer.ends_with(":0:0") { "" } else { answer });
    Ok(answers.map(String::from).collect())
}

/// Something that holds in a range of addresses.
type Fact = (Range<u64>, String);

fn look_up(facts: &[Fact], addresses: &[u64]) -> Vec<String> {
    let holding =
        |at| facts.iter().filter(move |fact| fact.0.contains(at)).map(|fact| fact.1.clone() + "\n");
    addresses.iter().map(|address| holding(address).collect()).collect()
}

/// The ranges of each entry, which goes by its offset, and the locations of its value.
fn ranges(dump: &str) -> Vec<Fact> {
    let (mut facts, mut entry, mut low) = (Vec::new(), "", 0);
    for line in dump.lines().map(str::trim) {
        let value = || hex(line.split_once('(')?.1.trim_end_matches(')'));
        let range = || {
            let (start, rest) = line.strip_prefix('[')?.split_once(", ")?;
            let (end, location) = rest.split_once(')')?;
            Some((hex(start)?..hex(end)?, format!("{entry}{}", location.trim_end_matches(')'))))
        };
        if line.contains("DW_TAG_") {
            entry = line;
        } else if line.starts_with("DW_AT_low_pc") {
            low = value().unwrap_or_default();
        } else if line.starts_with("DW_AT_high_pc") {
            facts.extend(value().map(|high| (low..high, entry.to_owned())));
        } else if line.starts_with("DW_AT_call_return_pc") {
            // The call is the instruction before, which is one word long.
            facts.extend(value().map(|next| (next - 4..next, entry.to_owned())));
        } else {
            facts.extend(range());
        }
    }
    facts
}

/// The rows of the unwind tables in both sections.
fn frame_rows(dump: &str) -> Vec<Fact> {
    let mut facts = Vec::new();
    for entry in dump.split(" FDE ").skip(1) {
        let bounds =
            entry.lines().next().and_then(|line| line.split_once("pc=")?.1.split_once("..."));
        let Some((Some(start), Some(mut end))) = bounds.map(|(start, end)| (hex(start), hex(end)))
        else {
            continue;
        };
        let rows = entry.lines().filter_map(|line| line.strip_prefix("  0x")?.split_once(": "));
        for (address, rules) in rows.rev().filter_map(|(at, rules)| Some((hex(at)?, rules))) {
            facts.push((address..end, rules.to_owned()));
            end = end.min(address);
        }
        facts.push((start..end, "CFA=unspecified".to_owned()));
    }
    facts
}
