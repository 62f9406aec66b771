//! The suites' settings, from the inventory and the command line.

use std::path::Path;

use clap::Args;
use fabprov_fleet::config::{Host, Node, Project};
use fabprov_fleet::profiles::{Catalog, Profiles};
use fabprov_model::error::{Error, Location, Result};
use fabprov_validate::{Settings, Suite, Time, fabric, waivers};

use crate::runs::{BaselineSettings, Retention};

#[derive(Args, Default)]
pub struct SuiteOptions {
    /// Keep the GPUs and the RDMA links under load for this long, as in 10m
    #[arg(long, value_name = "DURATION")]
    burn: Option<Time>,

    /// Test RDMA between every two hosts, not only one round of pairs
    #[arg(long)]
    all_pairs: bool,

    /// The hardware to expect, instead of the inventory's or the detected one
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,

    /// Make this run's measurements the baseline
    #[arg(long)]
    accept: bool,
}

/// Everything about suites that a project says, checked.
pub struct Suites {
    pub settings: Settings,
    pub baseline: BaselineSettings,
    /// This run's figures become the baseline.
    pub accepts: bool,
    pub retention: Retention,
    /// With no hosts, one entry stands for whatever is tested.
    declared: Vec<Declared>,
}

struct Declared {
    host: Option<String>,
    suites: Vec<Suite>,
    by_group: bool,
}

impl Declared {
    fn read(project: &Project, host: Option<&Host>) -> Result<Self> {
        let of_groups = host.and_then(|host| project.suites_of_groups(host));
        let named = of_groups.as_deref().unwrap_or(project.usual_suites(host));
        let parse = |(name, place): &(String, Location)| {
            name.parse::<Suite>().map_err(|error| error.at(place.clone()))
        };
        let suites = named.iter().map(parse).collect::<Result<_>>()?;
        Ok(Self { host: host.map(|host| host.name.clone()), suites, by_group: of_groups.is_some() })
    }
}

impl Suites {
    /// Gives each host the `named` suites, or else those declared for it, or else the `usual` ones.
    /// A group's `validate = []` outranks them all. Returns every suite that some host gets.
    pub fn assign(&mut self, named: &[Suite], usual: &[Suite]) -> Vec<Suite> {
        let mut all = Vec::new();
        for Declared { host, suites, by_group } in &self.declared {
            let own = match (named, &suites[..]) {
                (_, []) if *by_group => &[],
                ([], []) => usual,
                ([], declared) => declared,
                _ => named,
            };
            all.extend(own);
            self.settings.own_suites.extend(host.clone().map(|host| (host, own.to_vec())));
        }
        Suite::ALL.iter().copied().filter(|suite| all.contains(suite)).collect()
    }

    pub fn has_any(&self, host: &str) -> bool {
        self.settings.own_suites.get(host).is_none_or(|own| !own.is_empty())
    }

    /// Those of `running` that are for this host.
    pub fn of_host(&self, host: &str, running: &[Suite]) -> Vec<Suite> {
        running.iter().copied().filter(|suite| self.settings.runs(*suite, host)).collect()
    }
}

impl SuiteOptions {
    /// Refuses an option for a suite that is not among those to run: a pass would mislead.
    pub fn check(&self, running: &[Suite]) -> Result<()> {
        let options = [
            ("--burn", self.burn.is_some() && !running.contains(&Suite::Rdma), Suite::Gpu),
            ("--all-pairs", self.all_pairs, Suite::Rdma),
        ];
        match options.iter().find(|(_, given, suite)| *given && !running.contains(suite)) {
            Some((option, _, suite)) => Err(Error::new(format!(
                "{option} is for the {} suite, which would not run",
                suite.name()
            ))
            .hint(format!("use `fabprov validate --suite {}`", suite.name()))),
            None => Ok(()),
        }
    }

    /// With no project, profiles are looked for in the current folder.
    pub fn load(&self, project: Option<&Project>) -> Result<Suites> {
        let inventory = project.map(|project| &project.inventory);
        let catalog =
            Catalog::load(inventory.map_or(Path::new(""), |inventory| &inventory.folder))?;
        let profile =
            match (&self.profile, inventory.and_then(|inventory| inventory.profile.as_ref())) {
                (Some(name), _) => Some(catalog.get(name)?.clone()),
                (None, Some((name, place))) => {
                    Some(catalog.get(name).map_err(|error| error.at(place.clone()))?.clone())
                }
                (None, None) => None,
            };
        let suites =
            inventory.and_then(|inventory| inventory.suites.as_ref()).map(|table| table.decode());
        let mut settings = Settings {
            suites: suites.transpose()?.unwrap_or_default(),
            profiles: Profiles { catalog, named: profile },
            waivers: inventory.map(waivers::read).transpose()?.unwrap_or_default(),
            fabric: inventory.map(fabric::Settings::read).transpose()?.unwrap_or_default(),
            ..Settings::default()
        };
        settings.suites.gpu.burn = self.burn.or(settings.suites.gpu.burn);
        settings.suites.rdma.burn = self.burn.or(settings.suites.rdma.burn);
        settings.suites.rdma.all_pairs |= self.all_pairs;
        let baseline =
            inventory.and_then(|inventory| inventory.baseline.as_ref()).map(|table| table.decode());
        let declared = match project {
            None => vec![Declared { host: None, suites: Vec::new(), by_group: false }],
            Some(project) if project.hosts.is_empty() => vec![Declared::read(project, None)?],
            Some(project) => {
                let read = |(host, _): &(Host, _)| Declared::read(project, Some(host));
                project.hosts.iter().map(read).collect::<Result<_>>()?
            }
        };
        let checks = inventory.and_then(|inventory| inventory.checks.as_ref()).map(Node::decode);
        settings.suites.health.checks = checks.transpose()?.unwrap_or_default();
        let retention = inventory.and_then(|inventory| inventory.runs.as_ref()).map(Node::decode);
        Ok(Suites {
            accepts: self.accept,
            retention: retention.transpose()?.unwrap_or_default(),
            declared,
            settings,
            baseline: baseline.transpose()?.unwrap_or_default(),
        })
    }
}
