//! The parts of the HSA runtime's interface that the tool uses.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Mutex;

use crate::lock;

pub type Status = u32;
pub const SUCCESS: Status = 0;
pub const ERROR: Status = 0x1000;
pub const INVALID_AGENT: Status = 0x1004;
pub const OUT_OF_RESOURCES: Status = 0x1008;
pub const INCOMPATIBLE_ARGUMENTS: Status = 0x100d;
pub const INVALID_CODE_OBJECT: Status = 0x1010;
pub const INVALID_READER: Status = 0x1021;

pub fn check(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
}

/// An agent, an ISA, a reader, an executable or a code object.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Handle(pub u64);

pub type Visitor = unsafe extern "C" fn(Handle, *mut c_void) -> Status;
pub type GetInfo = unsafe extern "C" fn(Handle, c_int, *mut c_void) -> Status;
pub type Destroy = unsafe extern "C" fn(Handle) -> Status;
pub type Options = *const c_char;

/// The start of every table. `size` stands where a minor version would.
#[repr(C)]
struct Version {
    major: u32,
    size: u32,
    rest: [u32; 2],
}

#[repr(C)]
struct Root {
    version: Version,
    core: *mut Version,
}

/// The end of the last slot that is used.
const CORE_SIZE: u32 = 984;

/// The runtime's core table, which is known to have every slot.
#[derive(Clone, Copy)]
pub struct Core(*mut u8);

impl Core {
    /// Later major versions may order the slots in another way.
    pub unsafe fn of(root: *mut c_void) -> Result<Self, &'static str> {
        let fits = |version: &Version, newest, size| {
            (1..=newest).contains(&version.major) && version.size >= size
        };
        // SAFETY: the caller vouches for the tables, and each is read only as far as its size says.
        unsafe {
            root.cast::<Version>()
                .as_ref()
                .filter(|it| fits(it, 3, size_of::<Root>() as u32))
                .map(|_| (*root.cast::<Root>()).core)
                .filter(|core| core.as_ref().is_some_and(|it| fits(it, 2, CORE_SIZE)))
                .map(|core| Self(core.cast()))
                .ok_or("the runtime's API table has an unknown version or size")
        }
    }

    pub fn address(self) -> usize {
        self.0.expose_provenance()
    }

    pub unsafe fn at(address: usize) -> Self {
        Self(std::ptr::with_exposed_provenance_mut(address))
    }
}

/// A slot of a table, and the function that stood there before the tool came.
pub struct Slot<F> {
    offset: usize,
    saved: Mutex<Option<F>>,
}

/// `F` is a function pointer.
impl<F: Copy> Slot<F> {
    pub const fn at(offset: usize) -> Self {
        Self { offset, saved: Mutex::new(None) }
    }

    pub fn saved(&self) -> Result<F, Status> {
        lock(&self.saved).ok_or(ERROR)
    }

    pub fn save(&self, core: Core) {
        // SAFETY: a core table has this slot.
        *lock(&self.saved) = unsafe { self.place(core.0).read() };
    }

    pub fn hook(&self, core: Core, hook: F) {
        // SAFETY: a core table has this slot.
        unsafe { self.hook_in(core.0, CORE_SIZE as usize, hook) }
    }

    /// Hooks the slot if a table of `size` bytes has it and it holds another function.
    pub unsafe fn hook_in(&self, table: *mut u8, size: usize, hook: F) {
        if self.offset + size_of::<F>() > size {
            return;
        }
        let place = self.place(table);
        // SAFETY: the slot lies inside the table, for which the caller vouches.
        unsafe {
            if let Some(old) = place.read().filter(|old| address(old) != address(&hook)) {
                *lock(&self.saved) = Some(old);
                place.write(Some(hook));
            }
        }
    }

    /// The saved function is kept, since a later tool may still call the hook.
    pub fn unhook(&self, core: Core, hook: F) {
        let place = self.place(core.0);
        // SAFETY: a core table has this slot.
        unsafe {
            if place.read().is_some_and(|found| address(&found) == address(&hook)) {
                place.write(*lock(&self.saved));
            }
        }
    }

    fn place(&self, table: *mut u8) -> *mut Option<F> {
        table.wrapping_add(self.offset).cast()
    }
}

fn address<F>(function: &F) -> usize {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    // SAFETY: a function pointer is an address.
    unsafe { std::mem::transmute_copy(function) }
}
