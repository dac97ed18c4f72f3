//! The counters, classes and windows of a target as Rust.

use std::collections::BTreeMap;

use gfxpatch_isa::{FormId, Isa};
use gfxpatch_spec::waits::window::{Among, Cure, Touch, Window};
use gfxpatch_spec::waits::{Class, Clock, Condition, Counter, Waits};
use proc_macro2::{Literal, TokenStream};
use quote::{format_ident, quote};

use crate::rewriting::expression::{conditions, expression, form_pattern, local, steps};
use crate::rewriting::{hex, option};

fn number(number: usize) -> Literal {
    Literal::usize_unsuffixed(number)
}

/// Defines `TIMING`.
pub fn timing(isa: &Isa, waits: &Waits) -> TokenStream {
    let counters = waits.counters.iter().map(counter);
    let clocks = waits.clocks.iter().map(|&Clock { ticks, twice, counter }| {
        let (ticks, twice, counter) = (hex(ticks), hex(twice), option(counter.map(number)));
        quote!(Clock { ticks: #ticks, twice: #twice, counter: #counter })
    });
    let windows = waits.windows.iter().map(window);
    let halves = waits.halves.iter().map(|&(operand, low, high)| {
        let (low, high) = (hex(low), hex(high));
        quote!(Halves { operand: #operand, low: #low, high: #high })
    });
    let clause = option(waits.clause.as_ref().map(|(rule, kinds, fillers)| {
        let (rule, kinds, fillers) = (number(*rule), kinds.iter().map(hex), hex(fillers));
        quote!(Clause { rule: #rule, kinds: &[#(#kinds),*], fillers: #fillers })
    }));
    let marks = option(waits.marks.as_ref().map(|(cap, operations)| {
        let cap = number((*cap).into());
        let (queues, classes) =
            (operations.iter().map(|op| number(op.0)), operations.iter().map(|op| hex(op.1)));
        quote!(Marks { cap: #cap, operations: &[#((#queues, #classes)),*] })
    }));
    let (waiting, unchecked) = (hex(waits.waiting), &waits.unchecked);
    let singles = waits.singles.iter().map(|(half, single)| {
        let (half, form) = (number(half.0.into()), number(single.form().0.into()));
        let words = single.words().iter().map(hex);
        quote!(Single { half: #half, form: #form, words: &[#(#words),*] })
    });
    let half_writers = hex(waits.half_writers);
    let [only_source, only_result] = waits.indexed.map(hex);
    let (classes, counts) = (classes(isa, waits), counts(waits));
    quote! {
        use gfxpatch_isa::{Instruction, Slot, WaveSize};

        use crate::machine::{OperandAccessor, Reason, Sequence};
        use crate::operands;
        use crate::timing::*;

        const _: () = assert!(TIMING.clocks.len() <= CLOCKS);

        pub static TIMING: Timing = Timing {
            isa: &super::isa::ISA,
            classes,
            waiting: #waiting,
            counts,
            counters: &[#(#counters),*],
            clocks: &[#(#clocks),*],
            windows: &[#(#windows),*],
            halves: &[#(#halves),*],
            half_writers: #half_writers,
            singles: &[#(#singles),*],
            indexes_only_source: #only_source,
            indexes_only_result: #only_result,
            clause: #clause,
            marks: #marks,
            unchecked: &[#(#unchecked),*],
        };
        #counts
        #classes
    }
}

fn counter(counter: &Counter) -> TokenStream {
    let Counter { most, drained_by_calls, .. } = counter;
    let (count, wait) = (local("count"), steps(&counter.wait));
    quote!(Counter { most: #most, drained_by_calls: #drained_by_calls, wait: |#count, out| { #wait Ok(()) } })
}

fn touch(touch: &Touch) -> TokenStream {
    match touch {
        Touch::Operands(positions) => quote!(Touch::Operands(&[#(#positions),*])),
        Touch::Ports(ports) => quote!(Touch::Ports(&[#(#ports),*])),
        Touch::Names(codes) => quote!(Touch::Names(&[#(#codes),*])),
        plain => {
            let name = format_ident!("{}", format!("{plain:?}"));
            quote!(Touch::#name)
        }
    }
}

fn window(window: &Window) -> TokenStream {
    let [second, ends] = [&window.second, &window.ends].map(|list| {
        let (classes, touches) =
            (list.iter().map(|one| hex(one.0)), list.iter().map(|one| touch(&one.1)));
        quote!(&[#((#classes, #touches)),*])
    });
    let limits = window.limits.iter().map(|&(clock, count)| {
        let (clock, count) = (number(clock), number(count.into()));
        quote!(Limit { clock: #clock, count: #count })
    });
    let cure = match &window.cure {
        Cure::None => quote!(Cure::None),
        Cure::Split => quote!(Cure::Split),
        Cure::Wait(counter) => quote!(Cure::Wait(#counter)),
        Cure::Insert(template) => {
            let ([count, source], template) = (["count", "source"].map(local), steps(template));
            quote!(Cure::Insert(|#count, #source, out| { #template Ok(()) }))
        }
    };
    let guard = option(window.guard.as_ref().map(expression).map(|it| quote!(|site| Ok(#it))));
    let [during, only_held_by] =
        [window.during, window.only_held_by].map(|other| option(other.map(number)));
    let calls = format_ident!("{}", format!("{:?}", window.calls));
    let wave = window.lanes.map(|lanes| format_ident!("{}", format!("{lanes:?}")));
    let wave = option(wave.map(|wave| quote!(WaveSize::#wave)));
    let (rule, first, holds) =
        (number(window.rule), option(window.first.map(hex)), touch(&window.holds));
    let [released_by, one_further] = [window.released_by, window.one_further].map(hex);
    let straddled = option(window.straddled.map(|(by, apart, ahead)| {
        let by = hex(by);
        quote!(Straddle { by: #by, apart: #apart, ahead: #ahead })
    }));
    let ended_by_run = option(window.ended_by_run.map(|(of, lengths)| {
        let of = hex(of);
        quote!(Run { of: #of, lengths: [#(#lengths),*] })
    }));
    let Window { at_start, by_halves, .. } = window;
    let cure_at = format_ident!("{}", format!("{:?}", window.cure_at));
    let Among { vectors, scalars, condition } = window.among;
    let (scalars, drained_by, in_pairs) = (hex(scalars), hex(window.drained_by), window.in_pairs);
    quote! {
        Window {
            rule: #rule,
            first: #first,
            at_start: #at_start,
            holds: #holds,
            among: Among { vgprs: #vectors, sgprs: #scalars, scc: #condition },
            in_pairs: #in_pairs,
            by_halves: #by_halves,
            second: #second,
            guard: #guard,
            one_further: #one_further,
            straddled: #straddled,
            limits: &[#(#limits),*],
            drained_by: #drained_by,
            ends: #ends,
            ended_by_run: #ended_by_run,
            released_by: #released_by,
            during: #during,
            only_held_by: #only_held_by,
            calls: Calls::#calls,
            wave: #wave,
            cure: #cure,
            cure_at: Place::#cure_at,
        }
    }
}

/// One arm for each distinct body, with all the forms that have it.
fn arms(bodies: BTreeMap<FormId, TokenStream>) -> TokenStream {
    let mut groups: BTreeMap<String, (Vec<FormId>, TokenStream)> = BTreeMap::new();
    for (form, body) in bodies {
        groups.entry(body.to_string()).or_insert((Vec::new(), body)).0.push(form);
    }
    let arms = groups.into_values().map(|(forms, body)| {
        let forms = form_pattern(&forms);
        quote!(#forms => { #body })
    });
    arms.collect()
}

fn counts(waits: &Waits) -> TokenStream {
    let mut bodies: BTreeMap<FormId, TokenStream> = BTreeMap::new();
    for (index, counter) in waits.counters.iter().enumerate() {
        for (shape, count) in &counter.waited_by {
            let (index, count) = (number(index), expression(count));
            let visit = quote!(visit(#index, #count););
            bodies.entry(shape.form()).or_default().extend(match &conditions(shape, None)[..] {
                [] => visit,
                tests => quote!(if #(#tests)&&* { #visit }),
            });
        }
    }
    let arms = arms(bodies);
    quote! {
        fn counts(instruction: &Instruction, visit: &mut dyn FnMut(usize, i64)) -> Result<(), Reason> {
            let site = operands::Fields::of(instruction);
            match instruction.form().0 { #arms _ => {} }
            Ok(())
        }
    }
}

fn test(condition: &Condition) -> TokenStream {
    match condition {
        Condition::Always => quote!(true),
        Condition::Passes(filter) => {
            let tests = conditions(&filter.shape, filter.guard.as_ref());
            quote!(#(#tests)&&*)
        }
        Condition::Breaks(Some(limit)) => quote!(instruction.breaks(#limit)),
        Condition::Breaks(None) => quote!(instruction.check_legal().is_err()),
        Condition::Not(inner) => {
            let inner = test(inner);
            quote!(!(#inner))
        }
        Condition::Both(both) => {
            let [a, b] = both.each_ref().map(test);
            quote!((#a) && (#b))
        }
        Condition::Either(either) => {
            let [a, b] = either.each_ref().map(test);
            quote!((#a) || (#b))
        }
    }
}

/// A table of the classes that a form is always in, and code for those that depend on its fields.
fn classes(isa: &Isa, waits: &Waits) -> TokenStream {
    let mut always: Vec<Class> = vec![0; isa.forms.len()];
    let mut bodies: BTreeMap<FormId, TokenStream> = BTreeMap::new();
    for (bit, members) in waits.classes.iter().enumerate() {
        for (&form, condition) in members {
            if let Condition::Always = condition {
                always[usize::from(form.0)] |= 1 << bit;
            } else {
                let (test, class) = (test(condition), hex(1u128 << bit));
                bodies.entry(form).or_default().extend(quote!(if #test { classes |= #class; }));
            }
        }
    }
    let mut rows = always.clone();
    rows.sort_unstable();
    rows.dedup();
    let forms = always.iter().map(|classes| number(rows.partition_point(|row| row < classes)));
    let (arms, rows) = (arms(bodies), rows.iter().map(hex));
    quote! {
        fn classes(instruction: &Instruction) -> Result<Classes, Reason> {
            let (site, form) = (operands::Fields::of(instruction), instruction.form().0);
            let mut classes = FORMS.get(usize::from(form)).map_or(0, |&row| ROWS[usize::from(row)]);
            match form { #arms _ => {} }
            Ok(classes)
        }

        static ROWS: &[Classes] = &[#(#rows),*];
        static FORMS: &[u16] = &[#(#forms),*];
    }
}
