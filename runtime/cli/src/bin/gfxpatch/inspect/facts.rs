//! What `inspect` finds out. The members are the keys of its JSON.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use gfxpatch::read::{self, Function, FunctionKind, Kernel, Limit};
use gfxpatch::{Error, Refusal, Rewriter};
use gfxpatch_cli::names::{KernelFilter, demangle};
use gfxpatch_cli::walk::Object;
use serde::Serialize;

use super::json;

/// By rule.
pub type Counts = BTreeMap<&'static str, usize>;

#[derive(Default, Serialize)]
pub struct ObjectFacts<'a> {
    pub path: &'a str,
    pub target: &'a str,
    pub bytes: usize,
    /// Absent, like all that follows, if no spec describes the target.
    pub version: Option<u8>,
    pub code_bytes: Option<usize>,
    /// Absent if the rewrite is refused as a whole.
    pub sites: Option<Counts>,
    pub refused: Counts,
    pub kernels: Vec<KernelFacts<'a>>,
    /// The device functions.
    pub functions: Vec<FunctionFacts>,
}

#[derive(Serialize)]
pub struct FunctionFacts {
    pub name: String,
    pub demangled: Option<String>,
    pub address: u64,
    pub code_bytes: u64,
    pub sites: Counts,
    pub refused: Counts,
}

#[derive(Serialize)]
pub struct KernelFacts<'a> {
    #[serde(flatten)]
    pub function: FunctionFacts,
    pub vgprs: Option<u64>,
    pub agprs: Option<u64>,
    pub sgprs: Option<u64>,
    pub allocated_vgprs: Option<u16>,
    pub vgpr_spills: Option<u64>,
    pub sgpr_spills: Option<u64>,
    pub scratch_bytes: Option<u32>,
    pub lds_bytes: Option<u32>,
    pub wave_size: u8,
    pub occupancy: Option<u16>,
    pub occupancy_limit: Option<&'static str>,
    #[serde(flatten, serialize_with = "json::descriptor_and_metadata")]
    pub kernel: Kernel<'a>,
}

/// The sites and the refusals of each function, by its address.
#[derive(Default)]
struct Sites(HashMap<u64, (Counts, Counts)>);

impl<'a> ObjectFacts<'a> {
    pub fn gather(found: &'a Object, filter: &KernelFilter, rewriter: &Rewriter) -> Result<Self> {
        let (path, target, bytes) = (&*found.path, &*found.processor, found.bytes().len());
        let mut facts = Self { path, target, bytes, ..Self::default() };
        let is_in_container = found.file.display().to_string() != path;
        if found.target.is_err() && is_in_container {
            return Ok(facts);
        }
        let object = read::Object::parse(found.bytes())?;
        facts.version = Some(object.version());
        facts.code_bytes = Some(object.functions().iter().map(|it| it.bytes().len()).sum());

        let kernels = object.kernels()?.into_iter();
        let kernels: Vec<_> = kernels.filter(|kernel| filter.takes(&kernel.name)).collect();
        let functions = object.functions().iter();
        let functions = functions.filter(|it| it.kind == FunctionKind::Device);
        let functions: Vec<_> = functions.filter(|it| filter.takes(&it.name)).collect();
        if filter.kernel.is_some() && kernels.is_empty() && functions.is_empty() {
            return Ok(facts);
        }
        let sites = facts.count_sites(&object, rewriter)?;
        let describe = |kernel: Kernel<'a>| {
            let code = object.function_at(kernel.entry);
            KernelFacts::new(sites.describe(&kernel.name, kernel.entry, code), kernel)
        };
        facts.kernels = kernels.into_iter().map(describe).collect();
        let describe = |code: &Function| sites.describe(&code.name, code.address, Some(code));
        facts.functions = functions.into_iter().map(describe).collect();
        Ok(facts)
    }

    fn count_sites(&mut self, object: &read::Object, rewriter: &Rewriter) -> Result<Sites> {
        let (patches, refusals) = match rewriter.rewrite(object.bytes()).map(|done| done.report) {
            Ok(report) => {
                self.sites = Some(report.sites.into_iter().collect());
                (report.patches, report.allowed)
            }
            Err(Error::Refused(refusals)) => (Vec::new(), refusals),
            Err(error) => return Err(error.into()),
        };
        let mut sites = Sites::default();
        let owner = |address| object.function_at(address).map_or(address, |found| found.address);
        for patch in patches {
            *sites.0.entry(owner(patch.address)).or_default().0.entry(patch.rule).or_default() += 1;
        }
        for Refusal { address, rule, .. } in refusals {
            *sites.0.entry(owner(address)).or_default().1.entry(rule).or_default() += 1;
            *self.refused.entry(rule).or_default() += 1;
        }
        Ok(sites)
    }
}

impl Sites {
    fn describe(&self, name: &str, address: u64, code: Option<&Function>) -> FunctionFacts {
        let (sites, refused) = self.0.get(&address).cloned().unwrap_or_default();
        let (demangled, code_bytes) = (demangle(name), code.map_or(0, |code| code.size));
        FunctionFacts { name: name.into(), demangled, address, code_bytes, sites, refused }
    }
}

impl<'a> KernelFacts<'a> {
    fn new(function: FunctionFacts, kernel: Kernel<'a>) -> Self {
        let occupancy = kernel.occupancy();
        Self {
            function,
            vgprs: kernel.number(".vgpr_count"),
            agprs: kernel.number(".agpr_count"),
            sgprs: kernel.number(".sgpr_count"),
            allocated_vgprs: kernel.descriptor.vector_registers(),
            vgpr_spills: kernel.number(".vgpr_spill_count"),
            sgpr_spills: kernel.number(".sgpr_spill_count"),
            scratch_bytes: kernel.descriptor.private_bytes(),
            lds_bytes: kernel.descriptor.shared_bytes(),
            wave_size: kernel.descriptor.wave().lanes(),
            occupancy: occupancy.map(|found| found.waves),
            occupancy_limit: occupancy.and_then(|found| match found.limit {
                Limit::VectorRegisters => Some("vgprs"),
                Limit::ScalarRegisters => Some("sgprs"),
                Limit::SharedMemory => Some("lds"),
                _ => None,
            }),
            kernel,
        }
    }
}
