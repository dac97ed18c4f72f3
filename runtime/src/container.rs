//! Files that hold code objects: offload bundles, offload binaries, kpack archives, and the host
//! programs and libraries that embed them. Each is told by its content, never by its name.
//!
//! [`objects`] reads them, and [`Rewriter::rewrite_container`] rewrites them. Both also take a bare
//! code object, so a caller need not know what it has.
//!
//! ```
//! # let file = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/example/tile.co"))?;
//! for object in gfxpatch::container::objects(&file) {
//!     let object = object?;
//!     println!("{}: {} bytes for {}", object.place, object.bytes.len(), object.processor);
//! }
//! let object = gfxpatch::container::find(&file, "gfx1250")?.expect("it has code for this GPU");
//! assert_eq!(*object.bytes, *file);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Rewriter::rewrite_container`]: crate::Rewriter::rewrite_container

use std::fmt;

use gfxpatch_container::format::{self, Container, Content, Layout, Member, Replacement};
use gfxpatch_container::limits::{Allowance, make_room};
use gfxpatch_container::packing::Packing;
use gfxpatch_container::streams;
pub use gfxpatch_container::{Bytes, Failure, Object, Objects, Pieces, find, objects};

use crate::budget::Budget;
use crate::{Error, Report, Rewriter, Target};

/// A rewritten file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Rewritten<'input> {
    /// The output.
    pub bytes: Pieces<'input>,
    /// Whether it differs from the input.
    pub changed: bool,
    /// What was done to each object, in the order of [`objects`]. It is empty if
    /// the file holds no GPU code.
    pub objects: Vec<ObjectReport>,
}

/// What was done to one object of a file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ObjectReport {
    /// As in [`Object::place`].
    pub place: String,
    /// The name of its GPU, which is text from the input.
    pub processor: String,
    /// Its size in the input, unpacked.
    pub size: usize,
    /// Absent if no spec describes the GPU, so that the object kept its bytes.
    pub report: Option<Report>,
}

/// Every part of a file that could not be rewritten, in the file's order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failures(pub Vec<Failure>);

impl fmt::Display for Failures {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_slice() {
            [] => formatter.write_str("failed"),
            [only] => only.fmt(formatter),
            [first, rest @ ..] => write!(formatter, "{first}; {} more parts failed", rest.len()),
        }
    }
}

impl std::error::Error for Failures {}

impl Rewriter {
    /// Rewrites every code object in a [container](self), or a bare one. Objects to which no
    /// chosen rule applies keep their bytes. If any part fails, there is no output.
    ///
    /// ```
    /// use gfxpatch::{Budget, Rewriter};
    ///
    /// # let library = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/example/tile.co"))?;
    /// let output = Rewriter::new().rewrite_container(&library, &Budget::default())?;
    /// for object in &output.objects {
    ///     let changed = object.report.as_ref().is_some_and(|report| report.changed);
    ///     println!("{} for {}: changed: {changed}", object.place, object.processor);
    /// }
    /// let mut file = Vec::new();
    /// output.bytes.write_to(&mut file)?;
    /// assert_ne!(file, library);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn rewrite_container<'input>(
        &self,
        input: &'input [u8],
        budget: &Budget,
    ) -> Result<Rewritten<'input>, Failures> {
        let allowance = Allowance::for_file(input.len());
        let whole = Member::new("", 0..input.len());
        let outside =
            Position { place: String::new(), depth: 0, has_memory: false, is_sealed: false };
        let (new, log) =
            Run { rewriter: self, budget, allowance }.member(input, &whole, &outside, false);
        if !log.failures.is_empty() {
            return Err(Failures(log.failures));
        }
        let changed = new.is_some();
        let bytes = new.map_or(input.into(), |new| new.stored);
        Ok(Rewritten { bytes, changed, objects: log.objects })
    }
}

struct Run<'a> {
    rewriter: &'a Rewriter,
    budget: &'a Budget,
    allowance: Allowance,
}

struct Position {
    place: String,
    depth: usize,
    /// Whether memory has been reserved for something around it.
    has_memory: bool,
    /// Whether something around it cannot be written.
    is_sealed: bool,
}

#[derive(Default)]
struct Log {
    objects: Vec<ObjectReport>,
    failures: Vec<Failure>,
    /// Whether an object needs fixing where nothing can be written.
    has_sealed_site: bool,
}

impl Run<'_> {
    /// What takes a member's place, if it changes.
    fn member<'a>(
        &self,
        container: &'a [u8],
        member: &Member,
        parent: &Position,
        is_hashed: bool,
    ) -> (Option<Replacement<'a>>, Log) {
        let (stored, mut log) = (&container[member.range.clone()], Log::default());
        let mut at = Position { place: member.place_in(&parent.place), ..*parent };
        let result = match member.packing {
            Some(packing) => {
                let size = packing.size.map_or(0, |size| size.try_into().unwrap_or(usize::MAX));
                let _memory = (!at.has_memory).then(|| self.budget.reserve(size));
                at.has_memory = true;
                self.budget.with_buffer(|content| {
                    member.unpack(packing, stored, &self.allowance, content)?;
                    let new = self.content(content, member, &at, &mut log)?;
                    new.map(|new| self.pack(&new, member, packing, is_hashed)).transpose()
                })
            }
            None => {
                self.content(stored, member, &at, &mut log).map(|new| new.map(Replacement::from))
            }
        };
        let new = result.map_err(|error| log.failures.push(Failure::new(at.place, error)));
        (new.ok().flatten(), log)
    }

    fn pack<'a>(
        &self,
        new: &Pieces,
        member: &Member,
        packing: Packing,
        is_hashed: bool,
    ) -> Result<Replacement<'a>, Error> {
        self.budget.with_buffer(|content| {
            make_room(content, new.len() as u64)?;
            new.iter().for_each(|piece| content.extend_from_slice(piece));
            let stored = member.pack(packing.codec, content)?.into();
            let md5 = if is_hashed { streams::md5(content)? } else { [0; 16] };
            Ok(Replacement { stored, size: content.len(), md5 })
        })
    }

    fn content<'a>(
        &self,
        bytes: &'a [u8],
        member: &Member,
        at: &Position,
        log: &mut Log,
    ) -> Result<Option<Pieces<'a>>, Error> {
        let (processor, target) = match format::open(bytes, member, &self.allowance)? {
            Content::Container(container) => return self.container(bytes, &container, at, log),
            Content::Object { processor, target } => (processor, target),
            Content::Other => match member.processor.as_deref() {
                None => return Ok(None),
                Some(name)
                    if Target::named(name).is_some_and(|it| self.rewriter.applies_to(it)) =>
                {
                    return Err(format::not_machine_code());
                }
                Some(_) => return Ok(None),
            },
        };
        let mut output = self.budget.take_recycled();
        let report = match target {
            Ok(target) if self.rewriter.applies_to(target) => {
                let _memory = (!at.has_memory).then(|| self.budget.reserve(bytes.len()));
                if !at.is_sealed {
                    Some(self.rewriter.rewrite_within(bytes, &mut output, self.budget)?)
                } else {
                    match self.rewriter.rewrite_with(bytes, self.budget, |report, _| report) {
                        Ok(Report { changed: true, .. }) | Err(Error::Refused(_)) => {
                            log.has_sealed_site = true;
                            return Ok(None);
                        }
                        unchanged => Some(unchanged?),
                    }
                }
            }
            Ok(target) => Some(Report::new(target)),
            // It claims a GPU that we know, so it must not pass for another's code.
            Err(machine) if Target::named(&processor).is_some() => {
                return Err(Error::UnknownTarget { machine });
            }
            Err(_) => None,
        };
        self.budget.count_object();
        let place = at.place.clone();
        log.objects.push(ObjectReport { place, processor, size: bytes.len(), report });
        Ok((!output.is_empty()).then(|| output.into()))
    }

    fn container<'a>(
        &self,
        bytes: &'a [u8],
        container: &Container,
        at: &Position,
        log: &mut Log,
    ) -> Result<Option<Pieces<'a>>, Error> {
        self.allowance.enter(at.depth, container.members.len())?;
        let is_sealed = at.is_sealed || matches!(container.layout, Layout::Sealed(_));
        let inside = Position { place: at.place.clone(), depth: at.depth + 1, is_sealed, ..*at };
        let is_hashed = matches!(container.layout, Layout::Compressed(_));
        let work = |member: &Member| self.member(bytes, member, &inside, is_hashed);
        let mut replacements = Vec::new();
        for (replacement, inner) in self.budget.map(&container.members, work) {
            replacements.push(replacement);
            log.objects.extend(inner.objects);
            log.failures.extend(inner.failures);
            log.has_sealed_site |= inner.has_sealed_site;
        }
        if let Layout::Sealed(kind) = container.layout
            && !at.is_sealed
            && std::mem::take(&mut log.has_sealed_site)
        {
            return Err(Error::Sealed(kind));
        }
        if !log.failures.is_empty() || replacements.iter().all(Option::is_none) {
            return Ok(None);
        }
        container.rebuild(bytes, replacements).map(Some)
    }
}
