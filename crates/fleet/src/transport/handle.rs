//! A host, for the engine and the suites alike. The handle connects when first used and again when
//! the link drops, takes the host's lock again, and gives the agent the sudo password and the files
//! that it asks for. Every call ends by a deadline.

use std::collections::BTreeSet;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fabprov_host::facts::Facts;
use fabprov_model::error::{Error, ErrorKind, Result};
use fabprov_protocol::request::{
    Hold, ReadFacts, ReadHostKey, ReadUsers, Release, RunJob, StopJob, StopWorker, SudoPassword,
};
use fabprov_protocol::{Ending, Holder, Job, JobEnd, Journals, Reply, Request, Resend, Rpc};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::operator::Operator;
use super::session::{CallOptions, Session};
use super::upload::upload;
use crate::events::EventKind;
use crate::interrupt;

const CONNECT: &str = "connect";
const RECONNECT_LIMIT: Duration = Duration::from_secs(120);
const MOST_DROPS_IN_A_CALL: usize = 5;

/// Starts an agent on one host, within a deadline of its own.
pub trait Connect: Send + Sync {
    fn connect(&self) -> BoxFuture<'_, Result<Session>>;
}

/// Clones share one connection.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

struct Shared {
    name: String,
    connector: Box<dyn Connect>,
    operator: Arc<Operator>,
    /// `None` before the first attempt. A host that could not be reached is not tried again.
    session: Mutex<Option<Result<Session>>>,
    connecting: tokio::sync::Mutex<()>,
    /// `None` until the host has been reached.
    facts: Mutex<Option<Arc<Facts>>>,
    /// `Some` once the host is locked, with whether root's journal is too.
    holder: Mutex<Option<(Holder, bool)>>,
    has_receipts: AtomicBool,
    /// Those that were stopped while there was no connection to say so on.
    stopped_jobs: Mutex<HashSet<u64>>,
}

impl Handle {
    pub fn new(name: &str, connector: impl Connect + 'static, operator: Arc<Operator>) -> Self {
        Self(Arc::new(Shared {
            name: name.into(),
            connector: Box::new(connector),
            operator,
            session: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
            facts: Mutex::default(),
            holder: Mutex::default(),
            has_receipts: AtomicBool::new(false),
            stopped_jobs: Mutex::default(),
        }))
    }

    /// As of the last login or [`Self::refresh_facts`]; empty before the first.
    pub fn facts(&self) -> Arc<Facts> {
        self.0.facts.lock().clone().unwrap_or_default()
    }

    pub async fn refresh_facts(&self) -> Result<()> {
        let facts = self.call(ReadFacts).await?;
        *self.0.facts.lock() = Some(Arc::new(facts));
        Ok(())
    }

    pub async fn connect(&self) -> Result<()> {
        self.session().await.map(drop)
    }

    pub fn is_connected(&self) -> bool {
        self.live_session().is_some()
    }

    /// Whether it has been reached, and no later attempt has failed.
    pub fn is_reachable(&self) -> bool {
        matches!(*self.0.session.lock(), Some(Ok(_)))
    }

    /// Shows the call's lines as those of `activity`.
    pub fn options(&self, activity: &str, as_root: bool) -> CallOptions {
        let (events, host) = (self.0.operator.events.clone(), self.0.name.clone());
        let activity = activity.to_owned();
        let show = move |line| events.emit(&host, &activity, EventKind::Line(line));
        CallOptions { as_root, progress: Some(Arc::new(show)) }
    }

    /// As the login user.
    pub async fn call<R: Rpc>(&self, request: R) -> Result<R::Answer> {
        self.call_with(request, &CallOptions::default()).await
    }

    pub async fn call_with<R: Rpc>(&self, request: R, options: &CallOptions) -> Result<R::Answer> {
        R::answer_in(Box::pin(self.exchange(request.into(), options)).await?)
    }

    /// For reads in which root sees more, but for which sudo is not required.
    pub async fn call_as_root_if_allowed<R: Rpc>(&self, request: R) -> Result<R::Answer> {
        let as_root = CallOptions { as_root: true, progress: None };
        match self.call_with(request.clone(), &as_root).await {
            Err(error) if !error.is(ErrorKind::Stalled) && !error.is(ErrorKind::Lost) => {
                self.call(request).await
            }
            answer => answer,
        }
    }

    /// Sends at once and only once, so that calls reach the agent in the order they were made. `None`
    /// if there is no connection.
    pub fn try_send<R: Rpc>(
        &self,
        request: R,
        options: &CallOptions,
    ) -> Option<impl Future<Output = Result<R::Answer>> + use<R>> {
        let reply = self.send(&self.live_session()?, request.into(), options);
        Some(async move { R::answer_in(reply.await?) })
    }

    /// As the login user. An error means that the host was lost, and the job with it.
    pub async fn run_job(
        &self,
        job: Job,
        each_line: impl Fn(String) + Send + Sync + 'static,
    ) -> Result<JobEnd> {
        self.connect().await?;
        if self.0.stopped_jobs.lock().remove(&job.id) {
            return Ok(JobEnd { ending: Ending::Stopped, stderr: String::new() });
        }
        let options = CallOptions { as_root: false, progress: Some(Arc::new(each_line)) };
        self.call_with(RunJob(job), &options).await
    }

    /// Makes that job's [`Self::run_job`] return soon.
    pub fn stop_job(&self, id: u64) {
        if self.try_send(StopJob(id), &CallOptions::default()).is_none() {
            self.0.stopped_jobs.lock().insert(id);
        }
    }

    /// Returns once the worker is gone, as it is if its connection is.
    pub async fn stop_worker(&self, id: u64, options: &CallOptions) {
        if let Some(stopped) = self.try_send(StopWorker(id), options) {
            let _ = stopped.await;
        }
    }

    /// Who is using the host, other than the programs in `ignore`.
    pub async fn users(&self, ignore: &[String]) -> Result<Vec<String>> {
        self.call_as_root_if_allowed(ReadUsers { ignore: ignore.to_vec() }).await
    }

    /// The key that the dialer verified, or else the one that the host itself shows.
    pub async fn host_key(&self) -> Result<Option<String>> {
        match self.session().await?.host_key() {
            Some(verified) => Ok(Some(verified.into())),
            None => self.call(ReadHostKey).await,
        }
    }

    /// Locks the host for as long as the handle is open, and reads its journals.
    pub async fn hold(&self, holder: Holder, as_root: bool) -> Result<Journals> {
        let options = self.options(CONNECT, as_root);
        let journals = self.call_with(Hold(holder.clone()), &options).await;
        self.emit(EventKind::Ended(None));
        if journals.is_ok() {
            *self.0.holder.lock() = Some((holder, as_root));
        }
        journals
    }

    pub fn is_held_as_root(&self) -> bool {
        matches!(*self.0.holder.lock(), Some((_, true)))
    }

    /// Hangs up, and connects afresh until `is_wanted` accepts the host's facts.
    pub async fn await_boot(
        &self,
        limit: Duration,
        is_wanted: impl Fn(&Facts) -> bool,
    ) -> Result<()> {
        let _turn = self.0.connecting.lock().await;
        self.hang_up(None).await;
        let result = self.connect_within(limit, is_wanted).await;
        *self.0.session.lock() = Some(result.clone());
        result.map(drop)
    }

    /// Lets go of the host for good.
    pub async fn close(&self) {
        if self.0.has_receipts.load(Ordering::Relaxed)
            && let Some(released) = self.try_send(Release, &CallOptions::default())
        {
            let _ = timeout(Duration::from_secs(2), released).await;
        }
        self.hang_up(Some(Error::new("the connection has been closed"))).await;
    }

    fn emit(&self, kind: EventKind) {
        self.0.operator.events.emit(&self.0.name, CONNECT, kind);
    }

    fn live_session(&self) -> Option<Session> {
        self.0.session.lock().clone()?.ok().filter(|session| session.failure().is_none())
    }

    /// With `for_good`, later calls fail with that.
    async fn hang_up(&self, for_good: Option<Error>) {
        let last = std::mem::replace(&mut *self.0.session.lock(), for_good.map(Err));
        if let Some(Ok(session)) = last {
            session.close().await;
        }
    }

    async fn session(&self) -> Result<Session> {
        let _turn = self.0.connecting.lock().await;
        let is_lost =
            |session: &Session| session.failure().is_some_and(|it| it.is(ErrorKind::Lost));
        let known = self.0.session.lock().clone();
        match known {
            Some(Ok(session)) if is_lost(&session) => self.hang_up(None).await,
            Some(known) => return known,
            None => {}
        }
        let before = self.0.facts.lock().clone();
        let (stage, limit) = match before {
            None => ("logging in", Duration::ZERO),
            Some(_) => ("the link dropped; reconnecting", RECONNECT_LIMIT),
        };
        self.emit(EventKind::Started(stage.into()));
        let result = interrupt::or_error(Box::pin(self.connect_within(limit, |_| true))).await;
        let news = before.filter(|_| result.is_ok()).map(|before| {
            let has_rebooted = before.boot_id != self.facts().boot_id;
            if has_rebooted { "reconnected; the host has rebooted" } else { "reconnected" }
        });
        self.emit(EventKind::Ended(news.map(String::from)));
        *self.0.session.lock() = Some(result.clone());
        result
    }

    async fn connect_within(
        &self,
        limit: Duration,
        is_wanted: impl Fn(&Facts) -> bool,
    ) -> Result<Session> {
        let began = Instant::now();
        loop {
            let error = match self.0.connector.connect().await {
                Ok(session) if is_wanted(session.facts()) => match self.resume(&session).await {
                    Ok(()) => return Ok(session),
                    Err(error) if error.is(ErrorKind::Lost) => error,
                    Err(error) => return Err(error),
                },
                Ok(session) => {
                    session.close().await;
                    Error::new("it is still in the same boot")
                        .hint("something is holding up the shutdown: see its console")
                }
                Err(error) if error.is(ErrorKind::HostKey) || error.is(ErrorKind::OtherBuild) => {
                    return Err(error);
                }
                Err(error) => error,
            };
            if began.elapsed() >= limit {
                return Err(error);
            }
            let pause = began.elapsed() / 10;
            sleep(pause.clamp(Duration::from_millis(200), Duration::from_secs(3))).await;
        }
    }

    /// Nothing of an earlier connection survives, so the lock is taken again.
    async fn resume(&self, session: &Session) -> Result<()> {
        *self.0.facts.lock() = Some(session.facts().clone());
        let holder = self.0.holder.lock().clone();
        if let Some((holder, as_root)) = holder {
            self.call_on(session, &Hold(holder).into(), &self.options(CONNECT, as_root)).await?;
        }
        Ok(())
    }

    fn send(
        &self,
        session: &Session,
        request: Request,
        options: &CallOptions,
    ) -> impl Future<Output = Result<Reply>> + use<> {
        self.0.has_receipts.fetch_or(request.resend() == Resend::WithTicket, Ordering::Relaxed);
        session.send(request, options)
    }

    /// Gives the agent what it asks for: the sudo password, or the step's files.
    async fn call_on(
        &self,
        session: &Session,
        request: &Request,
        options: &CallOptions,
    ) -> Result<Reply> {
        let send = |request| self.send(session, request, options);
        let asks = |reply: &Result<Reply>, kind| reply.as_ref().is_err_and(|error| error.is(kind));
        let mut reply = send(request.clone()).await;
        if asks(&reply, ErrorKind::NeedsPassword)
            && let Some(password) = self.0.operator.sudo_password().await
        {
            session.send(SudoPassword(password).into(), &CallOptions::default()).await?;
            reply = send(request.clone()).await;
        }
        if let (Err(error), Some(step)) = (&reply, request.step())
            && error.is(ErrorKind::NeedsUpload)
        {
            let mut wanted: BTreeSet<_> = error.details().uploads.iter().collect();
            let mut files = step.spec.resource().needed_uploads();
            files.retain(|file| wanted.remove(&file.sha256));
            for file in files {
                upload(&step.situation.task, file, send).await?;
            }
            reply = send(request.clone()).await;
        }
        reply
    }

    /// Asks again after a dropped link, where the request allows it. A change is never made twice:
    /// the agent repeats its answer, or says that it was cut short.
    async fn exchange(&self, mut request: Request, options: &CallOptions) -> Result<Reply> {
        let mut session = self.session().await?;
        let boot = session.facts().boot_id.clone();
        let mut drops = 0;
        loop {
            let lost = match self.call_on(&session, &request, options).await {
                Err(error) if error.is(ErrorKind::Lost) => error,
                reply => return reply,
            };
            // It may be only root's agent that is gone, and a new session starts another.
            if options.as_root {
                session.close().await;
            }
            if request.resend() == Resend::Never {
                return Err(lost);
            }
            drops += 1;
            let next = if drops > MOST_DROPS_IN_A_CALL { Err(lost) } else { self.session().await };
            let has_rebooted = next.as_ref().is_ok_and(|next| next.facts().boot_id != boot);
            session = if let Request::Converge(converge) = &mut request {
                converge.ticket.was_sent_before = true;
                if has_rebooted {
                    return Err(cut_short(Error::new(
                        "the host rebooted during this task, so it may have run in part or in full",
                    )));
                }
                let lost = "the host was lost during this task, which may still be running";
                next.map_err(|error| cut_short(error.context(lost)))?
            } else if has_rebooted && request.step().is_some_and(|step| step.situation.is_opaque) {
                // It may be the user's own check that takes the host down.
                return Err(cut_short(Error::new(
                    "the host rebooted while this task looked at it",
                )));
            } else {
                next?
            };
        }
    }
}

fn cut_short(error: Error) -> Error {
    error
        .hint("it was not run again: see what it left on the host, then apply again; a `reboot` task is the way to reboot")
        .of_kind(ErrorKind::CutShort)
}
