//! The way to one host. It connects when first used, and again when the connection drops.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Mutex;

use super::fleet::Shared;
use crate::config::Host;
use crate::error::{Error, Result};
use crate::events::EventKind;
use crate::facts::rails::Source;
use crate::facts::{Facts, Scope};
use crate::interrupt;
use crate::protocol::{Holder, Journal, PASSWORD_WANTED, Reply, Request, is_connection_loss};
use crate::runs::StateId;
use crate::system;
use crate::transport::{Failure, Route, Session};
use crate::validate::{Settings, Target};

const CONNECT: &str = "connect";
const RECONNECT_LIMIT: Duration = Duration::from_secs(120);
const MOST_DROPS_IN_A_CALL: usize = 5;
/// For requests that only read or write a few files.
const SHORT_LIMIT: Duration = Duration::from_secs(120);
/// The agent keeps a step's timeout. This much later, it is the host that has stalled.
const STEP_GRACE: Duration = Duration::from_secs(30);

const STALLED: &str = "the host gave no answer";

pub fn is_stall(error: &Error) -> bool {
    error.details().message.starts_with(STALLED)
}

pub struct Link<'a> {
    pub shared: Rc<Shared<'a>>,
    pub host: &'a Host,
    route: Route,
    /// Root's agent owns the lock and the journal.
    as_root: bool,
    watched: Scope,
    /// `None` before the first attempt, and after a drop.
    session: RefCell<Option<Result<Session>>>,
    connecting: Mutex<()>,
    facts: RefCell<Option<Rc<Facts>>>,
    holds_lock: Cell<bool>,
    has_receipts: Cell<bool>,
    /// The interpreter that a `pip` task used.
    pub python: RefCell<Option<String>>,
}

/// The inventory's adapters come first, then the host's own, then the profile's.
pub fn complete_hcas(facts: &mut Facts, of_inventory: Option<&Vec<String>>, settings: &Settings) {
    let of_profile = settings.profile_for(facts).map(|profile| profile.rails.clone());
    if let Some(hcas) = of_inventory {
        (facts.hcas, facts.hcas_source) = (hcas.clone(), Some(Source::Inventory));
    } else if let Some(rails) =
        of_profile.filter(|rails| facts.hcas.is_empty() && !rails.is_empty())
    {
        (facts.hcas, facts.hcas_source) = (rails, Some(Source::Profile));
    }
}

impl<'a> Link<'a> {
    pub fn new(
        shared: Rc<Shared<'a>>,
        host: &'a Host,
        route: Route,
        as_root: bool,
        watched: Scope,
    ) -> Self {
        let (session, connecting, facts, holds_lock, has_receipts, python) = Default::default();
        Self {
            shared,
            host,
            route,
            as_root,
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
        self.session.borrow().clone()?.ok()
    }

    pub fn facts(&self) -> Rc<Facts> {
        self.facts.borrow().clone().unwrap_or_default()
    }

    fn set_facts(&self, mut facts: Facts) {
        complete_hcas(&mut facts, self.host.hcas.as_ref(), self.shared.settings);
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
        let facts = Facts::clone(&self.facts());
        let of_venv =
            self.watched.venvs.last().map(|venv| venv.under(&facts.home).join("bin/python"));
        let python = self.python.borrow().clone().map(Into::into).or(of_venv);
        Some(Target {
            name: self.host.name.clone(),
            session: self.current()?,
            address: self.fabric_address(),
            facts,
            python,
            daemons: self.shared.daemons.clone(),
        })
    }

    /// A host that could not be reached is not tried again.
    pub async fn session(&self) -> Result<Session> {
        let _turn = self.connecting.lock().await;
        if let Some(known) = self.session.borrow().clone() {
            return known;
        }
        let first = self.facts.borrow().is_none();
        self.emit(
            CONNECT,
            EventKind::Started(
                if first { "logging in" } else { "the link dropped; reconnecting" }.into(),
            ),
        );
        let connecting =
            self.connect_within(if first { Duration::ZERO } else { RECONNECT_LIMIT }, |_| true);
        let result = interrupt::unless_requested(connecting)
            .await
            .unwrap_or_else(|| Err(Error::new("interrupted")));
        self.emit(
            CONNECT,
            EventKind::Ended((!first && result.is_ok()).then(|| "reconnected".into())),
        );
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
                    Err(error) if is_connection_loss(&error) => error,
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
        if self.holds_lock.get() {
            self.call_on(session, CONNECT, self.hold_request(), self.as_root).await?;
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

    async fn call_on(
        &self,
        session: &Session,
        activity: &str,
        request: Request,
        as_root: bool,
    ) -> Result<Reply> {
        let reply = self.send(session, activity, request.clone(), as_root).await;
        if reply.as_ref().is_err_and(|error| error.to_string().starts_with(PASSWORD_WANTED))
            && let Some(password) = self.shared.sudo_password().await
        {
            session.call(Request::SudoPassword(password)).await?;
            return self.send(session, activity, request, as_root).await;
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
        let limit = match &request {
            // These wait for other steps, which have their own timeouts.
            Request::Hold(_) => Duration::MAX,
            Request::Assess { after, .. } if !after.is_empty() => Duration::MAX,
            Request::Assess { step, .. }
            | Request::Converge { step, .. }
            | Request::Offer(step)
            | Request::Confirm(step) => step.timeout + STEP_GRACE,
            _ => SHORT_LIMIT,
        };
        self.has_receipts
            .set(self.has_receipts.get() || matches!(request, Request::Converge { .. }));
        let call = session.client().call(request, as_root, self.progress(activity));
        async move {
            tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
                Err(Error::new(format!("{STALLED} within {}", humantime::format_duration(limit)))
                    .hint("look for a hung mount or disk in its `dmesg`"))
            })
        }
    }

    /// Asks again after a dropped link. The agent never makes one change twice.
    pub async fn call(&self, activity: &str, request: Request, as_root: bool) -> Result<Reply> {
        let mut drops = 0;
        loop {
            let session = self.session().await?;
            match self.call_on(&session, activity, request.clone(), as_root).await {
                Err(error) if is_connection_loss(&error) && drops < MOST_DROPS_IN_A_CALL => {
                    drops += 1;
                    if self.current().is_some_and(|current| current.is(&session)) {
                        self.hang_up().await;
                    }
                }
                reply => return reply,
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

    pub async fn open_journal(&self, hold: bool) -> Result<Journal> {
        let request = if hold { self.hold_request() } else { Request::ReadJournal };
        let reply = self.call(CONNECT, request, self.as_root).await;
        self.emit(CONNECT, EventKind::Ended(None));
        match reply? {
            Reply::Journal(journal) => {
                self.holds_lock.set(hold);
                Ok(journal)
            }
            other => Err(other.unexpected()),
        }
    }

    pub async fn write_journal(&self, journal: Journal) -> Result<()> {
        self.call(CONNECT, Request::WriteJournal(journal), self.as_root).await.map(drop)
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
