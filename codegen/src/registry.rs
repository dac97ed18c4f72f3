//! The list of targets, and the cargo feature of each family.

use std::collections::BTreeSet;

use anyhow::Result;
use gfxpatch_spec::{Spec, Target};
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};
use toml_edit::{Array, DocumentMut, Item, Table, value};

pub fn module_name(target: &Target) -> Ident {
    format_ident!("{}", target.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

pub fn targets(spec: &Spec) -> TokenStream {
    let families: Vec<_> = spec.targets.iter().map(|target| target.family).collect();
    let modules: Vec<_> = spec.targets.iter().map(module_name).collect();
    quote! {
        #![allow(unused, clippy::all)]

        #(#[cfg(feature = #families)] mod #modules;)*

        pub static TARGETS: &[&[crate::target::Target]] =
            &[#(#[cfg(feature = #families)] #modules::TARGETS),*];
    }
}

pub fn processors(target: &Target) -> TokenStream {
    let family = target.family;
    let (modules, book) = match target.rewriting {
        Some(_) => (
            quote!(
                mod machine;
                mod rules;
                mod scan;
            ),
            quote!(Some(&rules::BOOK)),
        ),
        None => (quote!(), quote!(None)),
    };
    let waits = target.waits.as_ref().map(|_| quote! { mod waits; });
    let timing = crate::rewriting::option(target.waits.as_ref().map(|_| quote!(&waits::TIMING)));
    let rows = target.processors.iter().map(|processor| {
        let (name, machine) = (processor.name, Literal::u8_unsuffixed(processor.machine));
        let sets = target.rewriting.iter().flat_map(|rewriting| &rewriting.sets);
        let sets = sets.filter(|set| set.applies_to(name)).map(|set| {
            let (whole, own) = (crate::rewriting::set_name(set), set.rules_for(name));
            let members =
                target.rewriting.as_ref().map(|all| crate::rewriting::members(&own, &all.rules));
            match own == set.rules {
                true => quote!(rules::#whole),
                false => quote!(crate::rules::RuleSet { #members, ..rules::#whole }),
            }
        });
        let unit = crate::descriptor::unit(target.isa, target.descriptor.unit_of(name));
        quote! {
            Target {
                name: #name,
                family: #family,
                machine: #machine,
                isa: &isa::ISA,
                descriptor: &descriptor::LAYOUT,
                compute_unit: #unit,
                book: #book,
                timing: #timing,
                sets: &[#(&#sets),*],
            }
        }
    });
    quote! {
        mod descriptor;
        mod isa;
        #modules
        #waits

        use crate::machine::{ComputeUnit, VgprFile};
        use crate::target::Target;

        pub static TARGETS: &[Target] = &[#(#rows),*];
    }
}

/// A manifest with a default feature for each family. The library passes them on to its targets.
pub fn with_features(spec: &Spec, manifest: &str, is_library: bool) -> Result<String> {
    let families: BTreeSet<_> = spec.targets.iter().map(|target| target.family).collect();
    let mut features = Table::new();
    features.decor_mut().set_prefix("\n# Written by `cargo xtask gen`.\n");
    let compression = is_library.then_some("compression");
    features["default"] = value(compression.iter().chain(&families).copied().collect::<Array>());
    if is_library {
        features["compression"] = value(Array::from_iter(["gfxpatch-container/compression"]));
    }
    for family in families {
        let passed_on = is_library.then(|| format!("gfxpatch-targets/{family}"));
        features[family] = value(Array::from_iter(passed_on));
    }
    let mut document: DocumentMut = manifest.parse()?;
    document.remove("features");
    document["features"] = Item::Table(features);
    Ok(document.to_string())
}
