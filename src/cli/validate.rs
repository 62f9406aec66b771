//! `fabprov validate`

use std::collections::{BTreeMap, HashMap};

use clap::Args;
use fabprov_fleet::config::{Place, Project, Selection, suggest};
use fabprov_fleet::engine::{self, Fleet};
use fabprov_fleet::schedulers::{Drain, Scheduler};
use fabprov_fleet::transport::{Connector, Handle};
use fabprov_model::error::{Error, ErrorKind, Result};
use fabprov_validate::nccl_tests::{self, scheduler as scheduled};
use fabprov_validate::{
    self, Code, Finding, Ledger, Readings, Settings, Subject, Suite, Target, Time,
};

use super::exports::Exports;
use super::recording::{Form, Recording};
use super::suites::{SuiteOptions, Suites};
use super::{Exit, Hosts, connector, deadline, draining, print, print_json};
use crate::runs::{Command, HostReport, Store};
use crate::ui;

#[derive(Args)]
pub struct Validate {
    #[command(flatten)]
    hosts: Hosts,

    /// The suites to run [default: those declared, else health,gpu,rdma, or on a scheduler nccl-tests]
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    suite: Vec<String>,

    /// Check this machine, with no SSH. An inventory is read only if one is named
    #[arg(long)]
    local: bool,

    /// Pair each chosen host with this one, which is known to be good
    #[arg(long, value_name = "HOST", conflicts_with_all = ["local", "all_pairs", "render"])]
    against: Option<String>,

    /// Take out the nodes that fail, and return those that fabprov took out and that now pass
    #[arg(long, conflicts_with = "render")]
    drain: bool,

    /// Print one line, fit for a drain reason
    #[arg(long, conflicts_with_all = ["json", "render"])]
    brief: bool,

    /// Store no run, and use no baseline
    #[arg(long, conflicts_with = "accept")]
    no_store: bool,

    /// End within this time, with what was seen so far [default: 50s for a local `health` with --brief or --no-store]
    #[arg(long, value_name = "DURATION")]
    deadline: Option<Time>,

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

    #[command(flatten)]
    exports: Exports,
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
            _ if self.against.is_some() && !over_ssh.contains(&Suite::Rdma) => {
                ("--against is for the rdma suite, which would not run", "add `--suite rdma`")
            }
            _ => return Ok(()),
        };
        Err(Error::new(problem).hint(hint))
    }

    /// `None` for `--local` with no inventory.
    fn load(&self) -> Result<Option<Project>> {
        let mut selection = self.hosts.selection();
        if self.local && self.hosts.inventory.is_none() {
            let Selection { limit, vars, .. } = selection;
            if self.drain || !limit.is_empty() || !vars.is_empty() {
                return Err(Error::new("--drain, --limit and --var need an inventory")
                    .hint("name one after --local"));
            }
            return Ok(None);
        }
        if self.local {
            selection.place = Place::LocalIfUnlisted;
        }
        if selection.limit.iter().flat_map(|it| it.split(',')).any(|it| !it.starts_with('!')) {
            selection.limit.extend(self.against.clone());
        }
        let project = self.hosts.load_for(&selection)?;
        if self.drain && project.inventory.drain.is_none() {
            return Err(Error::new("--drain needs a [drain] table in the inventory")
                .hint("add one, with `with = \"slurm\"` or `with = \"kubernetes\"`"));
        }
        Ok(Some(project))
    }

    fn check_against(&self, targets: &[Target], hosts: &[HostReport]) -> Result<()> {
        let Some(good) = &self.against else { return Ok(()) };
        match hosts.iter().find(|host| host.name == *good) {
            _ if targets.iter().any(|it| it.name == *good) && hosts.len() > 1 => Ok(()),
            Some(HostReport { error: Some(error), .. }) => {
                Err(error.clone().context(format!("--against {good}")))
            }
            Some(_) => Err(Error::new("--against names the only chosen host")
                .hint("choose others with --limit")),
            None => Err(Error::new(format!("--against: `{good}` is not one of the chosen hosts"))
                .hint(suggest(good, hosts.iter().map(|host| host.name.as_str())))),
        }
    }

    pub(super) async fn run(self, json: bool) -> Result<Exit> {
        let mut project = self.load()?;
        let mut suites = self.options.load(project.as_ref())?;
        let scheduler = project.as_ref().map(|project| Scheduler::of(&project.inventory));
        let scheduler = scheduler.transpose()?.flatten().filter(|_| !self.local);
        let mut by_agents = self.chosen(&mut suites, scheduler.is_some())?;
        let scheduler = scheduler.filter(|_| by_agents.contains(&Suite::NcclTests));
        by_agents.retain(|&suite| suite != Suite::NcclTests || scheduler.is_none());
        self.check_options(scheduler.as_ref(), &by_agents)?;
        self.options.check(&by_agents)?;
        self.exports.check()?;
        suites.settings.suites.rdma.against = self.against.clone();
        let is_health_check =
            self.local && (self.brief || self.no_store) && by_agents == [Suite::Health];
        let limit =
            self.deadline.map(|it| it.0).or(is_health_check.then_some(deadline::OF_A_HEALTH_CHECK));
        limit.inspect(|limit| deadline::keep(*limit, &mut suites.settings));
        if self.brief {
            ui::progress::silence();
        }
        let settings = &suites.settings;
        let scheduled = match scheduler.as_ref().zip(project.as_ref()) {
            Some((scheduler, project)) if self.render => {
                return render(scheduler, project, settings, json).await;
            }
            scheduled => scheduled,
        };

        let connector = connector()?;
        let mut to_scheduler = None;
        if let Some((scheduler, project)) = scheduled {
            let login = scheduler.login(project).map_or(Subject::Fleet, Subject::host);
            to_scheduler = Some((scheduler.handle(project, &connector).await?, login));
        }
        let (mut fleet, mut drain) = (None, None);
        let (hosts, targets, states) = match &mut project {
            None => {
                let (host, target, states) = engine::local(&settings.profiles, &connector).await?;
                (vec![host], vec![target], states)
            }
            Some(_) if by_agents.is_empty() && self.drain => {
                return Err(Error::new("--drain needs a suite that judges each node")
                    .hint("add `--suite health`"));
            }
            Some(_) if by_agents.is_empty() => Default::default(),
            Some(project) => {
                project.hosts.retain(|(host, _)| suites.has_any(&host.name));
                let fleet = fleet
                    .insert(Fleet::reaching_nodes(project, &settings.profiles, &connector).await?);
                if self.drain {
                    drain = Drain::of(fleet.project(), &connector).await?;
                }
                (fleet.survey().await, fleet.targets(), fleet.states())
            }
        };
        refuse_twins(&targets)?;
        self.check_against(&targets, &hosts)?;

        let store = (!self.no_store).then(|| Store::beside(self.hosts.path()));
        let names = hosts.iter().map(|host| &host.name);
        let mut recording = Recording::begin(store, Command::Validate, names, &suites);
        let events = connector.events();
        let mut readings =
            fabprov_validate::measure(&targets, &by_agents, settings, self.force, &events).await;
        if let Some(fleet) = fleet {
            fleet.close().await;
        }
        if let Some((scheduler, (handle, login))) = scheduler.as_ref().zip(to_scheduler) {
            readings.scheduled =
                Some(self.submit(scheduler, &handle, login, settings, &connector).await);
        }
        recording.save_readings(&readings);
        let ledger = judge(&readings, &hosts, &by_agents, &suites);
        (recording.run.hosts, recording.run.states) = (hosts, states);
        recording.judge(ledger, self.force);
        if let Some(drain) = &drain {
            draining::follow_verdicts(drain, &mut recording.run).await;
        }
        let exit = recording.close();
        Ok(recording.show(exit, Form::of(json, self.brief), &self.exports))
    }

    /// Runs `nccl-tests` as a job of the scheduler, whose commands run on `login`.
    async fn submit(
        &self,
        scheduler: &Scheduler,
        handle: &Handle,
        login: Subject,
        settings: &Settings,
        connector: &Connector,
    ) -> nccl_tests::Readings {
        if let Err(error) = handle.connect().await {
            let (finding, mut readings) =
                (Finding::new(Code::HOST_LOST, login, &error), nccl_tests::Readings::default());
            readings.add(Finding {
                fix: error.details().hint.clone().unwrap_or(finding.fix),
                ..finding
            });
            return readings;
        }
        let readings = scheduled::measure(
            scheduler,
            handle,
            settings.nccl_tests(),
            self.keep,
            &connector.events(),
        )
        .await;
        handle.close().await;
        readings
    }
}

/// A host that was not reached has run none of its suites.
pub fn judge(
    readings: &Readings,
    hosts: &[HostReport],
    running: &[Suite],
    suites: &Suites,
) -> Ledger {
    let mut ledger = fabprov_validate::judge(readings, &suites.settings);
    for (name, error) in hosts.iter().filter_map(|host| Some((&host.name, host.error.as_ref()?))) {
        let code =
            if error.is(ErrorKind::Unavailable) { Code::NODE_UNAVAILABLE } else { Code::HOST_LOST };
        ledger.leave_out(
            &suites.of_host(name, running),
            &Finding::new(code, Subject::host(name), error),
        );
    }
    ledger
}

async fn render(
    scheduler: &Scheduler,
    project: &Project,
    settings: &Settings,
    json: bool,
) -> Result<Exit> {
    let job = match scheduled::render_unaided(scheduler, settings.nccl_tests()) {
        Some(job) => job,
        None => {
            let handle = scheduler.handle(project, &connector()?).await?;
            handle.connect().await?;
            scheduled::render(scheduler, &handle, settings.nccl_tests()).await?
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
