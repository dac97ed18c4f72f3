//! A rayon pool whose threads start only when there is work for them, and end before it does.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use rayon_core::{ThreadBuilder, ThreadPool, ThreadPoolBuilder};

#[derive(Debug)]
pub struct Pool {
    /// It is dropped first, which tells the threads to end.
    pool: ThreadPool,
    threads: Mutex<Threads>,
}

#[derive(Debug, Default)]
struct Threads {
    unstarted: Vec<ThreadBuilder>,
    started: Vec<JoinHandle<()>>,
}

impl Pool {
    pub fn new(size: usize) -> Option<Self> {
        let mut threads = Threads::default();
        let put_off = |thread| {
            threads.unstarted.push(thread);
            Ok(())
        };
        let pool =
            ThreadPoolBuilder::new().num_threads(size).spawn_handler(put_off).build().ok()?;
        Some(Self { pool, threads: Mutex::new(threads) })
    }

    /// Starts threads until there are `count`, as far as it can. `None` if it has none at all.
    pub fn with_threads(&self, count: usize) -> Option<&ThreadPool> {
        let Threads { unstarted, started } = &mut *lock(&self.threads);
        while started.len() < count
            && let Some(worker) = unstarted.pop()
        {
            started.extend(thread::Builder::new().spawn(|| worker.run()));
        }
        (!started.is_empty()).then_some(&self.pool)
    }
}

/// A program may unload the library as soon as its call has returned.
impl Drop for Threads {
    fn drop(&mut self) {
        self.started.drain(..).for_each(|thread| _ = thread.join());
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::Pool;

    #[test]
    fn only_the_threads_that_are_asked_for_start_and_none_outlives_the_pool() {
        thread_local!(static HELD: std::cell::Cell<Option<Arc<()>>> = const { std::cell::Cell::new(None) });
        let (pool, token) = (Pool::new(64).unwrap(), Arc::new(()));
        pool.with_threads(2).unwrap().install(|| HELD.set(Some(token.clone())));
        assert_eq!((pool.threads.lock().unwrap().started.len(), Arc::strong_count(&token)), (2, 2));
        drop(pool);
        assert_eq!(Arc::strong_count(&token), 1);
    }
}
