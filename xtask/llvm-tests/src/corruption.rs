//! Shows that the checker can fail: it must name each kind of damage done to a good rewrite.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use libtest_mimic::Trial;
use xtask_support::corpus::{JAX_PLUGIN, MAIN_TARGET};

use crate::check::data::{ENTRY_OFFSET, RESOURCES_3};
use crate::check::{Object, check};
use crate::listing::{Line, WORD};
use crate::tools::Tools;

/// How many places of each kind are damaged, one at a time.
const SEEDS: u64 = 3;
const SCALAR_NO_OP: u32 = 0xbf80_0000;
const CLAUSE: u32 = 0xbf85_0001;

struct Damage {
    name: &'static str,
    /// A part of the checker's message.
    complaint: &'static str,
    /// The file offsets where it can be done.
    places: fn(&Object, &[u8]) -> Vec<u64>,
    change: fn(u32) -> u32,
}

const TO_THE_EXAMPLE: &[Damage] = &[
    Damage {
        name: "a lost mask",
        complaint: "site left",
        places: |new, _| code(new, 0, |line| line.mnemonic() == "s_pack_hh_b32_b16"),
        change: |_| SCALAR_NO_OP,
    },
    Damage {
        name: "a lost v_nop",
        complaint: "site left",
        places: |new, _| code(new, 0, |line| line.text == "v_nop"),
        change: |_| SCALAR_NO_OP,
    },
    Damage {
        name: "a clause",
        complaint: "site left",
        places: |new, _| code(new, 0, |line| line.text == "s_nop 0"),
        change: |_| CLAUSE,
    },
    Damage {
        name: "an LDS offset",
        complaint: "wrong replacement",
        places: |new, _| code(new, 0, |line| line.mnemonic() == "ds_load_b32"),
        change: |word| word ^ 4,
    },
    Damage {
        name: "the old revision",
        complaint: "wrong revision",
        places: |_, file| {
            let places = file.windows(3).zip(0..).filter(|(text, _)| *text == b"\xa2A0");
            places.map(|(_, offset)| offset + 1).collect()
        },
        change: |word| word + 1,
    },
];

const TO_REAL_CODE: &[Damage] = &[
    Damage {
        name: "an unknown word",
        complaint: "unknown word",
        places: |new, _| code(new, 0, |line| line.text == "s_endpgm"),
        change: |_| 0xbfff_0000,
    },
    Damage {
        name: "a register",
        complaint: "out of step",
        places: |new, _| code(new, 0, |line| line.mnemonic() == "v_mov_b32_e32"),
        change: |word| word ^ 1 << 17,
    },
    Damage {
        name: "a branch",
        complaint: "wrong branch",
        places: |new, _| code(new, 0, |line| line.branch_target().is_some()),
        change: |word| word ^ 1,
    },
    Damage {
        name: "an address builder",
        complaint: "wrong address",
        // The literal of the addition that follows.
        places: |new, _| code(new, 2, |line| line.mnemonic() == "s_get_pc_i64"),
        change: |word| word ^ 4,
    },
    Damage {
        name: "an entry",
        complaint: "wrong entry",
        places: |new, _| descriptors(new, ENTRY_OFFSET),
        change: |word| word ^ 0x100,
    },
    Damage {
        name: "a prefetch size",
        complaint: "wrong INST_PREF_SIZE",
        places: |new, _| descriptors(new, RESOURCES_3),
        change: |word| word ^ 0x10,
    },
    Damage {
        name: "an LDS size",
        complaint: "data changed",
        places: |new, _| descriptors(new, 0),
        change: |word| word ^ 4,
    },
    Damage {
        name: "a dynamic symbol",
        complaint: "symbol tables disagree",
        places: |new, _| {
            let (entry_size, value_offset) = (24, 8);
            let tables = new.elf.sections.iter().filter(|section| section.name == ".dynsym");
            let entries = tables.flat_map(|table| {
                (1..=new.elf.dynamic_symbols.len() as u64)
                    .map(move |at| table.offset + at * entry_size)
            });
            entries.map(|entry| entry + value_offset).collect()
        },
        change: |word| word ^ 0x100,
    },
];

fn file_offset(object: &Object, address: u64) -> Option<u64> {
    object.elf.section_at(address).map(|section| section.offset + address - section.range.start)
}

/// The word with this index, counted from each chosen instruction.
fn code(object: &Object, word: u64, is_chosen: fn(&Line) -> bool) -> Vec<u64> {
    let lines = object.listing.0.iter().filter(|line| is_chosen(line));
    lines.filter_map(|line| file_offset(object, line.address + word * WORD)).collect()
}

fn descriptors(object: &Object, field: usize) -> Vec<u64> {
    let addresses = object.elf.descriptors().map(|symbol| symbol.range.start + field as u64);
    addresses.filter_map(|address| file_offset(object, address)).collect()
}

pub fn trials(tools: &'static Tools) -> Result<Vec<Trial>> {
    let with_calls = JAX_PLUGIN.folder(MAIN_TARGET).join("_linalg_001.co");
    ensure!(JAX_PLUGIN.objects()?.contains(&with_calls), "{} is missing", with_calls.display());
    let mut trials = Vec::new();
    for (object, damages) in
        [(xtask_support::example(), TO_THE_EXAMPLE), (with_calls, TO_REAL_CODE)]
    {
        trials.extend(damages.iter().map(|damage| {
            let kind = format!("checker notices {} in", damage.name);
            crate::trial(&kind, object.clone(), move |object| is_noticed(tools, object, damage))
        }));
    }
    Ok(trials)
}

fn is_noticed(tools: &Tools, object: &Path, damage: &Damage) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let path = scratch.path().join("new.co");
    let (old, good) = (Object::read(tools, object)?, crate::rewrite(object, &path)?);
    let places = (damage.places)(&Object::read(tools, &path)?, &good);
    for seed in 0..SEEDS {
        let place =
            *fastrand::Rng::with_seed(seed).choice(&places).context("it has no such place")?;
        let mut bad = good.clone();
        let word = bad[place as usize..].first_chunk_mut().context("the place is past the end")?;
        *word = (damage.change)(u32::from_le_bytes(*word)).to_le_bytes();
        std::fs::write(&path, bad)?;
        let Err(error) = Object::read(tools, &path).and_then(|new| check(&old, &new)) else {
            bail!("damage at file offset {place:#x} passed");
        };
        ensure!(format!("{error:#}").contains(damage.complaint), "it says instead: {error:#}");
    }
    Ok(())
}
