//! Starts benchmark workers, holds them to their deadlines, and reaps them.

use std::collections::HashMap;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{env, fs};

use fabprov_model::bench::{AnyAnswer, AnyCommand, Failure, FailureKind, Launch, Outcome};
use fabprov_model::error::{Context, Result};
use fabprov_protocol::request::RunBench;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::bench::libraries;

/// A process stuck in the GPU driver outlives even SIGKILL, and is abandoned after this.
const EXIT_LIMIT: Duration = Duration::from_secs(10);
const OUTPUT_KEPT: usize = 2048;

/// Dropping it kills every worker. If the agent is killed, each sees its input end, and exits.
#[derive(Default)]
pub struct Workers {
    slots: Mutex<HashMap<u64, Arc<Slot>>>,
    stopped: CancellationToken,
}

struct Slot {
    worker: tokio::sync::Mutex<Option<Worker>>,
    stopped: CancellationToken,
}

impl Workers {
    pub async fn run(&self, request: RunBench) -> Outcome<AnyAnswer> {
        self.slot(request.worker).run(request.launch, request.command, request.deadline).await
    }

    pub async fn stop(&self, worker: u64) {
        // The slot stays, so that a command that was overtaken starts nothing.
        let slot = self.slot(worker);
        slot.stopped.cancel();
        if let Some(worker) = slot.worker.lock().await.take() {
            worker.finish().await;
        }
    }

    /// Ends the commands that are running, and refuses new ones.
    pub fn stop_all(&self) {
        self.stopped.cancel();
    }

    fn slot(&self, worker: u64) -> Arc<Slot> {
        let new = || Arc::new(Slot { worker: None.into(), stopped: self.stopped.child_token() });
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        slots.entry(worker).or_insert_with(new).clone()
    }
}

impl Slot {
    async fn run(
        &self,
        launch: Option<Launch>,
        command: AnyCommand,
        deadline: Duration,
    ) -> Outcome<AnyAnswer> {
        let mut worker = self.worker.lock().await;
        let exchange = async {
            if let Some(launch) = launch {
                *worker = Some(Worker::start(launch).await?);
            }
            let worker = worker.as_mut().ok_or_else(|| Failure::failed("the worker has ended"))?;
            Outcome::Ok(worker.ask(&command).await)
        };
        let kind = match self.stopped.run_until_cancelled(timeout(deadline, exchange)).await {
            Some(Ok(exchanged)) => match exchanged? {
                Some(outcome) => return outcome,
                None => FailureKind::Crashed,
            },
            Some(Err(_)) => FailureKind::Hung,
            None => FailureKind::Failed,
        };
        let (status, output) = match worker.take() {
            Some(worker) if kind == FailureKind::Crashed => worker.finish().await,
            Some(mut worker) => {
                let _ = worker.child.start_kill();
                worker.finish().await
            }
            None => Default::default(),
        };
        let failure = kind.because(match kind {
            FailureKind::Crashed => format!("the benchmark ended with {status}"),
            FailureKind::Hung => format!("no result within {} s", deadline.as_secs()),
            _ => "the benchmark was stopped".to_owned(),
        });
        Err(Failure { error: failure.error.with_output(output), kind })
    }
}

struct Worker {
    child: Child,
    outcomes: Lines<BufReader<ChildStdout>>,
    output: JoinHandle<String>,
    _folder: TempDir,
}

impl Worker {
    async fn start(launch: Launch) -> Outcome<Self> {
        let prepared = spawn_blocking(move || prepare(&launch)).await;
        let (mut command, folder) = prepared.context("cannot prepare a benchmark")??;
        let mut child = command.spawn().context("cannot start a benchmark")?;
        let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) else {
            return Err(Failure::failed("the benchmark has no pipes"));
        };
        let (outcomes, output) =
            (BufReader::new(stdout).lines(), tokio::spawn(last_output(stderr)));
        Ok(Self { child, outcomes, output, _folder: folder })
    }

    /// `None` if the worker died.
    async fn ask(&mut self, command: &AnyCommand) -> Option<Outcome<AnyAnswer>> {
        let line = serde_json::to_string(command).ok()? + "\n";
        self.child.stdin.as_mut()?.write_all(line.as_bytes()).await.ok()?;
        loop {
            // A preloaded library or a profiler may print before the worker takes the stream.
            let line = self.outcomes.next_line().await.ok()??;
            if line.starts_with('{') {
                return serde_json::from_str(&line).ok();
            }
        }
    }

    /// Closes its input and waits. Gives how it ended, and the last that it printed.
    async fn finish(mut self) -> (String, String) {
        match timeout(EXIT_LIMIT, self.child.wait()).await {
            Ok(Ok(status)) => {
                let output = timeout(Duration::from_secs(1), self.output).await;
                (status.to_string(), output.ok().and_then(Result::ok).unwrap_or_default())
            }
            _ => ("no exit status".to_owned(), String::new()),
        }
    }
}

/// The worker runs in a temporary folder, which also holds the links to its libraries.
fn prepare(launch: &Launch) -> Result<(Command, TempDir)> {
    let folder =
        TempDir::with_prefix("fabprov-bench-").context("cannot make a temporary folder")?;
    let mut search = vec![folder.path().to_owned()];
    search.extend(env::var_os("LD_LIBRARY_PATH").iter().flat_map(env::split_paths));
    for library in &launch.libraries {
        let Some(path) = libraries::find(*library, launch.python.as_deref()) else { continue };
        symlink(&path, folder.path().join(libraries::link_name(*library)))
            .context("cannot link a library")?;
        // For what it depends on, as libcublas does on libcublasLt.
        search.extend(path.parent().map(PathBuf::from));
    }
    let nccl_conf = fs::read_to_string("/etc/nccl.conf").unwrap_or_default();
    let defaults = launch.default_env.iter().filter(|(name, _)| {
        let mut configured = nccl_conf.lines().filter_map(|line| line.split_once('='));
        env::var_os(name).is_none() && !configured.any(|(key, _)| key.trim() == *name)
    });
    let mut command = Command::new(env::current_exe().context("cannot find the agent's program")?);
    command
        .arg("bench")
        .current_dir(folder.path())
        .env("LD_LIBRARY_PATH", env::join_paths(search).context("bad library folder")?)
        .envs(defaults.chain(&launch.env))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    Ok((command, folder))
}

async fn last_output(mut stderr: ChildStderr) -> String {
    let mut kept = Vec::new();
    while stderr.read_buf(&mut kept).await.is_ok_and(|read| read > 0) {
        kept.drain(..kept.len().saturating_sub(OUTPUT_KEPT));
    }
    String::from_utf8_lossy(&kept).into_owned()
}
