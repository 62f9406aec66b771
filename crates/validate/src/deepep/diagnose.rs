//! After a hang: can the hosts reach each other, are their ports up, and did anything stay behind?

use std::time::Duration;

use fabprov_host::facts::Facts;
use fabprov_protocol::request::ReadFacts;
use fabprov_protocol::{Ending, Job};
use futures_util::future::{join, join_all};

use super::mpirun::SSH_OPTIONS;
use super::node::{Node, QUERY_DEADLINE};
use super::settings::Launcher;
use crate::health::probe;
use crate::health::probe::Call;
use crate::{Code, Context, Finding, Subject};

const SSH_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Diagnosis {
    pub faults: Vec<Finding>,
    /// What else was learned, such as the checks that passed.
    pub notes: Vec<String>,
}

pub async fn diagnose(context: &Context<'_>, team: &[&Node<'_>]) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    if let [first, others @ ..] = team
        && !others.is_empty()
    {
        diagnosis.tcp(context, first, others).await;
        diagnosis.ssh(context, first, others).await;
    }
    diagnosis.ports(context, team).await;
    diagnosis
}

fn between(from: &Node, to: &Node) -> Subject {
    Subject::pair(from.subject(), to.subject())
}

impl Diagnosis {
    async fn tcp(&mut self, context: &Context<'_>, first: &Node<'_>, others: &[&Node<'_>]) {
        let port = context.settings.suites.deepep.port.get();
        let mut calls = Vec::new();
        // One at a time on the fixed port, as a listener answers once.
        for &other in others {
            calls.push((other, first, probe::call(other.target, first.target, port).await));
        }
        let both_ways = others.iter().flat_map(|&other| [(first, other), (other, first)]);
        let ephemeral = both_ways.map(|(from, to)| async move {
            (from, to, probe::call(from.target, to.target, 0).await)
        });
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

    async fn ssh(&mut self, context: &Context<'_>, first: &Node<'_>, others: &[&Node<'_>]) {
        let tries = join_all(others.iter().map(|other| async {
            let argv =
                ["ssh"].into_iter().chain(SSH_OPTIONS).chain(["--", &other.target.address, "true"]);
            match first.target.handle.run_job(Job::new(argv, SSH_DEADLINE), drop).await {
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
        match context.settings.suites.deepep.launcher {
            _ if refusals.is_empty() => self.notes.push("SSH between the hosts works".into()),
            Launcher::Agent => {
                self.notes.push("SSH between the hosts fails, but only mpirun needs it".into());
            }
            Launcher::Mpirun => self.faults.extend(refusals.into_iter().map(|(other, why)| {
                Finding::new(Code::DEEPEP_PEER_SSH, between(first, other), why)
            })),
        }
    }

    async fn ports(&mut self, context: &Context<'_>, team: &[&Node<'_>]) {
        let looks = team.iter().map(|node| {
            let handle = &node.target.handle;
            tokio::time::timeout(
                QUERY_DEADLINE,
                join(handle.call(ReadFacts), handle.users(&node.target.daemons)),
            )
        });
        let mut are_active = team.iter().all(|node| !node.rails.is_empty());
        for (node, look) in team.iter().zip(join_all(looks).await) {
            let Ok((Ok(now), users)) = look else {
                are_active = false;
                self.notes.push(format!("{} no longer answers", node.name()));
                continue;
            };
            let facts = Facts { ports: now.ports, ..node.target.facts.clone() };
            let faults = node.port_faults(&facts, context);
            are_active &= faults.is_empty();
            self.faults.extend(faults);
            self.notes
                .extend(users.iter().flatten().map(|user| format!("on {}, {user}", node.name())));
        }
        if are_active {
            self.notes.push("every port is active".into());
        }
    }
}
