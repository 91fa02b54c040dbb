//! Borrowed work on XLA's intra-op thread pool.

use std::any::Any;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use crate::{Context, sys};

/// XLA's intra-op thread pool.
pub struct ThreadPool<'a> {
    context: Context<'a>,
    threads: usize,
}

/// Work that pool threads may join for as long as it is on offer.
struct Offer {
    /// Helpers hold the read lock while they work, so withdrawing the offer waits for them.
    work: RwLock<Option<&'static (dyn Fn() + Sync)>>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Offer {
    fn join(&self) {
        let work = self.work.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(Err(panic)) = work.map(|work| catch_unwind(AssertUnwindSafe(work))) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
        }
    }
}

impl<'a> ThreadPool<'a> {
    pub(crate) fn new(context: Context<'a>) -> Self {
        let mut threads = 0;
        let header = sys::Header::of::<sys::NumThreadsArgs>();
        let mut args = sys::NumThreadsArgs { header, ctx: context.raw, num_threads: &mut threads };
        // SAFETY: `args` is complete, and the context is alive.
        let status = unsafe { (context.api.thread_pool_num_threads)(&mut args) };
        // XLA reports an error when it was configured to run on one thread.
        let threads = if context.succeeded(status) { threads.max(1) as usize } else { 1 };
        Self { context, threads }
    }

    /// How many threads can usefully work at once.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Runs `work` on this thread, and on as many as `helpers` pool threads that come free in time.
    ///
    /// `work` should drain a shared queue. A helper that has not started is never waited for: the
    /// caller may itself be a pool thread, and waiting could deadlock the pool.
    pub fn share(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        // SAFETY: the reference is only reachable through `Offer::work`, which is emptied below
        // under the write lock. Nothing in between unwinds, since `join` catches panics.
        let work: &'static (dyn Fn() + Sync) = unsafe { std::mem::transmute(work) };
        let offer = Arc::new(Offer { work: RwLock::new(Some(work)), panic: Mutex::new(None) });
        for _ in 0..helpers {
            self.schedule(Arc::clone(&offer));
        }
        offer.join();
        *offer.work.write().unwrap_or_else(PoisonError::into_inner) = None;
        let panic = offer.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }

    fn schedule(&self, offer: Arc<Offer>) {
        unsafe extern "C" fn task(data: *mut c_void) {
            // SAFETY: `data` is the reference given up below, and XLA runs a task once.
            unsafe { Arc::from_raw(data.cast::<Offer>()) }.join();
        }
        let data = Arc::into_raw(offer).cast_mut().cast();
        let header = sys::Header::of::<sys::ScheduleArgs>();
        let mut args = sys::ScheduleArgs { header, ctx: self.context.raw, task, data };
        // SAFETY: `args` is complete, and the context is alive.
        let status = unsafe { (self.context.api.thread_pool_schedule)(&mut args) };
        if !self.context.succeeded(status) {
            // SAFETY: XLA refused the task, so the reference is still ours.
            drop(unsafe { Arc::from_raw(data.cast::<Offer>()) });
        }
    }
}
