//! Suites: they choose what to measure, and judge it.

mod codes;
pub mod deepep;
mod finding;
pub mod gpu;
pub mod health;
pub mod logs;
mod measurement;

pub mod nccl;
pub mod nccl_tests;
pub mod rdma;
mod ready;
mod settings;
mod speed;
mod worker;

pub use codes::{Code, Severity, TOPICS};
use fabprov_fleet::events::{EventKind, Events};
use fabprov_fleet::interrupt;
use fabprov_fleet::profiles::Profile;
pub use fabprov_fleet::target::Target;
use fabprov_model::bench::gpu::Telemetry;
use fabprov_model::error::{Error, Result};
pub use fabprov_model::metric;
use fabprov_protocol::request::Ping;
pub use finding::{Finding, Subject};
use futures_util::future::join_all;
pub use measurement::{Conditions, Detail, Measurement, figure, size};
use serde::{Deserialize, Serialize};
pub use settings::{Floors, Settings, SuiteSettings, Time, Tolerance};

/// A suite is a module with `async fn run(&Context, &mut Validation)`.
macro_rules! suites {
    ($($module:ident: $variant:ident $name:literal,)*) => {
        /// They run in this order.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Suite { $(#[serde(rename = $name)] $variant,)* }

        impl Suite {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            async fn run(self, context: &Context<'_>, found: &mut Validation) {
                match self { $(Self::$variant => $module::run(context, found).await,)* }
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

impl Suite {
    /// What `validate` runs when nothing declares or names a suite.
    pub const DEFAULT: &[Self] = &[Self::Health, Self::Gpu, Self::Rdma];

    /// Whether it would disturb a job that is running.
    fn is_load(self) -> bool {
        self != Self::Health
    }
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
    /// Those that were started.
    #[serde(default)]
    pub suites: Vec<Suite>,
    pub findings: Vec<Finding>,
    pub measurements: Vec<Measurement>,
    pub sensors: Vec<Sensors>,
    /// A run stores these as files of their own.
    #[serde(skip)]
    pub logs: Vec<Log>,
}

/// All that a test program printed.
#[derive(Clone, Debug, PartialEq)]
pub struct Log {
    /// Fit for a file name, as in `deepep-internode-node1`.
    pub name: String,
    pub text: String,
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
        self.suites.extend(other.suites);
        self.findings.extend(other.findings);
        self.measurements.extend(other.measurements);
        self.sensors.extend(other.sensors);
        self.logs.extend(other.logs);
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
        self.settings.profiles.of(&target.facts)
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
        found.add(Finding::new(
            Code::NOTHING_TO_TEST,
            Subject::Fleet,
            "no host or no suite is left",
        ));
    }
    let mut targets = targets.to_vec();
    let waits = targets.iter_mut().map(|target| ready::wait(target, settings, events));
    interrupt::unless_requested(join_all(waits)).await;
    for &suite in Suite::ALL.iter().filter(|suite| suites.contains(suite)) {
        found.suites.push(suite);
        let mut context = Context { suite, targets: Vec::new(), settings, force, events };
        let obstacles =
            join_all(targets.iter().map(|target| obstacle(target, force || !suite.is_load())))
                .await;
        for (target, obstacle) in targets.iter().zip(obstacles) {
            match obstacle {
                Some(finding) => found.add(finding),
                None => context.targets.push(target),
            }
        }
        // An agent ends its workers and jobs when its connection does.
        if interrupt::unless_requested(suite.run(&context, &mut found)).await.is_none() {
            found.add(Finding::new(Code::INTERRUPTED, Subject::Fleet, suite.name()));
        }
        for target in context.targets {
            events.emit(&target.name, suite.name(), EventKind::Ended(None));
        }
    }
    found.conclude()
}

async fn obstacle(target: &Target, force: bool) -> Option<Finding> {
    let users = match force {
        true => target.handle.call(Ping).await.map(|_| Vec::new()),
        false => target.handle.users(&target.daemons).await,
    };
    let (code, evidence) = match users {
        Ok(users) if users.is_empty() => return None,
        Ok(users) => (Code::BUSY, users.join("; ")),
        Err(error) => (Code::HOST_LOST, error.to_string()),
    };
    Some(Finding::new(code, Subject::host(&target.name), evidence))
}
