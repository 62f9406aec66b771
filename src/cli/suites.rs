//! The suites' settings, from the inventory and the command line.

use std::path::Path;

use clap::Args;
use fabprov_fleet::config::Project;
use fabprov_fleet::profiles::{Catalog, Profiles};
use fabprov_model::error::{Error, Result};
use fabprov_validate::{Settings, Suite, Time, waivers};

use crate::runs::BaselineSettings;

#[derive(Args, Default)]
pub struct SuiteOptions {
    /// Keep the GPUs under load for this long, as in 10m
    #[arg(long, value_name = "DURATION")]
    burn: Option<Time>,

    /// Test RDMA between every two hosts, not only one round of pairs
    #[arg(long)]
    all_pairs: bool,

    /// The hardware to expect, instead of the inventory's or the detected one
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,

    /// Make this run's figures the baseline
    #[arg(long)]
    pub accept: bool,
}

/// Everything about suites that a project says, checked.
pub struct Suites {
    pub declared: Vec<Suite>,
    pub settings: Settings,
    pub baseline: BaselineSettings,
}

impl SuiteOptions {
    /// Refuses an option for a suite that is not among those to run: a pass would mislead.
    pub fn check(&self, running: &[Suite]) -> Result<()> {
        let options = [
            ("--burn", self.burn.is_some(), Suite::Gpu),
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
        };
        settings.suites.gpu.burn = self.burn.or(settings.suites.gpu.burn);
        settings.suites.rdma.all_pairs |= self.all_pairs;
        let baseline =
            inventory.and_then(|inventory| inventory.baseline.as_ref()).map(|table| table.decode());
        let named = project.iter().flat_map(|project| &project.suites);
        let declared = named
            .map(|(name, place)| name.parse::<Suite>().map_err(|error| error.at(place.clone())));
        Ok(Suites {
            declared: declared.collect::<Result<_>>()?,
            settings,
            baseline: baseline.transpose()?.unwrap_or_default(),
        })
    }
}
