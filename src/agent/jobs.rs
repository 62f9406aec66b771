//! Runs a suite's programs, sends their lines as they come, and ends all that they started.

use std::collections::HashMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join3;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::protocol::{Ending, Job, JobEnd};
use crate::system::process::Progress;

/// mpirun needs this long to end its ranks on other hosts.
const TERM_GRACE: Duration = Duration::from_secs(5);
/// A process that left the group may hold the pipes open.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);
const MAX_LINE_BYTES: u64 = 8 << 20;
const KEPT_STDERR_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Jobs {
    stops: Mutex<HashMap<u64, CancellationToken>>,
    stop_all: CancellationToken,
}

impl Jobs {
    fn token(&self, id: u64) -> CancellationToken {
        self.stops.lock().entry(id).or_insert_with(|| self.stop_all.child_token()).clone()
    }

    pub fn stop(&self, id: u64) {
        self.token(id).cancel();
    }

    pub fn stop_all(&self) {
        self.stop_all.cancel();
    }

    pub async fn run(&self, job: Job, progress: Progress) -> JobEnd {
        let mut child = match spawn(&job) {
            Ok(child) => child,
            Err(why) => {
                return JobEnd {
                    ending: Ending::NotStarted(why.to_string()),
                    stderr: String::new(),
                };
            }
        };
        let (stdin, stdout, stderr) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let mut errors = String::new();
        let ending = {
            let feed = async {
                if let Some(mut stdin) = stdin {
                    let _ = stdin.write_all(job.input.as_bytes()).await;
                }
            };
            let note_error = |line: String| match job.merge_stderr {
                true => progress(line),
                false => {
                    if errors.len() > KEPT_STDERR_BYTES {
                        errors.clear();
                    }
                    errors.extend([&line, "\n"]);
                }
            };
            let streams = join3(
                feed,
                each_line(stdout, |line| progress(line)),
                each_line(stderr, note_error),
            );
            let mut streams = std::pin::pin!(streams);
            let mut ended = std::pin::pin!(supervise(&mut child, job.deadline, self.token(job.id)));
            tokio::select! {
                ending = &mut ended => timeout(DRAIN_LIMIT, streams).await.map_or(ending.clone(), |_| ending),
                _ = &mut streams => ended.await,
            }
        };
        JobEnd { ending, stderr: errors }
    }
}

fn spawn(job: &Job) -> io::Result<Child> {
    let (program, arguments) = job.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(arguments).envs(&job.env).process_group(0);
    if let Some(folder) = &job.cwd {
        command.current_dir(folder);
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
}

async fn supervise(child: &mut Child, deadline: Duration, stop: CancellationToken) -> Ending {
    let group = child.id().map(|id| Pid::from_raw(id.cast_signed()));
    let ending = match stop.run_until_cancelled(timeout(deadline, child.wait())).await {
        Some(Ok(Ok(status))) => {
            status.code().map_or(Ending::Signalled(status.signal().unwrap_or(0)), Ending::Exited)
        }
        Some(Err(_)) => Ending::TimedOut,
        _ => Ending::Stopped,
    };
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let _ = group.map(|group| killpg(group, signal));
        let _ = timeout(TERM_GRACE, child.wait()).await;
    }
    ending
}

async fn each_line(stream: Option<impl AsyncRead + Unpin>, mut take: impl FnMut(String)) {
    let Some(mut stream) = stream.map(BufReader::new) else { return };
    let mut line = Vec::new();
    while (&mut stream)
        .take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut line)
        .await
        .is_ok_and(|read| read > 0)
    {
        take(String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(&line)).into_owned());
        line.clear();
    }
}
