//! Finds out what LLVM makes of one opcode number in one encoding.

use anyhow::Result;
use gfxpatch_isa::table::{Kind, Modifier, Presence};
use gfxpatch_isa::{Bit, Field, Words};
use gfxpatch_spec::isa::{Encoding, Family, FamilyForm, Place, WidthTable};

use super::operand::{self, Observed, Sample, Width};
use super::text::Text;
use super::{Session, corrections, image};
use crate::probe::Decoded;

/// What was found.
pub struct Found {
    pub mnemonic: String,
    pub is_suffixed: bool,
    /// LLVM's internal name.
    pub name: String,
    /// The text of the instance that was studied.
    pub text: String,
    pub operands: Vec<Observed>,
    pub modifiers: Vec<&'static str>,
    pub defaults: Vec<(&'static str, u32)>,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
}

/// A form under study.
pub struct Subject<'a> {
    pub session: &'a mut Session,
    pub encoding: &'a Encoding,
    /// The encoding of the other half of a dual instruction.
    partner: Option<&'a Encoding>,
    pub is_second: bool,
    pub is_extended: bool,
    /// Answers with another mnemonic do not count. It is empty until one is known.
    pub mnemonic: String,
    /// A suffix that LLVM does not print, but needs in order to choose this form.
    added_suffix: &'static str,
}

/// A decoded variation.
pub struct Answer {
    pub decoded: Decoded,
    pub text: Text,
}

/// Words to start from, and the fields that were set to get them.
type Seed = (Words, Vec<(&'static str, u32)>);

pub fn study(
    session: &mut Session,
    family: &Family,
    form: &FamilyForm,
    number: u32,
) -> Result<Option<Found>> {
    let encoding = &form.encodings[0];
    if number + form.base > encoding.opcode.max() {
        return Ok(None);
    }
    let is_partner = |other: &&Encoding| {
        encoding.second.is_some_and(|name| name.0 == other.name)
            || other.second.is_some_and(|name| name.0 == encoding.name)
    };
    let partner = family.forms.iter().flat_map(|form| &form.encodings).find(is_partner);
    let is_second = partner.is_some() && encoding.second.is_none();
    let mut subject = Subject {
        session,
        encoding,
        partner,
        is_second,
        is_extended: form.is_extended,
        mnemonic: String::new(),
        added_suffix: "",
    };
    let seeds = subject.seeds(number + form.base);
    let answers = subject.ask_all(&seeds.iter().map(|(words, _)| *words).collect::<Vec<_>>())?;
    let needs_seed = answers[0].is_none();
    for ((words, settings), answer) in seeds.into_iter().zip(answers) {
        let Some(answer) = answer else { continue };
        // The disassembler knows some opcodes of other processors, but the assembler does not.
        if !is_second
            && subject
                .session
                .probe
                .assemble(&answer.text.mnemonic)?
                .is_err_and(|message| crate::probe::is_unsupported(&message))
        {
            continue;
        }
        subject.mnemonic = answer.text.mnemonic;
        for suffix in ["", form.suffix] {
            subject.added_suffix = suffix;
            if let Some(found) =
                subject.examine(words, form, if needs_seed { &settings } else { &[] })?
            {
                return Ok(Some(image::size(found, encoding)));
            }
        }
    }
    if !subject.mnemonic.is_empty() {
        eprintln!(
            "note: LLVM decodes {} in {}, but assembles no instance of it",
            subject.mnemonic, form.name
        );
    }
    Ok(None)
}

pub fn with(mut words: Words, field: Field, value: u32) -> Words {
    field.put(&mut words, value);
    words
}

pub fn flipped(mut words: Words, bit: Bit) -> Words {
    let value = bit.get(&words);
    bit.put(&mut words, !value);
    words
}

/// `words` with each index of `table` in turn.
pub fn keyed(words: Words, table: &WidthTable) -> Vec<Words> {
    match table.equals {
        Some(value) if table.key.get(&words) == value => vec![with(words, table.key, 0), words],
        Some(value) => vec![words, with(words, table.key, value)],
        None => (0..=table.key.max()).map(|key| with(words, table.key, key)).collect(),
    }
}

impl Subject<'_> {
    pub fn ask_all(&mut self, variations: &[Words]) -> Result<Vec<Option<Answer>>> {
        let has_literal = |encoding: &Encoding| {
            encoding.literal > 0
                || encoding.places.iter().any(|(_, place)| place.spec.kind == Kind::Constant)
        };
        let longest =
            usize::from(self.encoding.dwords) + if has_literal(self.encoding) { 2 } else { 0 };
        let answers = self.session.probe.decode_all(variations)?.into_iter().map(|decoded| {
            let decoded = decoded.filter(|decoded| {
                (self.encoding.dwords.into()..=longest).contains(&decoded.dwords)
            })?;
            let text = Text::new(&decoded.text, self.is_second);
            (self.mnemonic.is_empty() || text.mnemonic == self.mnemonic)
                .then_some(Answer { decoded, text })
        });
        Ok(answers.collect())
    }

    pub fn ask(&mut self, words: Words) -> Result<Option<Answer>> {
        Ok(self.ask_all(&[words])?.pop().flatten())
    }

    /// LLVM's own words for the text of `answer`, if they are of the same form.
    pub fn reassemble(&mut self, answer: &Answer) -> Result<Option<Words>> {
        let line = answer.decoded.text.replacen(
            &self.mnemonic,
            &format!("{}{}", self.mnemonic, self.added_suffix),
            1,
        );
        let Ok(assembled) = self.session.probe.assemble(&line)? else { return Ok(None) };
        let words = std::array::from_fn(|index| assembled.get(index).copied().unwrap_or(0));
        // The assembler prefers the shorter of two dual encodings, whose length says nothing here.
        Ok((assembled.len() == answer.decoded.dwords || self.partner.is_some()).then_some(words))
    }

    /// The decoder wants unused fields at certain values, so several starts are tried.
    fn seeds(&self, number: u32) -> Vec<Seed> {
        let encoding = self.encoding;
        let complete = |words: Words| {
            with(
                std::array::from_fn(|index| {
                    words[index] & !encoding.mask[index] | encoding.value[index]
                }),
                encoding.opcode,
                number,
            )
        };
        let start = complete(encoding.defaults);
        if let Some(partner) = self.partner {
            return vec![(operand::with_partner(start, partner, self.is_second), Vec::new())];
        }
        let fields = || encoding.fields();
        let singles = encoding
            .modifiers
            .iter()
            .filter(|(_, candidate)| !candidate.is_implied(|_| false))
            .flat_map(|(name, candidate)| {
                let most = candidate.for_operands(|_| true).field.max();
                [0, 1, 2, 3, 6, most]
                    .into_iter()
                    .filter(move |&value| value <= most && most < 16)
                    .map(|value| vec![(name.0, value)])
            });
        let switched_off =
            encoding.places.iter().filter_map(|(name, place)| match place.spec.kind {
                Kind::ScalarOrOff(off) => Some([vec![(name.0, off.into())], vec![(name.0, 0)]]),
                _ => None,
            });
        let hinted = corrections::SEEDS.iter().map(|settings| settings.to_vec());
        let mut seeds: Vec<Seed> = vec![(start, Vec::new())];
        for settings in singles.chain(switched_off.flatten()).chain(hinted) {
            let set = |words, &(name, value): &(&str, u32)| {
                fields()
                    .filter(|(known, _)| known.0 == name)
                    .fold(words, |words, (_, field)| with(words, field, value))
            };
            let words = complete(settings.iter().fold(start, set));
            if seeds.iter().all(|(known, _)| *known != words) {
                seeds.push((words, settings));
            }
        }
        seeds
    }

    fn examine(
        &mut self,
        seed: Words,
        form: &FamilyForm,
        settings: &[(&'static str, u32)],
    ) -> Result<Option<Found>> {
        let mut instance = None;
        for samples in operand::find_registers(self, seed)? {
            instance = self.fullest(seed, &samples)?.map(|fullest| (samples, fullest));
            if instance.is_some() {
                break;
            }
        }
        let Some((samples, (words, answer, canonical))) = instance else { return Ok(None) };
        let description = self.session.probe.describe(&answer.decoded.name)?;
        let mut operands = Vec::new();
        for sample in &samples {
            operands.extend(operand::measure(self, sample, words)?);
        }
        operands.extend(self.immediates(words, &answer)?);
        operands.extend(operand::literal(self, words, &answer, &operands)?);
        let implied = operand::implied(self.encoding, &answer.text, &operands);
        // LLVM's lists for extended forms name registers that are really operands.
        let is_named = |register: &&String| {
            !form.is_extended && (implied.is_empty() || !register.starts_with("VCC"))
        };
        let implicit = |registers: &[String]| {
            registers
                .iter()
                .filter(is_named)
                .map(|name| name.trim_end_matches("_LO").to_lowercase())
                .collect()
        };
        let (reads, writes) = (implicit(&description.reads), implicit(&description.writes));
        operands.extend(implied);
        operands.sort_by_key(|operand| operand.position);
        let modifiers = self.modifiers(words, &answer, &operands)?;
        let modifiers = self.wide_wave_modifiers(words, &operands)?.unwrap_or(modifiers);
        let defaults = self.defaults(canonical, &operands, &modifiers, settings);

        let stem = self.mnemonic.strip_suffix(form.suffix).filter(|_| !form.suffix.is_empty());
        let (mnemonic, is_suffixed) = (
            stem.unwrap_or(&self.mnemonic).to_owned(),
            stem.is_some() || !self.added_suffix.is_empty(),
        );
        Ok(Some(Found {
            mnemonic,
            is_suffixed,
            name: answer.decoded.name,
            text: answer.decoded.text,
            operands,
            modifiers,
            defaults,
            reads,
            writes,
        }))
    }

    /// The instance that shows the most registers and that LLVM assembles, with LLVM's words.
    fn fullest(
        &mut self,
        seed: Words,
        samples: &[Sample],
    ) -> Result<Option<(Words, Answer, Words)>> {
        let filled = samples.iter().fold(seed, |words, sample| sample.put(words));
        let tables = samples
            .iter()
            .flat_map(|sample| &sample.place.widths)
            .filter_map(|name| self.encoding.width_table(name));
        let mut variations = vec![filled];
        variations.extend(tables.flat_map(|table| keyed(filled, table)));
        let Encoding { mask, value, .. } = self.encoding;
        variations.retain(|words| {
            (0..words.len()).all(|index| words[index] & mask[index] == value[index])
        });
        let answers = self.ask_all(&variations)?;
        let mut decoded: Vec<_> = variations
            .into_iter()
            .zip(answers)
            .filter_map(|(words, answer)| Some((words, answer?)))
            .collect();
        decoded.sort_by_key(|(_, answer)| std::cmp::Reverse(answer.text.register_count()));
        for (words, answer) in decoded {
            if let Some(canonical) = self.reassemble(&answer)? {
                return Ok(Some((words, answer, canonical)));
            }
        }
        Ok(None)
    }

    fn print(&self, number: &Modifier, words: Words) -> Option<String> {
        let mut text = Vec::new();
        let is_shown =
            number.presence != Presence::Optional || number.field.get(&words) != number.default;
        (is_shown && self.session.isa.print_number(number, &words, &mut text))
            .then(|| String::from_utf8_lossy(&text).into_owned())
    }

    /// How well `number` predicts LLVM's text as each of its bits is flipped, and where it stands.
    fn score(
        &mut self,
        number: &Modifier,
        words: Words,
        base: &Answer,
    ) -> Result<Option<(i32, usize)>> {
        let bits = number
            .field
            .runs()
            .flat_map(|run| (0..run.width).map(move |bit| Bit(run.offset() + bit)));
        let variations: Vec<_> = bits.map(|bit| flipped(words, bit)).collect();
        let answers = self.ask_all(&variations)?;
        let in_base = self.print(number, words).map(|text| base.text.position(&text));
        let (mut hits, mut misses, mut position) = (0, 0, None);
        for (variation, answer) in variations.into_iter().zip(&answers) {
            let (Some(answer), Some(text)) = (answer, self.print(number, variation)) else {
                continue;
            };
            match answer.text.position(&text).filter(|_| answer.text != base.text) {
                Some(at) => (hits, position) = (hits + 1, Some(at)),
                None => misses += 1,
            }
        }
        let is_forced = answers.iter().all(Option::is_none) || number.field.width() == 1;
        let position = position.or(in_base.flatten().filter(|_| is_forced));
        // A number that shows at its default, or fails to, tells some candidates apart.
        let is_absent = position.is_some_and(|at| {
            number.presence == Presence::Optional
                && in_base.is_none()
                && base.text.words.get(at).is_some_and(|word| {
                    word == "0" || word.starts_with(&format!("{}:", number.name))
                })
        });
        Ok(position
            .filter(|_| in_base != Some(None) && !is_absent)
            .map(|at| (4 * hits - 2 * misses - i32::from(number.field.width()), at)))
    }

    fn immediates(&mut self, words: Words, base: &Answer) -> Result<Vec<Observed>> {
        let mut best: Vec<(i32, usize, &'static str, &Place)> = Vec::new();
        for (name, place) in &self.encoding.places {
            let Some(immediate) = &place.immediate else { continue };
            // Most bits of a structured immediate show only next to its defaults.
            let Some((score, position)) = self.score(immediate, words, base)? else { continue };
            best.push((score, position, name.0, place));
        }
        best.sort_by_key(|&(score, ..)| -score);
        let mut chosen: Vec<Observed> = Vec::new();
        for (_, position, name, place) in best {
            let overlaps = |other: &Observed| {
                self.encoding
                    .place(other.name)
                    .is_some_and(|other| share_bits(other.field(), place.field()))
            };
            if !chosen.iter().any(overlaps) {
                chosen.push(Observed::immediate(name, position));
            }
        }
        Ok(chosen)
    }

    fn modifiers(
        &mut self,
        words: Words,
        base: &Answer,
        operands: &[Observed],
    ) -> Result<Vec<&'static str>> {
        let has = |name: &str| operands.iter().any(|operand| operand.name == name);
        let mut scored = Vec::new();
        for (order, (key, candidate)) in self
            .encoding
            .modifiers
            .iter()
            .enumerate()
            .filter(|(_, (_, candidate))| !candidate.is_implied(has))
        {
            let modifier = candidate.for_operands(has);
            if let Some((score, _)) = self.score(&modifier, words, base)? {
                scored.push((score, order, key.0, modifier));
            }
        }
        scored.sort_by_key(|&(score, ..)| -score);
        let mut chosen: Vec<(usize, &'static str, Modifier)> = Vec::new();
        for (_, order, key, modifier) in scored {
            if chosen.iter().all(|(.., other)| {
                other.name != modifier.name && !share_bits(other.field, modifier.field)
            }) {
                chosen.push((order, key, modifier));
            }
        }
        chosen.sort_by_key(|&(order, ..)| order);
        Ok(chosen.into_iter().map(|(_, key, _)| key).collect())
    }

    /// The modifiers in wave64, if vector operands are narrower there: their selectors then widen.
    fn wide_wave_modifiers(
        &mut self,
        words: Words,
        operands: &[Observed],
    ) -> Result<Option<Vec<&'static str>>> {
        if !operands.iter().any(
            |operand| matches!(operand.width, Some(Width::Dwords([narrow, wide])) if wide < narrow),
        ) {
            return Ok(None);
        }
        std::mem::swap(&mut self.session.probe, &mut self.session.other);
        let modifiers =
            self.ask(words)?.map(|base| self.modifiers(words, &base, operands)).transpose();
        std::mem::swap(&mut self.session.probe, &mut self.session.other);
        modifiers
    }

    /// The unused fields in which LLVM's words differ from the encoding's defaults, and the
    /// modifiers without which LLVM does not decode the opcode.
    fn defaults(
        &self,
        canonical: Words,
        operands: &[Observed],
        modifiers: &[&str],
        settings: &[(&'static str, u32)],
    ) -> Vec<(&'static str, u32)> {
        if self.partner.is_some() {
            return Vec::new();
        }
        let encoding = self.encoding;
        let has = |name: &str| operands.iter().any(|operand| operand.name == name);
        let used_modifiers = encoding
            .modifiers
            .iter()
            .filter(|(name, candidate)| modifiers.contains(&name.0) || candidate.is_implied(has));
        let used_places =
            operands.iter().filter_map(|operand| Some(encoding.place(operand.name)?.field()));
        let used = used_modifiers
            .map(|(_, candidate)| candidate.for_operands(has).field)
            .chain(used_places);
        let mut blank =
            used.fold(encoding.defaults, |blank, field| with(blank, field, field.get(&canonical)));
        blank = std::array::from_fn(|index| {
            blank[index] & !encoding.mask[index] | canonical[index] & encoding.mask[index]
        });
        for place in operands.iter().filter_map(|operand| encoding.place(operand.name)) {
            [place.spec.switch, place.spec.accumulator]
                .into_iter()
                .for_each(|bit| bit.put(&mut blank, bit.get(&canonical)));
        }
        let mut defaults: Vec<_> =
            settings.iter().copied().filter(|(name, _)| modifiers.contains(name)).collect();
        for (name, field) in encoding.fields() {
            if field.get(&blank) != field.get(&canonical) {
                blank = with(blank, field, field.get(&canonical));
                defaults.push((name.0, field.get(&canonical)));
            }
        }
        defaults
    }
}

fn share_bits(left: Field, right: Field) -> bool {
    right.get(&left.mask()) != 0
}
