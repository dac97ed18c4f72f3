//! The bar that a terminal shows during a long run.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use gfxpatch::Budget;

use super::plan::Job;

const INTERVAL: Duration = Duration::from_millis(100);
/// On fewer bytes than this, a second thread saves less time than its start takes.
const LEAST_SHARED: u64 = 1 << 19;
const WIDTH: usize = 24;
const CLEAR_LINE: &str = "\r\x1b[K";

/// Does every job, and gives the results in their order.
pub fn run_all<R: Send>(jobs: &[Job], budget: &Budget, work: impl Fn(&Job) -> R + Sync) -> Vec<R> {
    let size = |job: &Job| job.source.symlink_metadata().map_or(0, |found| found.len());
    if jobs.iter().try_fold(LEAST_SHARED, |left, job| left.checked_sub(size(job))).is_some() {
        return jobs.iter().map(work).collect();
    }
    if !io::stderr().is_terminal() || std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
        return budget.map(jobs, work);
    }
    let sized: Vec<_> = jobs.iter().map(|job| (job, size(job))).collect();
    let total = sized.iter().map(|(_, size)| size).sum::<u64>().max(1);
    let (files, bytes) = (AtomicUsize::new(0), AtomicU64::new(0));
    let line = || {
        let part = bytes.load(Relaxed) as f64 / total as f64;
        let bar = "#".repeat((part * WIDTH as f64) as usize);
        let inside = match budget.finished_objects() {
            0 => String::new(),
            count => format!(", {count} objects in them"),
        };
        format!(
            "[{bar:<WIDTH$}] {:3.0}%  {}/{} files{inside}",
            part * 100.0,
            files.load(Relaxed),
            jobs.len()
        )
    };
    let show = |text: &str| drop(write!(io::stderr(), "{CLEAR_LINE}{text}"));
    std::thread::scope(|scope| {
        let (_running, stop) = mpsc::channel::<()>();
        scope.spawn(move || {
            loop {
                show(&line());
                if stop.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Timeout) {
                    return show("");
                }
            }
        });
        budget.map(&sized, |(job, size)| {
            let result = work(job);
            files.fetch_add(1, Relaxed);
            bytes.fetch_add(*size, Relaxed);
            result
        })
    })
}
