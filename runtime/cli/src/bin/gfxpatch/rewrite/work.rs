//! Rewrites or copies one file.

use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gfxpatch::{Budget, Report, Rewriter, Target};
use gfxpatch_cli::input::{Input, path_of, without_code};
use gfxpatch_cli::output::{self, Assembled, Content, Streamed};

use super::plan::{Job, Kind};

pub enum Outcome {
    Objects { objects: Vec<Object>, file_size: usize },
    Copied,
    Nothing,
}

pub struct Object {
    /// The file, and the place in it.
    pub path: String,
    pub processor: String,
    /// Absent for a GPU that no spec describes.
    pub report: Option<Report>,
}

pub struct Worker<'a> {
    pub rewriter: Rewriter,
    pub budget: &'a Budget,
    pub in_place: bool,
}

impl Worker<'_> {
    pub fn run(&self, job: &Job) -> Result<Outcome> {
        match &job.kind {
            Kind::Named | Kind::Found => {
                let input = Input::open(&job.source).context("cannot read it")?;
                match Target::of(input.peek()) {
                    Ok(_) => self.object(job, &input),
                    Err(_) => self.container(job, &input),
                }
            }
            Kind::Link(text) => mirror(job, |_, path| output::link(text, path)),
            Kind::Unfixed(fault) => Err(fault.clone().into()),
            Kind::Special if job.destination.is_some() => {
                bail!("a device, pipe or socket cannot be mirrored")
            }
            Kind::Folder | Kind::Special => Ok(Outcome::Nothing),
            Kind::Unreadable(reason) => bail!("cannot read it: {reason}"),
        }
    }

    fn object(&self, job: &Job, input: &Input) -> Result<Outcome> {
        let _memory = self.budget.reserve(input.peek().len());
        let old = input.load();
        let report = self.rewriter.rewrite_with(old, self.budget, |report, new| {
            self.write(job, input, &Streamed(new), report.changed).map(|()| report)
        })??;
        let (path, processor) = (path_of(&job.source, ""), report.target.name().to_owned());
        let objects = vec![Object { path, processor, report: Some(report) }];
        Ok(Outcome::Objects { objects, file_size: old.len() })
    }

    fn container(&self, job: &Job, input: &Input) -> Result<Outcome> {
        let new = self.rewriter.rewrite_container(input.peek(), self.budget)?;
        if new.objects.is_empty() {
            ensure!(matches!(job.kind, Kind::Found), without_code(input.peek()));
            return mirror(job, output::copy);
        }
        self.write(job, input, &Assembled(new.bytes), new.changed)?;
        let objects = new.objects.into_iter().map(|object| Object {
            path: path_of(&job.source, &object.place),
            processor: object.processor,
            report: object.report,
        });
        Ok(Outcome::Objects { objects: objects.collect(), file_size: input.peek().len() })
    }

    fn write(
        &self,
        job: &Job,
        input: &Input,
        new: &(impl Content + ?Sized),
        changed: bool,
    ) -> Result<()> {
        let metadata = &input.metadata;
        if let Some(path) = &job.destination {
            let write =
                if matches!(job.kind, Kind::Named) { output::write_named } else { output::write };
            write(path, new, metadata).with_context(|| cannot_write(path))?;
        } else if self.in_place && changed {
            ensure!(metadata.is_file(), "a pipe cannot be rewritten in place");
            output::replace(&job.source, new, metadata).context("cannot replace it")?;
        }
        Ok(())
    }
}

fn mirror(job: &Job, copy: impl Fn(&Path, &Path) -> io::Result<()>) -> Result<Outcome> {
    let Some(path) = &job.destination else { return Ok(Outcome::Nothing) };
    copy(&job.source, path).with_context(|| cannot_write(path))?;
    Ok(Outcome::Copied)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
