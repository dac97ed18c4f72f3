//! A rewritten object that is yet to be written.

use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gfxpatch_object::Image;

use crate::budget::Budget;

/// The bytes of a rewritten object. They are made as they are written, so they are never held
/// whole. [`Rewriter::rewrite_with`](crate::Rewriter::rewrite_with) lends one.
pub struct Output<'a> {
    pub(crate) image: Image<'a>,
    pub(crate) budget: &'a Budget,
}

impl Output<'_> {
    /// The number of bytes.
    pub fn size(&self) -> usize {
        self.image.size()
    }

    /// A copy of all of it.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.append_to(&mut bytes);
        bytes
    }

    /// Writes all of it, in large blocks. If they are many, a spare thread makes the next ones meanwhile.
    pub fn write_to(&self, mut writer: impl Write + Send) -> io::Result<()> {
        self.write(&mut writer)
    }

    /// A small output is made sooner than a second thread has memory for its blocks.
    fn is_shared(&self) -> bool {
        self.size() >= 8 << 20 && self.budget.has_spare_thread()
    }

    fn write(&self, writer: &mut (dyn Write + Send)) -> io::Result<()> {
        let Self { image, budget } = self;
        let (has_failed, mut result) = (AtomicBool::new(false), Ok(()));
        let render = |&chunk: &usize| {
            let buffer = (image.plain(chunk).is_none() && !has_failed.load(Relaxed)).then(|| {
                let mut buffer = budget.take_buffer();
                buffer.clear();
                image.render(chunk, &mut buffer);
                buffer
            });
            (chunk, buffer)
        };
        let alone = Budget::alone();
        let threads = if self.is_shared() { budget } else { &alone };
        threads.in_order(&Vec::from_iter(image.chunks()), render, |(chunk, buffer)| {
            if result.is_ok() {
                let bytes = buffer.as_deref().or(image.plain(chunk));
                result = writer.write_all(bytes.unwrap_or_default());
                has_failed.store(result.is_err(), Relaxed);
            }
            buffer.into_iter().for_each(|buffer| budget.keep_buffer(buffer));
        });
        result
    }

    pub(crate) fn append_to(&self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.size());
        match self.is_shared() {
            // A vector takes all that it is given.
            true => _ = self.write(bytes),
            false => self.image.chunks().for_each(|chunk| self.image.render(chunk, bytes)),
        }
    }
}

impl std::fmt::Debug for Output<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} bytes", self.size())
    }
}
