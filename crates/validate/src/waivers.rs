//! The inventory's `[[waivers]]`.

use std::time::SystemTime;

use fabprov_fleet::config::Inventory;
use fabprov_model::error::{Error, Result};
use fabprov_model::shape::Shape;
use serde::Deserialize;

use crate::results::{Code, Severity, Waiver};
use crate::suites::health::KnownCode;

pub fn shape() -> Shape {
    Shape::of::<Written>()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    code: KnownCode,
    /// As `--limit`.
    hosts: Option<Vec<String>>,
    reason: String,
    until: Option<Day>,
}

/// As `2027-03-01`, which sorts as days do.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Day(String);

impl TryFrom<String> for Day {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match humantime::parse_rfc3339(&format!("{text}T00:00:00Z")) {
            Ok(_) => Ok(Self(text)),
            Err(_) => Err(format!("expected a day such as \"2027-03-01\", not {text:?}")),
        }
    }
}

/// A waiver holds through its last day, in UTC.
pub fn read(inventory: &Inventory) -> Result<Vec<Waiver>> {
    let now = humantime::format_rfc3339(SystemTime::now()).to_string();
    let today = now.split('T').next().unwrap_or_default();
    let mut waivers = Vec::new();
    for table in &inventory.waivers {
        let Written { code: KnownCode(code), hosts, reason, until } = table.decode()?;
        let refuse =
            |problem: String, hint: &str| Error::new(problem).at(table.location()).hint(hint);
        if reason.trim().is_empty() {
            let problem = format!("the waiver of `{}` has no reason", code.id());
            return Err(refuse(problem, "say why, as in reason = \"ticket 4711\""));
        }
        if hosts.as_ref().is_some_and(Vec::is_empty) {
            let problem = format!("the waiver of `{}` has an empty list of hosts", code.id());
            return Err(refuse(problem, "name the hosts, or leave `hosts` out for all of them"));
        }
        if code.severity() == Severity::Warning {
            let problem = format!("`{}` is a warning, and needs no waiver", code.id());
            return Err(refuse(problem, "remove it: a warning does not change the verdict"));
        }
        if [Code::INTERRUPTED, Code::NOTHING_TO_TEST].contains(&code) {
            let problem = format!("`{}` can't be waived", code.id());
            return Err(refuse(problem, "it says that the run itself did not happen"));
        }
        let hosts = hosts.map(|limits| inventory.names_within(&limits)).transpose();
        waivers.push(Waiver {
            code,
            hosts: hosts
                .map_err(|error| error.context("a waiver's `hosts`").at(table.location()))?,
            reason: Some(reason),
            expired: until.map(|day| day.0).filter(|day| day.as_str() < today),
        });
    }
    Ok(waivers)
}
