//! The list of suites, with their settings and their readings.

use std::collections::BTreeMap;
use std::time::Duration;

use fabprov_fleet::profiles::Profiles;
use fabprov_host::facts::Facts;
use serde::{Deserialize, Serialize};

use crate::results::codes::Topic;
use crate::results::{Code, Finding, Ledger, Suite, Waiver, codes};
use crate::stages::{self, Stage, Taken};
use crate::suite::{Context, Scene, Testing};
use crate::suites::{deepep, gpu, health, nccl, nccl_tests, rdma};
use crate::symptoms::deepep::Site;
use crate::topology::{Node, Wanted};
use crate::values::Time;

macro_rules! suites {
    ($($module:ident: $variant:ident $name:literal,)*) => {
        /// The inventory's `[suites]`.
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct SuiteSettings {
            pub ready_within: ReadyWithin,
            $(#[serde(rename = $name)] pub $module: $module::Settings,)*
        }

        /// What each suite that was started has measured.
        #[derive(Default, Serialize, Deserialize)]
        #[serde(default)]
        pub struct SuiteReadings {
            $(#[serde(rename = $name, skip_serializing_if = "Option::is_none")]
            pub $module: Option<Taken<<$module::Settings as Testing>::Readings>>,)*
        }

        impl SuiteSettings {
            pub(crate) async fn measure(
                &self,
                context: &Context<'_>,
                left_out: Vec<Finding>,
                readings: &mut SuiteReadings,
            ) {
                match context.suite {
                    $(Suite::$variant => {
                        readings.$module = Some(stages::measure(&self.$module, context, left_out).await);
                    })*
                }
            }

            pub(crate) fn judge<'a>(
                &self,
                scene_of: impl Fn(Suite) -> Scene<'a>,
                readings: &SuiteReadings,
                ledger: &mut Ledger,
            ) {
                $(if let Some(taken) = &readings.$module {
                    let everyone = &scene_of(Suite::$variant);
                    Stage { suite: Suite::$variant, everyone, ledger }.judge(&self.$module, taken);
                })*
            }
        }
    };
}

suites! {
    health: Health "health",
    gpu: Gpu "gpu",
    rdma: Rdma "rdma",
    nccl: Nccl "nccl",
    nccl_tests: NcclTests "nccl-tests",
    deepep: Deepep "deepep",
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub suites: SuiteSettings,
    pub profiles: Profiles,
    pub waivers: Vec<Waiver>,
    pub fabric: crate::fabric::Settings,
    /// The hosts that have only some of the run's suites.
    pub own_suites: BTreeMap<String, Vec<Suite>>,
}

impl Settings {
    pub fn runs(&self, suite: Suite, host: &str) -> bool {
        self.own_suites.get(host).is_none_or(|own| own.contains(&suite))
    }

    pub(crate) fn scene<'a>(&'a self, nodes: Vec<&'a Node<'a>>) -> Scene<'a> {
        Scene { nodes, profiles: &self.profiles, deepep: self.deepep(), fabric: &self.fabric }
    }

    /// The links are soaked whenever the GPUs are.
    pub(crate) fn burn(&self, suite: Suite, running: &[Suite]) -> Option<Duration> {
        let of_gpus = self.suites.gpu.burn.filter(|_| running.contains(&Suite::Gpu));
        match suite {
            Suite::Gpu => of_gpus,
            Suite::Rdma => self.suites.rdma.burn.or(of_gpus),
            _ => None,
        }
        .map(|time| time.0)
    }

    pub(crate) fn wanted(&self) -> Wanted<'_> {
        let rdma = &self.suites.rdma;
        Wanted { ports: &rdma.ports, line_rate: rdma.line_rate.map(|rate| rate.0) }
    }

    pub fn nccl_tests(&self) -> nccl_tests::Setup<'_> {
        nccl_tests::Setup { suite: &self.suites.nccl_tests, profiles: &self.profiles }
    }

    pub(crate) fn deepep(&self) -> Site<'_> {
        let deepep::Settings { python, path, port, .. } = &self.suites.deepep;
        Site { python: python.as_ref(), path: path.as_ref(), port: port.get() }
    }
}

/// How long after its boot a host may take to bring up its fabric.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(from = "Time")]
pub struct ReadyWithin(pub Duration);

impl Default for ReadyWithin {
    /// What NVIDIA's own monitor allows.
    fn default() -> Self {
        Self(Duration::from_secs(300))
    }
}

impl From<Time> for ReadyWithin {
    fn from(time: Time) -> Self {
        Self(time.0)
    }
}

/// All that a validation read from its hosts. With the settings, it gives the ledger.
#[derive(Default, Serialize, Deserialize)]
pub struct Readings {
    pub hosts: Vec<HostFacts>,
    pub suites: SuiteReadings,
    /// The `nccl-tests` suite, where Slurm or Kubernetes ran it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled: Option<nccl_tests::Readings>,
}

#[derive(Serialize, Deserialize)]
pub struct HostFacts {
    pub name: String,
    pub facts: Facts,
}

/// The tables of docs/findings.md.
pub fn topics() -> Vec<(&'static str, Vec<Code>)> {
    let table = |topic: &Topic| (topic.title, topic.codes.to_vec());
    let mut topics: Vec<_> = codes::TOPICS.iter().map(table).collect();
    topics.insert(1, ("health", health::codes().collect()));
    topics
}
