//! One function for each rule, and one for each distinct list of its cases.

use std::collections::{BTreeMap, BTreeSet};

use gfxpatch_isa::FormId;
use gfxpatch_spec::rewriting::rule::{Action, Case, Matcher, Need, Rule, Trigger};
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};

use super::expression::{arm, expression, local, steps};
use super::{hex, identifier};

pub fn function_name(rule: &Rule) -> Ident {
    identifier("apply_", rule.name)
}

/// The rules that have a trigger of some kind.
pub fn mask(rules: &[Rule], test: impl Fn(&Trigger) -> bool) -> u128 {
    let has = |rule: &Rule| rule.matchers.iter().any(|matcher| test(&matcher.trigger));
    rules.iter().enumerate().map(|(index, rule)| u128::from(has(rule)) << index).sum()
}

fn forms_of(trigger: &Trigger) -> Vec<FormId> {
    match trigger {
        Trigger::Instruction(shape) => vec![shape.form()],
        Trigger::Source { forms, .. } => forms.clone(),
        Trigger::KernelEntry => Vec::new(),
    }
}

/// `1 | 4..=6`, for forms in order.
fn form_pattern(forms: &[FormId]) -> TokenStream {
    let runs = forms.chunk_by(|a, b| a.0 + 1 == b.0).map(|run| {
        let [first, last] =
            [run[0], run[run.len() - 1]].map(|form| Literal::u16_unsuffixed(form.0));
        if run.len() == 1 { quote!(#first) } else { quote!(#first..=#last) }
    });
    quote!(#(#runs)|*)
}

pub fn triggered(rules: &[Rule]) -> TokenStream {
    let mut masks: BTreeMap<FormId, u128> = BTreeMap::new();
    for (index, rule) in rules.iter().enumerate() {
        for form in rule.matchers.iter().flat_map(|matcher| forms_of(&matcher.trigger)) {
            *masks.entry(form).or_default() |= 1 << index;
        }
    }
    let arms = masks.values().collect::<BTreeSet<_>>().into_iter().map(|mask| {
        let forms: Vec<_> =
            masks.iter().filter(|entry| entry.1 == mask).map(|entry| *entry.0).collect();
        let (forms, mask) = (form_pattern(&forms), hex(mask));
        quote!(#forms => #mask,)
    });
    quote! {
        fn triggered(instruction: &Instruction) -> u128 {
            match instruction.form().0 { #(#arms)* _ => 0 }
        }
    }
}

pub fn functions(rule: &Rule) -> TokenStream {
    let name = function_name(rule);
    let signature = quote!((site: &Site, out: &mut Sequence) -> Result<Verdict, Reason>);
    let (mut arms, mut functions, mut bodies) = (Vec::new(), Vec::new(), Vec::new());
    for matcher in &rule.matchers {
        let body = body(matcher);
        let text = body.to_string();
        let index = bodies.iter().position(|known| *known == text).unwrap_or(bodies.len());
        let function = format_ident!("{name}_{index}");
        let (pattern, about) = match &matcher.trigger {
            Trigger::Instruction(shape) => (arm(shape, None), shape.sample.mnemonic()),
            Trigger::Source { forms, .. } => (form_pattern(forms), "a source operand"),
            Trigger::KernelEntry => (quote!(_ if site.is_entry()), "a kernel's entry"),
        };
        if index == bodies.len() {
            let doc = format!(" Rule `{}`, for {about}.", rule.name);
            functions.push(quote!(#[doc = #doc] fn #function #signature { #body }));
            bodies.push(text);
        }
        arms.push(quote!(#pattern => #function(site, out),));
    }
    quote! {
        fn #name #signature {
            let instruction = site.instruction();
            match instruction.form().0 { #(#arms)* _ => Ok(Verdict::Leave) }
        }
        #(#functions)*
    }
}

fn body(matcher: &Matcher) -> TokenStream {
    let cases =
        |leave| matcher.cases.iter().map(|found| case(found, &leave)).collect::<TokenStream>();
    let Trigger::Source { dwords, codes, .. } = &matcher.trigger else {
        return cases(quote!(return Ok(Verdict::Leave);));
    };
    let cases = cases(quote!(continue;));
    quote! {
        for source in operands::sources(site.instruction(), #dwords, &[#(#codes),*]) { #cases }
        Ok(Verdict::Leave)
    }
}

fn case(case: &Case, leave: &TokenStream) -> TokenStream {
    let mut code = match &case.action {
        Action::Leave => leave.clone(),
        Action::Refuse(reason) => quote!(return Err(#reason.into());),
        Action::Replace(template) => {
            let steps = steps(template);
            quote!(#steps return Ok(Verdict::Replace);)
        }
    };
    if !case.scratch.is_empty() {
        let names = case.scratch.iter().map(|(name, _)| local(name));
        let needs =
            case.scratch.iter().map(|(_, Need::Scalar(count))| quote!(Need::Scalar(#count)));
        code = quote!(if let Some([#(#names),*]) = site.scratch([#(#needs),*], out)? { #code });
    }
    match case.guard.as_ref().map(expression) {
        Some(guard) => quote!(if #guard { #code }),
        None => code,
    }
}
