//! The answer to each request. One that has none here does not compile.

use std::sync::Arc;
use std::time::Duration;

use fabprov_host::facts::{self, Facts, PackageList, Snapshot, health};
use fabprov_host::resources::{Converged, Diff, Offer, Step};
use fabprov_host::system::process::{Progress, Runner};
use fabprov_host::system::read_value;
use fabprov_model::bench::{AnyAnswer, Outcome};
use fabprov_model::error::{ErrorKind, Result};
use fabprov_protocol::{Holder, JobEnd, Journals, Notice, Reply, Request, Rpc, build_id, request};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::context::{Agent, Caller, Context, blocking, within};
use crate::other_user::Work;
use crate::{journal, other_user, shared_home};

/// Past a step's timeout, by when its programs have been ended.
const HUNG_AFTER: Duration = Duration::from_secs(15);

/// Each costs a few open files, and the usual limit is 1,024. Raising that would raise it for the
/// user's programs too, and hide it from the health checks.
static STEPS_AT_ONCE: Semaphore = Semaphore::const_new(128);

trait Serve: Rpc {
    async fn serve(self, context: &Context) -> Result<Self::Answer>;
}

macro_rules! dispatch {
    ($($name:ident -> $answer:ty,)*) => {
        async fn dispatch(request: Request, context: &Context) -> Result<Reply> {
            match request {
                $(Request::$name(it) => Box::pin(it.serve(context)).await.map(Reply::$name),)*
            }
        }
    };
}

fabprov_protocol::with_requests!(dispatch);

pub async fn answer(request: Request, context: &Context) -> Result<Reply> {
    let is_for_both = matches!(request, Request::Hold(_) | Request::ReadJournals(_));
    if context.is_for_root && !is_for_both {
        return context.relay(request).await;
    }
    dispatch(request, context).await
}

async fn read<T: Send + 'static>(
    context: &Context,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    within(context.time_limit, blocking(|| Ok(work()))).await
}

async fn in_its_turn<T>(context: &Context, step: impl Future<Output = Result<T>>) -> Result<T> {
    let _turn = context.queue(STEPS_AT_ONCE.acquire()).await;
    within(context.time_limit + HUNG_AFTER, step).await
}

async fn run_step<T: Send + 'static>(
    context: &Context,
    work: impl FnOnce(&Agent, Progress) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (agent, progress) = (context.agent.clone(), context.progress());
    in_its_turn(context, blocking(move || work(&agent, progress))).await
}

async fn assess(mut step: Step, context: &Context) -> Result<Diff> {
    let (agent, progress) = (context.agent.clone(), context.progress());
    let look = move || {
        let will_converge = step.situation.applying;
        agent.uploads.hand_to(&mut step, will_converge)?;
        as_its_user(Work::Assess, &step, step.runner(progress), Step::assess)
    };
    in_its_turn(context, context.agent.looks.run(look)).await
}

/// `here` does the work, unless the step is for another account.
fn as_its_user<T: DeserializeOwned>(
    work: Work,
    step: &Step,
    runner: Runner,
    here: impl FnOnce(&Step, Runner) -> Result<T>,
) -> Result<T> {
    if step.user.is_some() { other_user::run(work, step, &runner) } else { here(step, runner) }
}

/// Each agent does its own part: the first locks the host, and the last locks its journal.
async fn open_journals(holder: Option<Holder>, context: &Context) -> Result<Journals> {
    let (own, own_holder) = (context.clone(), holder.clone());
    let own_part = blocking(move || {
        if let Some(holder) = &own_holder {
            take_locks(holder, &own)?;
        }
        journal::read()
    });
    let mut journals = own_part.await.map_err(|error| error.of_kind(ErrorKind::Refused))?;
    if context.is_for_root {
        let of_root = match holder {
            Some(holder) => ask_root(request::Hold(holder), context).await,
            None => ask_root(request::ReadJournals, context).await,
        };
        journals.root = of_root?.root;
    }
    Ok(journals)
}

async fn ask_root<R: Rpc>(request: R, context: &Context) -> Result<R::Answer> {
    R::answer_in(context.relay(request.into()).await?)
}

fn take_locks(holder: &Holder, context: &Context) -> Result<()> {
    let (Agent { locks, receipts, .. }, listener) = (&*context.agent, context.clone());
    // All that is reported here is a wait for earlier steps, which have their own timeouts.
    let waiting: Progress = Arc::new(move |line| {
        listener.notify(Notice::Line(line));
        listener.notify(Notice::Waiting);
    });
    if context.caller == Caller::Controller {
        locks.take_host(holder, &waiting)?;
    }
    if !context.is_for_root {
        locks.take_journal(holder, &waiting)?;
    }
    receipts.take_over(holder.run, &waiting, || locks.check_wanted())
}

fn host_key() -> Option<String> {
    let of_type = |name| read_value(format!("/etc/ssh/ssh_host_{name}_key.pub"));
    let line = ["ed25519", "ecdsa", "rsa"].into_iter().find_map(of_type)?;
    Some(line.split_whitespace().take(2).collect::<Vec<_>>().join(" "))
}

impl Serve for request::Hello {
    async fn serve(self, _: &Context) -> Result<String> {
        Ok(build_id())
    }
}

impl Serve for request::Ping {
    async fn serve(self, _: &Context) -> Result<()> {
        Ok(())
    }
}

impl Serve for request::ReadFacts {
    async fn serve(self, context: &Context) -> Result<Facts> {
        read(context, Facts::read).await
    }
}

impl Serve for request::ReadSnapshot {
    async fn serve(self, context: &Context) -> Result<Snapshot> {
        read(context, move || Snapshot::read(&self.0)).await
    }
}

impl Serve for request::ReadPackages {
    async fn serve(self, context: &Context) -> Result<PackageList> {
        // In line with the `apt` tasks, which would otherwise each hold a thread while this reads.
        let look = context.agent.looks.run(move || Ok(PackageList::read(self.in_full)));
        within(context.time_limit, look).await
    }
}

impl Serve for request::ReadUsers {
    async fn serve(self, context: &Context) -> Result<Vec<String>> {
        read(context, move || facts::busy::users(&self.ignore)).await
    }
}

impl Serve for request::ReadHostKey {
    async fn serve(self, context: &Context) -> Result<Option<String>> {
        read(context, host_key).await
    }
}

impl Serve for request::ReadHealth {
    async fn serve(self, context: &Context) -> Result<health::Readings> {
        read(context, move || health::read(&self.query)).await
    }
}

impl Serve for request::Hold {
    async fn serve(self, context: &Context) -> Result<Journals> {
        open_journals(Some(self.0), context).await
    }
}

impl Serve for request::Release {
    async fn serve(self, context: &Context) -> Result<()> {
        context.agent.receipts.clear();
        if let Some(root) = context.agent.root.running() {
            root.call(self.into(), false, drop).await?;
        }
        Ok(())
    }
}

impl Serve for request::Abandon {
    async fn serve(self, context: &Context) -> Result<()> {
        context.agent.locks.abandon();
        Ok(())
    }
}

impl Serve for request::SudoPassword {
    async fn serve(self, context: &Context) -> Result<()> {
        context.agent.root.set_password(self.0).await;
        Ok(())
    }
}

impl Serve for request::ReadJournals {
    async fn serve(self, context: &Context) -> Result<Journals> {
        open_journals(None, context).await
    }
}

impl Serve for request::WriteJournal {
    async fn serve(self, context: &Context) -> Result<()> {
        within(context.time_limit, blocking(move || journal::write(&self.0))).await
    }
}

impl Serve for request::Assess {
    async fn serve(self, context: &Context) -> Result<Diff> {
        assess(self.0, context).await
    }
}

impl Serve for request::AssessAfter {
    async fn serve(self, context: &Context) -> Result<Option<Diff>> {
        // `LookAhead` has waited for those before it.
        assess(self.step, context).await.map(Some)
    }
}

impl Serve for request::Converge {
    async fn serve(self, context: &Context) -> Result<Converged> {
        let Self { mut step, may_disrupt, ticket } = self;
        run_step(context, move |agent, progress| {
            agent.uploads.hand_to(&mut step, false)?;
            let runner = step.runner(progress);
            agent.receipts.once(ticket, &step, runner.family().clone(), || {
                as_its_user(Work::Converge { may_disrupt }, &step, runner, |step, runner| {
                    let _turn = shared_home::take_turn(step, &runner)?;
                    step.converge(may_disrupt, runner)
                })
            })
        })
        .await
    }
}

impl Serve for request::Chunk {
    async fn serve(self, context: &Context) -> Result<()> {
        context.agent.uploads.add(self)
    }
}

impl Serve for request::MakeOffer {
    async fn serve(self, context: &Context) -> Result<Offer> {
        run_step(context, move |_, progress| {
            as_its_user(Work::Offer, &self.0, self.0.runner(progress), Step::offer)
        })
        .await
    }
}

impl Serve for request::Confirm {
    async fn serve(self, context: &Context) -> Result<()> {
        run_step(context, move |_, progress| {
            as_its_user(Work::Confirm, &self.0, self.0.runner(progress), Step::confirm)
        })
        .await
    }
}

impl Serve for request::RunBench {
    async fn serve(self, context: &Context) -> Result<Outcome<AnyAnswer>> {
        Ok(context.agent.workers.run(self).await)
    }
}

impl Serve for request::StopWorker {
    async fn serve(self, context: &Context) -> Result<()> {
        context.agent.workers.stop(self.0).await;
        Ok(())
    }
}

impl Serve for request::RunJob {
    async fn serve(self, context: &Context) -> Result<JobEnd> {
        let (progress, Context { agent, outbox, .. }) = (context.progress(), context.clone());
        blocking(move || Ok(agent.jobs.run(&self.0, progress, || outbox.has_room()))).await
    }
}

impl Serve for request::StopJob {
    async fn serve(self, context: &Context) -> Result<()> {
        context.agent.jobs.stop(self.0);
        Ok(())
    }
}
