//! Finds the register operands of a form, and measures each.

use anyhow::Result;
use gfxpatch_isa::table::{Kind, OperandSpec};
use gfxpatch_isa::{Access, Bit, WaveSize, Words};
use gfxpatch_spec::isa::{Element, Encoding, Place, Type};

use super::corrections;
use super::form::{Answer, Subject, flipped, keyed, with};
use super::text::{Printed, Text};

/// Register numbers that tell fields apart, are aligned, and keep wide tuples from overlapping.
const NUMBERS: [u32; 16] = [32, 64, 88, 16, 48, 80, 8, 24, 40, 56, 72, 96, 104, 112, 120, 4];
const WIDE_NUMBERS: [u32; 4] = [128, 160, 192, 224];
/// Moves the second half of a dual instruction to other register banks than the first.
const SECOND_HALF_STEP: u32 = 2;
const FIRST_VECTOR: u32 = 256;
/// The kind of a sample that is the null register.
const NULL: u8 = 0;
const INLINE_ZERO: u32 = 128;
const INLINE_ONE_POINT_ZERO: u32 = 242;
const LITERAL: u32 = 255;
const LITERAL_BITS: [u32; 2] = [0x1234_5678, 0x1abc_def0];

/// What one form shows of an operand. What it cannot show is `None`.
#[derive(Debug, Clone)]
pub struct Observed {
    pub name: &'static str,
    pub position: usize,
    pub access: Access,
    /// The encoding, not the opcode, may be the reason for `access`.
    pub access_is_unsure: bool,
    pub width: Option<Width>,
    /// The type of its constants, and whether several are packed into a dword.
    pub element: Option<(Element, bool)>,
    pub is_half: Option<bool>,
    pub neg: Option<bool>,
    pub abs: Option<bool>,
    pub sext: Option<bool>,
    /// The flags of [`OperandSpec`] that were tried, and those that held.
    pub flags: (u8, u8),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Width {
    /// In wave32 and in wave64.
    Dwords([u8; 2]),
    Table(Type),
}

impl Observed {
    pub fn immediate(name: &'static str, position: usize) -> Self {
        let (access, flags) = (Access::Read, (0, 0));
        Self {
            name,
            position,
            access,
            access_is_unsure: false,
            width: None,
            element: None,
            is_half: None,
            neg: None,
            abs: None,
            sext: None,
            flags,
        }
    }

    fn note(&mut self, flag: u8, holds: bool) {
        self.flags = (self.flags.0 | flag, self.flags.1 | if holds { flag } else { 0 });
    }
}

/// A recognisable value in a place.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    name: &'static str,
    pub place: &'a Place,
    /// A flag of [`OperandSpec`] for the kind of value.
    kind: u8,
    number: u32,
}

impl Sample<'_> {
    pub fn put(&self, mut words: Words) -> Words {
        let spec = &self.place.spec;
        let raw = match (spec.kind, self.kind) {
            (Kind::Scalar(step), _) => self.number / u32::from(step),
            (Kind::Opposite, _) => self.number / 2,
            (_, OperandSpec::VECTOR) => FIRST_VECTOR + self.number,
            (_, OperandSpec::INLINE) => INLINE_ZERO + self.number,
            _ => self.number,
        };
        spec.bits.put(&mut words, raw);
        if spec.kind != Kind::Opposite {
            spec.switch
                .put(&mut words, spec.kind == Kind::Vector || self.kind != OperandSpec::VECTOR);
        }
        words
    }

    fn find(&self, text: &Text) -> Option<(usize, Printed)> {
        match self.kind {
            OperandSpec::VECTOR => text.find("va", self.number),
            OperandSpec::SCALAR => text.find("s", self.number),
            _ => Some((
                text.position(&if self.kind == NULL {
                    corrections::NULL.into()
                } else {
                    self.number.to_string()
                })?,
                Printed { file: ' ', first: 0, count: 1, is_half: false, is_valid: true },
            )),
        }
    }
}

/// The values to try in each register place of `encoding`, the likeliest first.
fn samples(encoding: &Encoding, is_second: bool) -> Vec<Vec<Sample<'_>>> {
    let places = encoding.places.iter().filter(|(_, place)| place.spec.bits.width != 0);
    let mut offsets: Vec<_> = places.clone().map(|(_, place)| place.spec.bits.offset()).collect();
    offsets.dedup();
    let samples = places.map(|(name, place)| {
        let order =
            offsets.iter().position(|&offset| offset == place.spec.bits.offset()).unwrap_or(0);
        let step = if is_second {
            SECOND_HALF_STEP + u32::from(place.spec.kind == Kind::Opposite)
        } else {
            0
        };
        // The widest tuples are those that can lie in accumulators, and they need more room.
        let numbers: &[u32] =
            if place.spec.accumulator.exists() { &WIDE_NUMBERS } else { &NUMBERS };
        let number = numbers[order % numbers.len()] + step;
        let kinds = [OperandSpec::VECTOR, OperandSpec::SCALAR, OperandSpec::INLINE]
            .into_iter()
            .filter(|kind| place.spec.flags & kind != 0);
        kinds
            .map(|kind| Sample {
                name: name.0,
                place,
                kind,
                number: if kind == OperandSpec::INLINE { 1 + order as u32 } else { number },
            })
            .collect()
    });
    samples.collect()
}

/// Makes the other half of a dual instruction a move, which goes with every opcode.
pub fn with_partner(words: Words, partner: &Encoding, partner_is_first: bool) -> Words {
    let samples = samples(partner, !partner_is_first)
        .into_iter()
        .filter_map(|samples| samples.first().copied());
    let operands = samples.filter(|sample| corrections::MOVE_OPERANDS.contains(&sample.name));
    operands.fold(with(words, partner.opcode, corrections::DUAL_MOVE), |words, sample| {
        sample.put(words)
    })
}

/// `words`, and its variations that could bring an operand in `place` into view.
fn views(encoding: &Encoding, place: &Place, words: Words) -> Vec<Words> {
    let tables = place
        .widths
        .iter()
        .filter_map(|name| encoding.width_table(name))
        .filter(|table| table.dwords.contains(&0));
    std::iter::once(words).chain(tables.flat_map(|table| keyed(words, table))).collect()
}

/// Ways to fill the places that the opcode uses, the likeliest first. LLVM decodes them all, but
/// assembles only some.
pub fn find_registers<'a>(subject: &mut Subject<'a>, seed: Words) -> Result<Vec<Vec<Sample<'a>>>> {
    let (mut found, mut alternatives) = (Vec::<Sample>::new(), Vec::new());
    let null = subject.session.code(corrections::NULL);
    for samples in samples(subject.encoding, subject.is_second) {
        let scalar = samples.first().filter(|sample| sample.place.spec.kind == Kind::Scalar(1));
        let null =
            scalar.zip(null).map(|(&sample, number)| Sample { kind: NULL, number, ..sample });
        for sample in samples.into_iter().chain(null) {
            let OperandSpec { bits, switch, .. } = sample.place.spec;
            let is_same = |other: &OperandSpec| {
                other.bits == bits && (other.switch == switch || !switch.exists())
            };
            let taken = found.iter().position(|other| is_same(&other.place.spec));
            if taken.map_or(sample.kind == NULL, |index| found[index].name != sample.name) {
                break;
            }
            let answers =
                subject.ask_all(&views(subject.encoding, sample.place, sample.put(seed)))?;
            if answers.iter().flatten().any(|answer| {
                sample.find(&answer.text).is_some_and(|(_, printed)| printed.is_valid)
            }) {
                match taken {
                    Some(index) => alternatives.push((index, sample)),
                    None => found.push(sample),
                }
            }
        }
    }
    let replaced = alternatives.into_iter().map(|(index, sample)| {
        let mut samples = found.clone();
        samples[index] = sample;
        samples
    });
    Ok(std::iter::once(found.clone()).chain(replaced).collect())
}

pub fn measure(subject: &mut Subject, sample: &Sample, words: Words) -> Result<Option<Observed>> {
    let variations = views(subject.encoding, sample.place, words);
    let answers = subject.ask_all(&variations)?;
    let mut shown = variations.into_iter().zip(answers).filter_map(|(words, answer)| {
        let answer = answer?;
        Some((words, sample.find(&answer.text)?, answer))
    });
    let Some((words, (position, printed), answer)) = shown.next() else { return Ok(None) };
    let (place, spec) = (sample.place, &sample.place.spec);
    let mut observed = Observed::immediate(sample.name, position);
    observed.width = Some(width(subject, sample, words, printed.count)?);
    observed.is_half =
        (spec.half.exists() && sample.kind == OperandSpec::VECTOR).then_some(printed.is_half);

    let moved = Sample {
        number: sample.number + if sample.kind == OperandSpec::INLINE { 1 } else { 4 },
        ..*sample
    };
    let internal = changed(&answer, subject.ask(moved.put(words))?.as_ref());
    let description = subject.session.probe.describe(&answer.decoded.name)?;
    if let Some(&output) = internal.first().filter(|&&index| index < description.outputs) {
        let is_tied = description.operands.iter().any(|(_, tied)| *tied == Some(output));
        observed.access = if is_tied { Access::Modify } else { Access::Write };
    }
    observed.access_is_unsure = place.merges || place.returns;

    let mut marks = |bit: Bit| -> Result<Option<String>> {
        let answer = if bit.exists() { subject.ask(flipped(words, bit))? } else { None };
        Ok(bit.exists().then(|| {
            answer.and_then(|answer| answer.text.words.get(position).cloned()).unwrap_or_default()
        }))
    };
    let negated = marks(spec.neg)?;
    observed.neg = negated.as_ref().map(|word| word.starts_with('-') || word.starts_with("neg("));
    observed.sext = negated.filter(|_| !spec.sext.exists()).map(|word| word.starts_with("sext("));
    observed.abs = marks(spec.abs)?.map(|word| word.starts_with('|'));

    if sample.kind == OperandSpec::VECTOR {
        let has_bit = spec.accumulator.exists()
            && marks(spec.accumulator)?.is_some_and(|word| {
                word.starts_with(['v', 'a']) && !word.starts_with(printed.file)
            });
        observed.note(OperandSpec::ACCUMULATOR, printed.file == 'a' && !has_bit);
        if subject.session.isa.registers.vector_alignment > 1
            && printed.count > 1
            && !subject.is_second
        {
            let odd = Sample { number: sample.number + 1, ..*sample };
            observed.note(
                OperandSpec::UNALIGNED,
                takes(subject, odd.put(words))?
                    .is_some_and(|answer| odd.find(&answer.text).is_some()),
            );
        }
    }
    // LLVM describes the sources of extended forms loosely, and the plain form tells more.
    if spec.kind == Kind::Source && !subject.is_extended {
        source(subject, sample, words, &answer, &mut observed)?;
    }
    Ok(Some(observed))
}

/// The internal operands that differ between two answers.
fn changed(base: &Answer, other: Option<&Answer>) -> Vec<usize> {
    let pairs = other
        .into_iter()
        .flat_map(|other| base.decoded.operands.iter().zip(&other.decoded.operands));
    pairs.enumerate().filter(|(_, (left, right))| left != right).map(|(index, _)| index).collect()
}

/// The answer for `words`, if LLVM also assembles it.
fn takes(subject: &mut Subject, words: Words) -> Result<Option<Answer>> {
    let Some(answer) = subject.ask(words)?.filter(|answer| !answer.decoded.text.contains("/*"))
    else {
        return Ok(None);
    };
    let is_excused = subject
        .session
        .probe
        .assemble(&answer.decoded.text)?
        .is_err_and(|message| corrections::blames_other_fields(&message));
    Ok((is_excused || subject.reassemble(&answer)?.is_some()).then_some(answer))
}

fn width(subject: &mut Subject, sample: &Sample, words: Words, count: u8) -> Result<Width> {
    for name in &sample.place.widths {
        let Some(table) = subject.encoding.width_table(name) else { continue };
        let mut widths = Vec::new();
        for variation in keyed(words, table) {
            widths.push(
                takes(subject, variation)?.map(|answer| {
                    sample.find(&answer.text).map_or(0, |(_, printed)| printed.count)
                }),
            );
        }
        let valid = || (0usize..).zip(&widths).filter_map(|(key, width)| Some((key, (*width)?)));
        if valid().all(|(_, width)| width == count) {
            continue;
        }
        if table.dwords.is_empty() {
            // Where LLVM has no valid form, any width will do.
            return Ok(Width::Table(Type::Table(
                name.0,
                widths.iter().map(|width| width.unwrap_or(count)).collect(),
            )));
        }
        if valid()
            .all(|(key, width)| table.dwords.get(key).is_none_or(|&declared| declared == width))
        {
            return Ok(Width::Table(Type::Table(name.0, Vec::new())));
        }
    }
    let waves = subject.session.isa.waves;
    let other = subject
        .session
        .other
        .decode(words)?
        .and_then(|decoded| sample.find(&Text::new(&decoded.text, subject.is_second)));
    let other = other.map_or(count, |(_, printed)| printed.count);
    let dwords = if waves[0] == WaveSize::Wave32 { [count, other] } else { [other, count] };
    let is_mask = dwords == [1, 2] && sample.kind == OperandSpec::SCALAR;
    Ok(Width::Dwords(if waves.len() > 1 || is_mask { dwords } else { [count; 2] }))
}

fn with_literal(subject: &Subject, mut words: Words) -> Words {
    for (word, bits) in (subject.encoding.dwords..).zip(LITERAL_BITS) {
        words.get_mut(usize::from(word)).into_iter().for_each(|word| *word = bits);
    }
    words
}

/// Finds what a source takes, and the type of its constants.
fn source(
    subject: &mut Subject,
    sample: &Sample,
    words: Words,
    base: &Answer,
    observed: &mut Observed,
) -> Result<()> {
    let spec = &sample.place.spec;
    let holding = |kind: u8, number: u32| Sample { kind, number, ..*sample }.put(words);
    // Some operands take one scalar register only, the one that holds an index.
    let index = subject.session.code(corrections::INDEX).unwrap_or(0);
    let trials = [
        (OperandSpec::VECTOR, sample.number),
        (OperandSpec::SCALAR, 0),
        (OperandSpec::SCALAR, index),
        (OperandSpec::INLINE, 0),
    ];
    for (kind, number) in trials.into_iter().filter(|(kind, _)| spec.flags & kind != 0) {
        observed
            .note(kind, kind == sample.kind || takes(subject, holding(kind, number))?.is_some());
    }
    let mut literal = None;
    if subject.encoding.literal > 0 && spec.flags & OperandSpec::LITERAL != 0 {
        let mut words = with_literal(subject, holding(OperandSpec::SCALAR, LITERAL));
        literal = takes(subject, words)?;
        if literal.is_none() {
            // A 16-bit operand may refuse the upper half.
            words[usize::from(subject.encoding.dwords)] &= 0xffff;
            literal = takes(subject, words)?;
        }
        observed.note(OperandSpec::LITERAL, literal.is_some());
    }
    let Some(one) = subject.ask(holding(OperandSpec::SCALAR, INLINE_ONE_POINT_ZERO))? else {
        return Ok(());
    };
    let Some(&index) =
        changed(base, Some(&one)).last().filter(|_| observed.flags.1 & OperandSpec::INLINE != 0)
    else {
        return Ok(());
    };
    let word =
        |answer: &Answer| answer.text.words.get(observed.position).cloned().unwrap_or_default();
    let ty = subject
        .session
        .probe
        .describe(&base.decoded.name)?
        .operands
        .get(index)
        .map_or(0, |(ty, _)| *ty);
    let is_float = observed.neg == Some(true) || subject.session.float_types.contains(&ty);
    let is_wide = observed.width != Some(Width::Dwords([1, 1]));
    let is_pair = observed.width == Some(Width::Dwords([2, 2]));
    let is_packed = is_wide
        || literal.as_ref().map_or(corrections::packs_sources(&subject.mnemonic), |literal| {
            word(literal).len() > "0x5678".len()
        });
    observed.element = Some(match one.decoded.operands[index].parse::<u64>() {
        _ if word(&one) == "0x3c00" => (Element::B16, false),
        Ok(0x3c00) => (Element::F16, is_packed),
        Ok(0x3f80) => (Element::Bf16, is_packed),
        Ok(0x3ff0_0000_0000_0000) if is_pair || subject.mnemonic.contains("f64") => {
            let shifts_literal = literal
                .map(|literal| literal.decoded.operands[index] != LITERAL_BITS[0].to_string());
            (
                if shifts_literal.unwrap_or(is_float || subject.mnemonic.contains("f64")) {
                    Element::F64
                } else {
                    Element::B64
                },
                false,
            )
        }
        _ => (if is_float { Element::F32 } else { Element::B32 }, false),
    });
    Ok(())
}

/// The literal that always follows the opcode, if there is one.
pub fn literal(
    subject: &mut Subject,
    words: Words,
    base: &Answer,
    others: &[Observed],
) -> Result<Option<Observed>> {
    let place = subject
        .encoding
        .places
        .iter()
        .find(|(_, place)| matches!(place.spec.kind, Kind::Literal | Kind::Constant));
    let dwords = (base.decoded.dwords - usize::from(subject.encoding.dwords)) as u8;
    let (Some((name, _)), Some(answer)) =
        (place.filter(|_| dwords > 0), subject.ask(with_literal(subject, words))?)
    else {
        return Ok(None);
    };
    let Some(position) =
        answer.text.words.iter().position(|word| word.ends_with(&format!("{:x}", LITERAL_BITS[0])))
    else {
        return Ok(None);
    };
    let element = others.iter().find_map(|other| other.element).or(Some((Element::B32, false)));
    Ok(Some(Observed {
        width: Some(Width::Dwords([dwords; 2])),
        element,
        ..Observed::immediate(name.0, position)
    }))
}

/// The lane masks that are printed but not encoded. One after all other operands is a source.
pub fn implied(encoding: &Encoding, text: &Text, others: &[Observed]) -> Vec<Observed> {
    let mut places = encoding
        .places
        .iter()
        .filter(|(_, place)| matches!(place.spec.kind, Kind::Implied(_)))
        .map(|(name, _)| name.0);
    let (first, last) = (places.next(), places.next_back());
    let masks = text
        .words
        .iter()
        .enumerate()
        .filter(|(_, word)| corrections::IMPLIED_MASKS.contains(&word.as_str()));
    let observed = masks.filter_map(|(position, _)| {
        let is_source = others.iter().all(|other| other.position < position);
        let (name, access) =
            if is_source { (last?, Access::Read) } else { (first?, Access::Write) };
        Some(Observed {
            access,
            width: Some(Width::Dwords([1, 2])),
            ..Observed::immediate(name, position)
        })
    });
    observed.collect()
}
