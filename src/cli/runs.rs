//! `fabprov runs`

use clap::Args;
use fabprov_model::error::{Error, Result};
use fabprov_validate::Verdict;
use serde::Serialize;

use super::{Exit, Stored, print, print_json};
use crate::runs::{Command, Ending, Run, Status};
use crate::ui::text::{count, printable};

#[derive(Args)]
pub struct Runs {
    /// Show which hosts, GPUs and ports have failed most often
    #[arg(long)]
    failures: bool,

    #[command(flatten)]
    stored: Stored,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Row {
    Read(Summary),
    Unreadable { id: u32, error: Error },
}

#[derive(Serialize)]
struct Summary {
    id: u32,
    command: Command,
    started: String,
    seconds: f64,
    ending: Ending,
    exit_code: Option<u8>,
    hosts: usize,
    /// Not known of an `apply` that is still at its tasks, or was killed there.
    changed: Option<usize>,
    verdict: Option<Verdict>,
}

impl Summary {
    fn of(run: Run) -> Self {
        let changed = run.hosts.iter().map(|host| host.count(Status::Changed)).sum();
        let is_known = run.exit_code.is_some()
            || run.command == Command::Validate
            || run.hosts.iter().any(|host| !host.tasks.is_empty());
        let changed = is_known.then_some(changed);
        let (hosts, verdict) =
            (run.hosts.len(), run.validation.map(|validation| validation.verdict));
        let Run { id, command, started, seconds, ending, exit_code, .. } = run;
        Self { id, command, started, seconds, ending, exit_code, hosts, changed, verdict }
    }

    fn line(&self) -> String {
        let result = match (self.ending, self.exit_code, self.verdict) {
            (Ending::Running, ..) => "running",
            (Ending::Interrupted, ..) => "interrupted",
            (_, Some(0), Some(_)) => "pass",
            (_, Some(0), None) => "done",
            (_, Some(4), _) => "incomplete",
            _ => "fail",
        };
        let hosts = count(self.hosts, "host");
        let (command, extent) = match (self.command, self.changed) {
            (Command::Apply, Some(changed)) => ("apply", format!("{hosts}, {changed} changed")),
            (Command::Apply, None) if self.hosts == 0 => ("apply", "see its progress.log".into()),
            (Command::Apply, None) => ("apply", format!("{hosts}, changes in its progress.log")),
            (Command::Validate, _) => ("validate", hosts),
        };
        format!("{:>4}  {}  {command:8}  {result:11}  {extent}", self.id, self.started)
    }
}

impl Runs {
    pub(super) fn run(self, json: bool) -> Result<Exit> {
        #[derive(Serialize)]
        struct Body {
            runs: Vec<Row>,
        }
        let store = self.stored.store();
        store.check_access()?;
        if self.failures {
            return Ok(super::offenders::show(&store, json));
        }
        let row = |id| {
            store.load(id).map_or_else(
                |error| Row::Unreadable { id, error },
                |run| Row::Read(Summary::of(run)),
            )
        };
        let runs: Vec<_> = store.ids().into_iter().map(row).collect();
        let line = |row: &Row| match row {
            Row::Read(summary) => summary.line() + "\n",
            Row::Unreadable { id, error } => format!("{id:>4}  {error}\n"),
        };
        match json {
            true => print_json(Body { runs }, Exit::Done),
            false if runs.is_empty() => {
                print("No runs are stored here. `apply` and `validate` store one each.\n")
            }
            false => print(&printable(&runs.iter().map(line).collect::<String>())),
        }
        Ok(Exit::Done)
    }
}
