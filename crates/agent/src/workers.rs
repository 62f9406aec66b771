//! Starts benchmark workers, holds them to their deadlines, and reaps them.

use std::collections::HashMap;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{env, fs};

use fabprov_host::system::process::{Child, Family, Leftovers, Stream, Watcher};
use fabprov_model::bench::{AnyAnswer, AnyCommand, Failure, FailureKind, Launch, Outcome};
use fabprov_model::error::{Context, Result};
use fabprov_protocol::request::RunBench;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdin;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::bench::libraries;

/// For a worker whose input has ended to exit by itself. Freeing a GPU's memory takes a while.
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
            worker.finish(EXIT_LIMIT).await;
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
            Some(worker) if kind == FailureKind::Crashed => worker.finish(EXIT_LIMIT).await,
            Some(worker) => worker.finish(Duration::ZERO).await,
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
    commands: ChildStdin,
    outcomes: mpsc::UnboundedReceiver<Vec<u8>>,
    /// Gives how it ended, and the last that it printed.
    watching: JoinHandle<(Option<ExitStatus>, Vec<u8>)>,
    /// Dropping it ends the process.
    alive: DropGuard,
    _folder: TempDir,
}

struct WorkerWatcher {
    outcomes: mpsc::UnboundedSender<Vec<u8>>,
    line: Vec<u8>,
    stderr: Vec<u8>,
    dropped: CancellationToken,
}

impl Watcher for WorkerWatcher {
    fn take(&mut self, stream: Stream, bytes: &[u8]) {
        if stream == Stream::Stderr {
            self.stderr.extend_from_slice(bytes);
            self.stderr.drain(..self.stderr.len().saturating_sub(OUTPUT_KEPT));
            return;
        }
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let _ = self.outcomes.send(std::mem::take(&mut self.line));
            }
        }
    }

    fn should_end(&mut self) -> bool {
        self.dropped.is_cancelled()
    }
}

impl Worker {
    async fn start(launch: Launch) -> Outcome<Self> {
        let prepared = spawn_blocking(move || prepare(&launch)).await;
        let (command, folder) = prepared.context("cannot prepare a benchmark")??;
        Ok(Self::spawn(command, folder).context("cannot start a benchmark")?)
    }

    fn spawn(mut command: Command, _folder: TempDir) -> std::io::Result<Self> {
        let (child, stdin) = Child::start_with_stdin(&mut command, &Family::default())?;
        let ((sender, outcomes), dropped) = (mpsc::unbounded_channel(), CancellationToken::new());
        let alive = dropped.clone().drop_guard();
        let mut watcher =
            WorkerWatcher { outcomes: sender, line: Vec::new(), stderr: Vec::new(), dropped };
        let watching = spawn_blocking(move || {
            let status = child.run(&mut watcher, Leftovers::End).ok().flatten();
            (status, watcher.stderr)
        });
        Ok(Self { commands: ChildStdin::from_std(stdin)?, outcomes, watching, alive, _folder })
    }

    /// `None` if the worker died.
    async fn ask(&mut self, command: &AnyCommand) -> Option<Outcome<AnyAnswer>> {
        let line = serde_json::to_string(command).ok()? + "\n";
        self.commands.write_all(line.as_bytes()).await.ok()?;
        loop {
            // A preloaded library or a profiler may print before the worker takes the stream.
            let line = self.outcomes.recv().await?;
            if line.starts_with(b"{") {
                return serde_json::from_slice(&line).ok();
            }
        }
    }

    /// Closes its input, and ends it if it has not exited after `patience`. Gives how it ended, and
    /// the last that it printed.
    async fn finish(mut self, patience: Duration) -> (String, String) {
        drop(self.commands);
        let ended = match timeout(patience, &mut self.watching).await {
            Ok(ended) => ended,
            Err(_) => {
                drop(self.alive);
                self.watching.await
            }
        };
        let (status, output) = ended.unwrap_or_default();
        let status = status.map_or("no exit status".into(), |status| status.to_string());
        (status, String::from_utf8_lossy(&output).into_owned())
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
        .envs(defaults.chain(&launch.env));
    Ok((command, folder))
}

#[cfg(test)]
mod tests {
    use fabprov_model::bench::gpu::ReadStatus;

    use super::*;

    /// With a shell script as a STAND-IN for the worker.
    async fn failure_of(script: &str, deadline: Duration) -> Failure {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        let worker = Worker::spawn(command, TempDir::new().unwrap()).unwrap();
        let slot = Slot { worker: Some(worker).into(), stopped: CancellationToken::new() };
        slot.run(None, ReadStatus { pci: Vec::new() }.into(), deadline).await.unwrap_err()
    }

    #[tokio::test]
    async fn a_worker_that_crashes_gives_its_status_and_last_words() {
        let script = "read command; echo noise; echo why >&2; exit 3";
        let Failure { kind, error } = failure_of(script, Duration::from_secs(60)).await;
        assert_eq!(kind, FailureKind::Crashed);
        assert_eq!(error.to_string(), "the benchmark ended with exit status: 3");
        assert_eq!(error.details().output.as_deref(), Some("why\n"));
    }

    #[tokio::test]
    async fn a_worker_that_hangs_is_ended_with_all_that_it_started() {
        let script = "setsid sleep 600 & echo $! >&2; exec sleep 600";
        let Failure { kind, error } = failure_of(script, Duration::from_secs(2)).await;
        assert_eq!(kind, FailureKind::Hung);
        let pid = error.details().output.as_deref().unwrap().trim();
        assert_eq!(fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default(), b"");
    }
}
