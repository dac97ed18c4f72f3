//! A target's kernel descriptor and resources as Rust.

use gfxpatch_isa::{Bits, Isa, WaveSize};
use gfxpatch_spec::descriptor::{Descriptor, Field, Unit};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use crate::rewriting::option;

/// Defines `LAYOUT`, and `FIELDS` and `VGPR_FILES` for the rewriter if the spec gives them.
pub fn layout(isa: &Isa, descriptor: &Descriptor) -> TokenStream {
    let [words, fields] = [&descriptor.words, &descriptor.fields].map(|list| {
        list.iter().map(|&Field { name, bits }| {
            let bits = self::bits(bits);
            quote!((#name, #bits))
        })
    });
    let roles = descriptor.roles.iter().map(|role| {
        let (name, found) = (format_ident!("{}", role.name), role.bits.map(bits));
        let value = if role.is_required { quote!(#found) } else { option(found) };
        quote!(#name: #value)
    });
    let roles = (!descriptor.roles.is_empty())
        .then(|| quote!(pub const FIELDS: DescriptorFields = DescriptorFields { #(#roles),* };));
    let role_fields = option(roles.as_ref().map(|_| quote!(FIELDS)));
    let files = descriptor.unit.iter().map(|unit| vector_files(isa, unit));
    quote! {
        use gfxpatch_isa::Bits;

        use crate::machine::*;

        pub static LAYOUT: DescriptorLayout =
            DescriptorLayout { words: &[#(#words),*], fields: &[#(#fields),*], roles: #role_fields };
        #roles
        #(pub const VGPR_FILES: [VgprFile; 2] = #files;)*
    }
}

/// An `Option<Unit>`.
pub fn unit(isa: &Isa, unit: Option<Unit>) -> TokenStream {
    option(unit.map(|unit| {
        let (files, scalars) = (vector_files(isa, &unit), option(unit.scalars));
        let Unit { simds, shared_bytes, .. } = unit;
        quote!(ComputeUnit { simds: #simds, vgpr_files: #files, sgprs: #scalars, shared_bytes: #shared_bytes })
    }))
}

fn bits(Bits { word, shift, width }: Bits) -> TokenStream {
    quote!(Bits { word: #word, shift: #shift, width: #width })
}

fn vector_files(isa: &Isa, unit: &Unit) -> TokenStream {
    let narrowest = if isa.waves.contains(&WaveSize::Wave32) { 32 } else { 64 };
    let files = [32, 64].map(|lanes: u16| {
        let [granule, allocation, pool] = [unit.granule, unit.allocation, unit.vectors]
            .map(|count| count.div_ceil(lanes.div_ceil(narrowest)));
        let (most, most_waves) = (isa.registers.vector_count, unit.waves);
        let [lanes_per_round, on_cu] = [unit.simds, unit.simds_of_cu].map(|simds| lanes * simds);
        quote! {
            VgprFile {
                granule: #granule,
                allocation: #allocation,
                pool: #pool,
                most: #most,
                most_waves: #most_waves,
                lanes_per_round: #lanes_per_round,
                lanes_per_round_on_cu: #on_cu,
            }
        }
    });
    quote!([#(#files),*])
}
