//! Prints instruction tables as Rust.

use gfxpatch_isa::Isa;
use proc_macro2::TokenStream;
use quote::quote;

/// Defines `pub static ISA`.
pub fn tables(_isa: &Isa) -> TokenStream {
    quote!()
}
