//! Shares cores and memory between pieces of work that nest.

mod pool;

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::thread;

use self::pool::{Pool, lock};

thread_local! {
    /// Whether this thread is in the middle of some items of [`Budget::map`].
    static IS_WORKING: Cell<bool> = const { Cell::new(false) };
}

/// How many threads may run, and how much memory their work may take. Calls that share one stay
/// within it together. It never affects the output.
#[derive(Debug)]
pub struct Budget {
    threads: usize,
    pool: OnceLock<Option<Pool>>,
    working: AtomicUsize,
    memory: usize,
    reserved: Mutex<usize>,
    released: Condvar,
    /// Kept between bundles, since fresh memory costs a fault for each page.
    buffers: Mutex<Vec<Vec<u8>>>,
    recycled: Mutex<Vec<u8>>,
    finished: AtomicUsize,
}

impl Default for Budget {
    /// Every core, and [`Budget::DEFAULT_MEMORY`].
    fn default() -> Self {
        Self::new(None, Self::DEFAULT_MEMORY)
    }
}

impl Budget {
    /// 2 GiB.
    pub const DEFAULT_MEMORY: usize = 1 << 31;

    /// With one thread, the caller's does all the work. `None` stands for one on each core.
    /// `memory` is in bytes.
    pub fn new(threads: Option<NonZeroUsize>, memory: usize) -> Self {
        let threads = threads.or_else(|| thread::available_parallelism().ok());
        Self {
            threads: threads.map_or(1, |threads| threads.get().min(4096)),
            pool: OnceLock::new(),
            working: AtomicUsize::new(0),
            memory,
            reserved: Mutex::new(0),
            released: Condvar::new(),
            buffers: Mutex::default(),
            recycled: Mutex::default(),
            finished: AtomicUsize::new(0),
        }
    }

    /// Does `work` for each item, on the threads that are spare or become so, and gives the results
    /// in the items' order. `work` may call it again.
    pub fn map<T: Sync, R: Send>(&self, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
        self.spread(items, false, work)
    }

    /// If the caller `takes_part`, one thread fewer is started. That suits only `work` that spreads
    /// nothing itself, since a caller from outside the pool could not help with that.
    fn spread<T: Sync, R: Send>(
        &self,
        items: &[T],
        takes_part: bool,
        work: impl Fn(&T) -> R + Sync,
    ) -> Vec<R> {
        let workers = self.threads.min(items.len());
        let helpers = workers.saturating_sub(takes_part.into());
        let pool =
            (workers > 1).then(|| self.pool.get_or_init(|| Pool::new(self.threads)).as_ref());
        let wanted = self.working.load(SeqCst) + helpers;
        let Some(pool) = pool.flatten().and_then(|pool| pool.with_threads(wanted)) else {
            return items.iter().map(work).collect();
        };
        let (rest, results) = (Mutex::new(items.iter().enumerate()), Mutex::new(Vec::new()));
        let drain = || {
            for (index, item) in std::iter::from_fn(|| lock(&rest).next()) {
                let result = work(item);
                lock(&results).push((index, result));
            }
        };
        // A thread that waits inside an item takes no other. That one might wait for the memory that
        // the first has reserved.
        let help = || {
            if !IS_WORKING.replace(true) {
                self.working.fetch_add(1, SeqCst);
                drain();
                self.working.fetch_sub(1, SeqCst);
                IS_WORKING.set(false);
            }
        };
        pool.in_place_scope(|scope| {
            (0..helpers).for_each(|_| scope.spawn(|_| help()));
            takes_part.then(help);
            IS_WORKING.get().then(drain);
        });
        drain();
        let mut results = std::mem::take(&mut *lock(&results));
        results.sort_unstable_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// The caller's thread alone.
    pub(crate) fn alone() -> Self {
        Self::new(Some(NonZeroUsize::MIN), Self::DEFAULT_MEMORY)
    }

    /// Like [`Self::map`], but hands the results to `take` in batches, each while the next is made.
    pub(crate) fn in_order<T: Sync, R: Send>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> R + Sync,
        take: impl FnMut(R) + Send,
    ) {
        if items.len() <= 1 || !self.has_spare_thread() {
            return items.iter().map(work).for_each(take);
        }
        let (mut made, take) = (Mutex::new(Vec::new()), Mutex::new(take));
        for batch in items.chunks(8 * self.threads).chain([&[][..]]) {
            let jobs = Vec::from_iter([None].into_iter().chain(batch.iter().map(Some)));
            let results = self.spread(&jobs, true, |job| {
                job.is_none().then(|| lock(&made).drain(..).for_each(&mut *lock(&take)));
                job.map(&work)
            });
            made = Mutex::new(results.into_iter().flatten().collect());
        }
    }

    /// Does `work` for each item, and joins the results in order.
    pub(crate) fn joined<T: Sync, R: Send>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> R + Sync,
        append: impl Fn(&mut R, R) + Sync,
    ) -> Option<R> {
        let mut all = None;
        self.in_order(items, work, |later| match &mut all {
            Some(all) => append(all, later),
            None => all = Some(later),
        });
        all
    }

    /// Like [`Self::map`], for many items that are quick to do.
    pub(crate) fn map_many<T: Sync, R: Send>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> R + Sync,
    ) -> Vec<R> {
        const BATCH: usize = 2048;
        let batch = if self.has_spare_thread() { BATCH } else { usize::MAX };
        let batches = Vec::from_iter(items.chunks(batch));
        self.joined(&batches, |batch| batch.iter().map(&work).collect(), Vec::extend)
            .unwrap_or_default()
    }

    pub(crate) fn has_spare_thread(&self) -> bool {
        self.threads > self.working.load(SeqCst).max(1)
    }

    /// Splits `0..count` into runs that are worth a thread each. `offset` tells where in the code an
    /// item starts. With no thread to spare, there is one run.
    pub(crate) fn shards(&self, count: usize, offset: impl Fn(usize) -> u64) -> Vec<Range<usize>> {
        /// What is made of a larger run does not stay in the cache until it is joined to the rest.
        const BYTES: (u64, u64) = (1 << 18, 1 << 21);
        let (mut shards, mut start) = (Vec::new(), 0);
        let span = count.checked_sub(1).map_or(0, |last| offset(last) - offset(0));
        if self.has_spare_thread() && span >= 2 * BYTES.0 {
            let size = (span / self.threads as u64 / 8).clamp(BYTES.0, BYTES.1);
            for item in 1..count {
                if offset(item) - offset(start) >= size {
                    shards.push(start..item);
                    start = item;
                }
            }
        }
        shards.push(start..count);
        shards
    }

    /// Waits until there is memory to work on an input of `size` bytes. Work that needs more than
    /// the whole budget runs alone. Whoever holds a reservation must not ask for another.
    pub fn reserve(&self, size: usize) -> Reservation<'_> {
        // The input, the output, and what is known about the code.
        let bytes = size.saturating_mul(3).min(self.memory);
        let is_full = |reserved: &mut usize| bytes > self.memory - *reserved;
        let reserved = self.released.wait_while(lock(&self.reserved), is_full);
        *reserved.unwrap_or_else(PoisonError::into_inner) += bytes;
        Reservation { budget: self, bytes }
    }

    /// How many objects have been finished in containers, for a display of progress.
    pub fn finished_objects(&self) -> usize {
        self.finished.load(SeqCst)
    }

    pub(crate) fn count_object(&self) {
        self.finished.fetch_add(1, SeqCst);
    }

    /// Gives it an earlier output, in whose memory it makes the next object of a container.
    #[doc(hidden)]
    pub fn recycle(&self, mut output: Vec<u8>) {
        output.clear();
        *lock(&self.recycled) = output;
    }

    pub(crate) fn take_recycled(&self) -> Vec<u8> {
        std::mem::take(&mut lock(&self.recycled))
    }

    /// Lends a buffer, whose content is arbitrary.
    pub(crate) fn with_buffer<R>(&self, work: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        let mut buffer = self.take_buffer();
        let result = work(&mut buffer);
        self.keep_buffer(buffer);
        result
    }

    pub(crate) fn take_buffer(&self) -> Vec<u8> {
        lock(&self.buffers).pop().unwrap_or_default()
    }

    pub(crate) fn keep_buffer(&self, buffer: Vec<u8>) {
        let mut idle = lock(&self.buffers);
        if idle.iter().chain([&buffer]).map(Vec::capacity).sum::<usize>() <= self.memory / 4 {
            idle.push(buffer);
        }
    }
}

/// A part of a [`Budget`]'s memory, which is given back when this is dropped.
#[must_use]
#[derive(Debug)]
pub struct Reservation<'a> {
    budget: &'a Budget,
    bytes: usize,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        *lock(&self.budget.reserved) -= self.bytes;
        self.budget.released.notify_all();
    }
}
