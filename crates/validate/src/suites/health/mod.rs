//! The `health` suite: what is wrong with a host at rest. It changes nothing and loads nothing.

mod check;
mod checks;
mod host;
mod measure;
mod readings;
mod site;

use std::collections::BTreeMap;

use check::Judge;
use host::Host;
pub use readings::HostReadings;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
pub use site::SiteCheck;

use crate::results::{Assessment, Code, Sheet, codes};
use crate::suite::{Context, Scene, Testing};
use crate::values::Time;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Failures that the operator knows of, and that are shown as warnings.
    #[serde(deserialize_with = "known_codes")]
    pub accept: Vec<Code>,
    /// How far back an Xid counts. By default, to the boot.
    pub xid_window: Option<Time>,
    pub deadline: Time,
    /// The inventory has them at its top level.
    #[serde(skip)]
    pub checks: BTreeMap<String, site::SiteCheck>,
}

impl Default for Settings {
    fn default() -> Self {
        let deadline = Time(std::time::Duration::from_secs(60));
        Self { accept: Vec::new(), xid_window: None, deadline, checks: BTreeMap::new() }
    }
}

impl Testing for Settings {
    type Readings = Vec<HostReadings>;

    fn expect(&self, scene: &Scene, sheet: &mut Sheet) {
        for check in checks::ALL {
            for subject in scene.nodes.iter().flat_map(|node| check.subjects(node)) {
                sheet.expect(check.name, &subject);
            }
        }
        for name in self.checks.keys() {
            scene.nodes.iter().for_each(|node| sheet.expect(&site::name_of(name), &node.subject()));
        }
    }

    async fn measure(&self, context: &Context<'_>, readings: &mut Self::Readings) {
        measure::all(context, self.deadline.0, &self.checks, readings).await;
    }

    fn judge(&self, scene: &Scene, readings: &Self::Readings, sheet: &mut Sheet) {
        let hosts = scene.nodes.iter().zip(readings).map(|(node, read)| Host {
            node,
            name: node.name,
            facts: node.facts,
            read,
            is_alone: scene.nodes.len() == 1,
            xid_window: self.xid_window.map(|window| window.0),
        });
        let hosts: Vec<_> = hosts.collect();
        for check in checks::ALL {
            let assessments: Vec<_> = match check.judge {
                Judge::Host(judge) => {
                    hosts.iter().map(|host| Assessment::of(|found| judge(host, found))).collect()
                }
                Judge::Gpu(judge) => (hosts.iter())
                    .flat_map(|host| (0..host.node.gpus()).map(move |gpu| (host, gpu)))
                    .map(|(host, gpu)| Assessment::of(|found| judge(host, gpu, found)))
                    .collect(),
                Judge::Rail(judge) => (hosts.iter())
                    .flat_map(|host| host.node.rails.iter().map(move |rail| (host, rail)))
                    .map(|(host, rail)| Assessment::of(|found| judge(host, rail, found)))
                    .collect(),
                Judge::Fleet(judge) => judge(&hosts),
            };
            let subjects = hosts.iter().flat_map(|host| check.subjects(host.node));
            for (subject, assessment) in subjects.zip(assessments) {
                sheet.check(check.name, &subject).close(assessment);
            }
        }
        for host in &hosts {
            for (name, ran) in &host.read.site {
                self.checks
                    .get(name)
                    .inspect(|it| it.judge(name, &host.node.subject(), ran, sheet));
            }
        }
        scene.nodes.iter().for_each(|node| node.list_left_out(sheet, false));
    }
}

/// Those that are defined in the checks' own files.
pub fn codes() -> impl Iterator<Item = Code> {
    checks::CODES.iter().copied().flatten().chain(site::CODES).copied()
}

/// A code as the user writes it, which has to be one that fabprov can raise.
pub struct KnownCode(pub Code);

impl<'de> Deserialize<'de> for KnownCode {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let id = String::deserialize(input)?;
        let known = codes::shared().chain(codes()).find(|code| code.id() == id);
        let unknown =
            || D::Error::custom(format!("unknown finding `{id}`; docs/findings.md lists them"));
        known.map(Self).ok_or_else(unknown)
    }
}

fn known_codes<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Code>, D::Error> {
    Ok(Vec::<KnownCode>::deserialize(input)?.into_iter().map(|known| known.0).collect())
}
