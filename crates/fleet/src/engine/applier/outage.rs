//! One host's time out of service: drained, emptied, worked on, validated, and returned if it passed.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use fabprov_model::error::{Error, ErrorKind, Result};
use tokio::sync::OnceCell;

use super::hook;
use super::idle::{ACTIVITY, Patience};
use crate::config::Hook;
use crate::engine::host_run::HostRun;
use crate::engine::outages::{Counted, Outages, Prover};
use crate::events::EventKind;
use crate::interrupt;
use crate::report::Service;
use crate::schedulers::{Drain, Proof, Standing, Taken};

const SHORTEST_HOOK_LIMIT: Duration = Duration::from_secs(3600);

pub struct Outage<'a> {
    host: &'a HostRun<'a>,
    all: &'a Outages<'a>,
    drain: Option<&'a Drain>,
    pub patience: Patience,
    /// An earlier run took the host out, and did not finish with it.
    pub is_unfinished: bool,
    /// An error says why the host's disruptive steps are held.
    begun: OnceCell<Result<(), String>>,
    /// What this run has done, and would have to undo.
    has_drained: Cell<bool>,
    has_run_before: Cell<bool>,
    error: RefCell<Option<Error>>,
    held: RefCell<Option<Counted<'a>>>,
    at_work: RefCell<Option<Counted<'a>>>,
}

/// How far a host got.
pub enum Work {
    /// Nothing disruptive was done.
    Untouched,
    Done,
    /// With what went wrong or was held back.
    Undone(String),
}

impl<'a> Outage<'a> {
    pub fn new(host: &'a HostRun<'a>, all: &'a Outages<'a>, patience: Duration) -> Self {
        let debts = host.journal.debts();
        let is_unfinished =
            all.is_unfinished(host.name(), !debts.unproven.is_empty(), debts.is_out);
        let (begun, has_drained, has_run_before, error, held, at_work) = Default::default();
        let (drain, patience) = (all.drain_of(host.name()), Patience::new(patience));
        Self {
            host,
            all,
            drain,
            patience,
            is_unfinished,
            begun,
            has_drained,
            has_run_before,
            error,
            held,
            at_work,
        }
    }

    pub fn applies(&self) -> bool {
        self.all.applies_to(self.host.name())
    }

    fn tell(&self, news: impl Into<String>) {
        self.host.link.emit(ACTIVITY, EventKind::Ended(Some(news.into())));
    }

    async fn run_hook(&self, name: &str, hook: &Hook) -> Result<()> {
        let (script, limit) = (hook.script(self.host.scope())?, self.patience.limit);
        self.host.link.emit(ACTIVITY, EventKind::Started(format!("running `{name}`")));
        let folder = &self.host.pass.project.inventory.folder;
        let ended = hook::run(name, &script, folder, limit.max(SHORTEST_HOOK_LIMIT)).await;
        self.host.link.emit(ACTIVITY, EventKind::Ended(None));
        ended
    }

    /// Once for all of the host's tasks. With `may_queue` it waits for room; `force` waits for no job.
    pub async fn begin(&self, may_queue: bool, force: bool) -> Result<(), String> {
        if !self.applies() {
            return Ok(());
        }
        let begin = async || {
            self.leave_service(may_queue, force).await.unwrap_or_else(|error| {
                let why = error.to_string();
                self.error.replace(Some(error).filter(|error| !error.is(ErrorKind::Interrupted)));
                Err(why)
            })
        };
        self.begun.get_or_init(begin).await.clone()
    }

    /// Says whether there was room.
    async fn take_out(&self, drain: &Drain, may_queue: bool) -> Result<bool> {
        self.all.standing(self.host.name())?;
        loop {
            let (another_is_done, were_none) =
                (self.all.held.fell.notified(), self.all.held.is_zero());
            match drain.take_out(self.host.name(), &Proof::maintenance(None)).await? {
                Taken::NoRoom if !may_queue || were_none && self.all.held.is_zero() => {
                    return Ok(false);
                }
                Taken::NoRoom => interrupt::unless_requested(another_is_done)
                    .await
                    .ok_or_else(interrupt::error)?,
                Taken::Now => {
                    self.has_drained.set(true);
                    self.tell("taken out of service");
                    return Ok(true);
                }
                Taken::Earlier(_) => return Ok(true),
            }
        }
    }

    async fn leave_service(&self, may_queue: bool, force: bool) -> Result<Result<(), String>> {
        let (name, hooks) = (self.host.name(), self.all.hooks);
        if let Some(drain) = self.drain
            && !self.take_out(drain, may_queue).await?
        {
            return Ok(Err("as many nodes are out as `most` under [drain] allows".into()));
        }
        self.held.replace(Some(self.all.held.add()));
        let _emptying = self.all.emptying.add();
        // First, so that a run that is killed in `before` still leaves `after` owed.
        self.host.journal.record(|debts| debts.is_out |= hooks.after.is_some()).await?;
        if let Some(before) = &hooks.before {
            let ran = interrupt::or_error(self.run_hook("before", before)).await;
            // It may have failed because the host is another's to return.
            if ran.as_ref().is_err_and(|it| !it.is(ErrorKind::Interrupted)) && !self.is_unfinished {
                self.host.journal.record(|debts| debts.is_out = false).await?;
            }
            ran?;
        }
        self.has_run_before.set(true);
        let jobs = async || {
            let Some(drain) = self.drain else { return self.host.link.users().await };
            match drain.standing(name).await? {
                Standing::InService => Err(Error::new("someone returned it to service meanwhile")
                    .hint("apply again when it may be drained")),
                standing => drain.jobs(name, matches!(standing, Standing::OutByUs(_))).await,
            }
        };
        let left =
            if force { Vec::new() } else { self.patience.wait(self.host.link, jobs).await? };
        if interrupt::is_requested() {
            return Err(interrupt::error());
        }
        if !left.is_empty() {
            return Ok(Err(format!(
                "the host is still busy ({}); raise `wait_for_idle`",
                left.join("; ")
            )));
        }
        self.at_work.replace(Some(self.all.at_work.add()));
        Ok(Ok(()))
    }

    /// Once the host has nothing left to do by itself. `None` if it never left service.
    pub async fn end(&self, work: Work, prover: &dyn Prover) -> Option<Service> {
        let ended = self.return_or_keep(work, prover).await;
        self.at_work.take();
        self.held.take();
        match self.error.take().map_or(ended, Err) {
            Ok(service) => service,
            Err(error) if error.is(ErrorKind::Interrupted) => {
                Some(Service::KeptOut { reason: Proof::maintenance(Some("interrupted")) })
            }
            Err(error) => Some(Service::Stuck { error }),
        }
    }

    async fn prove(&self, prover: &dyn Prover) -> Proof {
        let _ = self.host.refresh_facts().await;
        self.host.link.python.replace(self.host.tasks.borrow().interpreter());
        self.at_work.take();
        let proof = match self.host.link.target() {
            Some(target) => self.all.prove(target, prover).await,
            None => None,
        };
        proof.unwrap_or_else(|| Proof::Unproven("it does not answer".into()))
    }

    async fn return_or_keep(&self, work: Work, prover: &dyn Prover) -> Result<Option<Service>> {
        let (name, is_held) = (self.host.name(), self.held.borrow().is_some());
        let proof = match (work, self.begun.get()) {
            _ if !is_held && !self.is_unfinished => return Ok(None),
            (Work::Untouched, _) if !self.is_unfinished => return self.undo().await,
            (Work::Undone(problem), _) => Proof::Unproven(problem),
            (_, Some(Ok(()))) => self.prove(prover).await,
            (_, Some(Err(obstacle))) => Proof::Unproven(obstacle.clone()),
            (_, None) => Proof::Unproven("the rollout did not get to it".into()),
        };
        self.at_work.take();
        let earlier = match self.drain {
            Some(drain) if self.all.standing(name).is_ok() => {
                Some((drain, drain.standing(name).await?))
            }
            _ => None,
        };
        let (drain, reason) = match &earlier {
            Some((drain, Standing::OutByUs(reason))) => (Some(*drain), reason.as_str()),
            _ => (None, ""),
        };
        let reason = proof.reason_to_stay_out(reason);
        if reason.is_none() {
            if let Some(drain) = drain {
                drain.await_registration(name, &self.host.link.handle).await?;
            }
            self.run_after().await?;
        }
        let stood = match drain {
            Some(drain) => Some(drain.settle(name, reason.as_deref()).await?),
            None => earlier.map(|(_, standing)| standing),
        };
        Ok(Some(match (reason, stood) {
            (Some(reason), _) => Service::KeptOut { reason },
            (None, Some(Standing::OutByOthers(reason))) => Service::OutByOthers { reason },
            (None, _) => {
                self.tell("returned to service");
                Service::Returned
            }
        }))
    }

    async fn run_after(&self) -> Result<()> {
        let Some(after) = &self.all.hooks.after else { return Ok(()) };
        self.run_hook("after", after).await?;
        self.host.journal.record(|debts| debts.is_out = false).await
    }

    /// A host to which nothing was done needs no proof, and should not stand idle.
    async fn undo(&self) -> Result<Option<Service>> {
        if self.has_run_before.get() {
            self.run_after().await?;
        }
        if let Some(drain) = self.drain.filter(|_| self.has_drained.get()) {
            drain.settle(self.host.name(), None).await?;
            self.tell("returned to service, as nothing was done to it");
        }
        Ok(None)
    }
}
