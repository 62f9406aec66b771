//! Suites: they choose what to measure, and judge it.

mod code;
mod finding;
pub mod gpu;
mod measurement;
pub mod metric;
pub mod nccl;
pub mod rdma;
mod settings;
mod speed;
mod worker;

use std::path::PathBuf;

pub use code::{Code, Severity};
pub use finding::{Finding, Subject};
use futures_util::future::join_all;
pub use measurement::{Conditions, Detail, Measurement, figure, size};
use serde::{Deserialize, Serialize};
pub use settings::{Settings, SuiteSettings, Time};

use crate::{
    bench::gpu::Telemetry,
    error::{Error, Result},
    events::{EventKind, Events},
    facts::Facts,
    profiles::Profile,
    protocol::{Reply, Request},
    transport::Session,
};

/// A suite is a module with `async fn run(&Context, &mut Validation)`.
macro_rules! suites {
    ($($module:ident: $variant:ident,)*) => {
        /// They run in this order.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Suite { $($variant,)* }

        impl Suite {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($module),)* }
            }

            async fn run(self, context: &Context<'_>, found: &mut Validation) {
                match self { $(Self::$variant => $module::run(context, found).await,)* }
            }
        }
    };
}

suites! {
    gpu: Gpu,
    rdma: Rdma,
    nccl: Nccl,
}

impl Suite {
    /// What `validate` runs when nothing declares or names a suite.
    pub const DEFAULT: &[Self] = &[Self::Gpu, Self::Rdma];
}

impl std::str::FromStr for Suite {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|suite| suite.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|suite| suite.name()).collect();
            Error::new(format!("unknown suite `{name}`"))
                .hint(format!("the suites are {}", names.join(", ")))
        })
    }
}

#[derive(Clone)]
pub struct Target {
    pub name: String,
    pub session: Session,
    pub facts: Facts,
    /// An interpreter whose wheels may hold libnccl and libcublas.
    pub python: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Fail,
    #[default]
    Incomplete,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
    pub measurements: Vec<Measurement>,
    pub sensors: Vec<Sensors>,
}

/// What a GPU reported while it was under load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sensors {
    pub subject: Subject,
    #[serde(flatten)]
    pub telemetry: Telemetry,
}

impl Validation {
    pub fn add(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    pub fn absorb(&mut self, other: Self) {
        self.findings.extend(other.findings);
        self.measurements.extend(other.measurements);
        self.sensors.extend(other.sensors);
    }

    /// Puts the gravest findings first, drops repeats, and gives the verdict.
    pub fn conclude(mut self) -> Self {
        self.findings.sort();
        self.findings.dedup();
        self.verdict = match self.findings.first().map(|finding| finding.severity) {
            Some(Severity::Failure) => Verdict::Fail,
            Some(Severity::NotRun) => Verdict::Incomplete,
            Some(Severity::Warning) | None => Verdict::Pass,
        };
        self
    }
}

/// What a suite works with.
struct Context<'a> {
    suite: Suite,
    /// The hosts that may be put under load.
    targets: Vec<&'a Target>,
    settings: &'a Settings,
    force: bool,
    events: &'a Events,
}

impl Context<'_> {
    fn profile(&self, target: &Target) -> Option<&Profile> {
        self.settings.profile_for(&target.facts)
    }

    fn progress(&self, target: &Target, stage: &str) {
        self.events.emit(&target.name, self.suite.name(), EventKind::Started(stage.to_owned()));
    }
}

/// Runs the suites one after another, each on all hosts at once. `force` tests busy hosts too.
pub async fn run(
    targets: &[Target],
    suites: &[Suite],
    settings: &Settings,
    force: bool,
    events: &Events,
) -> Validation {
    let mut found = Validation::default();
    if targets.is_empty() || suites.is_empty() {
        found.add(Finding::new(Code::NothingToTest, Subject::Fleet, "no host or no suite is left"));
    }
    for &suite in Suite::ALL.iter().filter(|suite| suites.contains(suite)) {
        let mut context = Context { suite, targets: Vec::new(), settings, force, events };
        let obstacles = join_all(targets.iter().map(|target| obstacle(target, force))).await;
        for (target, obstacle) in targets.iter().zip(obstacles) {
            match obstacle {
                Some(finding) => found.add(finding),
                None => context.targets.push(target),
            }
        }
        suite.run(&context, &mut found).await;
        for target in context.targets {
            events.emit(&target.name, suite.name(), EventKind::Ended(None));
        }
    }
    found.conclude()
}

async fn obstacle(target: &Target, force: bool) -> Option<Finding> {
    let (code, evidence) = match target.session.call(Request::Busy).await {
        Ok(Reply::Busy(users)) if users.is_empty() || force => return None,
        Ok(Reply::Busy(users)) => (Code::Busy, users.join("; ")),
        Ok(other) => (Code::HostLost, other.unexpected().to_string()),
        Err(error) => (Code::HostLost, error.to_string()),
    };
    Some(Finding::new(code, Subject::host(&target.name), evidence))
}
