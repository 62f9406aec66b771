//! The request loop.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use nix::unistd::Uid;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::bench::Workers;
use super::jobs::Jobs;
use super::root::RootAgent;
use super::store::Store;
use crate::error::{Context, Result};
use crate::facts::{self, Facts, Snapshot};
use crate::protocol::{Answer, Call, Outbox, Reply, Request, incoming};
use crate::system::process::Progress;

#[derive(Default)]
struct Agent {
    root: RootAgent,
    store: Store,
    workers: Workers,
    jobs: Jobs,
}

/// Whether an assessment found nothing to change; `None` until it ends.
type Clean = watch::Receiver<Option<bool>>;

pub async fn serve() -> Result<()> {
    let agent = Arc::new(Agent::default());
    let (outbox, writing) = Outbox::spawn(tokio::io::stdout());
    let mut calls = incoming::<Call>(tokio::io::stdin());
    let mut assessments: HashMap<String, Clean> = HashMap::new();
    let mut running = JoinSet::new();
    while let Some(Ok(mut call)) = calls.next().await {
        let (verdict, clean) = watch::channel(None);
        let mut earlier = Vec::new();
        if let Request::Assess { step, after } = &mut call.request {
            earlier.extend(after.drain(..).filter_map(|task| assessments.get(&task).cloned()));
            assessments.insert(step.situation.task.clone(), clean);
        }
        let (agent, outbox, id) = (agent.clone(), outbox.clone(), call.id);
        running.spawn(async move {
            let result = match all_clean(earlier).await {
                true => agent.answer(call, progress_of(id, outbox.clone())).await,
                false => Ok(Reply::Assessed(None)),
            };
            let is_clean = matches!(&result, Ok(Reply::Assessed(Some(diff))) if diff.is_clean());
            verdict.send_replace(Some(is_clean));
            if let Err(error) = outbox.send(&Answer::Done { id, result }) {
                let _ = outbox.send(&Answer::Done { id, result: Err(error) });
            }
        });
        while running.try_join_next().is_some() {}
    }
    agent.workers.stop_all();
    agent.jobs.stop_all();
    // The host stays locked until the steps that are under way have ended.
    while running.join_next().await.is_some() {}
    drop((agent, outbox));
    writing.await.context("writing the last replies")
}

async fn all_clean(assessments: Vec<Clean>) -> bool {
    for mut assessment in assessments {
        if !assessment.wait_for(Option::is_some).await.is_ok_and(|clean| *clean == Some(true)) {
            return false;
        }
    }
    true
}

fn progress_of(id: u64, outbox: Outbox) -> Progress {
    Arc::new(move |line| drop(outbox.send(&Answer::Progress { id, line })))
}

impl Agent {
    async fn answer(self: Arc<Self>, call: Call, progress: Progress) -> Result<Reply> {
        if call.as_root && !Uid::effective().is_root() {
            let root = self.root.client().await?;
            return root.call(call.request, false, move |line| progress(line)).await;
        }
        match call.request {
            Request::Bench(request) => Ok(Reply::Bench(self.workers.handle(*request).await)),
            Request::RunJob(job) => Ok(Reply::JobEnded(self.jobs.run(*job, progress).await)),
            blocking => {
                let work = tokio::task::spawn_blocking(move || self.handle(blocking, progress));
                work.await.context("the agent failed")?
            }
        }
    }

    fn handle(&self, request: Request, progress: Progress) -> Result<Reply> {
        Ok(match request {
            Request::Ping | Request::Bench(_) | Request::RunJob(_) => Reply::Done,
            Request::StopJob(id) => {
                self.jobs.stop(id);
                Reply::Done
            }
            Request::Health(query) => Reply::Health(Box::new(facts::health::read(&query))),
            Request::Facts => Reply::Facts(Box::new(Facts::read())),
            Request::Snapshot(scope) => Reply::Snapshot(Snapshot::read(&scope)),
            Request::Busy => Reply::Busy(facts::busy::users()),
            Request::Hold { controller } => {
                self.store.hold(&controller)?;
                Reply::Journal(self.store.read_journal()?)
            }
            Request::ReadJournal => Reply::Journal(self.store.read_journal()?),
            Request::WriteJournal(journal) => {
                self.store.write_journal(&journal)?;
                Reply::Done
            }
            Request::Assess { step, .. } => Reply::Assessed(Some(step.assess(progress)?)),
            Request::Converge { step, may_disrupt } => {
                Reply::Converged(step.converge(may_disrupt, progress)?)
            }
            Request::Offer(step) => Reply::Offer(step.offer(progress)?),
            Request::Confirm(step) => {
                step.confirm(progress)?;
                Reply::Done
            }
        })
    }
}
