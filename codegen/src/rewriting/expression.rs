//! Expressions and templates as Rust. The code sees `site`, and emits into `out`.

use gfxpatch_isa::{Access, Bits, FormId, Instruction, MAX_WORDS, Plain, Slot, Words};
use gfxpatch_spec::rewriting::expression::Expression;
use gfxpatch_spec::rewriting::neighbours::Query;
use gfxpatch_spec::rewriting::pattern::Shape;
use gfxpatch_spec::rewriting::template::{Change, Line, Step};
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};

use super::{hex, identifier};

/// Any bit of a site may differ from its sample.
const ANY: Words = [u32::MAX; MAX_WORDS];

pub fn local(name: &str) -> Ident {
    identifier("the_", name)
}

fn slot(slot: Slot) -> TokenStream {
    let (kind, index) = match slot {
        Slot::Operand(index) => (quote!(Operand), index),
        Slot::Modifier(index) => (quote!(Modifier), index),
    };
    let index = Literal::u8_unsuffixed(index);
    quote!(Slot::#kind(#index))
}

/// The port of a slot, in instructions that differ from `sample` only in the `varying` bits.
fn port(sample: &Instruction, place: Slot, varying: Words) -> TokenStream {
    let number = |number: u32| Literal::u32_unsuffixed(number);
    let (index, is_operand) = match place {
        Slot::Operand(index) => (index, true),
        Slot::Modifier(index) => (index, false),
    };
    let bank = super::option(
        sample.bank_slot(index).filter(|_| is_operand).map(|slot| number(slot.into())),
    );
    let slot = slot(place);
    match sample.plain(place, varying) {
        None => quote!(OperandAccessor::other(#slot, #bank)),
        Some(Plain::Number(bits)) => {
            let bits = [bits.offset(), bits.width].map(|part| number(part.into()));
            quote!(OperandAccessor::number(#slot, #(#bits),*))
        }
        Some(Plain::Scalar { bits, limit, count }) => {
            let parts = [bits.offset(), bits.width, limit, count].map(|part| number(part.into()));
            quote!(OperandAccessor::scalar(#slot, #(#parts),*))
        }
        Some(Plain::Vector { bits, first, count, alignment }) => {
            let parts = [bits.offset().into(), first, count.into(), alignment.into()].map(number);
            let sizes = (count == 0).then(|| sizes(sample, index));
            quote!(OperandAccessor::vector(#slot, #bank, #(#parts),*) #sizes)
        }
    }
}

/// The size of an operand for each value of the bits that choose it, if they are few and in one run.
fn sizes(sample: &Instruction, index: u8) -> Option<TokenStream> {
    let row = sample.operand_spec(index)?.widths?;
    let runs = Vec::from_iter(sample.isa().widths[usize::from(row)].key.runs());
    let [key @ Bits { width: ..=4, .. }] = runs[..] else { return None };
    let sizes = (0..=key.max()).map(|value| {
        let mut changed = *sample;
        changed.put_raw(key, value);
        Literal::u8_unsuffixed(changed.operand_dwords(index))
    });
    let [offset, width] = [key.offset(), key.width].map(Literal::u8_unsuffixed);
    Some(quote!(.sized_by(#offset, #width, &[#(#sizes),*])))
}

fn operand(index: u8) -> Ident {
    format_ident!("operand_{index}")
}

/// Reads the operands that `code` uses ahead of it, since templates use each many times.
pub fn with_operands(sample: &Instruction, code: TokenStream) -> TokenStream {
    let text = code.to_string();
    let is_used = |&index: &u8| text.contains(&format!("{} ?", operand(index)));
    let reads = (0..sample.operands().count() as u8).filter(is_used).map(|index| {
        let (name, port) = (operand(index), port(sample, Slot::Operand(index), ANY));
        quote!(let #name = site.value(#port);)
    });
    quote!(#(#reads)* #code)
}

pub fn expression(value: &Expression) -> TokenStream {
    let nested = |inner: &Expression| match (inner, expression(inner)) {
        (Expression::Binary(..) | Expression::Choice(_), code) => quote!((#code)),
        (_, code) => code,
    };
    match value {
        Expression::Number(number) => {
            let number = Literal::i64_suffixed(*number);
            quote!(#number)
        }
        Expression::Slot(sample, place) => {
            let place = port(sample, *place, ANY);
            quote!(site.value(#place)?)
        }
        Expression::Operand(index) => {
            let name = operand(*index);
            quote!(#name?)
        }
        Expression::Source => quote!(site.value_in(source)?),
        Expression::Local(name) => {
            let name = local(name);
            quote!(#name)
        }
        Expression::Unary(operator, inner) => {
            let inner = nested(inner);
            quote!(#operator #inner)
        }
        Expression::Binary(left, operator, right) => {
            let (left, right) = (nested(left), nested(right));
            quote!(#left #operator #right)
        }
        Expression::Call(function, arguments) => {
            let (name, arguments) =
                (format_ident!("{}", function.name), arguments.iter().map(expression));
            let owner = if function.needs_site { quote!(site.) } else { quote!(operands::) };
            let refusal = function.can_refuse.then(|| quote!(?));
            quote!(#owner #name(#(#arguments),*) #refusal)
        }
        Expression::Choice(parts) => {
            let [condition, then, otherwise] = parts.each_ref().map(expression);
            quote!(if #condition { #then } else { #otherwise })
        }
        Expression::Neighbours(query) => neighbours(query),
        Expression::Holds(opcodes) => {
            let opcodes = opcodes.iter().map(|opcode| Literal::u16_unsuffixed(opcode.0));
            quote!(site.function_holds(&[#(#opcodes),*]))
        }
    }
}

fn neighbours(query: &Query) -> TokenStream {
    match query {
        Query::Run { is_before, lines } => {
            let count = if *is_before { quote!(count_before) } else { quote!(count_after) };
            let lines = lines.iter().map(|(line, gaps)| {
                let (line, gaps) = (filled(line), gaps.iter().map(|&gap| slot(gap)));
                quote!((#line, &[#(#gaps),*]))
            });
            quote!(site.#count(&[#(#lines),*]))
        }
        Query::Search { finds, over, independent_of, stops_at } => {
            let search = if finds.is_some() { quote!(reaches) } else { quote!(follows_entry) };
            let goals = finds.iter().flatten().map(|goal| arm(&goal.shape, goal.guard.as_ref()));
            let [passes, stops] = [over.as_deref().unwrap_or_default(), stops_at]
                .map(|forms| (!forms.is_empty()).then(|| form_pattern(forms)).into_iter());
            let others = match (over, independent_of.is_some()) {
                (None, _) => quote!(Passes),
                (Some(_), true) => quote!(PassesIfOwnAndIndependent),
                (Some(_), false) => quote!(Stops),
            };
            let rest = finds.as_ref().map(|finds| {
                let forms = finds.iter().map(|goal| Literal::u16_unsuffixed(goal.shape.form().0));
                let operands = independent_of.as_ref().map_or(quote!(NO_USES), operands);
                quote!(&[#(#forms),*], #operands)
            });
            quote!(site.#search(|instruction| {
                let site = operands::Fields::of(instruction);
                Ok(match instruction.form().0 {
                    #(#goals => Meets::Goal,)*
                    #(#stops => Meets::Stops,)*
                    #(#passes => Meets::Passes,)*
                    _ => Meets::#others,
                })
            }, #rest)?)
        }
    }
}

/// What a site reads and what it writes.
fn operands(sample: &Instruction) -> TokenStream {
    let [reads, writes] = [Access::Write, Access::Read].map(|other| {
        let chosen =
            (0..).zip(sample.operands()).filter(move |(_, operand)| operand.access != other);
        chosen.map(|(index, _)| port(sample, Slot::Operand(index), ANY))
    });
    quote!(Some(Uses {
        reads: |instruction, banks, set| {
            #(set.insert(#reads.tuple(instruction, banks)?);)*
            Some(())
        },
        writes: [#(#writes),*],
    }))
}

/// `1 | 4..=6`.
pub fn form_pattern(forms: &[FormId]) -> TokenStream {
    let runs = forms.chunk_by(|a, b| a.0 + 1 == b.0).map(|run| {
        let [first, last] =
            [run[0], run[run.len() - 1]].map(|form| Literal::u16_unsuffixed(form.0));
        if run.len() == 1 { quote!(#first) } else { quote!(#first..=#last) }
    });
    quote!(#(#runs)|*)
}

fn changed(change: &Change) -> TokenStream {
    match change {
        Change::Opcode(form, flips) => {
            let (form, flips) = (Literal::u16_unsuffixed(form.0), flips.iter().map(hex));
            quote!(site.keep_as(#form, &[#(#flips),*], out);)
        }
        Change::Bits(parts) => {
            let parts = parts.iter().map(expression);
            quote!(site.keep_with_bits(#(#parts),*, out);)
        }
        Change::Slot(place, value) => {
            let (place, value) = (place.map(slot), expression(value));
            let places = place.map_or(quote!(sources()), |place| quote!([#place]));
            quote!(site.keep_with(#places, #value, out)?;)
        }
    }
}

/// A line, from its form, its constant words and its holes.
fn filled(line: &Line) -> TokenStream {
    let form = Literal::u16_unsuffixed(line.instruction.form().0);
    let words = line.instruction.words().iter().map(hex);
    let varying = line.holes.iter().fold(Words::default(), |all, (place, _)| {
        std::array::from_fn(|at| all[at] | line.instruction.slot_bits(*place)[at])
    });
    let holes = line.holes.iter().map(|(place, value)| {
        let (place, value) = (port(&line.instruction, *place, varying), expression(value));
        quote!(line.fill(#place, #value)?;)
    });
    quote!({ let mut line = out.line(#form, &[#(#words),*]); #(#holes)* line })
}

pub fn steps(template: &[Step]) -> TokenStream {
    let code = template.iter().map(|step| match step {
        Step::Emit(line) => {
            let line = filled(line);
            quote!(out.push(#line);)
        }
        Step::Original(None) => quote!(site.keep(out);),
        Step::Original(Some(change)) => changed(change),
        Step::If(condition, then, otherwise) => {
            let (condition, then) = (expression(condition), steps(then));
            let otherwise = (!otherwise.is_empty()).then(|| steps(otherwise)).into_iter();
            quote!(if #condition { #then } #(else { #otherwise })*)
        }
        Step::Repeat(name, count, body) => {
            let name = local(name.unwrap_or("round"));
            let (count, body) = (expression(count), steps(body));
            quote!(for #name in 0..#count { #body })
        }
    });
    code.collect()
}

/// The pattern of a `match` on the form of `instruction`, with the conditions that complete it.
pub fn arm(shape: &Shape, guard: Option<&Expression>) -> TokenStream {
    let form = Literal::u16_unsuffixed(shape.form().0);
    match &conditions(shape, guard)[..] {
        [] => quote!(#form),
        conditions => quote!(#form if #(#conditions)&&*),
    }
}

/// What must hold of an `instruction` that has the form of `shape`.
pub fn conditions(shape: &Shape, guard: Option<&Expression>) -> Vec<TokenStream> {
    let bits = shape.mask.iter().rposition(|&word| word != 0).map(|last| {
        let (mask, value) =
            (shape.mask[..=last].iter().map(hex), shape.value[..=last].iter().map(hex));
        quote!(operands::has_bits(instruction, &[#(#mask),*], &[#(#value),*]))
    });
    let guard =
        guard.map(expression).map(|guard| if bits.is_some() { quote!((#guard)) } else { guard });
    bits.into_iter().chain(guard).collect()
}
