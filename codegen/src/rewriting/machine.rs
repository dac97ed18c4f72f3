//! The roles of a target as Rust.

use std::ops::RangeInclusive;

use gfxpatch_spec::rewriting::machine::{Machine, Role, Transfers};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::expression::{arm, expression, local, steps};
use super::hex;

/// Defines `MACHINE`.
pub fn machine(machine: &Machine) -> TokenStream {
    let Machine { cache_line, end_padding, scalars, .. } = machine;
    let [no_op, filler, trap, jump] =
        [machine.no_op, machine.filler, machine.trap, machine.jump].map(hex);
    let [long_jump, drain, switch_banks] =
        [&machine.long_jump, &machine.drain, &machine.switch_banks].map(|template| steps(template));
    let invert_exec = steps(&machine.invert_exec);
    let invert_exec = match machine.invert_exec.is_empty() {
        true => quote!(None),
        false => quote!(Some(|out| { #invert_exec Ok(()) })),
    };
    let [pair, distance, old, new] = ["pair", "distance", "old", "new"].map(local);
    let [save, restore] = [&machine.save, &machine.restore].map(transfers);
    let [scratch, call_clobbered, temporaries, return_address, counted_apart] = [
        &scalars.scratch,
        &scalars.call_clobbered,
        &scalars.temporaries,
        &scalars.return_address,
        &scalars.counted_apart,
    ]
    .map(|ranges| registers(ranges));
    let [results, clobbered_vectors] =
        [&machine.vectors.results, &machine.vectors.call_clobbered].map(|ranges| vectors(ranges));
    let (offset_shift, offset_width) = (machine.branch_offset.shift, machine.branch_offset.width);
    let roles = machine.roles.iter().map(role);
    quote! {
        use gfxpatch_isa::{Bits, Instruction, Slot, Value};

        use crate::machine::*;
        use crate::operands::{self, Fields};

        pub static MACHINE: Machine = Machine {
            isa: &super::isa::ISA,
            scan: &super::scan::SCAN,
            descriptor: super::descriptor::FIELDS,
            vgpr_files: super::descriptor::VGPR_FILES,
            save: #save,
            restore: #restore,
            sgprs: SgprRoles {
                scratch: #scratch,
                call_clobbered: #call_clobbered,
                temporaries: #temporaries,
                return_address: #return_address,
                counted_apart: #counted_apart,
            },
            vgprs: VgprRoles { results: #results, call_clobbered: #clobbered_vectors },
            line: #cache_line,
            end_padding: #end_padding,
            no_op: #no_op,
            filler: #filler,
            trap: #trap,
            jump: #jump,
            branch_offset: Bits::at(#offset_shift, #offset_width),
            long_jump,
            drain,
            switch_banks,
            invert_exec: #invert_exec,
            role,
        };

        fn long_jump(#pair: Value, #distance: i64, out: &mut Sequence) -> Result<(), Reason> {
            #long_jump
            Ok(())
        }

        fn drain(out: &mut Sequence) -> Result<(), Reason> {
            #drain
            Ok(())
        }

        fn switch_banks(#old: i64, #new: i64, out: &mut Sequence) -> Result<(), Reason> {
            #switch_banks
            Ok(())
        }

        fn role(instruction: &Instruction) -> Result<Option<Role>, Reason> {
            let site = Fields::of(instruction);
            Ok(match instruction.form().0 { #(#roles)* _ => None })
        }
    }
}

fn transfers(transfers: &Transfers) -> TokenStream {
    let [scalar, vector, lane, offset] = ["scalar", "vector", "lane", "offset"].map(local);
    let (by_lane, by_memory) = (steps(&transfers.scalar), steps(&transfers.vector));
    quote! {
        Transfers {
            scalar: |#scalar, #vector, #lane, out| { #by_lane Ok(()) },
            vector: |#vector, #offset, out| { #by_memory Ok(()) },
        }
    }
}

fn registers(ranges: &[RangeInclusive<u8>]) -> TokenStream {
    let codes = ranges.iter().cloned().flatten();
    let mask = hex(codes.fold(0, |mask, code| mask | 1u128.unbounded_shl(code.into())));
    quote!(SgprSet(#mask))
}

fn vectors(ranges: &[RangeInclusive<u8>]) -> TokenStream {
    let mut chunks = [0u64; 4];
    for number in ranges.iter().cloned().flatten() {
        chunks[usize::from(number / 64)] |= 1 << (number % 64);
    }
    let chunks = chunks.map(hex);
    quote!(VgprSet::in_first_bank([#(#chunks),*]))
}

fn role(role: &Role) -> TokenStream {
    let (pattern, name) = (arm(&role.shape, role.guard.as_ref()), format_ident!("{}", role.name));
    let argument = role.argument.iter().map(expression);
    quote!(#pattern => Some(Role::#name #(((#argument) as u8))*),)
}
