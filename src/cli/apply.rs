//! `fabprov apply`

use std::collections::BTreeSet;
use std::io::IsTerminal;

use clap::Args;
use fabprov_fleet::config::{Project, expand_hosts, split_host_list, suggest};
use fabprov_fleet::engine::{Fleet, Permissions};
use fabprov_fleet::interrupt;
use fabprov_model::error::{Error, Result};
use fabprov_validate::{Code, Finding, Subject, logs};

use super::debts::DebtOptions;
use super::prompt::ask_operator;
use super::recording::Recording;
use super::suites::SuiteOptions;
use super::{Exit, Hosts, plan, print_prose, require_hosts, tell};
use crate::runs::{Command, HostReport, Status, Store};
use crate::ui;

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    hosts: Hosts,

    /// Only this machine, with no SSH
    #[arg(long)]
    local: bool,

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
}

/// The reboots that the plan showed, if the operator agrees to it.
async fn ask(planned: &[HostReport], json: bool) -> Option<BTreeSet<(String, String)>> {
    let text = ui::tasks::plan(planned);
    if json {
        tell(&text)
    } else {
        print_prose(&text)
    }
    if plan::has_changes(planned) {
        tell("\nApply this? [y/N] ");
        // Not on the runtime's threads, which have to keep the connections alive meanwhile.
        let answer =
            tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await.ok()??.ok()?;
        ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()).then_some(())?;
    }
    let reboots = planned.iter().flat_map(|host| {
        let reboots =
            host.tasks.iter().filter(|task| task.is_reboot() && task.outcome.status.is_pending());
        reboots.map(|task| (host.name.clone(), task.name.clone()))
    });
    Some(reboots.collect())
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
        let project = self.hosts.load_for(self.local)?;
        require_hosts(&project)?;
        let orders = self.debts.orders(&project)?;
        let accepted_broken = self.accepted_broken(&project)?;
        let suites = self.suites.load(Some(&project))?;
        self.suites.check(if self.no_validate { &[] } else { &suites.declared })?;
        let events = ui::progress::start();
        let fleet =
            Fleet::new(&project, &suites.settings.profiles, events.clone(), ask_operator).await?;
        let Self { force, no_reboot, reboot_controller, .. } = self;
        let mut permissions = Permissions {
            force,
            no_reboot,
            reboot_controller,
            accepted_broken,
            approved_reboots: None,
        };
        if !self.yes && std::io::stdin().is_terminal() {
            let planned = fleet.plan(&orders).await;
            permissions.approved_reboots = ask(&planned, json).await;
            if permissions.approved_reboots.is_none() {
                fleet.close().await;
                tell("Nothing was changed.\n");
                let exit = Exit::of_hosts(&planned).max(Exit::Incomplete);
                if json {
                    plan::print_as_json(&planned, exit);
                }
                return Ok(exit);
            }
        }

        let mut recording = Recording::begin(Store::beside(&self.hosts.inventory), Command::Apply);
        recording.name_hosts(project.hosts.iter().map(|(host, _)| &host.name));
        recording.run.hosts = fleet.apply(&permissions, &orders).await;
        diagnose_failures(&mut recording.run.hosts);
        let mut validation = None;
        if !self.no_validate && !suites.declared.is_empty() && !interrupt::is_requested() {
            // Suites can be long, and what was changed must not be lost with them.
            recording.run.states = fleet.states();
            recording.save();
            let unfit = recording
                .run
                .hosts
                .iter()
                .filter(|host| host.has_failed() || host.count(Status::Held) > 0);
            let unfit: BTreeSet<_> = unfit.map(|host| host.name.as_str()).collect();
            let mut targets = fleet.targets();
            targets.retain(|target| !unfit.contains(target.name.as_str()));
            let (declared, settings) = (&suites.declared, &suites.settings);
            let readings =
                fabprov_validate::measure(&targets, declared, settings, force, &events).await;
            let mut ledger = fabprov_validate::judge(&readings, settings);
            let is_left_out =
                |host: &&HostReport| targets.iter().all(|target| target.name != host.name);
            for host in recording.run.hosts.iter().filter(is_left_out) {
                let subject = Subject::host(&host.name);
                ledger.leave_out(
                    declared,
                    &Finding::new(Code::NOT_CONVERGED, subject, "no suite ran on it"),
                );
            }
            recording.save_readings(&readings);
            validation = Some(ledger);
        }
        recording.run.states = fleet.close().await;
        if let Some(validation) = validation {
            recording.judge(validation, suites.baseline, self.suites.accept, force);
        }
        Ok(recording.finish(json))
    }
}
