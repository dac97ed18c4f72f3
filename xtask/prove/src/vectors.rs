//! Checks the interpreter against results that were recorded from an emulator.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use gfxpatch_testkit::{assemble, disassemble};
use serde::Deserialize;

use crate::wave::{EXEC, LANES, M0, State, Stepping, VCC, Wave, implements};
use crate::{Nans, target};

/// The files whose results are not in dispute.
const FILES: [&str; 5] = ["salu", "valu", "convert", "lds", "matrix"];

/// The outcome of replaying a folder of records.
#[derive(Debug, Default)]
pub struct Replay {
    /// How many records ran.
    pub ran: usize,
    /// The opcodes in those.
    pub opcodes: BTreeSet<&'static str>,
    /// For each opcode that the interpreter lacks, how many records it kept from running.
    pub lacking: BTreeMap<&'static str, usize>,
    /// One line for each record that ran to another result.
    pub mismatches: Vec<String>,
}

#[derive(Deserialize)]
struct Record {
    id: String,
    asm: Vec<String>,
    code: Vec<Words>,
    #[serde(rename = "in")]
    input: Overlay,
    #[serde(rename = "out")]
    output: Overlay,
    #[serde(default)]
    nan: Nans,
}

/// The parts of a state that differ from another.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Overlay {
    exec: Option<Words>,
    vcc: Option<Words>,
    scc: Option<Words>,
    m0: Option<Words>,
    mode: Option<Words>,
    s: BTreeMap<usize, Words>,
    v: BTreeMap<usize, Words>,
    lds: BTreeMap<u32, Words>,
}

/// One or more words, of 8 hexadecimal digits each.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Words(Vec<u32>);

impl TryFrom<String> for Words {
    type Error = anyhow::Error;

    fn try_from(digits: String) -> Result<Self> {
        ensure!([8, 8 * LANES].contains(&digits.len()), "neither a word nor a VGPR: {digits}");
        let word = |digits| Ok(u32::from_str_radix(str::from_utf8(digits)?, 16)?);
        digits.as_bytes().chunks(8).map(word).collect::<Result<_>>().map(Self)
    }
}

impl Overlay {
    fn apply(&self, mut state: State) -> Result<State> {
        let named = [(EXEC, &self.exec), (VCC, &self.vcc), (M0, &self.m0)];
        let named = named.into_iter().filter_map(|(code, word)| Some((code, word.as_ref()?)));
        for (code, word) in named.chain(self.s.iter().map(|(&code, word)| (code, word))) {
            *state.scalars.get_mut(code).context("no such SGPR")? = word.0[0];
        }
        for (&number, lanes) in &self.v {
            *state.vectors.get_mut(number).context("no such VGPR")? = lanes.0[..].try_into()?;
        }
        state.scc = self.scc.as_ref().map_or(state.scc, |word| word.0[0] != 0);
        state.mode = self.mode.as_ref().map_or(state.mode, |word| word.0[0]);
        state.lds.extend(self.lds.iter().map(|(&address, word)| (address, word.0[0])));
        Ok(state)
    }
}

/// Runs every record in `folder` whose opcodes the interpreter has.
pub fn replay(folder: &Path) -> Result<Replay> {
    let mut replay = Replay::default();
    for name in FILES {
        let path = folder.join(format!("{name}.jsonl.gz"));
        let context = || format!("cannot read {}", path.display());
        let file = File::open(&path).with_context(context)?;
        for line in BufReader::new(GzDecoder::new(file)).lines() {
            replay.add(&serde_json::from_str(&line.with_context(context)?).with_context(context)?);
        }
    }
    Ok(replay)
}

impl Replay {
    fn add(&mut self, record: &Record) {
        let code: Vec<_> = record.code.iter().map(|word| word.0[0]).collect();
        let lines = disassemble(target(), 0, &code);
        let opcodes = lines.iter().flat_map(|line| line.content).map(|one| one.mnemonic());
        if let Some(opcode) = opcodes.clone().find(|opcode| !implements(opcode)) {
            return *self.lacking.entry(opcode).or_default() += 1;
        }
        self.ran += 1;
        self.opcodes.extend(opcodes);
        if let Err(error) = check(record, code) {
            self.mismatches.push(format!("{}: `{}`: {error}", record.id, record.asm.join("; ")));
        }
    }
}

fn check(record: &Record, mut code: Vec<u32>) -> Result<()> {
    code.extend(assemble(target(), "s_endpgm"));
    let start = record.input.apply(State::default())?;
    let expected = record.output.apply(start.clone())?;
    let image = code.into_iter().flat_map(u32::to_le_bytes).collect();
    let mut wave = Wave::new(target(), image, Stepping::B0, start);
    wave.run()?;
    let found = wave.state;
    for (number, (found, expected)) in found.vectors.iter().zip(&expected.vectors).enumerate() {
        if let Some(lane) = record.nan.first_difference(found, expected) {
            bail!("lane {lane} of v{number} is {:#x}, not {:#x}", found[lane], expected[lane]);
        }
    }
    if let Some(code) = Nans::Exact.first_difference(&found.scalars, &expected.scalars) {
        bail!("s{code} is {:#x}, not {:#x}", found.scalars[code], expected.scalars[code]);
    }
    ensure!(found.scc == expected.scc, "SCC is {}", found.scc);
    ensure!(found.mode == expected.mode, "MODE is {:#x}, not {:#x}", found.mode, expected.mode);
    ensure!(found.lds == expected.lds, "LDS differs");
    Ok(())
}
