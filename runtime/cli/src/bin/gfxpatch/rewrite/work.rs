//! Rewrites or copies one file.

use std::cell::RefCell;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gfxpatch::{Error, Report, Rewriter, Target};
use gfxpatch_cli::input::Input;
use gfxpatch_cli::output;

use super::plan::{Job, Kind};

pub enum Outcome {
    Object { report: Box<Report>, size: usize },
    Copied,
    Nothing,
}

pub struct Worker {
    pub rewriter: Rewriter,
    pub in_place: bool,
}

thread_local! {
    /// Kept between files, since fresh memory costs a fault for each page.
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

impl Worker {
    pub fn run(&self, job: &Job) -> Result<Outcome> {
        match &job.kind {
            Kind::Named | Kind::Found => {
                let input = Input::open(&job.source).context("cannot read it")?;
                match (Target::of(input.peek()), &job.kind) {
                    (Ok(_), _) => {
                        BUFFER.with_borrow_mut(|buffer| self.rewrite(job, &input, buffer))
                    }
                    (Err(Error::NotACodeObject(_)), Kind::Found) => mirror(job, output::copy),
                    (Err(error), _) => Err(error.into()),
                }
            }
            Kind::Link => mirror(job, output::copy_link),
            Kind::Special if job.destination.is_some() => {
                bail!("a device, pipe or socket cannot be mirrored")
            }
            Kind::Folder | Kind::Special => Ok(Outcome::Nothing),
            Kind::Unreadable(reason) => bail!("cannot read it: {reason}"),
        }
    }

    fn rewrite(&self, job: &Job, input: &Input, buffer: &mut Vec<u8>) -> Result<Outcome> {
        let (old, metadata) = (input.load(), &input.metadata);
        let report = Box::new(self.rewriter.rewrite_into(old, buffer)?);
        let new = if report.changed { buffer.as_slice() } else { old };
        if let Some(path) = &job.destination {
            let write =
                if matches!(job.kind, Kind::Named) { output::write_named } else { output::write };
            write(path, new, metadata).with_context(|| cannot_write(path))?;
        } else if self.in_place && report.changed {
            ensure!(metadata.is_file(), "a pipe cannot be rewritten in place");
            output::replace(&job.source, new, metadata).context("cannot replace it")?;
        }
        Ok(Outcome::Object { report, size: old.len() })
    }
}

fn mirror(job: &Job, copy: fn(&Path, &Path) -> io::Result<()>) -> Result<Outcome> {
    let Some(path) = &job.destination else { return Ok(Outcome::Nothing) };
    copy(&job.source, path).with_context(|| cannot_write(path))?;
    Ok(Outcome::Copied)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
