//! Asks each host what its rails are cabled to, and one host of each fabric for the rest.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use fabprov_fleet::target::Target;
use fabprov_model::bench::Outcome;
use fabprov_model::bench::fabric::{
    FindSwitches, Peer, RouteQuery, Sighting, Sweep, Swept, Switch, Unseen,
};
use fabprov_model::ports::{LinkLayer, Port, State};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::{Cable, Map, Settings, Source, Unplaced};
use crate::remote::worker::Worker;
use crate::results::{Finding, Sheet, Subject};
use crate::topology::Node;

const ASK_LIMIT: Duration = Duration::from_secs(60);
/// A sweep asks three questions for each switch port, one at a time.
const SWEEP_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    pub looks: Vec<Look>,
    /// One for each separate fabric, with the position of the look that it started from.
    pub sweeps: Vec<(usize, Outcome<Swept>)>,
    pub saved: Vec<Switch>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Look {
    pub host: String,
    pub port: Port,
    pub rail: usize,
    /// The group of hosts that share their switches.
    pub unit: Option<String>,
    pub sighting: Outcome<Sighting>,
}

fn reason_not_to_ask(port: &Port) -> Option<&'static str> {
    match port.link_layer {
        _ if port.state == State::Down => Some("its link is down"),
        LinkLayer::InfiniBand => None,
        _ if port.is_efa() => Some("EFA shows no switches"),
        _ if port.pci.is_none() || port.is_virtual_function() => {
            Some("a virtual adapter does not hear its switch")
        }
        _ => None,
    }
}

async fn look(node: &Node<'_>, target: &Target, lldp_wait: Duration) -> Vec<Look> {
    let ports: Vec<_> =
        node.ports().filter(|port| reason_not_to_ask(port).is_none()).cloned().collect();
    let mut answers = match ports.is_empty() {
        true => Ok(Vec::new()),
        false => {
            Worker::once_as_root(target, FindSwitches { ports, lldp_wait }, ASK_LIMIT + lldp_wait)
                .await
        }
    }
    .map(Vec::into_iter);
    let looks = node.rails.iter().map(|rail| {
        let unseen = |why| Sighting { guid: None, neighbour: Err(why) };
        let sighting = match (reason_not_to_ask(rail.port), &mut answers) {
            (Some(why), _) => Ok(unseen(Unseen::Hidden(why.into()))),
            (None, Ok(answers)) => Ok(answers.next().unwrap_or(unseen(Unseen::Silent))),
            (None, Err(failure)) => Err(failure.clone()),
        };
        let (host, unit) = (node.name.to_owned(), target.unit.clone());
        Look { host, port: rail.port.clone(), rail: rail.index, unit, sighting }
    });
    looks.collect()
}

impl Survey {
    pub async fn take(hosts: &[(&Node<'_>, &Target)], settings: &Settings) -> Self {
        let looks =
            join_all(hosts.iter().map(|(node, target)| look(node, target, settings.lldp_wait)));
        let mut survey = Self { looks: looks.await.concat(), ..Self::default() };
        let mut visited = BTreeSet::new();
        for (index, look) in survey.looks.iter().enumerate() {
            let Ok(Sighting { neighbour: Ok(switch), .. }) = &look.sighting else { continue };
            if look.port.link_layer == LinkLayer::InfiniBand && visited.insert(switch.id.clone()) {
                let Some(swept) = look.sweep(hosts, Vec::new()).await else { continue };
                visited.extend(swept.iter().flat_map(|it| &it.switches).map(|it| it.id.clone()));
                let has_failed = swept.is_err();
                survey.sweeps.push((index, swept));
                // Each further try could take as long.
                if has_failed {
                    break;
                }
            }
        }
        if survey.sweeps.is_empty() {
            survey.saved.clone_from(&settings.saved);
        }
        survey
    }

    /// The same fabrics once more, for their counters and for `routes`.
    pub(crate) async fn again(
        &self,
        hosts: &[(&Node<'_>, &Target)],
        routes: &[RouteQuery],
    ) -> Self {
        let sweeps =
            self.sweeps.iter().filter(|(_, swept)| swept.is_ok()).map(async |(index, _)| {
                Some((*index, self.looks.get(*index)?.sweep(hosts, routes.to_vec()).await?))
            });
        let sweeps = join_all(sweeps).await.into_iter().flatten().collect();
        Self { sweeps, ..self.clone() }
    }

    pub(crate) fn swept(&self) -> impl Iterator<Item = &Swept> {
        self.sweeps.iter().filter_map(|(_, swept)| swept.as_ref().ok())
    }

    /// A question that could not be put is not the same as a switch that cannot be seen.
    pub(crate) fn enter_failures(&self, sheet: &mut Sheet) {
        let asked =
            self.looks.iter().filter_map(|look| Some((look, look.sighting.as_ref().err()?)));
        let swept = self
            .sweeps
            .iter()
            .filter_map(|(index, swept)| self.looks.get(*index).zip(swept.as_ref().err()));
        for (look, failure) in asked.chain(swept) {
            let subject = Subject::host(&look.host);
            let finding = Finding::of_failure(subject.clone(), "asking the switches", failure);
            // That is no fault of the host's hardware.
            sheet
                .check("map", &subject)
                .blocked([finding.severity(crate::results::Severity::NotRun)]);
        }
    }

    pub fn map(&self) -> Map {
        let mut map = Map { is_saved: !self.saved.is_empty(), ..Map::default() };
        let mut seen = BTreeSet::new();
        let switches = self.swept().flat_map(|swept| &swept.switches).chain(&self.saved);
        map.switches = switches.filter(|switch| seen.insert(&switch.id)).cloned().collect();
        let mut listed = HashMap::new();
        for switch in &self.saved {
            for port in &switch.ports {
                if let Peer::Adapter { guid, name } = &port.peer {
                    listed.extend([guid, name].map(|key| (key.clone(), (switch, port.number))));
                }
            }
        }
        for Look { host, port, rail, unit, sighting } in &self.looks {
            let cable = |id: &str, name: &str, switch_port, source| Cable {
                host: host.clone(),
                port: port.name(),
                rail: *rail,
                switch_id: id.into(),
                switch: name.into(),
                switch_port,
                source,
            };
            let (guid, why) = match sighting {
                Ok(Sighting { neighbour: Ok(it), .. }) => {
                    map.cables.push(cable(&it.id, &it.name, Some(it.port.clone()), Source::Asked));
                    continue;
                }
                Ok(Sighting { guid, neighbour: Err(why) }) => (guid.clone(), why.clone()),
                Err(failure) => (None, Unseen::Hidden(failure.error.to_string())),
            };
            map.unplaced.push(Unplaced { host: host.clone(), port: port.name(), why });
            // A virtual function has a GUID of its own, so the adapter's name is tried too.
            let mut keys = guid.into_iter().chain([format!("{host} {}", port.device)]);
            if let Some((switch, number)) = keys.find_map(|key| listed.get(&key)) {
                map.cables.push(cable(
                    &switch.id,
                    &switch.name,
                    Some(number.to_string()),
                    Source::File,
                ));
            } else if let Some(unit) = unit {
                let name = format!("the switch of rail {rail} in {unit}");
                map.cables.push(cable(&name, &name, None, Source::Group));
            }
        }
        let ports = || map.switches.iter().flat_map(|switch| &switch.ports);
        map.is_whole = map.unplaced.is_empty()
            && !map.is_saved
            && !map.cables.is_empty()
            && map.cables.iter().all(|cable| seen.contains(&cable.switch_id))
            && ports().all(|port| port.peer != Peer::Silent);
        map
    }
}

impl Look {
    async fn sweep(
        &self,
        hosts: &[(&Node<'_>, &Target)],
        routes: Vec<RouteQuery>,
    ) -> Option<Outcome<Swept>> {
        let (_, target) = hosts.iter().find(|(node, _)| node.name == self.host)?;
        Some(
            Worker::once_as_root(target, Sweep { port: self.port.clone(), routes }, SWEEP_LIMIT)
                .await,
        )
    }
}
