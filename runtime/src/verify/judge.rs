//! Hands the output to `gfxpatch-verify`, with the facts of the spec and the walk's claim.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use gfxpatch_isa::{File, Instruction, Register, Value, WaveSize};
use gfxpatch_object::Metadata;
use gfxpatch_object::metadata::{self, LARGEST_WORKGROUP};
use gfxpatch_targets::machine::{Banks, EXEC, Role, Sequence, Transfers};
use gfxpatch_verify::{self as judge, Claim, Facts, Fault, Piece, Processor, Trigger};

use super::Mismatch;
use super::case::Case;
use super::locations::Locations;
use crate::Error;
use crate::analysis::ModuleAnalyses;
use crate::passes::{Selection, probe};

struct Spec<'c, 'p> {
    case: &'c Case<'p>,
    selection: Selection,
    /// By descriptor symbol.
    workgroups: OnceCell<HashMap<&'p [u8], u64>>,
}

impl Case<'_> {
    /// Where the walk has found each old instruction.
    pub fn claim(&self, locations: &mut Locations) -> Claim {
        let mut runs = Vec::with_capacity(locations.spans.len());
        for (function, body) in self.old.functions.iter().zip(&locations.bodies) {
            let spans = &locations.spans[body.spans.clone()];
            // Trampolines may have taken the place of reserved room.
            let ends = spans.iter().skip(1).map(|next| next.old).chain([function.spare_start]);
            runs.extend(spans.iter().zip(ends).map(|(span, end)| Piece {
                old: span.old..end,
                new: span.new..span.new + end.saturating_sub(span.old),
            }));
        }
        Claim::new(runs, std::mem::take(&mut locations.patches))
    }

    /// Gives the new instructions that it has asked the rules about, in order.
    pub fn judge(&self, claim: &Claim, selection: Selection) -> Result<Vec<u64>, Error> {
        let passed =
            self.ask_judge(claim, selection).map_err(|Fault { old, new, what, .. }| {
                match (old, new) {
                    (Some(old), _) => self.mismatch(old, new, what),
                    (None, Some(new)) => self.stray(new, what),
                    (None, None) => Mismatch::of_file(what).into(),
                }
            })?;
        self.check_replays(passed.may_disturb_replay)?;
        Ok(passed.suspects)
    }

    pub fn ask_judge(&self, claim: &Claim, selection: Selection) -> Result<judge::Passed, Fault> {
        let spec = Spec { case: self, selection, workgroups: OnceCell::new() };
        judge::judge(self.old.object.bytes, self.new.object.bytes, &spec.processor(), &spec, claim)
    }

    /// Runs the checker on the functions of these patches, which must bring no finding of their own.
    fn check_replays(&self, mut patches: Vec<Range<u64>>) -> Result<(), Error> {
        if patches.is_empty() {
            return Ok(());
        }
        patches.sort_unstable_by_key(|patch| patch.start);
        let functions = patches.iter().filter_map(|patch| self.new.function_index(patch.start));
        let names: HashSet<_> =
            functions.map(|at| self.new.name(&self.new.functions[at])).collect();
        let (old, new) = (self.old.object.bytes, self.new.object.bytes);
        let is_in_patch = |finding: &crate::check::Finding| {
            let next = patches.partition_point(|patch| patch.end <= finding.at.address);
            patches.get(next).is_some_and(|patch| patch.contains(&finding.at.address))
                && finding
                    .other
                    .and_then(|it| it.instruction)
                    .is_some_and(|it| it.accesses_memory())
        };
        let checked = crate::check::check_functions(new, |name| names.contains(name))?;
        if !checked.findings.iter().any(is_in_patch) {
            return Ok(());
        }
        match crate::check::added(old, new)?.findings.into_iter().find(is_in_patch) {
            Some(found) => {
                let (kind, code) = (found.kind, self.new_code(found.at.address));
                let what = format!("{code} brings a finding of `{kind}`: {}", found.reason);
                Err(self.stray(found.at.address, what))
            }
            None => Ok(()),
        }
    }
}

impl Spec<'_, '_> {
    fn processor(&self) -> Processor {
        let (target, machine) = (self.case.target, self.case.book.machine);
        let (fields, group) = (&machine.descriptor, target.compute_unit.as_ref());
        let files = group.map_or(machine.vgpr_files, |group| group.vgpr_files);
        let simds = [files[0].lanes_per_round_on_cu, files[0].lanes_per_round];
        let opcode = |transfers: &Transfers| {
            let mut code = Sequence::new(machine.isa, WaveSize::Wave32);
            (transfers.vector)(Value::Register(Register::new(File::Vector, 0, 1)), 0, &mut code)
                .ok()?;
            Some(code.items.first()?.instruction.opcode())
        };
        // A bank switch has to wait for replays too, on a processor that has them.
        let mut waits = Sequence::new(machine.isa, WaveSize::Wave32);
        if (machine.switch_banks)(0, 0, &mut waits).is_ok() && waits.items.pop().is_some() {
            _ = (machine.drain)(&mut waits);
        }
        let replay_waits = waits.words().collect();
        Processor {
            isa: machine.isa,
            descriptor: judge::DescriptorFields {
                wave32: fields.wave32,
                wgp_mode: fields.wgp_mode,
                user_scalars: fields.user_scalars,
                vector_blocks: fields.vector_blocks,
                dynamic_vectors: fields.dynamic_vectors,
                private_size: fields.private_size,
                private_enabled: fields.private_enabled,
                dynamic_stack: fields.dynamic_stack,
            },
            register_files: files.map(|file| judge::RegisterFile {
                granule: file.granule,
                allocation: file.allocation,
                pool: file.pool,
                most: file.most,
            }),
            simds: simds.map(|lanes| lanes / u16::from(WaveSize::Wave32.lanes())),
            exec: EXEC,
            return_address: machine.sgprs.return_address.0.trailing_zeros() as u16,
            call_clobbered: machine.sgprs.call_clobbered.0,
            spare_scalars: machine.sgprs.temporaries.0,
            spare_vectors: (0..Banks::REGISTERS)
                .filter(|&it| machine.vgprs.call_clobbered.contains(it))
                .collect(),
            argument_vectors: machine.vgprs.results.end(),
            replay_waits,
            no_op: machine.no_op,
            spill: opcode(&machine.save).zip(opcode(&machine.restore)).map(Into::into),
            allows_spills: !self.selection.forbids_spills,
        }
    }
}

impl Facts for Spec<'_, '_> {
    fn role(&self, instruction: &Instruction) -> Option<judge::Role> {
        use judge::Role::*;
        let adds = |negates, reads_carry, writes_carry| Adds { negates, reads_carry, writes_carry };
        Some(match (self.case.book.machine.role)(instruction).ok()?? {
            Role::ReadsPc => ReadsPc,
            Role::Adds | Role::AddsOffsets => adds(false, false, false),
            Role::Subtracts => adds(true, false, false),
            Role::AddsLow => adds(false, false, true),
            Role::AddsHigh => adds(false, true, true),
            Role::SubtractsLow => adds(true, false, true),
            Role::SubtractsHigh => adds(true, true, true),
            Role::Multiplies => Multiplies,
            Role::ShiftsLeft => ShiftsLeft,
            Role::TakesMagnitude => TakesMagnitude,
            Role::IsAtLeast => Compares([false, true, true]),
            Role::IsLess => Compares([true, false, false]),
            Role::BranchesIfSet => BranchesIf(true),
            Role::BranchesIfClear => BranchesIf(false),
            Role::Loads => Loads,
            Role::ExtendsAddress => ExtendsAddress,
            Role::SplitsAddress => SplitsAddress,
            Role::TagsAddress => TagsAddress,
            Role::Copies => Copies,
            Role::WritesLane => WritesLane,
            Role::ReadsLane => ReadsLane,
            Role::PrefetchesCode => PrefetchesCode,
            Role::SetsBanks(mode) | Role::LoadsBanks(mode) => SetsBanks(Some(mode)),
            Role::LosesBanks => SetsBanks(None),
            Role::Aborts => Aborts,
            Role::ReadsCondition => ReadsCondition,
            Role::WaitsForCaller => WaitsForCaller,
            _ => return None,
        })
    }

    fn may_trigger(&self, instruction: &Instruction) -> bool {
        self.case.book.rules_for(instruction, self.selection.enabled) != 0
    }

    fn triggers(&self, addresses: &[u64]) -> Vec<(u64, Trigger)> {
        let module = ModuleAnalyses::new(self.case.new);
        let groups = self.case.new.groups.iter();
        groups.flat_map(|it| probe(self.selection, &module.analyse(it), addresses)).collect()
    }

    fn workgroup(&self, descriptor: &[u8]) -> u64 {
        let all = self.workgroups.get_or_init(|| {
            let (mut all, keys) = (HashMap::new(), [metadata::SYMBOL, metadata::WORKGROUP_SIZE]);
            let read = metadata::for_each_kernel(self.case.old.object, keys, |[symbol, size]| {
                let size = size.and_then(Metadata::integer).unwrap_or(LARGEST_WORKGROUP);
                let known = all.entry(symbol.and_then(Metadata::bytes).unwrap_or_default());
                known.and_modify(|known: &mut u64| *known = size.max(*known)).or_insert(size);
                Ok(())
            });
            read.map(|()| all).unwrap_or_default()
        });
        all.get(descriptor).copied().unwrap_or(LARGEST_WORKGROUP)
    }
}
