//! One function for each rule, and one for each distinct list of its cases.

use std::collections::{BTreeMap, BTreeSet};

use gfxpatch_isa::FormId;
use gfxpatch_spec::rewriting::case::{Action, Case, Need};
use gfxpatch_spec::rewriting::rule::{Matcher, Rule, Trigger};
use gfxpatch_spec::rewriting::template::Step;
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};

use super::expression::{arm, expression, form_pattern, local, steps, with_operands};
use super::{hex, identifier};

pub fn function_name(rule: &Rule) -> Ident {
    identifier("apply_", rule.name)
}

/// The rules that have a matcher of some kind.
pub fn mask(rules: &[Rule], test: impl Fn(&Matcher) -> bool) -> u128 {
    mask_of(rules, |rule| rule.matchers.iter().any(&test))
}

pub fn mask_of(rules: &[Rule], test: impl Fn(&Rule) -> bool) -> u128 {
    rules.iter().enumerate().map(|(index, rule)| u128::from(test(rule)) << index).sum()
}

fn forms_of(trigger: &Trigger) -> Vec<FormId> {
    match trigger {
        Trigger::Instruction(shape) => vec![shape.form()],
        Trigger::Source { forms, .. } => forms.clone(),
        Trigger::KernelEntry(_) => Vec::new(),
    }
}

pub fn triggers(rules: &[Rule]) -> TokenStream {
    let mut masks: BTreeMap<FormId, u128> = BTreeMap::new();
    for (index, rule) in rules.iter().enumerate() {
        for form in rule.matchers.iter().flat_map(|matcher| forms_of(&matcher.trigger)) {
            *masks.entry(form).or_default() |= 1 << index;
        }
    }
    let distinct: Vec<_> =
        masks.values().chain([&0]).collect::<BTreeSet<_>>().into_iter().collect();
    let forms = 0..masks.keys().last().map_or(0, |last| last.0 + 1);
    let rows = forms.map(|form| {
        distinct.partition_point(|&mask| mask < masks.get(&FormId(form)).unwrap_or(&0))
    });
    let (rows, distinct) = (rows.map(Literal::usize_unsuffixed), distinct.iter().map(hex));
    let is_on_sources = |rule: &Rule| {
        let mut triggers = rule.matchers.iter().map(|matcher| &matcher.trigger);
        !rule.matchers.is_empty() && triggers.all(|it| matches!(it, Trigger::Source { .. }))
    };
    let on_sources =
        hex(rules.iter().rfold(0u128, |all, it| all << 1 | u128::from(is_on_sources(it))));
    quote!(Triggers { masks: &[#(#distinct),*], by_form: &[#(#rows),*], on_sources: #on_sources })
}

pub fn precedes_prologue(rules: &[Rule]) -> TokenStream {
    let filters =
        rules.iter().flat_map(|rule| &rule.matchers).flat_map(|matcher| match &matcher.trigger {
            Trigger::KernelEntry(after) => &after[..],
            _ => &[],
        });
    let arms = filters.map(|filter| arm(&filter.shape, filter.guard.as_ref()));
    quote! {
        fn precedes_prologue(instruction: &Instruction) -> Result<bool, Reason> {
            let site = operands::Fields::of(instruction);
            Ok(match instruction.form().0 { #(#arms => true,)* _ => false })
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
            Trigger::KernelEntry(_) => (quote!(_ if site.is_entry), "a kernel's entry"),
        };
        if index == bodies.len() {
            let doc = format!(" Rule `{}`, for {about}.", rule.name);
            functions.push(quote!(#[doc = #doc] fn #function #signature { #body }));
            bodies.push(text);
        }
        // An entry is no instruction, so no arm for one may see it.
        let position =
            if matches!(matcher.trigger, Trigger::KernelEntry(_)) { 0 } else { arms.len() };
        arms.insert(position, quote!(#pattern => #function(site, out),));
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
    let cases = |leave| self::cases(&matcher.cases, &leave);
    let Trigger::Source { dwords, codes, .. } = &matcher.trigger else {
        let cases = cases(quote!(return Ok(Verdict::Leave);));
        let Trigger::Instruction(shape) = &matcher.trigger else { return cases };
        return with_operands(&shape.sample, cases);
    };
    let cases = cases(quote!(continue;));
    quote! {
        let sources = || operands::sources(site.instruction(), #dwords, &[#(#codes),*]);
        for source in sources() { #cases }
        Ok(Verdict::Leave)
    }
}

/// A replacement that turns out illegal is passed over. The site must then not be left as it is.
fn cases(cases: &[Case], leave: &TokenStream) -> TokenStream {
    let Some(first) = cases.iter().position(is_judged) else {
        return cases.iter().map(|found| case(found, leave, false)).collect();
    };
    let code = (0..).zip(cases).map(|(index, found)| case(found, leave, index > first));
    let end = cases.last().is_some_and(is_judged).then(|| quote!(return Err(trial.refusal(None));));
    quote!(let mut trial = Trial::new(site); #(#code)* #end)
}

fn is_judged(case: &Case) -> bool {
    matches!(&case.action, Action::Replace(steps) if steps.iter().any(Step::may_be_illegal))
}

fn case(case: &Case, leave: &TokenStream, follows_trial: bool) -> TokenStream {
    let mut code = match &case.action {
        Action::Leave if follows_trial => quote!(trial.may_leave()?; #leave),
        Action::Leave => leave.clone(),
        Action::Rejump => quote!(return Ok(Verdict::Rejump);),
        Action::FitPrefetch => quote!(return Ok(Verdict::FitPrefetch);),
        Action::Refuse(reason) if follows_trial => {
            quote!(return Err(trial.refusal(Some(#reason)));)
        }
        Action::Refuse(reason) => quote!(return Err(#reason.into());),
        Action::Replace(template) => {
            let steps = steps(template);
            match is_judged(case) {
                true => quote!(#steps if trial.accepts(out) { return Ok(Verdict::Replace); }),
                false => quote!(#steps return Ok(Verdict::Replace);),
            }
        }
    };
    if !case.scratch.is_empty() {
        let names = case.scratch.iter().map(|(name, _)| local(name));
        let needs = case.scratch.iter().map(|(_, need)| match need {
            Need::Scalar(count) => quote!(Need::Scalar(#count)),
            Need::Vector(count) => quote!(Need::Vector(#count)),
        });
        let may_save = case.may_save;
        code = quote!(if let Some([#(#names),*]) = site.scratch([#(#needs),*], #may_save, out)? { #code });
    }
    match case.guard.as_ref().map(expression) {
        Some(guard) => quote!(if #guard { #code }),
        None => code,
    }
}
