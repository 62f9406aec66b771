//! The controller's handle on one benchmark process.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fabprov_fleet::target::Target;
use fabprov_fleet::transport::CallOptions;
use fabprov_model::bench::{Command, Failure, FailureKind, Launch, Library, Outcome};
use fabprov_protocol::request::{Ping, RunBench};
use futures_util::future::join_all;

/// The process starts with the first command. Call `stop`, or it lasts as long as the connection.
pub struct Worker<'a> {
    target: &'a Target,
    id: u64,
    launch: Mutex<Option<Launch>>,
    deadline: Duration,
    as_root: bool,
}

impl<'a> Worker<'a> {
    pub fn new(target: &'a Target, libraries: &[Library], deadline: Duration) -> Self {
        Self::launched(
            target,
            Launch { libraries: libraries.into(), ..Launch::default() },
            deadline,
        )
    }

    pub fn launched(target: &'a Target, launch: Launch, deadline: Duration) -> Self {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let launch = Mutex::new(Some(Launch { python: target.python.clone(), ..launch }));
        Self {
            target,
            id: STARTED.fetch_add(1, Ordering::Relaxed),
            launch,
            deadline,
            as_root: false,
        }
    }

    /// One command, in a process of its own that can be abandoned if the driver hangs.
    pub async fn once<C: Command>(
        target: &'a Target,
        command: C,
        deadline: Duration,
    ) -> Outcome<C::Answer> {
        let worker = Self::new(target, &[], deadline);
        let outcome = worker.run(command).await;
        worker.stop().await;
        outcome
    }

    /// Like [`Self::once`], as root where the login user may become root.
    pub async fn once_as_root<C: Command>(
        target: &Target,
        command: C,
        deadline: Duration,
    ) -> Outcome<C::Answer> {
        let mut worker = Worker::new(target, &[], deadline);
        let as_root = CallOptions { as_root: true, progress: None };
        worker.as_root = target.handle.call_with(Ping, &as_root).await.is_ok();
        let outcome = worker.run(command).await;
        worker.stop().await;
        outcome
    }

    pub async fn run<C: Command>(&self, command: C) -> Outcome<C::Answer> {
        self.run_for(Duration::ZERO, command).await
    }

    /// For a command that is meant to last `duration`, on top of which it gets the usual deadline.
    pub async fn run_for<C: Command>(&self, duration: Duration, command: C) -> Outcome<C::Answer> {
        let launch = self.launch.lock().ok().and_then(|mut launch| launch.take());
        let deadline = duration + self.deadline;
        let request = RunBench { worker: self.id, launch, command: command.into(), deadline };
        let outcome = self.target.handle.call_with(request, &self.options()).await;
        let outcome = outcome.map_err(|error| Failure { kind: FailureKind::Unreachable, error })?;
        C::answer(outcome?)
            .ok_or_else(|| Failure::failed("the worker answered a different question"))
    }

    pub async fn stop(&self) {
        self.target.handle.stop_worker(self.id, &self.options()).await;
    }

    fn options(&self) -> CallOptions {
        CallOptions { as_root: self.as_root, progress: None }
    }

    pub async fn stop_all(workers: impl IntoIterator<Item = &'a Self>) {
        join_all(workers.into_iter().map(Self::stop)).await;
    }
}
