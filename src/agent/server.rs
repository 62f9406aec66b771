//! The request loop.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use nix::unistd::Uid;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::io::InspectReader;

use super::bench::Workers;
use super::jobs::Jobs;
use super::lock::{self, HostLock};
use super::receipts::Receipts;
use super::root::RootAgent;
use super::shared_home;
use crate::error::{Context, Error, Result};
use crate::facts::{self, Facts, Snapshot};
use crate::protocol::{Answer, Call, HEARTBEAT, Outbox, Reply, Request, incoming};
use crate::system::process::Progress;

/// After this long without a byte, the link is taken for dead. TCP itself may need hours.
const SILENCE_LIMIT: Duration = Duration::from_secs(6 * HEARTBEAT.as_secs());

/// Past a step's timeout, by when its programs have been ended.
const HUNG_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    Controller,
    /// The login user's agent, which relays to root's.
    Agent,
}

#[derive(Default)]
struct Agent {
    root: RootAgent,
    lock: HostLock,
    receipts: Receipts,
    workers: Workers,
    jobs: Jobs,
}

/// Whether an assessment found nothing to change; `None` until it ends.
type Clean = watch::Receiver<Option<bool>>;

pub async fn serve(caller: Caller) {
    let agent = Arc::new(Agent::default());
    let (outbox, writing) = Outbox::spawn(tokio::io::stdout());
    let last_heard = Cell::new(Instant::now());
    let mut calls = incoming::<Call>(InspectReader::new(tokio::io::stdin(), |_| {
        last_heard.set(Instant::now())
    }));
    let mut assessments: HashMap<String, Clean> = HashMap::new();
    let mut running = JoinSet::new();
    loop {
        let mut call = match timeout(HEARTBEAT, calls.next()).await {
            Ok(Some(Ok(call))) => call,
            Err(_) if caller == Caller::Agent || last_heard.get().elapsed() < SILENCE_LIMIT => {
                continue;
            }
            _ => break,
        };
        let (verdict, clean) = watch::channel(None);
        let mut earlier = Vec::new();
        if let Request::Assess { step, after } = &mut call.request {
            earlier.extend(after.drain(..).map(|task| assessments.get(&task).cloned()));
            assessments.insert(step.situation.task.clone(), clean);
        }
        let (agent, outbox, id) = (agent.clone(), outbox.clone(), call.id);
        running.spawn(async move {
            let progress = progress_of(id, outbox.clone());
            let result = match (all_clean(earlier).await, caller) {
                (true, Caller::Controller) => agent.answer_once(call, progress).await,
                (true, Caller::Agent) => agent.answer(call, progress).await,
                (false, _) => Ok(Reply::Assessed(None)),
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
    agent.lock.abandon();
    drop(agent.root.running().map(|root| root.call(Request::Abandon, false, drop)));
    // Steps that are under way are never cut short, and the host stays locked until they end.
    while running.join_next().await.is_some() {}
    agent.receipts.save();
    drop((agent, outbox));
    let _ = timeout(Duration::from_secs(2), writing).await;
}

async fn all_clean(assessments: Vec<Option<Clean>>) -> bool {
    for assessment in assessments {
        let Some(mut assessment) = assessment else { return false };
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
    /// A change that was made behind a dropped link is not made again.
    async fn answer_once(self: Arc<Self>, call: Call, progress: Progress) -> Result<Reply> {
        let ticket = match &call.request {
            Request::Converge { ticket, .. } => ticket.clone(),
            Request::Hold(_) => {
                return self.clone().answer(call, progress).await.inspect(|_| self.receipts.load());
            }
            _ => return self.answer(call, progress).await,
        };
        if let Some(earlier) = self.receipts.find(&ticket) {
            return earlier.map(Reply::Converged);
        }
        let result = self.clone().answer(call, progress).await;
        match &result {
            Ok(Reply::Converged(converged)) => self.receipts.add(ticket, Ok(converged.clone())),
            Err(error) if !crate::protocol::is_connection_loss(error) => {
                self.receipts.add(ticket, Err(error.clone()))
            }
            _ => {}
        }
        result
    }

    async fn answer(self: Arc<Self>, call: Call, progress: Progress) -> Result<Reply> {
        if call.as_root && !Uid::effective().is_root() {
            let root = self.root.client().await?;
            return root.call(call.request, false, move |line| progress(line)).await;
        }
        match call.request {
            Request::Ping => {}
            Request::Release => self.receipts.clear(),
            Request::Abandon => self.lock.abandon(),
            Request::SudoPassword(password) => self.root.set_password(password).await,
            Request::StopJob(id) => self.jobs.stop(id),
            Request::RunJob(job) => {
                return Ok(Reply::JobEnded(self.jobs.run(*job, progress).await));
            }
            Request::Bench(request) => {
                return Ok(Reply::Bench(self.workers.handle(*request).await));
            }
            slow => {
                // Assessments that were asked ahead wait for this one, so it must end even on a hung mount.
                let limit = if let Request::Assess { step, .. } = &slow {
                    step.timeout + HUNG_AFTER
                } else {
                    Duration::MAX
                };
                let work = tokio::task::spawn_blocking(move || self.answer_slowly(slow, progress));
                let hung = |_| {
                    Error::new("reading the host hangs")
                        .hint("look for a hung mount or disk in its `dmesg`")
                };
                return timeout(limit, work).await.map_err(hung)?.context("the agent failed")?;
            }
        }
        Ok(Reply::Done)
    }

    fn answer_slowly(&self, request: Request, progress: Progress) -> Result<Reply> {
        Ok(match request {
            Request::Facts => Reply::Facts(Box::new(Facts::read())),
            Request::Snapshot(scope) => Reply::Snapshot(Snapshot::read(&scope)),
            Request::Busy { ignore } => Reply::Busy(facts::busy::users(&ignore)),
            Request::Health(query) => Reply::Health(Box::new(facts::health::read(&query))),
            Request::Hold(holder) => {
                self.lock.take(&holder, &progress)?;
                Reply::Journal(lock::read_journal()?)
            }
            Request::ReadJournal => Reply::Journal(lock::read_journal()?),
            Request::WriteJournal(journal) => {
                lock::write_journal(&journal).map(|()| Reply::Done)?
            }
            Request::Assess { step, .. } => Reply::Assessed(Some(step.assess(progress)?)),
            Request::Converge { step, may_disrupt, .. } => {
                let _turn = shared_home::take_turn(&step);
                Reply::Converged(step.converge(may_disrupt, progress)?)
            }
            Request::Offer(step) => Reply::Offer(step.offer(progress)?),
            Request::Confirm(step) => step.confirm(progress).map(|()| Reply::Done)?,
            _ => Reply::Done,
        })
    }
}
