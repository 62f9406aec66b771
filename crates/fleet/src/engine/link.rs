//! One host of the inventory: its handle, and what is known of it from one stage to the next.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use fabprov_host::facts::rails::Source;
use fabprov_host::facts::{Facts, Scope};
use fabprov_host::system;
use fabprov_model::error::Result;
use fabprov_protocol::request::ReadJournals;
use fabprov_protocol::{Holder, Journals};

use crate::config::Host;
use crate::events::{EventKind, Events};
use crate::interrupt;
use crate::profiles::Profiles;
use crate::states::{StateId, States};
use crate::target::Target;
use crate::transport::{CallOptions, Handle};

/// What the links have in common.
pub struct Shared<'a> {
    pub profiles: &'a Profiles,
    /// The inventory's programs that do not make a host busy.
    pub daemons: Vec<String>,
    pub events: Events,
    pub run: u64,
    pub states: RefCell<States>,
}

pub struct Link<'a> {
    pub shared: Rc<Shared<'a>>,
    pub host: &'a Host,
    pub handle: Handle,
    /// Where the controller reaches it.
    address: String,
    watched: Scope,
    /// The handle's facts, and the same with their adapters completed.
    facts: RefCell<(Arc<Facts>, Rc<Facts>)>,
    /// A change was tried since they were read.
    pub facts_are_stale: Cell<bool>,
    /// The interpreter that a task installed packages for.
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
    pub fn new(
        shared: Rc<Shared<'a>>,
        host: &'a Host,
        handle: Handle,
        address: String,
        watched: Scope,
    ) -> Self {
        let (facts, facts_are_stale, python) = Default::default();
        Self { shared, host, handle, address, watched, facts, facts_are_stale, python }
    }

    pub fn emit(&self, activity: &str, kind: EventKind) {
        self.shared.events.emit(&self.host.name, activity, kind);
    }

    pub fn facts(&self) -> Rc<Facts> {
        let (newest, (seen, completed)) = (self.handle.facts(), &mut *self.facts.borrow_mut());
        if !Arc::ptr_eq(seen, &newest) {
            let mut facts = Facts::clone(&newest);
            complete_hcas(&mut facts, self.host.hcas.as_ref(), self.shared.profiles);
            (*seen, *completed) = (newest, Rc::new(facts));
        }
        completed.clone()
    }

    /// Says whether they were stale, and so have been read again.
    pub async fn refresh_stale_facts(&self) -> Result<bool> {
        // Cleared first, so that a change that ends meanwhile sets it again.
        let were_stale = self.facts_are_stale.replace(false);
        if were_stale {
            self.handle.refresh_facts().await.inspect_err(|_| self.facts_are_stale.set(true))?;
        }
        Ok(were_stale)
    }

    /// Where the other hosts reach this one.
    pub fn fabric_address(&self) -> String {
        let detected = || self.facts().network.address.map(|address| address.to_string());
        self.host.fabric_address.clone().or_else(detected).unwrap_or_else(|| self.address.clone())
    }

    /// `None` if the host was not reached, or its facts are from before a change.
    pub fn target(&self) -> Option<Target> {
        if self.facts_are_stale.get() || !self.handle.is_reachable() {
            return None;
        }
        let facts = Facts::clone(&self.facts());
        let of_venv =
            self.watched.venvs.last().map(|venv| venv.under(&facts.home).join("bin/python"));
        let python = self.python.borrow().clone().map(Into::into).or(of_venv);
        Some(Target {
            name: self.host.name.clone(),
            handle: self.handle.clone(),
            address: self.fabric_address(),
            facts,
            python,
            daemons: self.shared.daemons.clone(),
            unit: self.host.unit.clone(),
        })
    }

    fn holder(&self) -> Holder {
        let since = humantime::format_rfc3339_seconds(SystemTime::now());
        let controller = format!(
            "{}@{}, pid {}, since {since}",
            system::user_name(),
            system::hostname(),
            std::process::id()
        );
        Holder { controller, run: self.shared.run, host: self.host.name.clone() }
    }

    /// With `hold`, the host is locked first.
    pub async fn open_journals(&self, hold: bool, as_root: bool) -> Result<Journals> {
        if hold {
            return interrupt::or_error(self.handle.hold(self.holder(), as_root)).await;
        }
        let options = CallOptions { as_root, progress: None };
        interrupt::or_error(self.handle.call_with(ReadJournals, &options)).await
    }

    /// Who is using the host.
    pub async fn users(&self) -> Result<Vec<String>> {
        self.handle.users(&self.shared.daemons).await
    }

    pub async fn snapshot(&self) -> Result<StateId> {
        States::read(&self.shared.states, &self.handle, &self.watched).await
    }
}

#[cfg(test)]
mod tests {
    use fabprov_model::error::Error;
    use futures_util::future::BoxFuture;

    use super::*;
    use crate::config::{Project, Selection};
    use crate::profiles::Catalog;
    use crate::transport::{Connect, Session};

    struct Down;

    impl Connect for Down {
        fn connect(&self) -> BoxFuture<'_, Result<Session>> {
            Box::pin(async { Err(Error::new("it is down")) })
        }
    }

    #[tokio::test]
    async fn facts_that_could_not_be_read_again_stay_stale() {
        let folder = tempfile::tempdir().unwrap();
        let inventory = folder.path().join("inventory.toml");
        std::fs::write(&inventory, "[hosts.'a.example']").unwrap();
        let project = Project::load(&inventory, &Selection::default()).unwrap();
        let profiles = &Profiles { catalog: Catalog::load(folder.path()).unwrap(), named: None };
        let (daemons, events, run, states) = Default::default();
        let shared = Rc::new(Shared { profiles, daemons, events, run, states });
        let handle = Handle::new("a.example", Down, Arc::default());
        let link = Link::new(shared, &project.hosts[0].0, handle, String::new(), Scope::default());
        assert_eq!(link.refresh_stale_facts().await, Ok(false));
        link.facts_are_stale.set(true);
        for _ in 0..2 {
            assert!(link.refresh_stale_facts().await.is_err());
        }
    }
}
