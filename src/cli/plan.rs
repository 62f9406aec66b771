//! `fabprov plan`

use std::path::PathBuf;

use clap::Args;
use fabprov_fleet::engine::{Approval, Fleet};
use fabprov_fleet::schedulers::Drain;
use fabprov_model::error::Result;
use serde::Serialize;

use super::debts::DebtOptions;
use super::saved_plan::SavedPlan;
use super::suites::SuiteOptions;
use super::{Exit, Extent, Hosts, connector, print_json, print_prose, require_hosts, tell};
use crate::runs::{HostReport, Service, Status};
use crate::ui;

#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    hosts: Hosts,

    #[command(flatten)]
    extent: Extent,

    /// Save the plan, for `apply --plan`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Exit with 3 if anything would or might change
    #[arg(long)]
    check: bool,

    #[command(flatten)]
    debts: DebtOptions,
}

pub fn has_changes(hosts: &[HostReport]) -> bool {
    hosts.iter().flat_map(|host| &host.tasks).any(|task| task.outcome.status.is_pending())
        || hosts.iter().any(|host| host.service == Some(Service::WouldReturn))
}

pub fn print_as_json(hosts: &[HostReport], exit: Exit) {
    #[derive(Serialize)]
    struct Body<'a> {
        changes: bool,
        will_reboot: Vec<&'a str>,
        may_reboot: Vec<&'a str>,
        hosts: &'a [HostReport],
    }
    let [will_reboot, may_reboot] = [Status::WouldChange, Status::KnownAfter].map(|status| {
        hosts.iter().filter(|host| host.has_reboot(status)).map(|host| host.name.as_str()).collect()
    });
    print_json(Body { changes: has_changes(hosts), will_reboot, may_reboot, hosts }, exit);
}

impl Plan {
    pub(super) async fn run(self, json: bool) -> Result<Exit> {
        let selection = self.extent.within(&self.hosts);
        let project = self.hosts.load_for(&selection)?;
        self.out.as_deref().map(SavedPlan::check_target).transpose()?;
        require_hosts(&project)?;
        let orders = self.debts.orders(&project)?;
        let suites = SuiteOptions::default().load(Some(&project))?;
        let connector = connector()?;
        let fleet = Fleet::new(&project, &suites.settings.profiles, &connector).await?;
        let drain = Drain::of(&project, &connector).await?;
        let hosts = fleet.plan(&orders, drain.as_ref()).await;
        fleet.close().await;
        let found = if self.check && has_changes(&hosts) { Exit::ChangesFound } else { Exit::Done };
        let exit = Exit::of_hosts(&hosts).max(found);
        if let Some(path) = &self.out {
            SavedPlan::new(selection, Approval::of(&project, &hosts)).write(path)?;
            tell(&format!(
                "The plan is saved. `fabprov apply --plan {}` makes these changes and no others.\n",
                path.display()
            ));
        }
        if json {
            print_as_json(&hosts, exit)
        } else {
            print_prose(&ui::tasks::plan(&hosts))
        }
        Ok(exit)
    }
}
