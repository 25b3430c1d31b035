//! Locks, and threads for work that mostly waits.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{panic, thread};

use rayon::{ThreadPool, ThreadPoolBuilder};

const MAX_SIDE_BY_SIDE: usize = 8;

thread_local! {
    /// From its first use on, the thread is a pool of one. `None` if it was in a pool already.
    static OWN_POOL: Option<ThreadPool> =
        ThreadPoolBuilder::new().num_threads(1).use_current_thread().build().ok();
}

/// What our locks protect is read-only or a cache, so it is still valid after a caught panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` with a thread for each core, up to `most`, for rayon to use.
pub fn with_threads<R: Send>(most: usize, work: impl FnOnce() -> R + Send) -> R {
    let threads = thread::available_parallelism().map_or(1, |cores| cores.get().min(most));
    in_pool(threads, work)
}

/// With no threads to be had, all of `work` runs on this one.
pub fn in_pool<R: Send>(threads: usize, work: impl FnOnce() -> R + Send) -> R {
    match ThreadPoolBuilder::new().num_threads(threads).build() {
        Ok(pool) => pool.install(work),
        Err(_) => OWN_POOL.with(|_| work()),
    }
}

/// Maps several items at once, however few cores there are. With no thread to be had, it maps them
/// in turn.
pub fn side_by_side<T: Sync, R: Send>(items: &[T], map: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let mut results = Vec::new();
    for batch in items.chunks(MAX_SIDE_BY_SIDE) {
        thread::scope(|scope| {
            let mut others = Vec::new();
            for item in &batch[1..] {
                others.push((
                    item,
                    thread::Builder::new().spawn_scoped(scope, || map(item)),
                ));
            }
            results.push(map(&batch[0]));
            for (item, thread) in others {
                results.push(match thread {
                    Ok(thread) => thread.join().unwrap_or_else(|it| panic::resume_unwind(it)),
                    Err(_) => map(item),
                });
            }
        });
    }
    results
}
