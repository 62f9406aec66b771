//! `fabprov validate`

use std::collections::HashMap;

use clap::Args;

use super::recording::Recording;
use super::suites::{SuiteOptions, Suites};
use super::{Exit, Hosts, require_hosts, sudo_password};
use crate::engine::{self, Fleet};
use crate::error::{Error, Result};
use crate::runs::{Command, Store};
use crate::ui;
use crate::validate::{self, Code, Finding, Subject, Suite, Target};

#[derive(Args)]
pub struct Validate {
    #[command(flatten)]
    hosts: Hosts,

    /// The suites to run [default: those declared, else health,gpu,rdma]
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    suite: Vec<String>,

    /// Check this machine, with no inventory and no SSH
    #[arg(long, conflicts_with_all = ["inventory", "limit", "vars"])]
    local: bool,

    /// Also load hosts that are busy
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    options: SuiteOptions,
}

impl Validate {
    fn chosen(&self, suites: &Suites) -> Result<Vec<Suite>> {
        match (&self.suite[..], &suites.declared[..]) {
            ([], []) => Ok(Suite::DEFAULT.into()),
            ([], declared) => Ok(declared.into()),
            (named, _) => named.iter().map(|name| name.trim().parse()).collect(),
        }
    }

    pub(super) async fn run(self, json: bool) -> Result<Exit> {
        let project = (!self.local).then(|| self.hosts.load()).transpose()?;
        let suites = self.options.load(project.as_ref())?;
        let chosen = self.chosen(&suites)?;
        let events = ui::progress::start();
        let mut fleet = None;
        let (hosts, targets, states) = match &project {
            None => {
                let (host, target, states) = engine::local(&suites.settings).await?;
                (vec![host], vec![target], states)
            }
            Some(project) => {
                require_hosts(project)?;
                let fleet = fleet.insert(
                    Fleet::new(project, &suites.settings, events.clone(), sudo_password).await?,
                );
                (fleet.survey().await, fleet.targets(), fleet.states())
            }
        };
        refuse_twins(&targets)?;

        let mut recording =
            Recording::begin(Store::beside(&self.hosts.inventory), Command::Validate);
        let mut validation =
            validate::run(&targets, &chosen, &suites.settings, self.force, &events).await;
        for (host, error) in
            hosts.iter().filter_map(|host| Some((&host.name, host.error.as_ref()?)))
        {
            validation.add(Finding::new(Code::HOST_LOST, Subject::host(host), error));
        }
        if let Some(fleet) = fleet {
            fleet.close().await;
        }
        (recording.run.hosts, recording.run.states) = (hosts, states);
        recording.judge(validation, suites.baseline, self.options.accept);
        Ok(recording.finish(json))
    }
}

/// A machine that is paired with itself would pass without its cable.
fn refuse_twins(targets: &[Target]) -> Result<()> {
    let mut seen = HashMap::new();
    for Target { name, facts, .. } in targets {
        if let Some(first) = seen.insert((&facts.boot_id, &facts.hostname), name) {
            return Err(Error::new(format!("{first} and {name} are one machine"))
                .hint("list each machine once in the inventory"));
        }
    }
    Ok(())
}
