//! Tells the formats apart. Each lists its members, and can put itself together with new ones.

mod bundle;
mod compressed;
mod host;
mod kpack;
mod offload;
mod scan;
mod series;
mod stream;
mod zip;

use std::ops::Range;

use gfxpatch_object::Error;
use gfxpatch_object::magic::is_only_a_word;
use gfxpatch_targets::Target;
use object::elf;

use super::limits::Allowance;
use super::packing::{Codec, Packing, ZSTD_MAGIC};
use super::pieces::{Edit, Pieces};
use super::streams;

/// The runtime wants each bundle, and each object in one, at the start of a page.
const PAGE: usize = 4096;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b\x08";
const WINDOWS_MAGIC: &[u8] = b"MZ";

pub enum Content {
    Object { processor: String, target: Result<&'static Target, u8> },
    Container(Container),
    Other,
}

pub struct Container {
    /// They lie inside the container, and none overlaps another.
    pub members: Vec<Member>,
    pub layout: Layout,
}

pub struct Member {
    pub name: String,
    pub range: Range<usize>,
    /// The GPU that the container says it is for.
    pub processor: Option<String>,
    pub packing: Option<Packing>,
    /// Whether GPU code may lie anywhere in it, whatever it starts with.
    pub is_searched: bool,
    /// Whether it is an offload binary of which only the part after the header is packed.
    pub has_offload_header: bool,
}

/// What a format needs, besides its members, to put itself together.
pub enum Layout {
    /// Where the fields of each member lie.
    Bundle(Vec<usize>),
    Compressed(compressed::Header),
    Host(host::Sections),
    Kpack(kpack::Index),
    Offload(offload::Table),
    /// A compressed offload binary of this length, whose one member is the binary itself.
    PackedOffload(usize),
    /// Containers that follow each other.
    Series,
    /// It can be read, but not written.
    Sealed(&'static str),
}

/// The new form of a member.
pub struct Replacement<'a> {
    pub stored: Pieces<'a>,
    /// The size and the hash of its content. The hash is there only for a format that stores it.
    pub size: usize,
    pub md5: [u8; 16],
}

impl<'a> From<Pieces<'a>> for Replacement<'a> {
    fn from(stored: Pieces<'a>) -> Self {
        Self { size: stored.len(), stored, md5: [0; 16] }
    }
}

/// One for each member.
type Replacements<'a> = Vec<Option<Replacement<'a>>>;

impl Member {
    pub fn new(name: impl Into<String>, range: Range<usize>) -> Self {
        Self {
            name: name.into(),
            range,
            processor: None,
            packing: None,
            is_searched: false,
            has_offload_header: false,
        }
    }

    /// Replaces `content` by that of a packed member.
    pub fn unpack(
        &self,
        packing: Packing,
        stored: &[u8],
        allowance: &Allowance,
        content: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let unpack = if self.has_offload_header { offload::unpack } else { streams::unpack };
        unpack(packing, stored, allowance, content)
    }

    /// The reverse.
    pub fn pack(&self, codec: Codec, content: &[u8]) -> Result<Vec<u8>, Error> {
        let pack = if self.has_offload_header { offload::pack } else { streams::pack };
        pack(codec, content)
    }

    pub fn place_in(&self, parent: &str) -> String {
        let separator = if parent.is_empty() || self.name.is_empty() { "" } else { "/" };
        [parent, separator, &self.name].concat()
    }
}

#[derive(Clone, Copy)]
enum Magic {
    Elf,
    Offloading,
    Kpack,
    Zip,
    Stream(Codec),
    /// Its members lie in it as they are, so a search finds them.
    Archive(&'static str),
    Opaque(&'static str),
}

const MAGICS: [(usize, &[u8], Magic); 13] = [
    (0, &elf::ELFMAG, Magic::Elf),
    (0, bundle::MAGIC, Magic::Offloading),
    (0, compressed::MAGIC, Magic::Offloading),
    (0, offload::MAGIC, Magic::Offloading),
    (0, kpack::MAGIC, Magic::Kpack),
    (0, b"PK\x03\x04", Magic::Zip),
    (0, GZIP_MAGIC, Magic::Stream(Codec::Gzip)),
    (0, ZSTD_MAGIC, Magic::Stream(Codec::Zstd)),
    // pzstd starts with a skippable frame.
    (0, b"\x50\x2a\x4d\x18", Magic::Stream(Codec::Zstd)),
    (0, b"!<arch>\n", Magic::Archive("a static archive")),
    (0, WINDOWS_MAGIC, Magic::Archive("a Windows program or DLL")),
    (0, gfxpatch_object::magic::AOTRITON, Magic::Opaque("an AOTriton archive")),
    (257, b"ustar", Magic::Archive("a tar archive")),
];

fn magic(bytes: &[u8]) -> Option<Magic> {
    let holds = |at: usize, magic| bytes.get(at..).is_some_and(|rest| rest.starts_with(magic));
    let &(_, magic, kind) = MAGICS.iter().find(|(at, magic, _)| holds(*at, magic))?;
    let has_binary_header = matches!(kind, Magic::Offloading | Magic::Kpack | Magic::Opaque(_));
    (!has_binary_header || !is_only_a_word(bytes, magic)).then_some(kind)
}

/// Reads one level of a file. `bytes` are the content of `member`.
pub fn open(bytes: &[u8], member: &Member, allowance: &Allowance) -> Result<Content, Error> {
    let sealed = |kind, members| Container { members, layout: Layout::Sealed(kind) };
    let searched = member.is_searched.then_some(Magic::Archive(stream::KIND));
    let container = match searched.or_else(|| magic(bytes)) {
        None => return Ok(Content::Other),
        Some(Magic::Elf) if is_gpu_code(bytes) => {
            return object(bytes, member.processor.as_deref());
        }
        Some(Magic::Elf) => host::open(bytes, allowance)?,
        Some(Magic::Offloading) => series::open(bytes, allowance)?,
        Some(Magic::Kpack) => kpack::open(bytes)?,
        Some(Magic::Zip) => sealed("a zip archive", zip::members(bytes, allowance)?),
        Some(Magic::Stream(codec)) => match stream::member(codec, bytes)? {
            Some(content) => sealed(stream::KIND, vec![content]),
            None => return Ok(Content::Other),
        },
        Some(Magic::Archive(kind)) => {
            sealed(kind, scan::members(bytes, 0..bytes.len(), allowance)?)
        }
        Some(Magic::Opaque(kind)) => return Err(Error::Sealed(kind)),
    };
    let order = by_offset(&container.members);
    let range = |index: usize| &container.members[index].range;
    if order.windows(2).any(|pair| range(pair[0]).end > range(pair[1]).start) {
        return Err(overlap());
    }
    Ok(Content::Container(container))
}

/// A file that is cut before its machine field counts too, so that it is reported.
fn is_gpu_code(elf: &[u8]) -> bool {
    number(elf, 18, 2).is_none_or(|machine| machine == u64::from(elf::EM_AMDGPU.0))
}

fn object(bytes: &[u8], label: Option<&str>) -> Result<Content, Error> {
    const FLAGS: usize = 48;
    let Some(&machine) = bytes.get(FLAGS) else {
        let needed = size_of::<gfxpatch_object::Header>() as u64;
        return Err(Error::Truncated { size: bytes.len() as u64, needed });
    };
    let target = Target::all().find(|target| target.machine() == machine).ok_or(machine);
    let name = target.ok().map(Target::name).or(label).or_else(|| stated_processor(bytes));
    let processor = name.map_or_else(|| format!("machine-{machine:#04x}"), str::to_owned);
    Ok(Content::Object { processor, target })
}

/// The GPU that an object's metadata names. Nothing else is assumed about an object without a spec.
fn stated_processor(object: &[u8]) -> Option<&str> {
    const KEY: &[u8] = b"\xadamdhsa.target";
    let value = &object[memchr::memmem::find(object, KEY)? + KEY.len()..];
    processor_in(rmp::decode::read_str_from_slice(value).ok()?.0)
}

/// The GPU in a name such as `KIND-amdgcn-amd-amdhsa--GPU:FEATURE+`. Old compilers write one hyphen.
fn processor_in(name: &str) -> Option<&str> {
    let (_, rest) = name.split_once("-amd-amdhsa-")?;
    let rest = rest.strip_prefix("unknown-").unwrap_or(rest);
    Some(without_features(rest.trim_start_matches('-'))).filter(|name| !name.is_empty())
}

fn without_features(name: &str) -> &str {
    name.split(':').next().unwrap_or(name)
}

pub fn not_machine_code() -> Error {
    Error::Unsupported("this entry is not machine code, but bitcode or something else".into())
}

impl Container {
    pub fn rebuild<'a>(&self, bytes: &'a [u8], new: Replacements<'a>) -> Result<Pieces<'a>, Error> {
        let members = &self.members;
        let edits = match &self.layout {
            Layout::Bundle(fields) => bundle::edits(bytes, fields, members, new)?,
            Layout::Compressed(header) => header.edits(new)?,
            Layout::Host(sections) => sections.edits(bytes, members, new)?,
            Layout::Kpack(index) => index.edits(bytes, members, new)?,
            Layout::Offload(table) => table.edits(bytes, members, new)?,
            Layout::PackedOffload(length) => {
                new.into_iter().flatten().map(|new| (0..*length, new.stored)).collect()
            }
            Layout::Series => Spacing::new(bytes, members, new, series::alignment(bytes)).edits,
            Layout::Sealed(kind) => return Err(Error::Sealed(kind)),
        };
        Pieces::splice(bytes, edits)
    }
}

fn by_offset(members: &[Member]) -> Vec<usize> {
    let mut order: Vec<_> = (0..members.len()).collect();
    order.sort_by_key(|&index| (members[index].range.start, members[index].range.end));
    order
}

/// New members in the places of the old ones, with all that follows each pushed along.
struct Spacing<'a> {
    edits: Vec<Edit<'a>>,
    /// Where each member lies afterwards.
    ranges: Vec<Range<usize>>,
    /// How far the bytes after the last member move.
    shift: isize,
}

impl<'a> Spacing<'a> {
    /// A member may use the zeros up to the next one, which moves by a multiple of `alignment`.
    fn new(bytes: &[u8], members: &[Member], mut new: Replacements<'a>, alignment: usize) -> Self {
        let mut spacing = Self { edits: Vec::new(), ranges: vec![0..0; members.len()], shift: 0 };
        let order = by_offset(members);
        for (position, &index) in order.iter().enumerate() {
            let old = &members[index].range;
            let start = old.start.wrapping_add_signed(spacing.shift);
            let stored = new[index].take().map(|new| new.stored);
            spacing.ranges[index] = start..start + stored.as_ref().map_or(old.len(), Pieces::len);
            let Some(mut stored) = stored else { continue };
            let mut slot = old.clone();
            if let Some(&next) = order.get(position + 1).filter(|_| alignment > 1) {
                let next = members[next].range.start;
                slot.end = if is_zero(&bytes[old.end..next]) { next } else { old.end };
                let padding =
                    (slot.len() as isize - stored.len() as isize).rem_euclid(alignment as isize);
                let length = stored.len() + padding as usize;
                stored = stored.padded_to(length);
            }
            spacing.shift += stored.len() as isize - slot.len() as isize;
            spacing.edits.push((slot, stored));
        }
        spacing
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// The little-endian number of `width` bytes at `at`.
fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let mut field = [0; 8];
    field[..width].copy_from_slice(bytes.get(at..)?.get(..width)?);
    Some(u64::from_le_bytes(field))
}

/// The range of `size` bytes from `start`, if `bytes` have it.
fn range_in(bytes: &[u8], start: u64, size: u64) -> Option<Range<usize>> {
    let end = start.checked_add(size).filter(|&end| end <= bytes.len() as u64)?;
    Some(start as usize..end as usize)
}

/// Text from a file, cut to a length that keeps messages short.
fn name_from(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(256)]).into_owned()
}

fn overlap() -> Error {
    Error::BadContainer("two of its entries overlap".into())
}

fn cut_short(what: &str) -> Error {
    Error::BadContainer(format!("{what} is truncated, or describes data past its end"))
}
