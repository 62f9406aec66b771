//! Runs a suite's programs, sends their lines as they come, and ends all that they started.

use std::collections::HashMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::{Duration, Instant};

use fabprov_host::system::process::{Child, Family, Leftovers, Progress, Stream, Watcher};
use fabprov_protocol::{Ending, Job, JobEnd};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

const MAX_LINE_BYTES: usize = 8 << 20;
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

    /// Blocks until the job has ended. While `has_room` is false its output is not read, so a
    /// program that prints faster than the link carries has to wait.
    pub fn run(&self, job: &Job, send: Progress, has_room: impl Fn() -> bool) -> JobEnd {
        let mut output = Output {
            send,
            merge: job.merge_stderr,
            partial: Default::default(),
            stderr: String::new(),
        };
        let ending = self.supervise(job, &mut output, has_room);
        output.finish();
        let ending = ending.unwrap_or_else(|why| Ending::NotStarted(why.to_string()));
        JobEnd { ending, stderr: output.stderr }
    }

    fn supervise(
        &self,
        job: &Job,
        output: &mut Output,
        has_room: impl Fn() -> bool,
    ) -> io::Result<Ending> {
        let (program, arguments) = job.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(arguments).envs(&job.env);
        if let Some(folder) = &job.cwd {
            command.current_dir(folder);
        }
        let child = Child::start(&mut command, &job.input, &Family::default())?;
        let stop = self.token(job.id);
        let mut watcher =
            JobWatcher { output, has_room, stop, began: Instant::now(), deadline: job.deadline };
        Ok(match child.run(&mut watcher, Leftovers::End)? {
            Some(status) => status
                .code()
                .map_or(Ending::Signalled(status.signal().unwrap_or(0)), Ending::Exited),
            None if watcher.stop.is_cancelled() => Ending::Stopped,
            None => Ending::TimedOut,
        })
    }
}

struct JobWatcher<'a, F> {
    output: &'a mut Output,
    has_room: F,
    stop: CancellationToken,
    began: Instant,
    deadline: Duration,
}

impl<F: Fn() -> bool> Watcher for JobWatcher<'_, F> {
    fn take(&mut self, stream: Stream, bytes: &[u8]) {
        self.output.add(stream, bytes);
    }

    fn should_end(&mut self) -> bool {
        self.stop.is_cancelled() || self.began.elapsed() > self.deadline
    }

    fn has_room(&self) -> bool {
        (self.has_room)()
    }
}

struct Output {
    send: Progress,
    /// Whether standard error is sent too, instead of kept.
    merge: bool,
    /// The line that each stream is in the middle of.
    partial: [Vec<u8>; 2],
    stderr: String,
}

impl Output {
    fn add(&mut self, stream: Stream, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let line = &mut self.partial[stream as usize];
            line.extend_from_slice(piece.strip_suffix(b"\n").unwrap_or(piece));
            if piece.ends_with(b"\n") || line.len() >= MAX_LINE_BYTES {
                self.end_line(stream);
            }
        }
    }

    fn end_line(&mut self, stream: Stream) {
        let line = std::mem::take(&mut self.partial[stream as usize]);
        let line = String::from_utf8_lossy(&line);
        if stream == Stream::Stdout || self.merge {
            return (self.send)(line.into_owned());
        }
        if self.stderr.len() > KEPT_STDERR_BYTES {
            self.stderr = "(earlier lines were left out)\n".into();
        }
        self.stderr.extend([&line, "\n"]);
    }

    fn finish(&mut self) {
        for stream in [Stream::Stdout, Stream::Stderr] {
            if !self.partial[stream as usize].is_empty() {
                self.end_line(stream);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn run(job: Job, has_room: impl Fn(usize) -> bool) -> (Vec<String>, JobEnd) {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let sink = lines.clone();
        let send = Arc::new(move |line| sink.lock().push(line));
        let end = Jobs::default().run(&job, send, || has_room(lines.lock().len()));
        (std::mem::take(&mut lines.lock()), end)
    }

    #[test]
    fn a_job_gets_its_input_and_gives_its_lines() {
        let job = Job::new(
            ["sh", "-c", "cat; printf last; echo why >&2; exit 3"],
            Duration::from_secs(60),
        );
        let (lines, end) = run(Job { input: "a\n\nb\n".into(), ..job }, |_| true);
        assert_eq!(lines, ["a", "", "b", "last"]);
        assert_eq!((end.ending, end.stderr.as_str()), (Ending::Exited(3), "why\n"));
    }

    #[test]
    fn a_job_waits_for_a_full_link_and_still_meets_its_deadline() {
        let job = Job::new(["yes", &"x".repeat(1023)], Duration::from_millis(300));
        let (lines, end) = run(job, |sent| sent == 0);
        assert_eq!(end.ending, Ending::TimedOut);
        // One read, and what the pipe held at the end, which is up to 1 MiB with large pages.
        assert!(lines.len() <= 2048, "{} lines", lines.len());
    }
}
