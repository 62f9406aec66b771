//! Stores an `apply` or a `validate`, holds its figures to the baseline, and prints its end.

use fabprov_fleet::interrupt;
use fabprov_model::error::{Error, Result};
use fabprov_validate::{Code, Finding, Ledger, Readings, Subject, Validation};
use serde::Serialize;

use super::{Exit, print_json, print_prose, tell};
use crate::runs::{
    BaselineSettings, Command, Difference, Ending, HostReport, Recorder, Run, Store, TaskReport,
    UnpaidDebt,
};
use crate::ui;

pub struct Recording {
    pub run: Run,
    store: Store,
    /// A folder that can't be written is no reason to leave a fleet as it is.
    recorder: Option<Recorder>,
    /// The last attempt to store the run succeeded.
    is_stored: bool,
}

fn warn_unless_ok<T>(what: &str, result: Result<T>) -> Option<T> {
    result
        .inspect_err(|error| {
            tell(&format!("warning: {what} is not stored: {}", ui::text::error(&Error::new(error))))
        })
        .ok()
}

impl Recording {
    pub fn begin(store: Store, command: Command) -> Self {
        let recorder = warn_unless_ok("this run", store.begin(command));
        ui::progress::also_write_to(recorder.as_ref().and_then(Recorder::progress_log));
        interrupt::listen();
        let run = recorder
            .as_ref()
            .map_or(Run { command, ..Run::default() }, |recorder| recorder.run.clone());
        Self { run, store, recorder, is_stored: false }
    }

    /// Stores which hosts the run is for, in case it is killed.
    pub fn name_hosts<'a>(&mut self, names: impl IntoIterator<Item = &'a String>) {
        let report = |name: &String| HostReport { name: name.clone(), ..HostReport::default() };
        self.run.hosts = names.into_iter().map(report).collect();
        self.save();
    }

    pub fn save(&mut self) {
        if let Some(recorder) = &self.recorder {
            self.is_stored = warn_unless_ok("this run", recorder.save(&mut self.run)).is_some();
        }
    }

    pub fn save_readings(&self, readings: &Readings) {
        if let Some(recorder) = &self.recorder {
            warn_unless_ok("what this run measured", recorder.save_readings(readings));
        }
    }

    /// Needs the hosts and their states in `run`. With `accept`, the figures become the baseline.
    /// Those of a `forced` run, whose hosts may have been busy, do so only then.
    pub fn judge(
        &mut self,
        mut ledger: Ledger,
        settings: BaselineSettings,
        accept: bool,
        forced: bool,
    ) {
        let validation = self.run.validation.insert(ledger.conclude());
        let has_figures = !validation.measurements.is_empty();
        // Where the file system has no locks, the baseline is still worth having.
        let _lock = has_figures.then(|| self.store.lock_baseline().ok());
        let mut baseline = match self.store.baseline() {
            _ if !has_figures => None,
            stored if accept && !self.store.has_newer_baseline() => {
                ledger.judge_by_baseline(|_| true);
                Some(stored.unwrap_or_default())
            }
            Ok(stored) => {
                stored.judge(
                    &self.run,
                    settings.tolerance.0,
                    |id| self.store.load(id).ok(),
                    &mut ledger,
                );
                Some(stored)
            }
            Err(error) => {
                ledger.sheet("baseline").add(Finding::new(
                    Code::BASELINE_UNREADABLE,
                    Subject::Fleet,
                    error,
                ));
                None
            }
        };
        self.run.validation = Some(ledger.conclude());
        let may_learn =
            self.recorder.is_some() && !interrupt::is_requested() && (accept || !forced);
        match baseline.take_if(|baseline| may_learn && baseline.learn(&self.run, accept)) {
            Some(baseline) => {
                warn_unless_ok("the baseline", self.store.save_baseline(&baseline));
            }
            None if accept && self.store.has_newer_baseline() => {
                tell("warning: no figure was accepted, as a later release wrote the baseline\n")
            }
            None if accept => {
                tell("warning: no figure was accepted, as none comes from a host that passed\n")
            }
            None => {}
        }
    }

    pub fn finish(mut self, json: bool) -> Exit {
        let verdict =
            self.run.validation.as_ref().map_or(Exit::Done, |validation| validation.verdict.into());
        let (ending, unfinished) = match interrupt::is_requested() {
            true => (Ending::Interrupted, Exit::Incomplete),
            false => (Ending::Finished, Exit::Done),
        };
        let exit = Exit::of_hosts(&self.run.hosts).max(verdict).max(unfinished);
        (self.run.ending, self.run.exit_code) = (ending, Some(exit.code()));
        self.save();
        if json {
            self.print_json(exit)
        } else {
            self.print_text()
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
        if self.is_stored {
            end += &format!(
                "Stored as run {} in {}\n",
                run.id,
                self.store.folder_of(run.id).display()
            );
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
        let hosts =
            run.hosts.iter().map(|host @ HostReport { name, error, tasks, debts, .. }| Host {
                name,
                error,
                tasks,
                debts,
                state_changes: run.state_changes(host),
            });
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
        let (run, store) = (recorder.run.clone(), store.clone());
        let stat = Stat { median: 800.0, spread: 0.0, samples: 10 };
        let figure =
            Measurement::new(Metric::Gemm, Subject::gpu(host, 0), Conditions::default(), stat);
        let mut ledger = Ledger::default();
        ledger.sheet("gpu").measurements.push(figure);
        let mut recording = Recording { run, store, recorder: Some(recorder), is_stored: false };
        recording.judge(ledger, BaselineSettings::default(), accept, forced);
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
