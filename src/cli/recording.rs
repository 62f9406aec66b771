//! Stores an `apply` or a `validate`, holds its figures to the baseline, and prints its end.

use fabprov_fleet::interrupt;
use fabprov_model::error::{Error, Result};
use fabprov_validate::{Code, Finding, Ledger, Readings, Subject, Validation};
use serde::Serialize;

use super::exports::Exports;
use super::suites::Suites;
use super::{Exit, print, print_json, print_prose, tell};
use crate::runs::{
    Baseline, BaselineSettings, Command, Difference, Ending, HostReport, Recorder, Retention, Run,
    Service, States, Store, TaskReport, UnpaidDebt,
};
use crate::ui;

pub struct Recording {
    pub run: Run,
    /// `None` with `--no-store`, which neither reads nor writes runs and baselines.
    store: Option<Store>,
    /// A folder that can't be written is no reason to leave a fleet as it is.
    recorder: Option<Recorder>,
    /// The last attempt to store the run succeeded.
    is_stored: bool,
    baseline: BaselineSettings,
    accepts: bool,
    retention: Retention,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Text,
    Brief,
    Json,
}

impl Form {
    pub fn of(json: bool, brief: bool) -> Self {
        match (json, brief) {
            (true, _) => Self::Json,
            (_, true) => Self::Brief,
            _ => Self::Text,
        }
    }
}

fn warn_unless_ok<T>(what: &str, result: Result<T>) -> Option<T> {
    result
        .inspect_err(|error| {
            tell(&format!("warning: {what} is not stored: {}", ui::text::error(&Error::new(error))))
        })
        .ok()
}

impl Recording {
    /// Stores which hosts the run is for, in case it is killed.
    pub fn begin<'a>(
        store: Option<Store>,
        command: Command,
        hosts: impl Iterator<Item = &'a String>,
        suites: &Suites,
    ) -> Self {
        let report = |name: &String| HostReport { name: name.clone(), ..HostReport::default() };
        let run = Run { hosts: hosts.map(report).collect(), ..Run::begin(0, command) };
        let recorder =
            store.as_ref().and_then(|it| warn_unless_ok("this run", it.begin_run(run.clone())));
        ui::progress::also_write_to(recorder.as_ref().and_then(Recorder::progress_log));
        interrupt::listen();
        let run = recorder.as_ref().map_or(run, |recorder| recorder.run.clone());
        let Suites { baseline, accepts, retention, .. } = *suites;
        Self { run, store, is_stored: recorder.is_some(), recorder, baseline, accepts, retention }
    }

    fn save(&mut self) {
        if let Some(recorder) = &self.recorder {
            self.is_stored = warn_unless_ok("this run", recorder.save(&mut self.run)).is_some();
        }
    }

    pub fn save_so_far(&self, hosts: &[HostReport], states: States) {
        if let Some(recorder) = &self.recorder {
            let mut run = Run { hosts: hosts.to_vec(), states, ..self.run.clone() };
            warn_unless_ok("this run", recorder.save(&mut run));
        }
    }

    pub fn save_readings(&self, readings: &Readings) {
        if let Some(recorder) = &self.recorder {
            warn_unless_ok("what this run measured", recorder.save_readings(readings));
        }
    }

    /// Adds the baseline's checks to `ledger`, and gives the baseline that the run may add to.
    fn hold_to_baseline(&self, run: &Run, ledger: &mut Ledger) -> Option<Baseline> {
        let has_figures = run.validation.as_ref().is_some_and(|it| !it.measurements.is_empty());
        let store = self.store.as_ref().filter(|_| has_figures)?;
        match store.baseline() {
            stored if self.accepts && !store.has_newer_baseline() => {
                ledger.judge_by_baseline(|_| true);
                Some(stored.unwrap_or_default())
            }
            Ok(stored) => {
                stored.judge(run, self.baseline.tolerance.0, |id| store.load(id).ok(), ledger);
                Some(stored)
            }
            Err(error) => {
                let finding = Finding::new(Code::BASELINE_UNREADABLE, Subject::Fleet, error);
                ledger.sheet("baseline").add(finding);
                None
            }
        }
    }

    /// The verdict on some hosts while the run goes on. Nothing is learnt from it yet.
    pub fn preview(&self, mut ledger: Ledger) -> Validation {
        let run = Run { validation: Some(ledger.conclude()), ..self.run.clone() };
        self.hold_to_baseline(&run, &mut ledger);
        ledger.conclude()
    }

    /// Needs the hosts and their states in `run`. The figures of a `forced` run, whose hosts may have
    /// been busy, join the baseline only with `--accept`.
    pub fn judge(&mut self, mut ledger: Ledger, forced: bool) {
        let has_figures = !self.run.validation.insert(ledger.conclude()).measurements.is_empty();
        let Some(store) = &self.store else { return };
        // Where the file system has no locks, the baseline is still worth having.
        let _lock = has_figures.then(|| store.lock_baseline().ok());
        let (mut baseline, accept) = (self.hold_to_baseline(&self.run, &mut ledger), self.accepts);
        store.recall_switches(&mut self.run.validation.insert(ledger.conclude()).findings);
        let may_learn =
            self.recorder.is_some() && !interrupt::is_requested() && (accept || !forced);
        match baseline.take_if(|baseline| may_learn && baseline.learn(&self.run, accept)) {
            Some(baseline) => {
                warn_unless_ok("the baseline", store.save_baseline(&baseline));
            }
            None if accept && store.has_newer_baseline() => tell(
                "warning: no measurement was accepted, as a later release wrote the baseline\n",
            ),
            None if accept => tell(
                "warning: no measurement was accepted, as none comes from a host that passed\n",
            ),
            None => {}
        }
    }

    /// Stores the run as ended.
    pub fn close(&mut self) -> Exit {
        let verdict =
            self.run.validation.as_ref().map_or(Exit::Done, |validation| validation.verdict.into());
        let (ending, unfinished) = match interrupt::is_requested() {
            true => (Ending::Interrupted, Exit::Incomplete),
            false => (Ending::Finished, Exit::Done),
        };
        let exit = Exit::of_hosts(&self.run.hosts).max(verdict).max(unfinished);
        (self.run.ending, self.run.exit_code) = (ending, Some(exit.code()));
        self.save();
        if let Some(Err(error)) = self.store.as_ref().map(|store| store.prune(self.retention)) {
            tell(&format!("warning: old runs were not removed: {}", ui::text::error(&error)));
        }
        exit
    }

    /// `exit` is what [`Self::close`] gave.
    pub fn show(self, exit: Exit, form: Form, exports: &Exports) -> Exit {
        let exit = exit.max(exports.write(&self.run));
        match form {
            Form::Json => self.print_json(exit),
            Form::Brief => print(&ui::brief::line(&self.run)),
            Form::Text => self.print_text(),
        }
        exit
    }

    fn print_text(&self) {
        let run = &self.run;
        let mut sections = Vec::new();
        if run.command == Command::Apply {
            let changes: Vec<_> =
                run.hosts.iter().map(|host| (host.name.clone(), run.state_changes(host))).collect();
            let state =
                ui::comparison::state(changes.iter().map(|(host, changes)| (host, changes)));
            sections.extend((!state.is_empty()).then(|| format!("State, before → after\n{state}")));
        }
        sections.extend(run.validation.as_ref().map(ui::findings::render));
        let mut end = ui::tasks::problems(&run.hosts);
        if run.command == Command::Apply {
            end += &ui::tasks::summary(&run.hosts);
        }
        end += &ui::service::lines(&run.hosts);
        if let Some(store) = self.store.as_ref().filter(|_| self.is_stored) {
            end += &format!("Stored as run {} in {}\n", run.id, store.folder_of(run.id).display());
        }
        sections.push(end);
        print_prose(&sections.join("\n"));
    }

    fn print_json(&self, exit: Exit) {
        #[derive(Serialize)]
        struct Host<'a> {
            name: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            error: &'a Option<Error>,
            tasks: &'a [TaskReport],
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            debts: &'a [UnpaidDebt],
            #[serde(skip_serializing_if = "Option::is_none")]
            service: &'a Option<Service>,
            state_changes: Vec<Difference>,
        }
        #[derive(Serialize)]
        struct Body<'a> {
            run: Option<u32>,
            hosts: Vec<Host<'a>>,
            #[serde(flatten)]
            validation: &'a Option<Validation>,
        }
        let run = &self.run;
        let hosts = run.hosts.iter().map(
            |host @ HostReport { name, error, tasks, debts, service, .. }| Host {
                name,
                error,
                tasks,
                debts,
                service,
                state_changes: run.state_changes(host),
            },
        );
        print_json(
            Body {
                run: self.is_stored.then_some(run.id),
                hosts: hosts.collect(),
                validation: &run.validation,
            },
            exit,
        );
    }
}

#[cfg(test)]
mod tests {
    use fabprov_model::metric::Metric;
    use fabprov_model::stat::Stat;
    use fabprov_validate::{Conditions, Measurement};

    use super::*;

    fn validate(store: &Store, host: &str, accept: bool, forced: bool) {
        let recorder = store.begin(Command::Validate).unwrap();
        let stat = Stat { median: 800.0, spread: 0.0, samples: 10 };
        let figure =
            Measurement::new(Metric::Gemm, Subject::gpu(host, 0), Conditions::default(), stat);
        let mut ledger = Ledger::default();
        ledger.sheet("gpu").measurements.push(figure);
        let (run, store, recorder) = (recorder.run.clone(), Some(store.clone()), Some(recorder));
        let (is_stored, baseline, retention) = Default::default();
        let mut recording =
            Recording { run, store, recorder, is_stored, baseline, accepts: accept, retention };
        recording.judge(ledger, forced);
    }

    #[test]
    fn the_baseline_loses_no_update_learns_no_forced_figure_and_spares_a_newer_format() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::beside(&folder.path().join("inventory.toml"));
        let path = folder.path().join(".fabprov/baseline.json");
        let stored = || std::fs::read_to_string(&path).unwrap();
        let hosts: Vec<_> = (10..26).map(|number| format!("node{number}")).collect();
        std::thread::scope(|scope| {
            for host in &hosts {
                scope.spawn(|| validate(&store, host, false, false));
            }
        });
        assert!(hosts.iter().all(|host| stored().contains(host)), "{}", stored());

        validate(&store, "busy", false, true);
        assert!(!stored().contains("busy"));

        std::fs::write(&path, r#"{"format": 99}"#).unwrap();
        validate(&store, "node10", true, false);
        assert_eq!(stored(), r#"{"format": 99}"#);
    }
}
