//! `host` and `hosts`, and the facts of other hosts.

use std::sync::{Arc, LazyLock};

use fabprov_host::facts::Facts;
use fabprov_model::error::{Error, Result};
use minijinja::Value as Jinja;
use minijinja::value::{Enumerator, Object, Serde};
use parking_lot::Mutex;
use regex::Regex;

use super::Vars;
use crate::config::Host;

pub fn describe_host(host: &Host) -> Vars {
    let fabric_address = host.fabric_address.as_ref().unwrap_or(&host.address);
    Vars::from([
        ("name".into(), host.name.as_str().into()),
        ("address".into(), host.address.as_str().into()),
        ("fabric_address".into(), fabric_address.as_str().into()),
        ("groups".into(), host.groups.clone().into()),
    ])
}

/// As in `peer.facts` or `map(attribute='facts.cpus')`, which no list of names would show.
pub fn mentions_facts_field(template: &str) -> bool {
    static FIELD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"[.'"]facts\b"#).expect("a valid pattern"));
    FIELD.is_match(template)
}

/// `hosts`, once all of them have been asked.
#[derive(Clone)]
pub struct HostsWithFacts {
    pub(super) list: Jinja,
    /// Set when a template asks for facts that are missing. `default` or `select` would otherwise
    /// leave that host out of a file in silence.
    missed: Arc<Mutex<Option<Error>>>,
}

#[derive(Debug)]
struct Entry {
    fields: Vars,
    facts: Result<Jinja>,
    missed: Arc<Mutex<Option<Error>>>,
}

impl Object for Entry {
    fn get_value(self: &Arc<Self>, key: &Jinja) -> Option<Jinja> {
        match key.as_str()? {
            "facts" => self.facts.clone().map_err(|error| self.missed.lock().replace(error)).ok(),
            field => self.fields.get(field).cloned(),
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.fields.keys().map(|key| key.as_str().into()).collect())
    }
}

impl HostsWithFacts {
    pub fn new<'a>(hosts: impl IntoIterator<Item = (&'a Host, Result<Facts>)>) -> Self {
        let missed = Arc::new(Mutex::default());
        let entry = |(host, facts): (&Host, Result<Facts>)| {
            let facts = facts.map(|facts| Serde(facts).into()).map_err(|error| {
                Error::new(format!("it needs the facts of {}: {error}", host.name))
                    .hint("bring that host back, or take it out of the inventory")
            });
            Jinja::from_object(Entry { fields: describe_host(host), facts, missed: missed.clone() })
        };
        Self { list: hosts.into_iter().map(entry).collect::<Vec<_>>().into(), missed }
    }

    /// Fails if missing facts were asked for since the last call.
    pub(super) fn check(&self) -> Result<()> {
        self.missed.lock().take().map_or(Ok(()), Err)
    }
}
