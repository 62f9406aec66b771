//! One batch job, from `sbatch` to its end.

use std::time::{Duration, Instant};

use fabprov_fleet::interrupt;
use fabprov_model::error::{Error, Result};

use super::Slurm;
use super::script::LAST_LINE;
use crate::results::{Code, Finding, Subject};
use crate::suites::nccl_tests::launcher::scheduler_error;
use crate::suites::nccl_tests::launcher::{Launched, Progress};
use crate::suites::nccl_tests::output::Output;
use crate::suites::nccl_tests::watch::{State, watch};

/// How late a shared file system may be with a log.
const LOG_DELAY: Duration = Duration::from_secs(30);
/// Reasons for waiting that time does not fix.
const HOPELESS: [&str; 7] = [
    "PartitionConfig",
    "PartitionNodeLimit",
    "PartitionTimeLimit",
    "BadConstraints",
    "InvalidAccount",
    "InvalidQOS",
    "PerJob",
];

/// What `squeue` last said.
#[derive(Default)]
struct Sighting {
    state: String,
    reason: String,
    nodes: String,
}

impl Sighting {
    fn has_ended(&self) -> bool {
        let ends = [
            "COMPLETED",
            "FAILED",
            "CANCELLED",
            "TIMEOUT",
            "NODE_FAIL",
            "PREEMPTED",
            "BOOT_FAIL",
            "DEADLINE",
            "OUT_OF_MEMORY",
        ];
        ends.contains(&self.state.as_str())
    }
}

impl Slurm<'_> {
    pub(super) async fn run_job(&self, script: &str, label: &str) -> Launched {
        // Ctrl-C waits for this, as a job can't be cancelled without its id.
        let id = match self.submit(script).await {
            Ok(id) => id,
            Err(error) => return Launched::failed(scheduler_error(error)),
        };
        let (progress, mut seen) = (Progress { events: self.events, label }, Sighting::default());
        let look = async || {
            seen = self.ask(&id).await?;
            Ok(self.state(&id, &seen).await)
        };
        let (name, settings) = (format!("job {id}"), self.settings.suite);
        let failure = watch(&name, settings, |news| progress.show(news), look).await.err();
        let mut launched = Launched { failure, ..Launched::default() };

        if !seen.has_ended()
            && let Err(error) = self.shell.read(&["scancel", &id]).await
        {
            let finding = Finding::new(Code::JOB_LEFT, Subject::Fleet, format!("{name}: {error}"));
            launched.notes.push(finding.fix(format!("run `scancel {id}`")));
        }
        if !seen.nodes.is_empty() {
            let names = self.shell.read(&["scontrol", "show", "hostnames", &seen.nodes]).await;
            let names = names.map_err(|error| launched.notes.push(scheduler_error(error)));
            launched.nodes = names.unwrap_or_default().lines().map(str::to_owned).collect();
            match self.log(&id, &seen).await {
                Ok(output) => launched.output = output,
                Err(error) if ["COMPLETED", "FAILED"].contains(&seen.state.as_str()) => {
                    let hint = "set `output_dir` under [slurm] to a folder that the nodes share with the login node";
                    let error = error.context(format!("{name} is {}, but has no log", seen.state));
                    launched.failure = Some(scheduler_error(error.hint(hint)));
                }
                // It was stopped before it had opened one.
                Err(_) => {}
            }
        }
        launched
    }

    async fn submit(&self, script: &str) -> Result<String> {
        let answer = self.shell.feed(&["sbatch", "--parsable"], script).await.map_err(|error| {
            error.hint(
                "check `partition`, `account` and `nodes` under [slurm]; --render shows the script",
            )
        })?;
        // A site's plugin may print lines of its own.
        let id = answer
            .lines()
            .filter_map(|line| line.split(';').next()?.trim().parse::<u64>().ok())
            .next_back();
        id.map(|id| id.to_string())
            .ok_or_else(|| Error::new("sbatch gave no job id").with_output(answer))
    }

    async fn ask(&self, id: &str) -> Result<Sighting> {
        let argv = ["squeue", "--noheader", "--states=all", "--format=%T|%N|%r", "--jobs", id];
        let answer = self.shell.read(&argv).await?;
        match Vec::from_iter(answer.trim().splitn(3, '|'))[..] {
            [state, nodes, reason] => {
                Ok(Sighting { state: state.into(), nodes: nodes.into(), reason: reason.into() })
            }
            _ => Err(Error::new(format!("squeue does not list job {id}"))),
        }
    }

    async fn state(&self, id: &str, seen: &Sighting) -> State {
        let Sighting { state, reason, .. } = seen;
        let over = |code| {
            let reason = if reason == "None" { String::new() } else { format!(" ({reason})") };
            State::Over(Err(Finding::new(
                code,
                Subject::Fleet,
                format!("job {id} is {state}{reason}"),
            )))
        };
        match state.as_str() {
            "COMPLETED" => State::Over(Ok(())),
            "TIMEOUT" => over(Code::TEST_TIMED_OUT),
            "CANCELLED" | "PREEMPTED" | "DEADLINE" => over(Code::JOB_CANCELLED),
            _ if seen.has_ended() => over(Code::TEST_CRASHED),
            "PENDING" if HOPELESS.iter().any(|word| reason.contains(word)) => {
                over(Code::JOB_NOT_STARTED)
            }
            "PENDING" => State::Waiting(reason.clone()),
            "CONFIGURING" => State::Waiting("its nodes are starting".into()),
            _ => {
                let log = self.own.output_dir.log_of(id);
                State::Running(
                    self.shell.read(&["tail", "-n", "1", "--", &log]).await.unwrap_or_default(),
                )
            }
        }
    }

    async fn log(&self, id: &str, seen: &Sighting) -> Result<Output> {
        let (path, began) = (self.own.output_dir.log_of(id), Instant::now());
        // Any other job may have been killed, or never started, before its last line.
        let owed = seen.state == "COMPLETED" || seen.reason == "NonZeroExitCode";
        loop {
            let log = self.shell.collect(&["cat", "--", &path], "", Output::line).await;
            let whole = log
                .as_ref()
                .is_ok_and(|log| log.last_line == LAST_LINE || log.text.contains(LAST_LINE));
            if whole || !owed || began.elapsed() > LOG_DELAY || interrupt::is_requested() {
                return log;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
