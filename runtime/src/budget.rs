//! Shares cores and memory between pieces of work that nest.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicIsize, AtomicUsize};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

/// How many threads may run, and how much memory their work may take. Calls that share one stay
/// within it together. It never affects the output.
#[derive(Debug)]
pub struct Budget {
    threads: usize,
    spare_threads: AtomicIsize,
    memory: usize,
    reserved: Mutex<usize>,
    released: Condvar,
    /// Kept between bundles, since fresh memory costs a fault for each page.
    buffers: Mutex<Vec<Vec<u8>>>,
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

    /// `threads` counts the caller's, and `None` stands for one on each core. `memory` is in bytes.
    pub fn new(threads: Option<NonZeroUsize>, memory: usize) -> Self {
        let threads = threads.or_else(|| thread::available_parallelism().ok());
        let spare = threads.map_or(0, |threads| (threads.get() - 1).min(4096));
        Self {
            threads: spare + 1,
            spare_threads: AtomicIsize::new(spare as isize),
            memory,
            reserved: Mutex::new(0),
            released: Condvar::new(),
            buffers: Mutex::default(),
            finished: AtomicUsize::new(0),
        }
    }

    /// Does `work` for each item, and gives the results in the items' order. It runs on the
    /// caller's thread and on any that are spare or become so. `work` may call it again.
    pub fn map<T: Sync, R: Send>(&self, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
        let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::with_capacity(items.len())));
        let take = || Some(next.fetch_add(1, SeqCst)).filter(|&index| index < items.len());
        let run = |index: usize| {
            let result = work(&items[index]);
            lock(&results).push((index, result));
        };
        let helpers = AtomicUsize::new(0);
        // The last thread to finish hands its core back to the caller, and the others to the budget.
        let leave = || {
            if helpers.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).is_ok() {
                self.spare_threads.fetch_add(1, SeqCst);
            }
        };
        thread::scope(|scope| {
            while let Some(index) = take() {
                while next.load(SeqCst) + helpers.load(SeqCst) < items.len() && self.take_thread() {
                    helpers.fetch_add(1, SeqCst);
                    let helper = thread::Builder::new().spawn_scoped(scope, || {
                        std::iter::from_fn(take).for_each(run);
                        leave();
                    });
                    if helper.is_err() {
                        leave();
                        break;
                    }
                }
                run(index);
            }
            leave();
        });
        let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
        results.sort_unstable_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// The caller's thread alone.
    pub(crate) fn alone() -> Self {
        Self::new(Some(NonZeroUsize::MIN), Self::DEFAULT_MEMORY)
    }

    /// Like [`Self::map`], but hands each result to `take` as soon as the earlier ones have been.
    /// Only a few wait at any time, and the taking overlaps the work.
    pub(crate) fn in_order<T: Sync, R: Send>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> R + Sync,
        take: impl FnMut(R) + Send,
    ) {
        if items.len() <= 1 || self.threads == 1 {
            return items.iter().map(work).for_each(take);
        }
        let (taken, advanced) = (Mutex::new(0), Condvar::new());
        // The results that wait, and `take` unless some thread is using it.
        let queue = Mutex::new((BTreeMap::new(), Some(take)));
        self.map(&Vec::from_iter(0..items.len()), |&index| {
            let _release = ReleaseOnPanic(&taken, &advanced);
            let is_early = |taken: &mut usize| index.saturating_sub(*taken) >= 4 * self.threads;
            drop(advanced.wait_while(lock(&taken), is_early));
            let result = work(&items[index]);
            let mut held = lock(&queue);
            held.0.insert(index, result);
            let Some(mut take) = held.1.take() else { return };
            let mut next = *lock(&taken);
            while let Some(result) = held.0.remove(&next) {
                drop(held);
                take(result);
                next += 1;
                let mut taken = lock(&taken);
                *taken = next.max(*taken);
                drop(taken);
                advanced.notify_all();
                held = lock(&queue);
            }
            held.1 = Some(take);
        });
    }

    /// Does `work` for each item, and joins the results in order.
    pub(crate) fn joined<T: Sync, R: Send + Default>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> R + Sync,
        append: impl Fn(&mut R, R) + Sync,
    ) -> R {
        let mut all = None;
        self.in_order(items, work, |later| match &mut all {
            Some(all) => append(all, later),
            None => all = Some(later),
        });
        all.unwrap_or_default()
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
    }

    pub(crate) fn has_spare_thread(&self) -> bool {
        self.spare_threads.load(SeqCst) > 0
    }

    /// Splits `0..count` into runs that are worth a thread each. `offset` tells where in the code an
    /// item starts. With no thread to spare, there is one run.
    pub(crate) fn shards(&self, count: usize, offset: impl Fn(usize) -> u64) -> Vec<Range<usize>> {
        /// What is made of a larger run does not stay in the cache until it is joined to the rest.
        const BYTES: (u64, u64) = (1 << 18, 1 << 21);
        let mut shards = Vec::from_iter(std::iter::once(0..count));
        if self.has_spare_thread() && count > 0 {
            let size = (offset(count - 1) - offset(0)) / self.threads as u64 / 8;
            let size = size.clamp(BYTES.0, BYTES.1);
            for item in 1..count {
                if let Some(last) =
                    shards.last_mut().filter(|last| offset(item) - offset(last.start) >= size)
                {
                    last.end = item;
                    shards.push(item..count);
                }
            }
        }
        shards
    }

    fn take_thread(&self) -> bool {
        let take = |spare| (spare > 0).then_some(spare - 1);
        self.spare_threads.fetch_update(SeqCst, SeqCst, take).is_ok()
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

/// Keeps the other threads from waiting for a result that will never come.
struct ReleaseOnPanic<'a>(&'a Mutex<usize>, &'a Condvar);

impl Drop for ReleaseOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            *lock(self.0) = usize::MAX;
            self.1.notify_all();
        }
    }
}

/// glibc hands freed memory back to the kernel, beyond twice the largest block that it has seen freed
/// (see `mallopt(3)`). Each object would then pay again for the page faults of the last. So this frees
/// an untouched block as large as the work on an input of `size` bytes, once for each size.
pub(crate) fn keep_freed_memory(size: usize) {
    const BLOCKS: (usize, usize) = (1 << 18, 1 << 22);
    static LARGEST: AtomicUsize = AtomicUsize::new(BLOCKS.0);
    let block = size.saturating_mul(16).min(BLOCKS.1).next_power_of_two();
    if LARGEST.fetch_max(block, SeqCst) < block {
        drop(std::hint::black_box(Vec::<u8>::with_capacity(block)));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
