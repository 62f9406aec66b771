//! Waiting for a host's jobs to end.

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use fabprov_model::error::Result;

use crate::engine::link::Link;
use crate::events::EventKind;
use crate::interrupt;

pub const ACTIVITY: &str = "drain";
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// All the waits of one host share one limit.
pub struct Patience {
    pub limit: Duration,
    began: OnceCell<Instant>,
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self { limit, began: OnceCell::new() }
    }

    /// Gives the jobs that are left when the wait ends.
    pub async fn wait(
        &self,
        link: &Link<'_>,
        jobs: impl AsyncFn() -> Result<Vec<String>>,
    ) -> Result<Vec<String>> {
        let mut shown = Vec::new();
        let left = loop {
            let left = jobs().await;
            let Some(running) = left.as_ref().ok().filter(|jobs| !jobs.is_empty()) else {
                break left;
            };
            let waited = self.began.get_or_init(Instant::now).elapsed();
            if waited >= self.limit {
                break left;
            }
            if *running != shown {
                link.emit(
                    ACTIVITY,
                    EventKind::Started(format!("waiting for {}", running.join("; "))),
                );
                shown = running.clone();
            }
            let pause = (waited / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).min(self.limit - waited);
            if interrupt::unless_requested(tokio::time::sleep(pause)).await.is_none() {
                break left;
            }
        };
        link.emit(ACTIVITY, EventKind::Ended(None));
        left
    }
}
