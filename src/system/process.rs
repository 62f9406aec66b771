//! Runs programs with no input, a deadline, and their last line as progress.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::error::{Context, Error, Result};

pub type Progress = Arc<dyn Fn(String) + Send + Sync>;

/// Of each stream, at least this much of the end is kept.
const KEPT_BYTES: usize = 16 << 20;
const SHOWN_LINES: usize = 40;
const SHOWN_BYTES: usize = 16 << 10;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const KILL_GRACE: Duration = Duration::from_secs(3);

pub struct Runner {
    began: Instant,
    timeout: Duration,
    env: BTreeMap<String, String>,
    progress: Progress,
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// The last lines of both streams, as they arrived.
    pub tail: String,
}

impl Finished {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    pub fn success(self, what: &str) -> Result<Self> {
        match self.status.success() {
            true => Ok(self),
            false => {
                Err(Error::new(format!("{what} failed ({})", self.status)).with_output(self.tail))
            }
        }
    }
}

impl Runner {
    pub fn new(timeout: Duration, env: BTreeMap<String, String>, progress: Progress) -> Self {
        Self { began: Instant::now(), timeout, env, progress }
    }

    /// For reads outside any task.
    pub fn quiet(timeout: Duration) -> Self {
        Self::new(timeout, BTreeMap::new(), Arc::new(drop))
    }

    /// With the same deadline, for programs whose output is data and not progress.
    pub fn muted(&self) -> Self {
        Self { env: self.env.clone(), progress: Arc::new(drop), ..*self }
    }

    /// The variables that the task sets.
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.env
    }

    pub fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.began.elapsed())
    }

    pub fn report(&self, line: impl Into<String>) {
        (self.progress)(line.into());
    }

    /// A program of the user's, in the login's environment plus the task's.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.envs(&self.env);
        command
    }

    /// A program whose output is read, so it must not be translated.
    pub fn tool(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command(program);
        command.env("LC_ALL", "C.UTF-8").env_remove("LANGUAGE");
        command
    }

    /// Returns standard output; a nonzero exit is an error.
    pub fn run(&self, command: &mut Command) -> Result<String> {
        Ok(self.try_run(command)?.success(&describe(command))?.text())
    }

    pub fn try_run(&self, command: &mut Command) -> Result<Finished> {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().map_err(|error| cannot_start(command, &error))?;
        let mut output = Output::of(&mut child);
        let mut reported = Instant::now();
        let status = loop {
            output.read(50)?;
            if let Some(status) = child.try_wait().context("waiting for a program")? {
                break status;
            }
            if self.time_left().is_zero() {
                stop(&mut child);
                let timeout = humantime::format_duration(self.timeout);
                return Err(Error::new(format!("{} timed out after {timeout}", describe(command)))
                    .with_output(output.tail())
                    .hint("raise the task's `timeout` if it needs longer"));
            }
            if reported.elapsed() > PROGRESS_INTERVAL
                && let Some(line) = output.fresh_line()
            {
                self.report(line);
                reported = Instant::now();
            }
        };
        // A daemon that it started may hold the pipes open, so take only what is there now.
        let exited = Instant::now();
        while output.read(0)? && exited.elapsed() < Duration::from_secs(1) {}
        let tail = output.tail();
        let [stdout, stderr] = output.streams.map(|stream| stream.bytes);
        Ok(Finished { status, stdout, stderr, tail })
    }
}

fn cannot_start(command: &Command, error: &std::io::Error) -> Error {
    let program = command.get_program().display();
    match command.get_current_dir().filter(|folder| !folder.is_dir()) {
        Some(folder) => Error::new(format!("cannot run {program}: no folder {}", folder.display())),
        None if error.kind() == ErrorKind::NotFound => {
            Error::new(format!("cannot run {program}: it is not installed, or not on PATH"))
                .hint("install it in an earlier task, and name that task in `after`")
        }
        None => Error::new(format!("cannot run {program}: {error}")),
    }
}

/// The program and its first plain word, as in `apt-get install`. The rest may hold secrets.
fn describe(command: &Command) -> String {
    let is_word = |arg: &&str| {
        arg.starts_with(char::is_alphabetic)
            && arg.chars().all(|c| c.is_ascii_lowercase() || c == '-')
    };
    let program = command.get_program().display();
    match command.get_args().filter_map(OsStr::to_str).find(is_word) {
        Some(word) => format!("`{program} {word}`"),
        None => format!("`{program}`"),
    }
}

/// Ends the child and everything that it started.
fn stop(child: &mut Child) {
    let group = Pid::from_raw(child.id().cast_signed());
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let _ = killpg(group, signal);
        let sent = Instant::now();
        while matches!(child.try_wait(), Ok(None)) && sent.elapsed() < KILL_GRACE {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

struct Stream {
    pipe: Option<File>,
    bytes: Vec<u8>,
}

struct Output {
    streams: [Stream; 2],
    mixed: Vec<u8>,
    fresh: bool,
}

fn append_bounded(kept: &mut Vec<u8>, more: &[u8], limit: usize) {
    kept.extend_from_slice(more);
    if kept.len() > 2 * limit {
        kept.drain(..kept.len() - limit);
    }
}

impl Output {
    fn of(child: &mut Child) -> Self {
        let pipes =
            [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
        let streams = pipes.map(|pipe| Stream { pipe: pipe.map(File::from), bytes: Vec::new() });
        Self { streams, mixed: Vec::new(), fresh: false }
    }

    /// Waits up to `wait_ms` for output, and says whether a pipe had anything to tell.
    fn read(&mut self, wait_ms: u8) -> Result<bool> {
        let pipes = self.streams.iter().filter_map(|stream| stream.pipe.as_ref());
        let mut polled: Vec<_> =
            pipes.map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN)).collect();
        // With both pipes closed, the exit is at hand.
        let wait_ms = if polled.is_empty() { wait_ms.min(1) } else { wait_ms };
        match poll(&mut polled, wait_ms) {
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(error) => return Err(error).context("waiting for a program's output"),
        }
        let ready: Vec<bool> = polled.iter().map(|pipe| pipe.any().unwrap_or(true)).collect();
        let open = self.streams.iter_mut().filter(|stream| stream.pipe.is_some());
        let mut buffer = [0; 64 << 10];
        for (stream, _) in open.zip(&ready).filter(|(_, ready)| **ready) {
            match stream.pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) {
                Some(Ok(count @ 1..)) => {
                    append_bounded(&mut stream.bytes, &buffer[..count], KEPT_BYTES);
                    append_bounded(&mut self.mixed, &buffer[..count], SHOWN_BYTES);
                    self.fresh = true;
                }
                _ => stream.pipe = None,
            }
        }
        Ok(ready.contains(&true))
    }

    fn fresh_line(&mut self) -> Option<String> {
        std::mem::take(&mut self.fresh).then_some(())?;
        let text = String::from_utf8_lossy(&self.mixed);
        let line = text.rsplit(['\n', '\r']).map(str::trim).find(|line| !line.is_empty())?;
        // Whole, because a secret that is cut short could not be masked.
        Some(line.into())
    }

    fn tail(&self) -> String {
        let text = String::from_utf8_lossy(&self.mixed);
        let lines: Vec<_> = text.lines().collect();
        lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sh(script: &str, timeout_ms: u64) -> Result<String> {
        let runner = Runner::quiet(Duration::from_millis(timeout_ms));
        runner.run(runner.command("sh").args(["-c", script]))
    }

    #[test]
    fn a_failure_carries_the_end_of_both_streams() {
        let error = sh("seq 1000; sleep 0.1; echo broken >&2; exit 3", 60_000).unwrap_err();
        assert!(error.to_string().contains("exit status: 3"), "{error}");
        assert!(error.details().output.as_ref().unwrap().ends_with("1000\nbroken"));
    }

    #[test]
    fn large_output_arrives_whole() {
        assert_eq!(sh("head -c 3000000 /dev/zero", 60_000).unwrap().len(), 3_000_000);
    }

    #[test]
    fn a_background_child_does_not_hold_the_step() {
        let pid = sh("sleep 600 & echo $!", 60_000).unwrap();
        let pid = Pid::from_raw(pid.trim().parse().unwrap());
        nix::sys::signal::kill(pid, Signal::SIGKILL).expect("it was still running");
    }

    #[test]
    fn a_timeout_says_so() {
        let error = sh("sleep 600; true", 100).unwrap_err();
        assert!(error.to_string().contains("timed out after 100ms"), "{error}");
    }
}
