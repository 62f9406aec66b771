//! Runs programs with no input, a deadline, and their last line as progress.

mod child;
mod family;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use child::{Child, Leftovers, Stream, Watcher};
use fabprov_model::error::{Context, Error, Result};
pub use family::{Family, is_stopped};

pub type Progress = Arc<dyn Fn(String) + Send + Sync>;

/// Of each stream, at least this much of the end is kept.
const KEPT_BYTES: usize = 16 << 20;
const SHOWN_LINES: usize = 40;
const SHOWN_BYTES: usize = 16 << 10;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub struct Runner {
    began: Instant,
    timeout: Duration,
    env: BTreeMap<String, String>,
    progress: Progress,
    family: Family,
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
        Self { began: Instant::now(), timeout, env, progress, family: Family::default() }
    }

    /// For reads outside any task.
    pub fn quiet(timeout: Duration) -> Self {
        Self::new(timeout, BTreeMap::new(), Arc::new(drop))
    }

    /// With the same deadline, for programs whose output is data and not progress.
    pub fn muted(&self) -> Self {
        Self {
            env: self.env.clone(),
            progress: Arc::new(drop),
            family: self.family.clone(),
            ..*self
        }
    }

    /// The variables that the task sets.
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.env
    }

    /// All that its programs start.
    pub fn family(&self) -> &Family {
        &self.family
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
        let child = Child::start(command, "", &self.family)
            .map_err(|error| cannot_start(command, &error))?;
        let mut watcher =
            TaskWatcher { runner: self, output: Output::default(), reported: Instant::now() };
        let status =
            child.run(&mut watcher, Leftovers::Keep).context("reading a program's output")?;
        let output = watcher.output;
        let Some(status) = status else {
            let timeout = humantime::format_duration(self.timeout);
            return Err(Error::new(format!("{} timed out after {timeout}", describe(command)))
                .with_output(output.tail())
                .hint("raise the task's `timeout` if it needs longer"));
        };
        Ok(Finished { status, tail: output.tail(), stdout: output.stdout, stderr: output.stderr })
    }
}

struct TaskWatcher<'a> {
    runner: &'a Runner,
    output: Output,
    reported: Instant,
}

impl Watcher for TaskWatcher<'_> {
    fn take(&mut self, stream: Stream, bytes: &[u8]) {
        self.output.add(stream, bytes);
    }

    fn should_end(&mut self) -> bool {
        if self.reported.elapsed() > PROGRESS_INTERVAL
            && let Some(line) = self.output.fresh_line()
        {
            self.runner.report(line);
            self.reported = Instant::now();
        }
        self.runner.time_left().is_zero()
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

#[derive(Default)]
struct Output {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    /// The end of both, as they arrived.
    mixed: Vec<u8>,
    mixed_was_cut: bool,
    fresh: bool,
}

/// Says whether the beginning had to go.
fn append_bounded(kept: &mut Vec<u8>, more: &[u8], limit: usize) -> bool {
    kept.extend_from_slice(more);
    let is_too_long = kept.len() > 2 * limit;
    if is_too_long {
        kept.drain(..kept.len() - limit);
    }
    is_too_long
}

impl Output {
    fn add(&mut self, stream: Stream, bytes: &[u8]) {
        let kept = if stream == Stream::Stdout { &mut self.stdout } else { &mut self.stderr };
        append_bounded(kept, bytes, KEPT_BYTES);
        self.mixed_was_cut |= append_bounded(&mut self.mixed, bytes, SHOWN_BYTES);
        self.fresh = true;
    }

    /// Without the line, or else the word, that a cut fell in: part of a secret can't be masked.
    fn shown(&self) -> String {
        let text = String::from_utf8_lossy(&self.mixed);
        if !self.mixed_was_cut {
            return text.into();
        }
        let text = text.trim_end();
        let after_cut = text.split_once('\n').or_else(|| text.split_once(char::is_whitespace));
        after_cut.map_or("(a line that is too long to show)", |(_, rest)| rest).into()
    }

    fn fresh_line(&mut self) -> Option<String> {
        std::mem::take(&mut self.fresh).then_some(())?;
        let text = self.shown();
        let line = text.rsplit(['\n', '\r']).map(str::trim).find(|line| !line.is_empty())?;
        // Whole, because a secret that is cut short could not be masked.
        Some(line.into())
    }

    fn tail(&self) -> String {
        let text = self.shown();
        let lines: Vec<_> = text.lines().collect();
        lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n")
    }
}

#[cfg(test)]
mod tests {
    use nix::sys::signal::Signal;
    use nix::unistd::Pid;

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
    fn a_daemon_that_prints_after_the_step_lives() {
        let folder = tempfile::tempdir().unwrap();
        let daemon =
            "until [ -e go ]; do sleep 0.01; done; (seq 100000); echo $? >new; mv new status";
        sh(&format!("cd {}; nohup sh -c '{daemon}' &", folder.path().display()), 60_000).unwrap();
        std::fs::write(folder.path().join("go"), "").unwrap();
        let status = folder.path().join("status");
        sh(&format!("until [ -e {} ]; do sleep 0.01; done", status.display()), 60_000).unwrap();
        assert_eq!(std::fs::read_to_string(status).unwrap(), "0\n");
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_timeout_ends_what_left_the_process_group() {
        let mut runner = Runner::quiet(Duration::from_secs(60));
        // Its parent has exited, so only the mark ties it to the step.
        let orphan = "setsid sh -c 'echo $$; exec sleep 600 >&-' &";
        let mut pids =
            runner.run(runner.command("sh").args(["-c", &format!("echo $({orphan})")])).unwrap();
        runner.timeout = runner.began.elapsed() + Duration::from_millis(500);
        let script =
            "env -i setsid sleep 600 & echo $!; timeout 600 sleep 600 & echo $!; sleep 600";
        let error = runner.run(runner.command("sh").args(["-c", script])).unwrap_err();
        pids += error.details().output.as_deref().unwrap_or_default();
        assert!(!pids.trim().is_empty());
        for pid in pids.lines() {
            let arguments = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            assert!(arguments.is_empty(), "{pid} is still running");
        }
    }

    #[test]
    fn a_cut_never_shows_part_of_a_line() {
        let error = sh("for i in $(seq 12); do printf 'start%04000d\\n' 0; done; exit 1", 60_000);
        let shown = error.unwrap_err().details().output.clone().unwrap();
        assert!(shown.lines().all(|line| line.starts_with("start")));
    }

    #[test]
    fn a_timeout_says_so() {
        let error = sh("sleep 600; true", 100).unwrap_err();
        assert!(error.to_string().contains("timed out after 100ms"), "{error}");
    }
}
