//! Sends random instances of every form through both encoders, decoders, printers and parsers.

use anyhow::Result;
use gfxpatch_isa::{Instruction, Isa, WaveSize};

use super::differences::{Check, Report};
use super::random::Random;
use super::{hex, padded};
use crate::probe::Probe;

/// How many more rounds a form gets to show one instance on which everything agrees.
const EXTRA_ROUNDS: usize = 1500;

/// Checks every form, and gives for each an instance on which everything agrees.
pub fn check(
    probe: &mut Probe,
    isa: &'static Isa,
    wave: WaveSize,
    samples: usize,
    random: &mut Random,
    report: &mut Report,
) -> Result<Vec<Instruction>> {
    // Dual instructions exist in wave32 only.
    let has_instance = |it: &Instruction| wave == WaveSize::Wave32 || it.second_opcode().is_none();
    let blanks = blanks(isa, wave).filter(has_instance);
    let mut forms: Vec<_> = blanks.map(|blank| (blank, None)).collect();
    for round in 0..samples + EXTRA_ROUNDS {
        let mut open: Vec<_> =
            forms.iter_mut().filter(|(_, witness)| round < samples || witness.is_none()).collect();
        let instances: Vec<_> = open
            .iter()
            .map(|(blank, _)| {
                random
                    .instance(*blank, if round < samples { round % 4 == 3 } else { round % 4 != 3 })
            })
            .collect();
        let agreed = compare(probe, &instances, report)?;
        for (((_, witness), instance), agrees) in open.iter_mut().zip(instances).zip(agreed) {
            *witness = witness.or(agrees.then_some(instance));
        }
    }
    for (blank, _) in forms.iter().filter(|(_, witness)| witness.is_none()) {
        report.add(Check::Unconfirmed, &blank.to_string(), blank.words(), blank.encoding());
    }
    Ok(forms.into_iter().filter_map(|(_, witness)| witness).collect())
}

/// Checks that both assemblers reject the same, on instances that are likely to break a limit.
pub fn check_limits(
    probe: &mut Probe,
    isa: &'static Isa,
    wave: WaveSize,
    samples: usize,
    random: &mut Random,
    report: &mut Report,
) -> Result<()> {
    for _ in 0..samples {
        let instances = Vec::from_iter(blanks(isa, wave).map(|blank| random.crowded(blank)));
        compare(probe, &instances, report)?;
    }
    Ok(())
}

fn blanks(isa: &'static Isa, wave: WaveSize) -> impl Iterator<Item = Instruction> {
    isa.forms().map(move |blank| isa.instruction(blank.form(), blank.words(), wave))
}

/// For each instance, whether everything agrees.
fn compare(probe: &mut Probe, instances: &[Instruction], report: &mut Report) -> Result<Vec<bool>> {
    let texts: Vec<_> = instances.iter().map(Instruction::to_string).collect();
    let decoded = probe.decode_all(
        &instances.iter().map(|instance| padded(instance.words())).collect::<Vec<_>>(),
    )?;
    let assembled = probe.assemble_all(texts.iter().map(String::as_str))?;
    let results = instances.iter().zip(&texts).zip(decoded).zip(assembled);
    let agreed = results.map(|(((instance, text), decoded), assembled)| {
        // The text of an illegal instance may be legal in another form.
        if instance.check_legal().is_err() {
            let ours = instance.isa().assemble(text, instance.wave());
            report.count_instance(ours.is_err() && assembled.is_err());
            let fault = match (ours, assembled) {
                (Err(error), Ok(_)) => Some((Check::Accepted, error.message)),
                (Ok(_), Err(message)) => Some((Check::Rejected, message)),
                (Ok(ours), Ok(words)) if !is_same(&ours, &words) => {
                    Some((Check::Words, hex(&words)))
                }
                _ => None,
            };
            fault
                .iter()
                .for_each(|(check, other)| report.add(*check, text, instance.words(), other));
            return false;
        }
        let mut faults =
            Vec::from_iter(round_trip(instance, text).map(|fault| (Check::RoundTrip, fault)));
        // Where LLVM calls an instance invalid, what it would make of the words does not matter.
        match (assembled, decoded) {
            (Err(message), _) => faults.push((Check::Rejected, message)),
            (Ok(words), _) if !is_same(instance, &words) => {
                faults.push((Check::Words, hex(&words)))
            }
            (_, None) => faults.push((Check::Undecoded, String::new())),
            (_, Some(decoded))
                if decoded.text != *text || decoded.dwords != instance.words().len() =>
            {
                faults.push((Check::Text, decoded.text))
            }
            _ => {}
        }
        report.count_instance(false);
        faults.iter().for_each(|(check, other)| report.add(*check, text, instance.words(), other));
        faults.is_empty()
    });
    Ok(agreed.collect())
}

/// What goes wrong when the engine reads its own words and text, if anything.
fn round_trip(instance: &Instruction, text: &str) -> Option<String> {
    let (isa, wave) = (instance.isa(), instance.wave());
    let decoded = isa.decode_words(padded(instance.words()), wave);
    match (isa.assemble(text, wave), instance.rebuild()) {
        _ if decoded != Some(*instance) => Some(format!("decodes as {decoded:?}")),
        (_, rebuilt) if rebuilt != Ok(*instance) => Some(format!("is rebuilt as {rebuilt:?}")),
        (Err(error), _) => Some(error.message),
        (Ok(assembled), _) => (!is_same(instance, assembled.words()))
            .then(|| format!("assembles to {}", hex(assembled.words()))),
    }
}

fn is_same(instance: &Instruction, words: &[u32]) -> bool {
    let mut pairs = instance.words().iter().zip(words).zip(instance.ignored_bits());
    instance.words().len() == words.len()
        && pairs.all(|((ours, theirs), ignored)| (ours ^ theirs) & !ignored == 0)
}
