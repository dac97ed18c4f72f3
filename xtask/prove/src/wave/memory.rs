//! Global and private memory, and the loads that can multicast.
//!
//! Global memory is the loaded object, and elsewhere a function of the address. Stores become
//! events, which later loads do not see.

use gfxpatch::isa::{Instruction, Value};

use super::registers::{NULL, is_set, operand};
use super::{
    EXEC, Event, Fault, LANES, LOAD_ADDRESS, Lanes, M0, Semantics, Stepping, Wave, bits, per_lane,
};

pub fn find(mnemonic: &str) -> Option<Semantics> {
    if mnemonic == "global_store_block" {
        return Some(Wave::store_block);
    }
    let (stem, width) = mnemonic.rsplit_once("_b").unwrap_or((mnemonic, ""));
    Some(match (stem, width) {
        ("global_load" | "cluster_load", "32" | "64" | "128") => Wave::load,
        ("global_store", "32" | "64" | "128") => Wave::store,
        ("global_load_async_to_lds" | "cluster_load_async_to_lds", _) => Wave::load_to_lds,
        ("scratch_load", "32" | "64" | "128") => Wave::load_private,
        ("scratch_store", "32" | "64" | "128") => Wave::store_private,
        ("s_load", "32" | "64" | "96" | "128" | "256" | "512") => Wave::load_scalar,
        ("global_prefetch" | "global_wb", _) => |_, _| {},
        ("tensor_load_to_lds" | "tensor_store_from_lds", _) => Wave::transfer_tensor,
        _ => return None,
    })
}

fn offset(instruction: &Instruction, first: usize) -> u64 {
    ((bits(instruction, first, 24) << 8) as i32 >> 8) as u64
}

fn width_in_bits(instruction: &Instruction) -> u64 {
    let width = instruction.mnemonic().rsplit_once("_b").and_then(|(_, width)| width.parse().ok());
    width.expect("the mnemonic ends in its width")
}

/// What a register offset is multiplied by.
fn scale(instruction: &Instruction) -> u64 {
    if is_set(instruction, "scale_offset") { width_in_bits(instruction) / 8 } else { 1 }
}

impl Wave {
    fn global_word(&self, address: u64) -> u32 {
        let inside = self.image.get(address.wrapping_sub(LOAD_ADDRESS) as usize..);
        let elsewhere = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32;
        inside.and_then(<[u8]>::first_chunk).map_or(elsewhere, |word| u32::from_le_bytes(*word))
    }

    /// The sum of the vector operand at `index`, the scalar operand 2 and the offset. It is 0 in
    /// lanes that are off.
    fn addresses(&mut self, instruction: &Instruction, index: u8) -> [u64; LANES] {
        let base = self.uniform(instruction, 2).wrapping_add(offset(instruction, 72));
        let scale = scale(instruction);
        let mut addresses = self.wide(instruction, index).map(|at| base.wrapping_add(scale * at));
        self.clear_inactive(&mut addresses);
        addresses
    }

    fn clear_inactive<T: Default>(&self, values: &mut [T; LANES]) {
        let inactive = (0..LANES).filter(|lane| self.state.scalars[EXEC] >> lane & 1 == 0);
        inactive.for_each(|lane| values[lane] = T::default());
    }

    fn load(&mut self, instruction: &Instruction) {
        let addresses = self.addresses(instruction, 1);
        self.request(instruction, addresses.into());
        let dword = |index: u64| addresses.map(|at| self.global_word(at.wrapping_add(4 * index)));
        let data: Vec<_> = (0..width_in_bits(instruction) / 32).map(dword).collect();
        self.set_result(instruction, &data);
    }

    fn load_to_lds(&mut self, instruction: &Instruction) {
        let (sources, mut targets) = (self.addresses(instruction, 1), self.wide(instruction, 0));
        self.clear_inactive(&mut targets);
        self.request(instruction, [sources, targets].concat());
    }

    /// Records a load alike, whether or not it is the kind that a cluster can share.
    fn request(&mut self, instruction: &Instruction, mut request: Vec<u64>) {
        let cache_policy = bits(instruction, 32 + 18, 5);
        request.extend([width_in_bits(instruction), cache_policy.into()]);
        let mask = if instruction.mnemonic().starts_with("cluster") { self.sgpr(M0) } else { 0 };
        self.multicast(request, mask as u16, self.stepping == Stepping::A0);
    }

    fn multicast(&mut self, request: Vec<u64>, mask: u16, hangs: bool) {
        if hangs && mask != 0 {
            self.fail(Fault::Erratum("a multicast hangs"));
        }
        let receivers = if self.cluster == 0 { 0 } else { mask };
        self.events.push(Event::Transfer { request, receivers });
    }

    fn transfer_tensor(&mut self, instruction: &Instruction) {
        let groups = instruction.operands().filter_map(|group| match group.value {
            Value::Register(group) => Some(group.index..group.index + u16::from(group.count)),
            _ => None,
        });
        let codes = groups.filter(|group| usize::from(group.start) < M0 - 1).flatten();
        let mut request: Vec<u64> = codes.map(|code| self.sgpr(code.into()).into()).collect();
        let mut mask = 0;
        if instruction.mnemonic() == "tensor_load_to_lds" {
            let word = &mut request[usize::from(operand(instruction, 0).dwords)];
            (mask, *word) = (*word as u16, *word >> 16);
        }
        let hangs = match self.stepping {
            Stepping::B0 => false,
            Stepping::StrictB0 => self.cluster == 0,
            Stepping::A0 => true,
        };
        self.multicast(request, mask, hangs);
    }

    fn store(&mut self, instruction: &Instruction) {
        let addresses = Box::new(self.addresses(instruction, 0));
        let mut data = self.tuple(instruction, 1);
        data.iter_mut().for_each(|dword| self.clear_inactive(dword));
        self.events.push(Event::Store { exec: self.state.scalars[EXEC], addresses, data });
    }

    /// Stores the registers of the tuple whose bits are set in M0.
    fn store_block(&mut self, instruction: &Instruction) {
        let mask = self.sgpr(M0);
        self.store(instruction);
        if let Some(Event::Store { data, .. }) = self.events.last_mut() {
            let left_out = data.iter_mut().enumerate().filter(|(index, _)| mask >> index & 1 == 0);
            left_out.for_each(|(_, dword)| dword.fill(0));
        }
    }

    fn load_scalar(&mut self, instruction: &Instruction) {
        let (first, index) = (bits(instruction, 6, 7) as usize, bits(instruction, 57, 7) as usize);
        let index =
            if index == NULL { 0 } else { scale(instruction) * u64::from(self.sgpr(index)) };
        let base = self.uniform(instruction, 1).wrapping_add(offset(instruction, 32));
        for dword in 0..width_in_bits(instruction) / 32 {
            let value = self.global_word(base.wrapping_add(index + 4 * dword));
            self.set_sgpr(first + dword as usize, value);
        }
    }

    /// The keys of the words that the active lanes touch, with the dword of each.
    fn private_words(
        &mut self,
        instruction: &Instruction,
        index: u8,
    ) -> Vec<(usize, (usize, u32))> {
        let (addresses, mut words) = (self.addresses(instruction, index), Vec::new());
        for dword in 0..width_in_bits(instruction) as usize / 32 {
            for lane in self.active_lanes() {
                let address = (addresses[lane] as u32).wrapping_add(4 * dword as u32);
                if !address.is_multiple_of(4) || address >= self.private_bytes {
                    self.fail(Fault::OutOfRange(address));
                }
                words.push((dword, (lane, address)));
            }
        }
        words
    }

    fn load_private(&mut self, instruction: &Instruction) {
        let mut data: Vec<Lanes> = vec![per_lane(|_| 0); width_in_bits(instruction) as usize / 32];
        for (dword, key) in self.private_words(instruction, 1) {
            data[dword][key.0] = self.private.get(&key).copied().unwrap_or_default();
        }
        self.set_result(instruction, &data);
    }

    fn store_private(&mut self, instruction: &Instruction) {
        let data = self.tuple(instruction, 1);
        for (dword, key) in self.private_words(instruction, 0) {
            self.private.insert(key, data[dword][key.0]);
        }
    }
}
