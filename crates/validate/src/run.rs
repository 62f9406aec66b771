//! Runs the suites, and judges their readings.

use std::collections::BTreeMap;

use fabprov_fleet::events::{EventKind, Events};
use fabprov_fleet::interrupt;
use fabprov_fleet::target::Target;
use fabprov_protocol::request::Ping;
use futures_util::future::{join, join_all};

use crate::fabric::Survey;
use crate::ready;
use crate::registry::{HostFacts, Readings, Settings, SuiteReadings};
use crate::results::{Code, Finding, Ledger, Subject, Suite, Waiver};
use crate::stages::{self, judge_floors};
use crate::suite::{Context, Testing};
use crate::topology::{self, Machine, Node};

/// Runs the suites one after another, each on all hosts at once. `force` tests busy hosts too.
pub async fn measure(
    targets: &[Target],
    suites: &[Suite],
    settings: &Settings,
    force: bool,
    events: &Events,
) -> Readings {
    let mut targets = targets.to_vec();
    let waits = targets.iter_mut().map(|target| ready::wait(target, settings, events));
    interrupt::unless_requested(join_all(waits)).await;
    let host =
        |target: &Target| HostFacts { name: target.name.clone(), facts: target.facts.clone() };
    let mut readings =
        Readings { hosts: targets.iter().map(host).collect(), ..Readings::default() };
    let nodes = describe(&readings.hosts, settings);

    let running: Vec<_> =
        Suite::ALL.iter().copied().filter(|suite| suites.contains(suite)).collect();
    let last_to_soak = running.iter().rfind(|suite| settings.burn(**suite, suites).is_some());
    let mut tested = BTreeMap::new();
    for &suite in &running {
        let hosts =
            || nodes.iter().zip(&targets).filter(|(node, _)| settings.runs(suite, node.name));
        let looks = hosts().map(|(_, target)| obstacle(target, force || !suite.is_load()));
        let obstacles = interrupt::unless_requested(join_all(looks)).await;
        let obstacles = obstacles.unwrap_or_else(|| vec![None; targets.len()]);
        let free = hosts().zip(&obstacles).filter(|(_, it)| it.is_none());
        let (nodes, targets): (Vec<_>, Vec<_>) = free.map(|(host, _)| host).unzip();
        tested.insert(suite, (settings.scene(nodes), targets));
        let nobody = (settings.scene(Vec::new()), Vec::new());
        let context = |suite, force| {
            let (scene, targets) = tested.get(&suite).unwrap_or(&nobody);
            Context {
                scene,
                targets: targets.clone(),
                force,
                burn: settings.burn(suite, suites),
                suite,
                events,
            }
        };
        let end = |suite: Suite| {
            for target in context(suite, force).targets {
                events.emit(&target.name, suite.name(), EventKind::Ended(None));
            }
        };
        let left_out = obstacles.into_iter().flatten().collect();
        settings.suites.measure(&context(suite, force), left_out, &mut readings.suites).await;
        end(suite);
        if last_to_soak == Some(&suite) {
            // Each load would take the other for someone's job.
            let SuiteReadings { gpu, rdma, .. } = &mut readings.suites;
            join(
                stages::soak(&settings.suites.gpu, &context(Suite::Gpu, true), gpu.as_mut()),
                stages::soak(&settings.suites.rdma, &context(Suite::Rdma, true), rdma.as_mut()),
            )
            .await;
            [Suite::Gpu, Suite::Rdma].into_iter().for_each(end);
        }
    }
    readings
}

/// Asks the switches, and sends no other traffic.
pub async fn survey(targets: &[Target], settings: &Settings) -> Survey {
    let host = |it: &Target| HostFacts { name: it.name.clone(), facts: it.facts.clone() };
    let hosts: Vec<_> = targets.iter().map(host).collect();
    let nodes = describe(&hosts, settings);
    Survey::take(&Vec::from_iter(nodes.iter().zip(targets)), &settings.fabric).await
}

/// Pure, so stored readings give the same ledger again.
pub fn judge(readings: &Readings, settings: &Settings) -> Ledger {
    let mut ledger = Ledger::default();
    let accepted = settings.suites.health.accept.iter();
    let accepted = accepted.map(|&code| Waiver { code, hosts: None, reason: None, expired: None });
    ledger.waivers = settings.waivers.iter().cloned().chain(accepted).collect();

    let nodes = describe(&readings.hosts, settings);
    let scene_of = |suite| {
        settings.scene(nodes.iter().filter(|node| settings.runs(suite, node.name)).collect())
    };
    settings.suites.judge(scene_of, &readings.suites, &mut ledger);
    if let Some(scheduled) = &readings.scheduled {
        let (suite, sheet) = (&settings.suites.nccl_tests, ledger.sheet(Suite::NcclTests.name()));
        suite.judge(&scene_of(Suite::NcclTests), scheduled, sheet);
        suite.floors().into_iter().for_each(|floors| judge_floors(floors, sheet));
    } else if nodes.is_empty() {
        let finding = Finding::new(Code::NOTHING_TO_TEST, Subject::Fleet, "no host is left");
        ledger.sheet("fleet").add(finding);
    }
    ledger
}

fn describe<'a>(hosts: &'a [HostFacts], settings: &'a Settings) -> Vec<Node<'a>> {
    let machine = |HostFacts { name, facts }: &'a HostFacts| Machine {
        name,
        facts,
        profile: settings.profiles.of(facts),
    };
    topology::describe(&Vec::from_iter(hosts.iter().map(machine)), settings.wanted())
}

async fn obstacle(target: &Target, may_be_busy: bool) -> Option<Finding> {
    let users = if may_be_busy {
        target.handle.call(Ping).await.map(|_| Vec::new())
    } else {
        target.handle.users(&target.daemons).await
    };
    let (code, evidence) = match users {
        Ok(users) if users.is_empty() => return None,
        Ok(users) => (Code::BUSY, users.join("; ")),
        Err(error) => (Code::HOST_LOST, error.to_string()),
    };
    Some(Finding::new(code, Subject::host(&target.name), evidence))
}
