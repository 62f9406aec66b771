//! After a hang: can the hosts reach each other, are their ports up, and did anything stay behind?

use std::time::Duration;

use fabprov_fleet::target::Target;
use fabprov_host::facts::Facts;
use fabprov_protocol::request::ReadFacts;
use fabprov_protocol::{Ending, Job};
use futures_util::future::{join, join_all};

use super::install::QUERY_DEADLINE;
use super::readings::Diagnosis;
use super::settings::{Launcher, Settings};
use crate::remote::mpirun::SSH_OPTIONS;
use crate::remote::probe::{self, Call};
use crate::results::{Code, Finding, Subject};
use crate::topology::{Node, Rail};

const SSH_DEADLINE: Duration = Duration::from_secs(30);

pub async fn diagnose(settings: &Settings, nodes: &[&Node<'_>], team: &[&Target]) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    if let [first, others @ ..] = team
        && !others.is_empty()
    {
        diagnosis.tcp(settings, first, others).await;
        diagnosis.ssh(settings, first, others).await;
    }
    diagnosis.ports(nodes, team).await;
    diagnosis
}

fn between(from: &Target, to: &Target) -> Subject {
    Subject::pair(Subject::host(&from.name), Subject::host(&to.name))
}

impl Diagnosis {
    async fn tcp(&mut self, settings: &Settings, first: &Target, others: &[&Target]) {
        let port = settings.port.get();
        let mut calls = Vec::new();
        // One at a time on the fixed port, as a listener answers once.
        for &other in others {
            calls.push((other, first, probe::call(other, first, port).await));
        }
        let both_ways = others.iter().flat_map(|&other| [(first, other), (other, first)]);
        let ephemeral =
            both_ways.map(|(from, to)| async move { (from, to, probe::call(from, to, 0).await) });
        calls.extend(join_all(ephemeral).await);
        if calls.iter().all(|(.., call)| matches!(call, Call::Connected)) {
            self.notes.push(format!("TCP port {port} and the ephemeral ports are open"));
        }
        for (from, to, call) in calls {
            match call {
                Call::Connected => {}
                Call::Blocked(why) => {
                    self.faults.push(Finding::new(Code::BOOTSTRAP_BLOCKED, between(from, to), why));
                }
                Call::NoListener(why) => self.notes.push(format!("could not try {why}")),
            }
        }
    }

    async fn ssh(&mut self, settings: &Settings, first: &Target, others: &[&Target]) {
        let tries = join_all(others.iter().map(|other| async {
            let argv = ["ssh"].into_iter().chain(SSH_OPTIONS).chain(["--", &other.address, "true"]);
            match first.handle.run_job(Job::new(argv, SSH_DEADLINE), drop).await {
                Ok(end) if end.ending == Ending::Exited(0) => None,
                Ok(end) => Some(
                    end.stderr
                        .lines()
                        .last()
                        .map_or(format!("ssh {}", end.ending), |line| line.trim().to_owned()),
                ),
                Err(error) => Some(error.to_string()),
            }
        }));
        let refusals =
            others.iter().zip(tries.await).filter_map(|(other, why)| Some((other, why?)));
        let refusals: Vec<_> = refusals.collect();
        match settings.launcher {
            _ if refusals.is_empty() => self.notes.push("SSH between the hosts works".into()),
            Launcher::Agent => {
                self.notes.push("SSH between the hosts fails, but only mpirun needs it".into());
            }
            Launcher::Mpirun => self.faults.extend(refusals.into_iter().map(|(other, why)| {
                Finding::new(Code::DEEPEP_PEER_SSH, between(first, other), why)
            })),
        }
    }

    async fn ports(&mut self, nodes: &[&Node<'_>], team: &[&Target]) {
        let looks = team.iter().map(|target| {
            let handle = &target.handle;
            tokio::time::timeout(
                QUERY_DEADLINE,
                join(handle.call(ReadFacts), handle.users(&target.daemons)),
            )
        });
        let mut are_active = nodes.iter().all(|node| !node.rails.is_empty());
        for (node, look) in nodes.iter().zip(join_all(looks).await) {
            let Ok((Ok(now), users)) = look else {
                are_active = false;
                self.notes.push(format!("{} no longer answers", node.name));
                continue;
            };
            let faults = ports_that_went(node, &now);
            are_active &= faults.is_empty();
            self.faults.extend(faults);
            self.notes
                .extend(users.iter().flatten().map(|user| format!("on {}, {user}", node.name)));
        }
        if are_active {
            self.notes.push("every port is active".into());
        }
    }
}

fn ports_that_went(node: &Node, now: &Facts) -> Vec<Finding> {
    let mut faults = Vec::new();
    for rail in &node.rails {
        match now.ports.iter().find(|port| port.name() == rail.port.name()) {
            Some(port) => drop(Rail { port, ..rail.clone() }.judge_link(&mut faults)),
            None => faults.push(Finding::new(
                Code::RDMA_PORT_MISSING,
                rail.subject.clone(),
                "it went during the test",
            )),
        }
    }
    faults.retain(|it| [Code::RDMA_PORT_DOWN, Code::RDMA_PORT_MISSING].contains(&it.code));
    faults
}
