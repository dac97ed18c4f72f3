//! Memory for a copy of an object. Page faults would cost a large one more than its rewrite does.

use std::io::{self, Write};
use std::ops::Deref;

use memmap2::MmapMut;

use crate::api::{self, Status};

const HUGE_PAGE: usize = 2 << 20;

pub enum Buffer {
    Small(Vec<u8>),
    /// With the number of bytes in use.
    Large(MmapMut, usize),
}

impl Buffer {
    /// `fill` writes `size` bytes.
    pub fn new(
        size: usize,
        fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
    ) -> Result<Self, Status> {
        Self::try_new(size, fill).map_err(|_| api::OUT_OF_RESOURCES)
    }

    fn try_new(
        size: usize,
        fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
    ) -> io::Result<Self> {
        if size < HUGE_PAGE / 2 {
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(size)?;
            return fill(&mut bytes).map(|()| Self::Small(bytes));
        }
        let mut pages = MmapMut::map_anon(size.next_multiple_of(HUGE_PAGE))?;
        // A last page that stays mostly empty is left to small ones. A system may have no others.
        #[cfg(target_os = "linux")]
        let _ = pages.advise_range(
            memmap2::Advice::HugePage,
            0,
            (size + HUGE_PAGE * 3 / 4) / HUGE_PAGE * HUGE_PAGE,
        );
        fill(&mut &mut pages[..size]).map(|()| Self::Large(pages, size))
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Small(bytes) => bytes,
            Self::Large(pages, size) => &pages[..*size],
        }
    }
}
