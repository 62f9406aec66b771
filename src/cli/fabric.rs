//! `fabprov fabric`

use std::path::PathBuf;

use clap::Args;
use fabprov_fleet::engine::Fleet;
use fabprov_model::error::Result;
use fabprov_validate::fabric::{self, Map, ibnetdiscover, slurm};
use fabprov_validate::{Coverage, Finding, Ledger, Severity};
use serde::Serialize;

use super::suites::SuiteOptions;
use super::{Exit, Hosts, connector, print, print_json, print_prose, tell};
use crate::runs::HostReport;
use crate::ui;

#[derive(Args)]
pub struct Fabric {
    #[command(flatten)]
    hosts: Hosts,

    /// Read the saved output of `ibnetdiscover`, and ask no host
    #[arg(long, value_name = "FILE", conflicts_with_all = ["inventory", "limit", "vars"])]
    from: Option<PathBuf>,

    /// Print Slurm's topology.conf
    #[arg(long, conflicts_with = "json")]
    slurm_topology: bool,

    /// List every port with its switch port
    #[arg(long)]
    ports: bool,
}

impl Fabric {
    async fn look(&self) -> Result<(Ledger, Vec<HostReport>)> {
        if let Some(file) = &self.from {
            return Ok((fabric::judge_listing(ibnetdiscover::read(file)?), Vec::new()));
        }
        let mut project = self.hosts.load()?;
        let settings = SuiteOptions::default().load(Some(&project))?.settings;
        let fleet = Fleet::reaching_nodes(&mut project, &settings.profiles, &connector()?).await?;
        let hosts = fleet.survey().await;
        let survey = fabprov_validate::survey(&fleet.targets(), &settings).await;
        fleet.close().await;
        Ok((fabric::judge_alone(&survey), hosts))
    }

    pub(super) async fn run(self, json: bool) -> Result<Exit> {
        #[derive(Serialize)]
        struct Body<'a> {
            fabric: &'a Map,
            findings: &'a [Finding],
            coverage: &'a [Coverage],
            hosts: &'a [HostReport],
        }
        let (ledger, hosts) = self.look().await?;
        let mut judged = ledger.conclude();
        let mut map = judged.fabric.take().unwrap_or_default();
        map.is_whole &= hosts.iter().all(|host| host.error.is_none());
        let exit = match judged.findings.first().map(|gravest| gravest.severity) {
            Some(Severity::Failure) => Exit::Failed,
            Some(Severity::NotRun) => Exit::Incomplete,
            _ if map.cables.is_empty() => Exit::Incomplete,
            _ => Exit::Done,
        }
        .max(Exit::of_hosts(&hosts));
        let problems = ui::findings::blocks(&judged.findings) + &ui::tasks::problems(&hosts);
        if json {
            print_json(
                Body {
                    fabric: &map,
                    findings: &judged.findings,
                    coverage: &judged.coverage,
                    hosts: &hosts,
                },
                exit,
            );
        } else if self.slurm_topology {
            print(&ui::text::printable(&slurm::topology(&map)));
            tell(&(problems + &ui::fabric::gaps(&map)));
            // Slurm would never schedule a node that the file leaves out.
            if map
                .unplaced
                .iter()
                .any(|port| map.cables.iter().all(|cable| cable.host != port.host))
            {
                return Ok(exit.max(Exit::Incomplete));
            }
        } else {
            let parts =
                [ui::fabric::switches(&map, self.ports), problems, ui::fabric::summary(&map)];
            print_prose(
                &Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n"),
            );
        }
        Ok(exit)
    }
}
