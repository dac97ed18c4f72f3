//! Loads, stores and exchanges in LDS.

use gfxpatch::isa::Instruction;

use super::{Fault, LANES, Lanes, M0, Semantics, Stepping, Wave, bits, per_lane};

const SIZE: u32 = 320 << 10;

/// What LDS holds at an aligned address that has not been written.
fn initial_word(address: u32) -> u32 {
    (address / 4 + 1).wrapping_mul(0x9e37_79b1)
}

pub fn find(mnemonic: &str) -> Option<Semantics> {
    Access::of(mnemonic).map(|_| Wave::access_lds as Semantics)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Addressing {
    One,
    /// Two offsets, which count this many elements each.
    Two(u32),
    ByLane,
}

/// What a mnemonic says.
struct Access {
    loads: bool,
    stores: bool,
    addressing: Addressing,
    dwords: u32,
}

impl Access {
    fn of(mnemonic: &str) -> Option<Self> {
        let (name, width) = mnemonic.strip_prefix("ds_")?.rsplit_once("_b")?;
        let name = name.strip_suffix("_rtn").unwrap_or(name);
        let (verb, addressing) = name.split_once('_').unwrap_or((name, ""));
        let (loads, stores) = match verb {
            "load" => (true, false),
            "store" => (false, true),
            "storexchg" => (true, true),
            _ => return None,
        };
        let addressing = match addressing {
            "" => Addressing::One,
            "2addr" => Addressing::Two(1),
            "2addr_stride64" => Addressing::Two(64),
            "addtid" => Addressing::ByLane,
            _ => return None,
        };
        let dwords = width.parse::<u32>().ok().filter(|width| width % 32 == 0)? / 32;
        Some(Self { loads, stores, addressing, dwords })
    }
}

impl Wave {
    fn access_lds(&mut self, instruction: &Instruction) {
        let access = Access::of(instruction.mnemonic()).expect("`find` checked it");
        let elements = self.lds_addresses(instruction, &access);
        let first_data = u8::from(access.loads) + u8::from(access.addressing != Addressing::ByLane);
        let mut loaded = Vec::new();
        for (index, addresses) in (0..).zip(&elements) {
            // With equal offsets there is one access, and it uses the first value.
            let stores = access.stores && (index == 0 || *addresses != elements[0]);
            let data =
                if stores { self.tuple(instruction, first_data + index) } else { Vec::new() };
            for dword in 0..access.dwords {
                let mut old = [0; LANES];
                for lane in self.active_lanes() {
                    let new = data.get(dword as usize).map(|data| data[lane]);
                    old[lane] = self.exchange(addresses[lane].wrapping_add(4 * dword), new);
                }
                loaded.push(old);
            }
        }
        if access.loads {
            self.set_result(instruction, &loaded);
        }
    }

    /// The address of each element, in each lane.
    fn lds_addresses(&mut self, instruction: &Instruction, access: &Access) -> Vec<Lanes> {
        let is_a0 = self.stepping == Stepping::A0;
        let bases = if access.addressing == Addressing::ByLane {
            let start = self.sgpr(M0) & 0xf_ffff;
            if is_a0 && start > 0xffff {
                self.fail(Fault::Erratum("only 16 bits of M0 are added"));
            }
            per_lane(|lane| (start + 4 * lane as u32) & 0xf_ffff)
        } else {
            self.source(instruction, access.loads.into())
        };
        let Addressing::Two(stride) = access.addressing else {
            return vec![bases.map(|base| base.wrapping_add(bits(instruction, 0, 16)))];
        };
        let size = 4 * access.dwords;
        if is_a0 && self.active_lanes().any(|lane| !bases[lane].is_multiple_of(size)) {
            self.fail(Fault::Erratum("a two-address access is misaligned"));
        }
        let offsets = [0, 8].map(|first| bits(instruction, first, 8) * stride * size);
        offsets.map(|offset| bases.map(|base| base.wrapping_add(offset))).into()
    }

    /// Reads a word at any alignment, and overwrites it if there is a `new` one.
    fn exchange(&mut self, address: u32, new: Option<u32>) -> u32 {
        if address > SIZE - 4 {
            self.fail(Fault::OutOfRange(address));
            return 0;
        }
        let (low, shift) = (address / 4 * 4, 8 * (address % 4));
        let word = |at| u64::from(self.state.lds.get(&at).copied().unwrap_or(initial_word(at)));
        let both = word(low + 4) << 32 | word(low);
        if let Some(new) = new {
            let both = both & !(0xffff_ffff << shift) | u64::from(new) << shift;
            for (at, word) in [(low, both as u32), (low + 4, (both >> 32) as u32)] {
                // Only differences are kept, so that equal contents compare equal.
                match word == initial_word(at) {
                    true => self.state.lds.remove(&at),
                    false => self.state.lds.insert(at, word),
                };
            }
        }
        (both >> shift) as u32
    }
}
