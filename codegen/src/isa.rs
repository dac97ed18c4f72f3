//! Prints instruction tables as Rust, one short row to a line.

use gfxpatch_isa::table::{
    Case, Encoding, Float, Form, Layout, Limit, Mnemonic, Modifier, Named, Numbered, Numeral,
    Opcode, OperandSpec, Piece, Registers, Root, Rule, Subject, Test, Widths,
};
use gfxpatch_isa::{Bit, Bits, Field, Isa, Register};
use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, quote};

/// Defines `pub static ISA`.
pub fn tables(isa: &Isa) -> TokenStream {
    let Isa {
        waves,
        registers,
        roots,
        cells,
        shortcuts,
        forms,
        opcodes,
        aliases,
        by_name,
        encodings,
        layouts,
        slots,
        blanks,
        operands,
        modifiers,
        limits,
        widths,
        syntaxes,
        pieces,
        texts,
    } = isa;
    let waves = slice(waves, |wave| path("WaveSize", wave));
    let registers = self::registers(registers);
    let roots = slice(*roots, root);
    let [cells, by_name, slots] =
        [cells, by_name, slots].map(|table| slice(table, |&row| number(row)));
    let shortcuts = slice(shortcuts, |&shortcut| number(shortcut));
    let forms = slice(forms, form);
    let opcodes = slice(opcodes, opcode);
    let aliases = slice(aliases, alias);
    let encodings = slice(encodings, encoding);
    let layouts = slice(layouts, layout);
    let blanks = slice(blanks, |words| array(words, |&word| hex(word)));
    let operands = slice(operands, operand);
    let modifiers = slice(modifiers, modifier);
    let limits = slice(limits, limit);
    let widths = slice(widths, self::widths);
    let syntaxes = slice(syntaxes, |cases| slice(cases, case));
    let pieces = slice(pieces, piece);
    quote! {
        #![allow(unused_imports)]

        use gfxpatch_isa::table::Piece::{Nested, Parts, Text};
        use gfxpatch_isa::table::{Kind::*, Number::*, row::*, *};
        use gfxpatch_isa::{Access::*, Bits, Field, File, Flow, Register, WaveSize};

        pub static ISA: Isa = Isa {
            waves: #waves,
            registers: #registers,
            roots: #roots,
            cells: #cells,
            shortcuts: #shortcuts,
            forms: #forms,
            opcodes: #opcodes,
            aliases: #aliases,
            by_name: #by_name,
            encodings: #encodings,
            layouts: #layouts,
            slots: #slots,
            blanks: #blanks,
            operands: #operands,
            modifiers: #modifiers,
            limits: #limits,
            widths: #widths,
            syntaxes: #syntaxes,
            pieces: #pieces,
            texts: #texts,
        };
    }
}

fn array<T, R: ToTokens>(rows: &[T], row: impl Fn(&T) -> R) -> TokenStream {
    let rows = rows.iter().map(row);
    quote!([#(#rows),*])
}

fn slice<T, R: ToTokens>(rows: &[T], row: impl Fn(&T) -> R) -> TokenStream {
    let array = array(rows, row);
    quote!(&#array)
}

pub(crate) fn number(value: impl Into<u64>) -> Literal {
    Literal::u64_unsuffixed(value.into())
}

pub(crate) fn hex(value: impl Into<u64>) -> TokenStream {
    match value.into() {
        value @ 0..10 => number(value).into_token_stream(),
        value => debug(format_args!("{value:#x}")),
    }
}

/// Enums whose payloads are plain numbers read the same in `Debug` as in Rust.
fn debug(value: impl std::fmt::Debug) -> TokenStream {
    format!("{value:?}").parse().expect("`Debug` prints Rust tokens")
}

fn path(ty: &str, variant: impl std::fmt::Debug) -> TokenStream {
    debug(format_args!("{ty}::{variant:?}"))
}

fn bits(bits: &Bits) -> TokenStream {
    let (offset, width) = (number(bits.offset()), number(bits.width));
    quote!(Bits::at(#offset, #width))
}

fn field(field: &Field) -> TokenStream {
    let runs = debug(field.runs().map(|run| (run.offset(), run.width)).collect::<Vec<_>>());
    quote!(Field::new(&#runs))
}

fn registers(registers: &Registers) -> TokenStream {
    let codes = slice(registers.codes, |code| path("Code", code));
    let numbered = slice(registers.numbered, |row: &Numbered| debug(row));
    let named = slice(registers.named, |&Named { name, code, count, reads }| {
        debug(format_args!("named{:?}", (name, code, count, reads)))
    });
    let floats = slice(registers.floats, |&Float { code, text, bits }| {
        let (code, text, bits) = (number(code), debug(text), array(&bits, |&bits| hex(bits)));
        quote!(Float { code: #code, text: #text, bits: #bits })
    });
    let implicit = slice(registers.implicit, |&Register { file, index, count, .. }| {
        let (file, index, count) = (path("File", file), number(index), number(count));
        quote!(Register::new(#file, #index, #count))
    });
    let literals = debug(registers.literals);
    let (vector_count, vector_alignment) =
        (number(registers.vector_count), number(registers.vector_alignment));
    quote! {
        Registers {
            codes: #codes,
            numbered: #numbered,
            named: #named,
            floats: #floats,
            implicit: #implicit,
            literals: #literals,
            vector_count: #vector_count,
            vector_alignment: #vector_alignment,
        }
    }
}

fn root(&Root { start, shift, mask, dwords, is_dual, sources }: &Root) -> TokenStream {
    let (start, shift, mask) = (number(start), number(shift), hex(mask));
    let (dwords, sources) = (number(dwords), hex(sources.0));
    quote!(root(#start, #shift, #mask, #dwords, #is_dual, #sources))
}

fn form(&Form { head, opcode, layout, next, encoding, flags }: &Form) -> TokenStream {
    let (head, rows) =
        (hex(head), [opcode, layout, next, encoding.into(), flags.into()].map(number));
    quote!(form(#head, #(#rows),*))
}

fn opcode(row: &Opcode) -> TokenStream {
    let (name, first, count) = (row.name.as_str(), number(row.first_form), number(row.form_count));
    let (flow, masks) = (path("Flow", row.flow), debug([row.flags, row.reads, row.writes]));
    quote!(opcode(#name, #first, #count, #flow, #masks))
}

fn alias((name, opcode): &(Mnemonic, u16)) -> TokenStream {
    let (name, opcode) = (name.as_str(), number(*opcode));
    quote!((Mnemonic::new(#name), #opcode))
}

fn encoding(row: &Encoding) -> TokenStream {
    let Encoding { name, suffix, .. } = row;
    let (mask, tail) = (array(&row.mask, |&word| hex(word)), array(&row.tail, |&word| hex(word)));
    let sources = slice(row.sources, bits);
    let [dwords, literal_dwords, fixed_literal_dwords] =
        [row.dwords, row.literal_dwords, row.fixed_literal_dwords].map(number);
    let role = path("Role", row.role);
    quote! {
        Encoding {
            name: #name,
            suffix: #suffix,
            mask: #mask,
            tail: #tail,
            sources: #sources,
            dwords: #dwords,
            literal_dwords: #literal_dwords,
            fixed_literal_dwords: #fixed_literal_dwords,
            role: #role,
        }
    }
}

fn layout(&Layout { start, operands, modifiers, limits, blank, suffixed }: &Layout) -> TokenStream {
    let (start, counts, blank) =
        (number(start), debug([operands, modifiers, limits]), number(blank));
    quote!(layout(#start, #counts, #blank, #suffixed))
}

fn limit(&Limit { name, reason, when, rule }: &Limit) -> TokenStream {
    let when = slice(when, |&Test { subject, among, negated }| {
        let among = debug(among);
        let subject = match subject {
            Subject::Field(bits) => {
                let bits = field(&bits);
                quote!(Subject::Field(#bits))
            }
            Subject::Operand(_) => path("Subject", subject),
        };
        quote!(test(#subject, &#among, #negated))
    });
    let rule = match rule {
        Rule::Wave(wave) => debug(format_args!("Rule::Wave(WaveSize::{wave:?})")),
        Rule::ConstantBus { most, implicit, free } => {
            let (most, implicit, free) = (number(most), number(implicit), debug(free));
            quote!(Rule::ConstantBus { most: #most, implicit: #implicit, free: &#free })
        }
        _ => path("Rule", rule),
    };
    quote!(Limit { name: #name, reason: #reason, when: #when, rule: #rule })
}

fn operand(spec: &OperandSpec) -> TokenStream {
    let words = [debug(spec.kind), debug(spec.access), debug(spec.number)];
    let shape =
        debug([spec.bits.offset(), spec.bits.width, spec.dwords[0], spec.dwords[1], spec.flags]);
    let single = [spec.neg, spec.abs, spec.half, spec.sext, spec.accumulator, spec.switch];
    let entries = [spec.bank, spec.widths]
        .into_iter()
        .chain(single.map(|bit| (bit != Bit::NONE).then_some(bit.0)));
    let extra: Vec<_> = entries.map(|entry| entry.map_or(0, |entry| entry + 1)).collect();
    let extra =
        debug(&extra[..extra.iter().rposition(|&entry| entry != 0).map_or(0, |last| last + 1)]);
    quote!(operand(#(#words),*, #shape, &#extra))
}

fn modifier(row: &Modifier) -> TokenStream {
    let Modifier { name, signed, .. } = row;
    let (field, context, presence) =
        (field(&row.field), bits(&row.context), path("Presence", row.presence));
    let (default, syntax) = (hex(row.default), number(row.syntax));
    quote! {
        Modifier {
            name: #name,
            field: #field,
            signed: #signed,
            default: #default,
            presence: #presence,
            syntax: #syntax,
            context: #context,
        }
    }
}

fn widths(row: &Widths) -> TokenStream {
    let (key, equals, dwords) = (field(&row.key), debug(row.equals), debug(row.dwords));
    quote!(Widths { key: #key, equals: #equals, dwords: &#dwords })
}

fn case(row: &Case) -> TokenStream {
    let (mask, value) = (hex(row.mask), hex(row.value));
    let (start, end) = (number(row.pieces.0), number(row.pieces.1));
    quote!(case(#mask, #value, #start, #end))
}

fn piece(piece: &Piece) -> TokenStream {
    match *piece {
        Piece::Text(_) => debug(piece),
        Piece::Nested(bits, syntax) => {
            let (bits, syntax) = (field(&bits), number(syntax));
            quote!(Nested(#bits, #syntax))
        }
        Piece::Numeral(bits, Numeral { hex_from, signed, wraps, bias, minimum }) => {
            let (bits, hex_from, bias, minimum) =
                (field(&bits), hex(hex_from), number(bias), number(minimum));
            quote!(Piece::Numeral(#bits, numeral(#hex_from, #signed, #wraps, #bias, #minimum)))
        }
        Piece::Parts(separator, rows) => {
            let rows = debug(rows);
            quote!(Parts(#separator, &#rows))
        }
    }
}
