//! AMD's hotswap interface, in which two ISA names and some flags choose the rule sets.
//!
//! Which processors and features a name may hold, and what they select, comes from each set's
//! [`HotswapRequest`].

use std::collections::BTreeMap;
use std::fmt;

use gfxpatch_object::{CodeObject, Image, LE};
use object::read::elf::SectionHeader;

use crate::{Budget, Error, HotswapRequest, Output, Report, Rewriter, Rewritten, RuleSet, Target};

/// The flag that asks for the kernel entry fix.
pub const ENTRY_TRAMPOLINES: u64 = 0x1;
/// The flag that asks for the workarounds of the later stepping.
pub const STRICT_MODE: u64 = 0x2;
/// Each flag with its name on the command line and in the spec.
pub const FLAGS: [(u64, &str); 2] =
    [(ENTRY_TRAMPOLINES, "--entry-trampolines"), (STRICT_MODE, "--strict-mode")];

const NAME_PREFIX: &str = "amdgcn-amd-amdhsa--";
/// Any ISA name may carry these, and they select nothing.
const IGNORED_FEATURES: [&str; 2] = ["xnack", "sramecc"];

/// The outcome of a request, numbered as in AMD's C interface.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// The output is ready.
    Success = 0,
    /// The request is valid, but the object cannot be rewritten.
    Error = 1,
    /// A name, an option or the input is not valid.
    InvalidArgument = 2,
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Success => "SUCCESS",
            Self::Error => "ERROR",
            Self::InvalidArgument => "INVALID_ARGUMENT",
        })
    }
}

/// Why a request failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// An argument is missing or not valid.
    #[error("{0}")]
    InvalidArgument(String),
    /// The request needs a rule set that the spec does not have.
    #[error("no rule set of this processor serves {0}")]
    Unserved(&'static str),
    /// The object cannot be rewritten.
    #[error(transparent)]
    Rewrite(#[from] Error),
}

impl Failure {
    /// The status that AMD's interface gives for it.
    pub fn status(&self) -> Status {
        match self {
            Self::InvalidArgument(_) => Status::InvalidArgument,
            Self::Unserved(_) | Self::Rewrite(_) => Status::Error,
        }
    }
}

fn invalid(reason: impl ToString) -> Failure {
    Failure::InvalidArgument(reason.to_string())
}

/// The options of a request, laid out as in AMD's C interface.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Options {
    /// The size of this structure as the caller knows it.
    pub size: usize,
    /// Any of [`FLAGS`].
    pub flags: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { size: size_of::<Self>(), flags: 0 }
    }
}

/// The arguments of a call. One that is `None` stands for a null pointer.
#[derive(Debug, Clone, Copy, Default)]
pub struct Request<'a> {
    /// The ISA name that the code was built for.
    pub source: Option<&'a str>,
    /// The ISA name that it is to run on.
    pub target: Option<&'a str>,
    /// The options.
    pub options: Options,
}

impl Request<'_> {
    /// The processor that both names give, and the sets that the request selects.
    pub fn select(&self) -> Result<(&'static Target, Vec<&'static RuleSet>), Failure> {
        let Options { size, flags } = self.options;
        if size < size_of::<Options>() {
            return Err(invalid(format!("the options claim a size of {size} bytes")));
        }
        if FLAGS.iter().fold(flags, |rest, (flag, _)| rest & !flag) != 0 {
            return Err(invalid(format!("the flags {flags:#x} hold an unknown one")));
        }
        let (source, target) = (IsaName::parse(self.source)?, IsaName::parse(self.target)?);
        let processor = source.processor;
        if processor.name() != target.processor.name() {
            return Err(invalid("the two ISA names give different processors"));
        }
        let given: Vec<_> = FLAGS.into_iter().filter(|(flag, _)| flags & flag != 0).collect();
        let holds = |request: &HotswapRequest| {
            let state = |name: &IsaName| name.steppings.get(request.feature?).copied();
            request.source.is_none_or(|wanted| state(&source).unwrap_or(true) == wanted)
                && request.target.is_none_or(|wanted| state(&target).unwrap_or(false) == wanted)
                && request.option.is_none_or(|wanted| given.iter().any(|flag| flag.1 == wanted))
        };
        let selected: Vec<_> = requests(processor).filter(|(_, request)| holds(request)).collect();
        // A flag that asks for work must not succeed by doing none.
        for &(flag, name) in &given {
            let asks_for_work =
                flag != STRICT_MODE || target.steppings.values().any(|&is_on| is_on);
            if asks_for_work && !selected.iter().any(|(_, request)| request.option == Some(name)) {
                return Err(Failure::Unserved(name));
            }
        }
        Ok((processor, selected.into_iter().map(|(set, _)| set).collect()))
    }

    /// Rewrites a code object. If the request selects no set, the input comes back unread.
    pub fn rewrite<'input>(&self, input: &'input [u8]) -> Result<Rewritten<'input>, Failure> {
        self.rewrite_with(input, |report, output| {
            let bytes = if report.changed { output.to_vec().into() } else { input.into() };
            Rewritten { bytes, report }
        })
    }

    /// The same, but it lends the output as [`Rewriter::rewrite_with`] does.
    pub fn rewrite_with<R>(
        &self,
        input: &[u8],
        deliver: impl FnOnce(Report, &Output) -> R,
    ) -> Result<R, Failure> {
        if input.is_empty() {
            return Err(invalid("the input is empty"));
        }
        let ((processor, sets), budget) = (self.select()?, &Budget::alone());
        if sets.is_empty() {
            return Ok(deliver(
                Report::new(processor),
                &Output { image: Image::of(input), budget },
            ));
        }
        check_input(input, processor)?;
        let rewriter = Rewriter::new().rules(sets.iter().map(|set| set.name))?;
        Ok(rewriter.rewrite_with(input, budget, deliver)?)
    }
}

fn requests(target: &Target) -> impl Iterator<Item = (&'static RuleSet, &'static HotswapRequest)> {
    target.rule_sets().iter().filter_map(|&set| Some((set, set.hotswap.as_ref()?)))
}

fn check_input(input: &[u8], processor: &Target) -> Result<(), Failure> {
    let classify = |error| match error {
        Error::Relocatable | Error::Unsupported(_) => Failure::Rewrite(error),
        _ => invalid(error),
    };
    let (found, named) = (Target::of(input).map_err(classify)?.name(), processor.name());
    if found != named {
        return Err(invalid(format!("the object is for {found}, not {named}")));
    }
    let object = CodeObject::parse(input).map_err(classify)?;
    let (_, text) = (object.sections.section_by_name(LE, b".text"))
        .ok_or_else(|| invalid("the object has no .text section"))?;
    let mut symbols = object.symbol_tables.iter().flat_map(|table| table.iter());
    if text.sh_size(LE) == 0
        && (object.code_sections().next().is_some()
            || !object.descriptors.is_empty()
            || symbols.any(|symbol| symbol.st_type() == object::elf::STT_FUNC)
            || lists_kernels(&object).map_err(classify)?)
    {
        return Err(invalid("the .text section is empty, yet the object describes code"));
    }
    Ok(())
}

fn lists_kernels(object: &CodeObject) -> Result<bool, Error> {
    let mut found = false;
    gfxpatch_object::metadata::for_each_kernel(object, [], |[]| {
        found = true;
        Ok(())
    })?;
    Ok(found)
}

struct IsaName<'a> {
    processor: &'static Target,
    /// The features that some set of the processor names, and whether each is on.
    steppings: BTreeMap<&'a str, bool>,
}

impl<'a> IsaName<'a> {
    fn parse(name: Option<&'a str>) -> Result<Self, Failure> {
        let name = name.ok_or_else(|| invalid("an ISA name is missing"))?;
        let fault = |what: &str| invalid(format!("the ISA name {name:?} {what}"));
        let rest = name.strip_prefix(NAME_PREFIX);
        let mut parts =
            rest.ok_or_else(|| fault(&format!("must start with {NAME_PREFIX}")))?.split(':');
        let processor = parts.next().unwrap_or_default();
        let processor = Target::all()
            .find(|target| target.name() == processor && requests(target).next().is_some())
            .ok_or_else(|| fault("gives no processor that this interface serves"))?;
        let mut steppings = BTreeMap::new();
        for part in parts {
            let feature = part.strip_suffix(['+', '-']);
            let feature = feature.ok_or_else(|| fault("has a feature without + or -"))?;
            if steppings.contains_key(feature) {
                return Err(fault("gives its stepping twice"));
            } else if requests(processor).any(|(_, request)| request.feature == Some(feature)) {
                steppings.insert(feature, part.ends_with('+'));
            } else if !IGNORED_FEATURES.contains(&feature) {
                return Err(fault("has a feature that its processor lacks"));
            }
        }
        Ok(Self { processor, steppings })
    }
}
