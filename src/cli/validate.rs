//! `fabprov validate`

use std::collections::{BTreeMap, HashMap};

use clap::Args;
use fabprov_fleet::config::Project;
use fabprov_fleet::engine;
use fabprov_fleet::engine::Fleet;
use fabprov_fleet::transport::Operator;
use fabprov_model::error::{Error, Result};
use fabprov_validate::nccl_tests::Scheduler;
use fabprov_validate::{self, Code, Finding, Settings, Subject, Suite, Target};

use super::prompt::ask_operator;
use super::recording::Recording;
use super::scheduler::Access;
use super::suites::{SuiteOptions, Suites};
use super::{Exit, Hosts, print, print_json, require_hosts};
use crate::runs::{Command, Store};
use crate::ui;

#[derive(Args)]
pub struct Validate {
    #[command(flatten)]
    hosts: Hosts,

    /// The suites to run [default: those declared, else health,gpu,rdma, or on a scheduler nccl-tests]
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    suite: Vec<String>,

    /// Check this machine, with no inventory and no SSH
    #[arg(long, conflicts_with_all = ["inventory", "limit", "vars"])]
    local: bool,

    /// Also load hosts that are busy
    #[arg(long)]
    force: bool,

    /// Print the Slurm script or the Kubernetes manifest, and submit nothing
    #[arg(long, conflicts_with_all = ["local", "keep", "accept"])]
    render: bool,

    /// Leave the Kubernetes job in place when it has ended
    #[arg(long, conflicts_with = "local")]
    keep: bool,

    #[command(flatten)]
    options: SuiteOptions,
}

impl Validate {
    fn chosen(&self, suites: &mut Suites, has_scheduler: bool) -> Result<Vec<Suite>> {
        let named = self.suite.iter().map(|name| name.trim().parse());
        let mut named: Vec<_> = named.collect::<Result<_>>()?;
        if named.is_empty() && self.render {
            named.push(Suite::NcclTests);
        }
        let usual = if has_scheduler { &[Suite::NcclTests][..] } else { Suite::DEFAULT };
        match suites.assign(&named, usual) {
            none if none.is_empty() => Err(Error::new("there is nothing to validate")
                .hint("each chosen host is in a group that says `validate = []`")),
            chosen => Ok(chosen),
        }
    }

    /// Refuses an option that would be ignored.
    fn check_options(&self, scheduler: Option<&Scheduler>, over_ssh: &[Suite]) -> Result<()> {
        let (problem, hint) = match scheduler {
            None if self.render => (
                "--render is for the nccl-tests suite on a scheduler",
                "add a [slurm] or [kubernetes] table to the inventory",
            ),
            None | Some(Scheduler::Slurm(_)) if self.keep => (
                "--keep is for the nccl-tests suite on Kubernetes",
                "leave it out; a Slurm job's log always stays in `output_dir`",
            ),
            Some(_) if over_ssh.is_empty() && !self.hosts.limit.is_empty() => (
                "--limit does not choose a scheduler's nodes",
                "set `nodes` under [slurm] or [kubernetes]",
            ),
            _ => return Ok(()),
        };
        Err(Error::new(problem).hint(hint))
    }

    pub(super) async fn run(self, json: bool) -> Result<Exit> {
        let mut project = (!self.local).then(|| self.hosts.load()).transpose()?;
        let mut suites = self.options.load(project.as_ref())?;
        let scheduler = project.as_ref().map(|project| Scheduler::of(&project.inventory));
        let scheduler = scheduler.transpose()?.flatten();
        let mut over_ssh = self.chosen(&mut suites, scheduler.is_some())?;
        if let Some(project) = &mut project {
            project.hosts.retain(|(host, _)| suites.has_any(&host.name));
        }
        let scheduler = scheduler.filter(|_| over_ssh.contains(&Suite::NcclTests));
        over_ssh.retain(|&suite| suite != Suite::NcclTests || scheduler.is_none());
        self.check_options(scheduler.as_ref(), &over_ssh)?;
        self.options.check(&over_ssh)?;
        let scheduled = match scheduler.as_ref().zip(project.as_ref()) {
            Some((scheduler, project)) if self.render => {
                return render(scheduler, project, &suites.settings, json).await;
            }
            Some((scheduler, project)) => {
                Some((scheduler, Access::to(scheduler, &project.inventory).await?))
            }
            None => None,
        };

        let events = ui::progress::start();
        let mut fleet = None;
        let (hosts, targets, states) = match &project {
            None => {
                let (host, target, states) = engine::local(
                    &suites.settings.profiles,
                    Operator::new(events.clone(), ask_operator),
                )
                .await?;
                (vec![host], vec![target], states)
            }
            Some(_) if over_ssh.is_empty() => Default::default(),
            Some(project) => {
                require_hosts(project)?;
                let fleet = fleet.insert(
                    Fleet::new(project, &suites.settings.profiles, events.clone(), ask_operator)
                        .await?,
                );
                (fleet.survey().await, fleet.targets(), fleet.states())
            }
        };
        refuse_twins(&targets)?;

        let mut recording =
            Recording::begin(Store::beside(&self.hosts.inventory), Command::Validate);
        recording.name_hosts(hosts.iter().map(|host| &host.name));
        let settings = &suites.settings;
        let mut readings =
            fabprov_validate::measure(&targets, &over_ssh, settings, self.force, &events).await;
        if let Some(fleet) = fleet {
            fleet.close().await;
        }
        if let Some((scheduler, access)) = scheduled {
            let scheduled = readings.scheduled.insert(Default::default());
            match access.open().await {
                Ok(handle) => {
                    *scheduled =
                        scheduler.measure(&handle, settings.nccl_tests(), self.keep, &events).await;
                    handle.close().await;
                }
                Err(error) => scheduled.add(access.lost(&error)),
            }
        }
        let mut ledger = fabprov_validate::judge(&readings, settings);
        for host in &hosts {
            if let Some(error) = &host.error {
                ledger.leave_out(
                    &suites.of_host(&host.name, &over_ssh),
                    &Finding::new(Code::HOST_LOST, Subject::host(&host.name), error),
                );
            }
        }
        recording.save_readings(&readings);
        (recording.run.hosts, recording.run.states) = (hosts, states);
        recording.judge(ledger, suites.baseline, self.options.accept, self.force);
        Ok(recording.finish(json))
    }
}

async fn render(
    scheduler: &Scheduler,
    project: &Project,
    settings: &Settings,
    json: bool,
) -> Result<Exit> {
    let job = match scheduler.render_unaided(settings.nccl_tests()) {
        Some(job) => job,
        None => {
            let handle = Access::to(scheduler, &project.inventory).await?.open().await?;
            scheduler.render(&handle, settings.nccl_tests()).await?
        }
    };
    if json {
        print_json(BTreeMap::from([("job", job)]), Exit::Done)
    } else {
        print(&job)
    }
    Ok(Exit::Done)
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
