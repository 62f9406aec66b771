//! STAND-IN for whole GPU hosts: made-up machines behind a fake agent, under the real suites.

mod agent;
mod bench;
mod jobs;
mod machine;

use std::path::Path;
use std::sync::{Arc, LazyLock};

pub use agent::{Hooks, Mishap};
use fabprov_fleet::events::Events;
use fabprov_fleet::profiles::{Catalog, Profiles};
use fabprov_fleet::transport::{Handle, Operator};
use fabprov_validate::{Readings, Settings, Suite, Target, Validation, judge, measure};
pub use machine::{Host, Machine, Part};

pub const NAMES: [&str; 4] = ["a", "b", "c", "d"];

/// `suites` is the text of the inventory's `[suites]`.
pub fn settings(suites: &str) -> Settings {
    static CATALOG: LazyLock<Catalog> =
        LazyLock::new(|| Catalog::load(Path::new("/nonexistent")).unwrap());
    let profiles = Profiles { catalog: CATALOG.clone(), named: None };
    Settings { suites: toml::from_str(suites).unwrap(), profiles, ..Settings::default() }
}

/// A healthy server of eight H100s and eight rails.
pub fn usual_host() -> Host {
    static HOST: LazyLock<Host> =
        LazyLock::new(|| Machine::build("eight-rails-and-storage").read());
    HOST.clone()
}

#[derive(Clone)]
pub struct Fleet {
    pub hosts: Vec<Host>,
    pub settings: Settings,
    pub hooks: Hooks,
}

impl Fleet {
    pub fn of(hosts: Vec<Host>) -> Self {
        Self { hosts, settings: settings(""), hooks: Hooks::default() }
    }

    pub fn usual(count: usize) -> Self {
        Self::of(vec![usual_host(); count])
    }

    pub fn with(self, suites: &str) -> Self {
        Self { settings: settings(suites), ..self }
    }

    /// The clock is paused, so a deadline costs no time. A run that would never end panics.
    pub fn measure(&self, suites: &[Suite]) -> Readings {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(async {
            let world = Arc::new(agent::World::new(self.hosts.clone(), self.hooks.clone()));
            let operator = Arc::new(Operator::new(Events::default(), |_| None));
            let mut targets = Vec::new();
            for (index, (host, name)) in self.hosts.iter().zip(NAMES).enumerate() {
                let handle =
                    Handle::new(name, agent::Socket(world.clone(), index), operator.clone());
                handle.connect().await.unwrap();
                let (name, address) = (name.to_owned(), format!("192.0.2.{}", index + 1));
                let facts = host.read.facts.clone();
                targets.push(Target {
                    name,
                    handle,
                    facts,
                    address,
                    python: None,
                    daemons: Vec::new(),
                    unit: None,
                });
            }
            let events = Events::default();
            let run = measure(&targets, suites, &self.settings, false, &events);
            tokio::time::timeout(std::time::Duration::from_secs(86_400), run)
                .await
                .expect("the run should end")
        })
    }

    pub fn validate(&self, suites: &[Suite]) -> Validation {
        judge(&self.measure(suites), &self.settings).conclude()
    }
}

/// Each as `code subject`, without the warnings.
pub fn faults(validation: &Validation) -> Vec<String> {
    let faults =
        validation.findings.iter().filter(|it| it.severity != fabprov_validate::Severity::Warning);
    let mut faults: Vec<_> = faults.map(|it| format!("{} {}", it.code.id(), it.subject)).collect();
    faults.dedup();
    faults
}

/// The run's verdict and then each host's, as in `Fail: Pass Fail`.
pub fn verdicts(validation: &Validation) -> String {
    let hosts: Vec<_> =
        validation.verdicts.values().map(|verdict| format!("{verdict:?}")).collect();
    format!("{:?}: {}", validation.verdict, hosts.join(" "))
}

#[track_caller]
pub fn expect(validation: &Validation, expected_verdicts: &str, expected_faults: &[&str]) {
    let is_met = verdicts(validation) == expected_verdicts && faults(validation) == expected_faults;
    assert!(is_met, "{:?}\n{}", faults(validation), fabprov::ui::findings::render(validation));
}
