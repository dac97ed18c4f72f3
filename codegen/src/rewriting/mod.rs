//! Compiles rules and roles to Rust functions, and derives the scan tables from them.

pub mod expression;
mod machine;
pub mod manual;
mod rule;
pub mod scan;

use gfxpatch_spec::rewriting::case::Action;
use gfxpatch_spec::rewriting::rule::{Example, Rule, Trigger};
use gfxpatch_spec::rewriting::{Rewriting, RuleSet};
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{ToTokens, format_ident, quote};

pub use machine::machine;

/// A name of the spec as a Rust name.
fn identifier(prefix: &str, name: &str) -> Ident {
    format_ident!("{prefix}{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

pub fn set_name(set: &RuleSet) -> Ident {
    identifier("SET_", &set.name.to_uppercase())
}

pub fn hex(number: impl std::fmt::LowerHex) -> Literal {
    format!("{number:#x}").parse().expect("a hexadecimal number is a literal")
}

pub fn option(value: Option<impl ToTokens>) -> TokenStream {
    value.map_or(quote!(None), |value| quote!(Some(#value)))
}

/// Defines `BOOK`, and a constant for each set.
pub fn rules(rewriting: &Rewriting, has_timing: bool) -> TokenStream {
    let rules = &rewriting.rules;
    let rows = rules.iter().map(|rule| {
        let Rule { name, reason, .. } = rule;
        let (apply, examples) = (rule::function_name(rule), rule.examples.iter().map(example));
        quote!(Rule { name: #name, reason: #reason, examples: &[#(#examples),*], apply: #apply })
    });
    let at_entry =
        hex(rule::mask(rules, |matcher| matches!(matcher.trigger, Trigger::KernelEntry(_))));
    let by_patterns = rule::mask(rules, |matcher| {
        matcher.cases.iter().any(|case| !matches!(case.action, Action::Leave | Action::FitPrefetch))
    });
    let changes_code = hex(by_patterns | rule::mask_of(rules, |rule| rule.matchers.is_empty()));
    let timing = option(has_timing.then(|| quote!(&super::waits::TIMING)));
    let precedes_prologue = rule::precedes_prologue(rules);
    let (sets, triggers) = (rewriting.sets.iter().map(|it| set(it, rules)), rule::triggers(rules));
    let functions = rules.iter().map(rule::functions);
    quote! {
        use gfxpatch_isa::{Instruction, Slot};

        use crate::machine::{OperandAccessor, Reason, Sequence};
        use crate::operands;
        use crate::rules::*;

        pub static BOOK: RuleBook = RuleBook {
            machine: &super::machine::MACHINE,
            rules: &[#(#rows),*],
            timing: #timing,
            triggers: #triggers,
            at_entry: #at_entry,
            changes_code: #changes_code,
            precedes_prologue,
        };
        #(#sets)*

        #precedes_prologue
        #(#functions)*
    }
}

fn example(example: &Example) -> TokenStream {
    let tidy = |code: &str| code.trim().lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let (before, after) = match *example {
        Example::Becomes { before, after } => (tidy(before), Ok(tidy(after))),
        Example::Stays(code) => (tidy(code), Ok(tidy(code))),
        Example::Refused { code, because } => (tidy(code), Err(because)),
    };
    let after = after.map_or_else(|because| quote!(Err(#because)), |code| quote!(Ok(#code)));
    quote!(Example { before: #before, after: #after })
}

/// The `rules` and `mask` fields of a set.
pub fn members(names: &[&str], all: &[Rule]) -> TokenStream {
    let mask = hex(rule::mask_of(all, |rule| names.contains(&rule.name)));
    quote!(rules: &[#(#names),*], mask: #mask)
}

fn set(set: &RuleSet, all: &[Rule]) -> TokenStream {
    let RuleSet { name, summary, is_default, is_checked, rules, .. } = set;
    let tag = option(set.tag.map(|(key, text)| quote!((#key, #text))));
    let hotswap = option(set.hotswap.as_ref().map(|request| {
        let (feature, flag) = (option(request.feature), option(request.option));
        let (source, target) = (option(request.source), option(request.target));
        quote!(HotswapRequest { feature: #feature, source: #source, target: #target, option: #flag })
    }));
    let agents = option(set.agents.as_ref().map(|agents| {
        let names = &agents.names;
        let revisions = option(agents.revisions.as_ref().map(|list| quote!(&[#(#list),*])));
        quote!(Agents { names: &[#(#names),*], revisions: #revisions })
    }));
    let (identifier, members) = (set_name(set), members(rules, all));
    quote! {
        pub const #identifier: RuleSet = RuleSet {
            name: #name,
            summary: #summary,
            is_default: #is_default,
            is_checked: #is_checked,
            #members,
            tag: #tag,
            hotswap: #hotswap,
            agents: #agents,
        };
    }
}
