//! `fabprov apply`

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::path::PathBuf;

use clap::Args;
use fabprov_fleet::config::{Project, expand_hosts, split_host_list, suggest};
use fabprov_fleet::engine::{Approval, Fleet, Permissions};
use fabprov_fleet::schedulers::Drain;
use fabprov_model::error::{Error, Result};
use fabprov_validate::logs;

use super::debts::DebtOptions;
use super::exports::Exports;
use super::proving::Proving;
use super::recording::{Form, Recording};
use super::saved_plan::SavedPlan;
use super::suites::SuiteOptions;
use super::{Exit, Extent, Hosts, connector, plan, print_prose, require_hosts, tell};
use crate::runs::{Command, HostReport, Store};
use crate::ui;

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    hosts: Hosts,

    #[command(flatten)]
    extent: Extent,

    /// Make only the changes of this saved plan, and do not ask
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,

    /// Do not show the plan and ask first
    #[arg(long, short)]
    yes: bool,

    /// Skip the suites
    #[arg(long)]
    no_validate: bool,

    /// Do all but reboot, and leave the reboot owed
    #[arg(long)]
    no_reboot: bool,

    /// Disrupt and load hosts that are busy
    #[arg(long)]
    force: bool,

    /// Also reboot the machine that fabprov runs on
    #[arg(long)]
    reboot_controller: bool,

    /// Go on with the rollout although an earlier run left these hosts broken
    #[arg(long, value_name = "HOSTS")]
    accept_broken: Vec<String>,

    #[command(flatten)]
    debts: DebtOptions,

    #[command(flatten)]
    suites: SuiteOptions,

    #[command(flatten)]
    exports: Exports,
}

/// Shows the plan, and says whether the operator agrees to it.
async fn ask(planned: &[HostReport], json: bool) -> bool {
    let text = ui::tasks::plan(planned);
    if json {
        tell(&text)
    } else {
        print_prose(&text)
    }
    if !plan::has_changes(planned) {
        return true;
    }
    tell(
        "
Apply this? [y/N] ",
    );
    // Not on the runtime's threads, which have to keep the connections alive meanwhile.
    let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await;
    matches!(answer, Ok(Some(Ok(line))) if ["y", "yes"].contains(&line.trim().to_lowercase().as_str()))
}

/// Reads each failed task's output as `explain` reads a log.
fn diagnose_failures(hosts: &mut [HostReport]) {
    let tasks = hosts.iter_mut().flat_map(|host| &mut host.tasks);
    for error in tasks.filter_map(|task| task.outcome.error.as_mut()) {
        if let Some((cause, fix)) = error.details().output.as_deref().and_then(logs::advice_for) {
            error.diagnose(cause, fix);
        }
    }
}

impl Apply {
    fn accepted_broken(&self, project: &Project) -> Result<BTreeSet<String>> {
        let known = || project.inventory.hosts.iter().map(|host| host.name.as_str());
        let mut names = BTreeSet::new();
        for item in self.accept_broken.iter().flat_map(|list| split_host_list(list)) {
            names.extend(expand_hosts(item)?);
        }
        match names.iter().find(|name| !known().any(|host| host == *name)) {
            Some(name) => Err(Error::new(format!("--accept-broken: there is no host `{name}`"))
                .hint(suggest(name, known()))),
            None => Ok(names),
        }
    }

    pub(super) async fn run(self, json: bool) -> Result<Exit> {
        let mut selection = self.extent.within(&self.hosts);
        let saved = self.plan.as_deref().map(SavedPlan::read).transpose()?;
        saved.iter().for_each(|saved| saved.complete(&mut selection));
        let project = self.hosts.load_for(&selection)?;
        let mut approval = saved.map(|saved| saved.hosts);
        approval.iter_mut().for_each(|approval| approval.compare_with(&project));
        require_hosts(&project)?;
        let orders = self.debts.orders(&project)?;
        let accepted_broken = self.accepted_broken(&project)?;
        let mut suites = self.suites.load(Some(&project))?;
        let declared = if self.no_validate { Vec::new() } else { suites.assign(&[], &[]) };
        self.suites.check(&declared)?;
        self.exports.check()?;
        let connector = connector()?;
        let fleet = Fleet::new(&project, &suites.settings.profiles, &connector).await?;
        let drain = Drain::of(&project, &connector).await?;
        let Self { force, no_reboot, reboot_controller, .. } = self;
        let mut permissions =
            Permissions { force, no_reboot, reboot_controller, accepted_broken, approval };
        if !self.yes && self.plan.is_none() && std::io::stdin().is_terminal() {
            let planned = fleet.plan(&orders, drain.as_ref()).await;
            permissions.approval = Some(Approval::of(&project, &planned));
            if !ask(&planned, json).await {
                fleet.close().await;
                tell("Nothing was changed.\n");
                let exit = Exit::of_hosts(&planned).max(Exit::Incomplete);
                if json {
                    plan::print_as_json(&planned, exit);
                }
                return Ok(exit);
            }
        }

        let store = Store::beside(self.hosts.path());
        let names = project.hosts.iter().map(|(host, _)| &host.name);
        let mut recording = Recording::begin(Some(store), Command::Apply, names, &suites);
        let (events, so_far) = (connector.events(), Default::default());
        let proving = Proving {
            suites: &suites,
            declared: &declared,
            force,
            events,
            recording: &recording,
            so_far,
        };
        let mut hosts = fleet.apply(&permissions, &orders, drain.as_ref(), &proving).await;
        diagnose_failures(&mut hosts);
        if !declared.is_empty() {
            // Suites can be long, and what was changed must not be lost with them.
            recording.save_so_far(&hosts, fleet.states());
        }
        let ledger = proving.finish(&hosts, fleet.targets()).await;
        (recording.run.hosts, recording.run.states) = (hosts, fleet.states());
        if let Some(ledger) = ledger {
            recording.judge(ledger, force);
        }
        // Stored before the hosts are let go, so that whoever gets them next finds this run ended.
        let exit = recording.close();
        fleet.close().await;
        Ok(recording.show(exit, Form::of(json, false), &self.exports))
    }
}
