//! Most looks at a step take less time than waking a thread. So one thread does them one after
//! another, and a second is started only if the first is held up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fabprov_model::error::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

/// For about this long, one look may hold up the next.
const MOMENT: Duration = Duration::from_millis(2);

#[derive(Clone, Default)]
pub struct SingleFile(Arc<Mutex<Line>>);

#[derive(Default)]
struct Line {
    waiting: VecDeque<Box<dyn FnOnce() + Send>>,
    begun: u64,
    is_watched: bool,
}

impl SingleFile {
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (done, result) = oneshot::channel();
        self.add(Box::new(move || drop(done.send(work()))));
        result.await.context("the agent failed")?
    }

    fn add(&self, work: Box<dyn FnOnce() + Send>) {
        let mut line = self.0.lock();
        line.waiting.push_back(work);
        if !std::mem::replace(&mut line.is_watched, true) {
            tokio::spawn(self.clone().keep_moving());
        }
    }

    fn next(&self) -> Option<Box<dyn FnOnce() + Send>> {
        let mut line = self.0.lock();
        line.begun += 1;
        line.waiting.pop_front()
    }

    async fn keep_moving(self) {
        loop {
            let (own, mut begun) = (self.clone(), self.0.lock().begun);
            let mut thread =
                spawn_blocking(move || std::iter::from_fn(|| own.next()).for_each(|work| work()));
            // A thread that has not even started is short of CPU, and another would not help.
            let before = begun;
            while timeout(MOMENT, &mut thread).await.is_err() {
                let earlier = std::mem::replace(&mut begun, self.0.lock().begun);
                if begun == earlier && begun != before {
                    break;
                }
            }
            let mut line = self.0.lock();
            if line.waiting.is_empty() {
                line.is_watched = false;
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn work_that_hangs_or_panics_holds_up_none_behind_it() {
        let (line, all_have_begun) = (SingleFile::default(), Arc::new(Barrier::new(5)));
        let work = (0..6).map(|number| {
            let all_have_begun = all_have_begun.clone();
            line.run(move || {
                assert_ne!(number, 2);
                all_have_begun.wait();
                Ok(number)
            })
        });
        let results: Vec<_> = join_all(work).await.into_iter().map(Result::ok).collect();
        assert_eq!(results, [Some(0), Some(1), None, Some(3), Some(4), Some(5)]);
        assert_eq!(line.run(|| Ok(6)).await, Ok(6));
    }
}
