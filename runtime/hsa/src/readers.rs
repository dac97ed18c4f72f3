//! Remembers what each code object reader reads, since the runtime does not give that back.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use gfxpatch::{Target, container};

use crate::api::{Core, Destroy, Handle, Slot, Status, check};
use crate::settings::Settings;
use crate::{agents, guarded, lock};

type Out = *mut Handle;

static EXTENSION_TABLE: Slot<unsafe extern "C" fn(u16, u16, u16, *mut c_void) -> Status> =
    Slot::at(48);
static MAJOR_EXTENSION_TABLE: Slot<unsafe extern "C" fn(u16, u16, usize, *mut c_void) -> Status> =
    Slot::at(800);
static FROM_FILE: Slot<unsafe extern "C" fn(c_int, Out) -> Status> = Slot::at(936);
pub static FROM_MEMORY: Slot<unsafe extern "C" fn(*const c_void, usize, Out) -> Status> =
    Slot::at(944);
pub static DESTROY: Slot<Destroy> = Slot::at(952);
/// In the table of the loader extension, from its version 1.2 on.
static FROM_FILE_PART: Slot<unsafe extern "C" fn(c_int, usize, usize, Out) -> Status> =
    Slot::at(40);
const LOADER_EXTENSION: (u16, u16) = (0x201, 1);
const ELF_HEADER_SIZE: u64 = 64;

static SOURCES: Mutex<BTreeMap<Handle, Arc<Source>>> = Mutex::new(BTreeMap::new());

pub enum Source {
    /// An address and a size. The program keeps the bytes for as long as the reader lives.
    Memory(usize, usize),
    /// The program may close the file. Of code that needs no rewrite, only the header is kept.
    Copy(Vec<u8>),
}

impl Source {
    /// The reader must still exist.
    pub unsafe fn bytes(&self) -> &[u8] {
        match self {
            // SAFETY: the runtime accepted this buffer for a reader, which the caller vouches for.
            Self::Memory(address, size) => unsafe {
                std::slice::from_raw_parts(std::ptr::with_exposed_provenance(*address), *size)
            },
            Self::Copy(bytes) => bytes,
        }
    }
}

pub fn source(reader: Handle) -> Option<Arc<Source>> {
    lock(&SOURCES).get(&reader).cloned()
}

/// The target of a bare code object, from its header alone. All else is the runtime's to judge.
pub fn target_of(bytes: &[u8]) -> Option<&'static Target> {
    let header = bytes.get(..ELF_HEADER_SIZE as usize)?;
    container::objects(header).next()?.ok()?.target.ok()
}

pub fn install(core: Core) {
    EXTENSION_TABLE.hook(core, extension_table);
    MAJOR_EXTENSION_TABLE.hook(core, major_extension_table);
    FROM_FILE.hook(core, from_file);
    FROM_MEMORY.hook(core, from_memory);
    DESTROY.hook(core, destroy);
}

pub fn remove(core: Core) {
    EXTENSION_TABLE.unhook(core, extension_table);
    MAJOR_EXTENSION_TABLE.unhook(core, major_extension_table);
    FROM_FILE.unhook(core, from_file);
    FROM_MEMORY.unhook(core, from_memory);
    DESTROY.unhook(core, destroy);
    lock(&SOURCES).clear();
}

/// A reader without a source fails its load, if that may need a rewrite.
unsafe fn record(
    status: Status,
    reader: Out,
    source: impl FnOnce() -> Option<Source>,
) -> Result<(), Status> {
    check(status)?;
    // SAFETY: the runtime has just stored a handle there.
    let (reader, source) = (unsafe { reader.read() }, source());
    match source {
        Some(source) => lock(&SOURCES).insert(reader, Arc::new(source)),
        None => lock(&SOURCES).remove(&reader),
    };
    Ok(())
}

/// Reads without moving the file's position.
unsafe fn copy(file: c_int, offset: u64, size: Option<u64>) -> Option<Source> {
    // SAFETY: the runtime has just accepted this descriptor, and it is not closed here.
    let file = ManuallyDrop::new(unsafe { File::from_raw_fd(file) });
    let size = size.or_else(|| Some(file.metadata().ok()?.len()))?;
    let read = |size: u64| {
        let (mut bytes, size) = (Vec::new(), usize::try_from(size).ok()?);
        bytes.try_reserve_exact(size).ok()?;
        bytes.resize(size, 0);
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    let header = read(size.min(ELF_HEADER_SIZE))?;
    let may_change = target_of(&header).is_some_and(|target| {
        agents::candidates(Some(target)).next().is_some() || !Settings::current().rules.is_empty()
    });
    Some(Source::Copy(if may_change { read(size)? } else { header }))
}

unsafe extern "C" fn from_memory(bytes: *const c_void, size: usize, reader: Out) -> Status {
    let source = || (!bytes.is_null()).then(|| Source::Memory(bytes.expose_provenance(), size));
    // SAFETY: the program's arguments go to the function that they were meant for.
    guarded(|| unsafe { record(FROM_MEMORY.saved()?(bytes, size, reader), reader, source) })
}

unsafe extern "C" fn from_file(file: c_int, reader: Out) -> Status {
    // SAFETY: the program's arguments go to the function that they were meant for.
    guarded(|| unsafe { record(FROM_FILE.saved()?(file, reader), reader, || copy(file, 0, None)) })
}

unsafe extern "C" fn from_file_part(
    file: c_int,
    offset: usize,
    size: usize,
    reader: Out,
) -> Status {
    // SAFETY: the program's arguments go to the function that they were meant for.
    guarded(|| unsafe {
        let status = FROM_FILE_PART.saved()?(file, offset, size, reader);
        record(status, reader, || copy(file, offset as u64, Some(size as u64)))
    })
}

unsafe extern "C" fn destroy(reader: Handle) -> Status {
    guarded(|| {
        // Once the reader is gone, another thread may be given the same handle.
        let source = lock(&SOURCES).remove(&reader);
        // SAFETY: the program's arguments go to the function that they were meant for.
        check(unsafe { DESTROY.saved()?(reader) })
            .inspect_err(|_| lock(&SOURCES).extend(source.map(|source| (reader, source))))
    })
}

unsafe extern "C" fn major_extension_table(
    extension: u16,
    major: u16,
    size: usize,
    table: *mut c_void,
) -> Status {
    // SAFETY: as above. The runtime has then filled a table of `size` bytes.
    guarded(|| unsafe {
        check(MAJOR_EXTENSION_TABLE.saved()?(extension, major, size, table))?;
        if (extension, major) == LOADER_EXTENSION {
            FROM_FILE_PART.hook_in(table.cast(), size, from_file_part);
        }
        Ok(())
    })
}

unsafe extern "C" fn extension_table(
    extension: u16,
    major: u16,
    minor: u16,
    table: *mut c_void,
) -> Status {
    // SAFETY: as above. The runtime has then filled a table of this version.
    guarded(|| unsafe {
        check(EXTENSION_TABLE.saved()?(extension, major, minor, table))?;
        if (extension, major) == LOADER_EXTENSION && minor >= 2 {
            FROM_FILE_PART.hook_in(table.cast(), usize::MAX, from_file_part);
        }
        Ok(())
    })
}
