//! Equality of register values, and of what two waves have done.

use anyhow::{Context, Result, bail, ensure};

use crate::wave::{Event, Wave};

/// Which NaNs count as equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, serde::Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Nans {
    /// None: bits are compared.
    #[default]
    Exact,
    /// Those of 32 bits.
    F32,
    /// Those in each half of a register.
    F16,
}

impl Nans {
    /// The first lane in which two registers differ.
    pub fn first_difference(self, a: &[u32], b: &[u32]) -> Option<usize> {
        a.iter().zip(b).position(|(&a, &b)| a != b && self.canonical(a) != self.canonical(b))
    }

    fn canonical(self, word: u32) -> u32 {
        let half = |half: u32| if half & 0x7fff > 0x7c00 { 0x7fff } else { half };
        match self {
            Self::F32 if f32::from_bits(word).is_nan() => u32::MAX,
            Self::F16 => half(word >> 16) << 16 | half(word & 0xffff),
            _ => word,
        }
    }
}

/// Whether the rest of the GPU sees the same of both waves.
pub fn same_effects(found: &Wave, expected: &Wave, nans: Nans) -> Result<()> {
    for (index, (found, expected)) in found.events.iter().zip(&expected.events).enumerate() {
        same_event(found, expected, nans).with_context(|| format!("event {index}"))?;
    }
    let (found_count, expected_count) = (found.events.len(), expected.events.len());
    ensure!(found_count == expected_count, "{found_count} events, not {expected_count}");
    ensure!(found.state.lds == expected.state.lds, "LDS differs");
    Ok(())
}

fn same_event(found: &Event, expected: &Event, nans: Nans) -> Result<()> {
    let (
        Event::Store { exec, addresses, data },
        Event::Store { exec: old_exec, addresses: old_addresses, data: old_data },
    ) = (found, expected)
    else {
        ensure!(found == expected, "{found:x?} is not {expected:x?}");
        return Ok(());
    };
    ensure!(exec == old_exec && data.len() == old_data.len(), "the store has another shape");
    for (dword, (new, old)) in data.iter().zip(old_data).enumerate() {
        if let Some(lane) = nans.first_difference(new, old) {
            let (new, old) = (new[lane], old[lane]);
            bail!("dword {dword} of lane {lane} is stored as {new:#x}, not {old:#x}");
        }
    }
    // The registers of an address may hold NaNs too.
    ensure!(nans != Nans::Exact || addresses == old_addresses, "the store goes elsewhere");
    Ok(())
}
