//! What `inspect` finds out. The members are the keys of its JSON.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use gfxpatch::read::{
    self, Descriptor, Function, FunctionKind, Kernel, KernelOutline, Limit, Metadata, Outline,
    SymbolKind,
};
use gfxpatch::{Error, Refusal, Rewriter, Target};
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
    pub version: u8,
    /// Absent if no spec describes the target.
    pub code_bytes: Option<usize>,
    /// Absent then too, and if the rewrite is refused as a whole.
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
    pub scratch_bytes: Option<u64>,
    pub lds_bytes: Option<u64>,
    pub wave_size: Option<u64>,
    pub occupancy: Option<u16>,
    pub occupancy_limit: Option<&'static str>,
    #[serde(serialize_with = "json::descriptor")]
    pub descriptor: Option<Descriptor<'a>>,
    #[serde(serialize_with = "json::metadata")]
    pub metadata: Option<Metadata<'a>>,
}

/// The sites and the refusals of each function, by its address.
#[derive(Default)]
struct Sites(HashMap<u64, (Counts, Counts)>);

impl<'a> ObjectFacts<'a> {
    pub fn gather(found: &'a Object, filter: &KernelFilter, rewriter: &Rewriter) -> Result<Self> {
        let (path, target, bytes) = (&*found.path, &*found.processor, found.bytes().len());
        let mut facts = Self { path, target, bytes, ..Self::default() };
        // An object that claims a GPU which we know must have its machine number.
        if found.target.is_err() && Target::named(target).is_none() {
            facts.add_outline(Outline::parse(found.bytes())?, filter);
            return Ok(facts);
        }
        let object = read::Object::parse(found.bytes())?;
        facts.version = object.version();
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
            let size = object.function_at(kernel.entry).map_or(0, |code| code.size);
            KernelFacts::new(sites.describe(&kernel.name, kernel.entry, size), &kernel)
        };
        facts.kernels = kernels.into_iter().map(describe).collect();
        let describe = |code: &Function| sites.describe(&code.name, code.address, code.size);
        facts.functions = functions.into_iter().map(describe).collect();
        Ok(facts)
    }

    /// Without a spec, the symbols and the metadata still tell most of it.
    fn add_outline(&mut self, outline: Outline<'a>, filter: &KernelFilter) {
        let (sites, mut functions) = (Sites::default(), BTreeMap::new());
        for symbol in outline.symbols.iter().filter(|it| it.kind == SymbolKind::Function) {
            functions.entry(symbol.address).or_insert(symbol);
        }
        self.version = outline.version;
        for KernelOutline { name, entry, metadata, .. } in &outline.kernels {
            if filter.takes(name) {
                let size = functions.get(entry).map_or(0, |symbol| symbol.size);
                self.kernels
                    .push(KernelFacts::stated(sites.describe(name, *entry, size), *metadata));
            }
        }
        for kernel in &outline.kernels {
            functions.remove(&kernel.entry);
        }
        let functions = functions.values().filter(|it| filter.takes(&it.name));
        self.functions =
            functions.map(|it| sites.describe(&it.name, it.address, it.size)).collect();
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
    fn describe(&self, name: &str, address: u64, code_bytes: u64) -> FunctionFacts {
        let (sites, refused) = self.0.get(&address).cloned().unwrap_or_default();
        let demangled = demangle(name);
        FunctionFacts { name: name.into(), demangled, address, code_bytes, sites, refused }
    }
}

impl<'a> KernelFacts<'a> {
    /// What the metadata states.
    fn stated(function: FunctionFacts, metadata: Option<Metadata<'a>>) -> Self {
        let number = |key| metadata?.get(key)?.integer();
        Self {
            function,
            vgprs: number(".vgpr_count"),
            agprs: number(".agpr_count"),
            sgprs: number(".sgpr_count"),
            allocated_vgprs: None,
            vgpr_spills: number(".vgpr_spill_count"),
            sgpr_spills: number(".sgpr_spill_count"),
            scratch_bytes: number(".private_segment_fixed_size"),
            lds_bytes: number(".group_segment_fixed_size"),
            wave_size: number(".wavefront_size"),
            occupancy: None,
            occupancy_limit: None,
            descriptor: None,
            metadata,
        }
    }

    fn new(function: FunctionFacts, kernel: &Kernel<'a>) -> Self {
        let (descriptor, occupancy) = (kernel.descriptor, kernel.occupancy());
        Self {
            allocated_vgprs: descriptor.vector_registers(),
            scratch_bytes: descriptor.private_bytes().map(u64::from),
            lds_bytes: descriptor.shared_bytes().map(u64::from),
            wave_size: Some(descriptor.wave().lanes().into()),
            occupancy: occupancy.map(|found| found.waves),
            occupancy_limit: occupancy.and_then(|found| match found.limit {
                Limit::VectorRegisters => Some("vgprs"),
                Limit::ScalarRegisters => Some("sgprs"),
                Limit::SharedMemory => Some("lds"),
                _ => None,
            }),
            descriptor: Some(descriptor),
            ..Self::stated(function, kernel.metadata)
        }
    }
}
