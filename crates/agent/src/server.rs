//! The request loop.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fabprov_host::facts;
use fabprov_host::facts::{Facts, Snapshot};
use fabprov_host::system::process::Progress;
use fabprov_model::error::{Context, Error, ErrorKind, Result};
use fabprov_protocol::{Answer, Call, HEARTBEAT, Outbox, Reply, Request, incoming};
use futures_util::StreamExt;
use nix::unistd::Uid;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::io::InspectReader;

use super::jobs::Jobs;
use super::lock::Locks;
use super::receipts::Receipts;
use super::root::RootAgent;
use super::uploads::Uploads;
use super::workers::Workers;
use super::{journal, shared_home};

/// After this long without a byte, the link is taken for dead. TCP itself may need hours.
const SILENCE_LIMIT: Duration = Duration::from_secs(6 * HEARTBEAT.as_secs());

/// Past a step's timeout, by when its programs have been ended.
const HUNG_AFTER: Duration = Duration::from_secs(15);

/// Each costs a few open files, and the usual limit is 1,024. Raising that would raise it for the
/// user's programs too, and hide it from the health checks.
static STEPS_AT_ONCE: Semaphore = Semaphore::const_new(128);

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    Controller,
    /// The login user's agent, which relays to root's.
    Agent,
}

#[derive(Default)]
struct Agent {
    root: RootAgent,
    locks: Locks,
    uploads: Uploads,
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
            let result = if all_clean(earlier).await {
                agent.answer(call, caller, outbox.clone()).await
            } else {
                Ok(Reply::Assessed(None))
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
    agent.locks.abandon();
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

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("the agent failed")?
}

impl Agent {
    async fn answer(self: Arc<Self>, call: Call, caller: Caller, outbox: Outbox) -> Result<Reply> {
        let progress = progress_of(call.id, outbox.clone());
        let is_for_root = call.as_root && !Uid::effective().is_root();
        if let Request::Hold(_) | Request::ReadJournals = call.request {
            return self.open_journals(call.request, caller, is_for_root, progress).await;
        }
        if is_for_root {
            return self.relay(call.request, progress).await;
        }
        match call.request {
            Request::Ping => {}
            Request::Release => {
                self.receipts.clear();
                if let Some(root) = self.root.running() {
                    root.call(Request::Release, false, drop).await?;
                }
            }
            Request::Abandon => self.locks.abandon(),
            Request::SudoPassword(password) => self.root.set_password(password).await,
            Request::Upload(chunk) => self.uploads.add(chunk)?,
            Request::StopJob(id) => self.jobs.stop(id),
            Request::RunJob(job) => {
                let run = move || Ok(self.jobs.run(&job, progress, || outbox.has_room()));
                return blocking(run).await.map(Reply::JobEnded);
            }
            Request::Bench(request) => {
                return Ok(Reply::Bench(self.workers.handle(*request).await));
            }
            slow => {
                let Some(limit) = slow.step().map(|step| step.timeout + HUNG_AFTER) else {
                    return blocking(move || self.answer_slowly(slow, progress)).await;
                };
                let _turn = STEPS_AT_ONCE.acquire().await;
                let work = blocking(move || self.answer_slowly(slow, progress));
                let hung = |_| {
                    Error::new("it hangs past its timeout, and may still be running")
                        .hint("look for a hung mount or disk in the host's `dmesg`")
                        .of_kind(ErrorKind::Stalled)
                };
                return timeout(limit, work).await.map_err(hung)?;
            }
        }
        Ok(Reply::Done)
    }

    async fn relay(&self, request: Request, progress: Progress) -> Result<Reply> {
        self.root.client().await?.call(request, false, move |line| progress(line)).await
    }

    /// Each agent does its own part: the first locks the host, and the last locks its journal.
    async fn open_journals(
        self: Arc<Self>,
        request: Request,
        caller: Caller,
        is_for_root: bool,
        progress: Progress,
    ) -> Result<Reply> {
        let (agent, own_request, own_progress) = (self.clone(), request.clone(), progress.clone());
        let own_part = blocking(move || {
            if let Request::Hold(holder) = &own_request {
                if caller == Caller::Controller {
                    agent.locks.take_host(holder, &own_progress)?;
                }
                if !is_for_root {
                    agent.locks.take_journal(holder, &own_progress)?;
                }
                agent
                    .receipts
                    .take_over(holder.run, &own_progress, || agent.locks.check_wanted())?;
            }
            journal::read()
        });
        let mut journals = own_part.await.map_err(|error| error.of_kind(ErrorKind::Refused))?;
        if is_for_root {
            match self.relay(request, progress).await? {
                Reply::Journals(of_root) => journals.root = of_root.root,
                other => return Err(other.unexpected()),
            }
        }
        Ok(Reply::Journals(journals))
    }

    fn answer_slowly(&self, request: Request, progress: Progress) -> Result<Reply> {
        Ok(match request {
            Request::Facts => Reply::Facts(Box::new(Facts::read())),
            Request::Snapshot(scope) => Reply::Snapshot(Snapshot::read(&scope)),
            Request::Busy { ignore } => Reply::Busy(facts::busy::users(&ignore)),
            Request::Health(query) => Reply::Health(Box::new(facts::health::read(&query))),
            Request::WriteJournal(new) => journal::write(&new).map(|()| Reply::Done)?,
            Request::Assess { mut step, .. } => {
                let will_converge = step.situation.applying;
                self.uploads.hand_to(&mut step, will_converge)?;
                Reply::Assessed(Some(step.assess(step.runner(progress))?))
            }
            Request::Converge { mut step, may_disrupt, ticket } => {
                self.uploads.hand_to(&mut step, false)?;
                let runner = step.runner(progress);
                Reply::Converged(self.receipts.once(
                    ticket,
                    &step,
                    runner.family().clone(),
                    || {
                        let _turn = shared_home::take_turn(&step, &runner)?;
                        step.converge(may_disrupt, runner)
                    },
                )?)
            }
            Request::Offer(step) => Reply::Offer(step.offer(step.runner(progress))?),
            Request::Confirm(step) => step.confirm(step.runner(progress)).map(|()| Reply::Done)?,
            _ => return Err(Error::new("the agent has no answer to this request")),
        })
    }
}
