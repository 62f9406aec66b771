//! The way to one host. It connects when first used, and again when the connection drops.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use fabprov_host::facts::rails::Source;
use fabprov_host::facts::{Facts, Scope};
use fabprov_host::system;
use fabprov_model::error::{Error, ErrorKind, Result};
use fabprov_protocol::{Holder, Journal, Journals, Reply, Request};
use tokio::sync::Mutex;

use super::fleet::Shared;
use crate::config::Host;
use crate::events::EventKind;
use crate::profiles::Profiles;
use crate::states::StateId;
use crate::target::Target;
use crate::transport::{Failure, Route, Session};
use crate::{interrupt, transport};

const CONNECT: &str = "connect";
const RECONNECT_LIMIT: Duration = Duration::from_secs(120);
const MOST_DROPS_IN_A_CALL: usize = 5;
/// For requests that only read or write a few files.
const SHORT_LIMIT: Duration = Duration::from_secs(120);
/// For an agent that is overdue to show that it is alive.
const PING_LIMIT: Duration = Duration::from_secs(30);

pub struct Link<'a> {
    pub shared: Rc<Shared<'a>>,
    pub host: &'a Host,
    route: Route,
    watched: Scope,
    /// `None` before the first attempt, and after a drop.
    session: RefCell<Option<Result<Session>>>,
    connecting: Mutex<()>,
    facts: RefCell<Option<Rc<Facts>>>,
    /// `Some` once the host is locked, with whether root's journal is too.
    holds_lock: Cell<Option<bool>>,
    /// A change was tried since they were read.
    pub facts_are_stale: Cell<bool>,
    has_receipts: Cell<bool>,
    /// The interpreter that a `pip` task used.
    pub python: RefCell<Option<String>>,
}

/// The inventory's adapters come first, then the host's own, then the profile's.
pub fn complete_hcas(facts: &mut Facts, of_inventory: Option<&Vec<String>>, profiles: &Profiles) {
    let of_profile = profiles.of(facts).map(|profile| profile.rails.clone());
    if let Some(hcas) = of_inventory {
        (facts.hcas, facts.hcas_source) = (hcas.clone(), Some(Source::Inventory));
    } else if let Some(rails) =
        of_profile.filter(|rails| facts.hcas.is_empty() && !rails.is_empty())
    {
        (facts.hcas, facts.hcas_source) = (rails, Some(Source::Profile));
    }
}

impl<'a> Link<'a> {
    pub fn new(shared: Rc<Shared<'a>>, host: &'a Host, route: Route, watched: Scope) -> Self {
        let (session, connecting, facts, holds_lock, has_receipts, python) = Default::default();
        Self {
            shared,
            host,
            route,
            facts_are_stale: Cell::new(false),
            watched,
            session,
            connecting,
            facts,
            holds_lock,
            has_receipts,
            python,
        }
    }

    pub fn emit(&self, activity: &str, kind: EventKind) {
        self.shared.events.emit(&self.host.name, activity, kind);
    }

    fn progress(&self, activity: &str) -> impl Fn(String) + Send + use<> {
        let (events, host, activity) =
            (self.shared.events.clone(), self.host.name.clone(), activity.to_owned());
        move |line| events.emit(&host, &activity, EventKind::Line(line))
    }

    pub fn current(&self) -> Option<Session> {
        self.session.borrow().clone()?.ok().filter(|session| session.client().failure().is_none())
    }

    pub fn facts(&self) -> Rc<Facts> {
        self.facts.borrow().clone().unwrap_or_default()
    }

    fn set_facts(&self, mut facts: Facts) {
        complete_hcas(&mut facts, self.host.hcas.as_ref(), self.shared.profiles);
        self.facts.replace(Some(Rc::new(facts)));
    }

    pub async fn refresh_facts(&self) -> Result<()> {
        match self.call(CONNECT, Request::Facts, false).await? {
            Reply::Facts(facts) => self.set_facts(*facts),
            other => return Err(other.unexpected()),
        }
        Ok(())
    }

    /// Where the other hosts reach this one.
    pub fn fabric_address(&self) -> String {
        let detected = || self.facts().network.address.map(|address| address.to_string());
        self.host
            .fabric_address
            .clone()
            .or_else(detected)
            .unwrap_or_else(|| self.route.host.clone())
    }

    pub fn target(&self) -> Option<Target> {
        if self.facts_are_stale.get() {
            return None;
        }
        let facts = Facts::clone(&self.facts());
        let of_venv =
            self.watched.venvs.last().map(|venv| venv.under(&facts.home).join("bin/python"));
        let python = self.python.borrow().clone().map(Into::into).or(of_venv);
        Some(Target {
            name: self.host.name.clone(),
            session: self.session.borrow().clone()?.ok()?,
            address: self.fabric_address(),
            facts,
            python,
            daemons: self.shared.daemons.clone(),
        })
    }

    /// A host that could not be reached is not tried again.
    pub async fn session(&self) -> Result<Session> {
        let _turn = self.connecting.lock().await;
        let is_lost = |session: &Session| {
            session.client().failure().is_some_and(|why| why.is(ErrorKind::Lost))
        };
        let known = self.session.borrow().clone();
        match known {
            Some(Ok(session)) if is_lost(&session) => self.hang_up().await,
            Some(known) => return known,
            None => {}
        }
        let (first, old_boot) = (self.facts.borrow().is_none(), self.facts().boot_id.clone());
        self.emit(
            CONNECT,
            EventKind::Started(
                if first { "logging in" } else { "the link dropped; reconnecting" }.into(),
            ),
        );
        let connecting =
            self.connect_within(if first { Duration::ZERO } else { RECONNECT_LIMIT }, |_| true);
        let result = interrupt::or_error(connecting).await;
        let news = if self.facts().boot_id == old_boot {
            "reconnected"
        } else {
            "reconnected; the host has rebooted"
        };
        self.emit(CONNECT, EventKind::Ended((!first && result.is_ok()).then(|| news.into())));
        self.session.replace(Some(result.clone()));
        result
    }

    /// Connects afresh until `is_wanted` accepts the host's facts. A changed key ends the wait.
    async fn connect_within(
        &self,
        limit: Duration,
        is_wanted: impl Fn(&Facts) -> bool,
    ) -> Result<Session> {
        let began = Instant::now();
        loop {
            let error = match self.shared.connector.connect(&self.route).await {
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
                Err(Failure::HostKey(error)) => return Err(error),
                Err(other) => other.into(),
            };
            if began.elapsed() >= limit {
                return Err(error);
            }
            tokio::time::sleep(
                (began.elapsed() / 10).clamp(Duration::from_millis(200), Duration::from_secs(3)),
            )
            .await;
        }
    }

    /// Nothing of an earlier connection survives, so the lock is taken again.
    async fn resume(&self, session: &Session) -> Result<()> {
        self.set_facts(session.facts().clone());
        if let Some(as_root) = self.holds_lock.get() {
            self.call_on(session, CONNECT, self.hold_request(), as_root).await?;
        }
        Ok(())
    }

    pub async fn hang_up(&self) {
        if let Some(Ok(session)) = self.session.take() {
            session.close().await;
        }
    }

    pub async fn await_boot(
        &self,
        limit: Duration,
        is_wanted: impl Fn(&Facts) -> bool,
    ) -> Result<()> {
        let _turn = self.connecting.lock().await;
        self.hang_up().await;
        let result = self.connect_within(limit, is_wanted).await;
        self.session.replace(Some(result.clone()));
        result.map(drop)
    }

    /// Gives the agent what it asks for: the sudo password, or the step's files.
    async fn call_on(
        &self,
        session: &Session,
        activity: &str,
        request: Request,
        as_root: bool,
    ) -> Result<Reply> {
        let send = |request| self.send(session, activity, request, as_root);
        let asks = |reply: &Result<Reply>, kind| reply.as_ref().is_err_and(|error| error.is(kind));
        let mut reply = send(request.clone()).await;
        if asks(&reply, ErrorKind::NeedsPassword)
            && let Some(password) = self.shared.sudo_password().await
        {
            self.send(session, activity, Request::SudoPassword(password), false).await?;
            reply = send(request.clone()).await;
        }
        if asks(&reply, ErrorKind::NeedsUpload)
            && let Some(step) = request.step()
        {
            for upload in step.spec.resource().needed_uploads() {
                transport::upload(&step.situation.task, upload, send).await?;
            }
            reply = send(request).await;
        }
        reply
    }

    /// Sends at once, in order, and does not reconnect.
    pub fn send(
        &self,
        session: &Session,
        activity: &str,
        request: Request,
        as_root: bool,
    ) -> impl Future<Output = Result<Reply>> + use<> {
        // These may wait for other steps first. The agent keeps their deadlines, while it lives.
        let may_queue = request.step().is_some() || matches!(request, Request::Hold(_));
        let patience =
            request.step().map_or(SHORT_LIMIT, |step| step.timeout.max(Duration::from_secs(1)));
        if matches!(request, Request::Converge { .. }) {
            self.has_receipts.set(true);
        }
        let client = session.client().clone();
        let call = client.call(request, as_root, self.progress(activity));
        async move {
            let stall = async {
                loop {
                    tokio::time::sleep(patience).await;
                    let ping = client.call(Request::Ping, as_root, drop);
                    if tokio::time::timeout(PING_LIMIT, ping).await.is_err() {
                        let error = stalled("the host has stopped answering".into());
                        client.give_up(error.clone());
                        return error;
                    }
                    if !may_queue {
                        let limit = humantime::format_duration(patience);
                        return stalled(format!("the host gave no answer within {limit}"));
                    }
                }
            };
            tokio::select! {
                biased;
                reply = call => reply,
                error = stall => Err(error),
            }
        }
    }

    /// Asks again after a dropped link. A change is never made twice: the agent repeats its answer,
    /// or says that it was cut short.
    pub async fn call(&self, activity: &str, mut request: Request, as_root: bool) -> Result<Reply> {
        let mut session = self.session().await?;
        let boot = session.facts().boot_id.clone();
        let mut drops = 0;
        loop {
            let lost = match self.call_on(&session, activity, request.clone(), as_root).await {
                Err(error) if error.is(ErrorKind::Lost) => error,
                reply => return reply,
            };
            if self.current().is_some_and(|current| current.is(&session)) {
                self.hang_up().await;
            }
            drops += 1;
            let next = if drops > MOST_DROPS_IN_A_CALL { Err(lost) } else { self.session().await };
            let Request::Converge { ticket, .. } = &mut request else {
                session = next?;
                // It may be the user's own check that takes the host down.
                let runs_commands = request.step().is_some_and(|step| step.situation.is_opaque);
                if runs_commands && session.facts().boot_id != boot {
                    return Err(cut_short(Error::new(
                        "the host rebooted while this task looked at it",
                    )));
                }
                continue;
            };
            ticket.was_sent_before = true;
            session = next.map_err(|error| {
                cut_short(
                    error.context("the host was lost during this task, which may still be running"),
                )
            })?;
            if session.facts().boot_id != boot {
                return Err(cut_short(Error::new(
                    "the host rebooted during this task, so it may have run in part or in full",
                )));
            }
        }
    }

    fn hold_request(&self) -> Request {
        let since = humantime::format_rfc3339_seconds(SystemTime::now());
        let controller = format!(
            "{}@{}, pid {}, since {since}",
            system::user_name(),
            system::hostname(),
            std::process::id()
        );
        Request::Hold(Holder { controller, run: self.shared.run, host: self.host.name.clone() })
    }

    /// With `hold`, the host is locked first.
    pub async fn open_journals(&self, hold: bool, as_root: bool) -> Result<Journals> {
        let request = if hold { self.hold_request() } else { Request::ReadJournals };
        let reply = interrupt::or_error(self.call(CONNECT, request, as_root)).await;
        self.emit(CONNECT, EventKind::Ended(None));
        match reply? {
            Reply::Journals(journals) => {
                self.holds_lock.set(hold.then_some(as_root));
                Ok(journals)
            }
            other => Err(other.unexpected()),
        }
    }

    pub async fn write_journal(&self, journal: Journal, as_root: bool) -> Result<()> {
        self.call(CONNECT, Request::WriteJournal(journal), as_root).await.map(drop)
    }

    pub async fn snapshot(&self) -> Result<StateId> {
        match self.call(CONNECT, Request::Snapshot(self.watched.clone()), false).await? {
            Reply::Snapshot(snapshot) => Ok(self.shared.states.borrow_mut().add(snapshot)),
            other => Err(other.unexpected()),
        }
    }

    pub async fn close(&self) {
        if let Some(session) = self.current().filter(|_| self.has_receipts.get()) {
            let _ =
                tokio::time::timeout(Duration::from_secs(2), session.call(Request::Release)).await;
        }
        self.hang_up().await;
    }
}

fn stalled(message: String) -> Error {
    Error::new(message)
        .hint("a step may still be running; look for a hung mount or disk in the host's `dmesg`")
        .of_kind(ErrorKind::Stalled)
}

fn cut_short(error: Error) -> Error {
    error
        .hint("it was not run again: see what it left on the host, then apply again; a `reboot` task is the way to reboot")
        .of_kind(ErrorKind::CutShort)
}
