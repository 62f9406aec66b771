//! One running program. Tasks, the suites' jobs and the benchmark workers all start, read and end
//! theirs through this, so there is one way in which a program is ended.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::Family;

/// How long a read waits for output, and so how late an exit or a deadline can be noticed.
const READ_WAIT_MS: u8 = 50;
/// A daemon that the program started may go on printing after its exit.
const LAST_READ_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Takes a program's output, and says when its time is up.
pub trait Watcher {
    fn take(&mut self, stream: Stream, bytes: &[u8]);

    /// It is asked many times a second.
    fn should_end(&mut self) -> bool;

    /// While this is false the output is not read, so the program has to wait.
    fn has_room(&self) -> bool {
        true
    }
}

/// What becomes of the processes that a program leaves behind when it exits by itself.
#[derive(Clone, Copy)]
pub enum Leftovers {
    /// They are daemons, which it was meant to start.
    Keep,
    /// Those in its process group end. What it handed to a scheduler lives.
    End,
}

pub struct Child {
    process: std::process::Child,
    family: Family,
    /// Those that are still open.
    pipes: Vec<(Stream, File)>,
}

impl Child {
    pub fn start(command: &mut Command, input: &str, family: &Family) -> io::Result<Self> {
        if input.is_empty() {
            return Self::spawn(command.stdin(Stdio::null()), family);
        }
        let ((child, mut stdin), input) =
            (Self::start_with_stdin(command, family)?, input.to_owned());
        std::thread::spawn(move || stdin.write_all(input.as_bytes()));
        Ok(child)
    }

    pub fn start_with_stdin(
        command: &mut Command,
        family: &Family,
    ) -> io::Result<(Self, ChildStdin)> {
        let mut child = Self::spawn(command.stdin(Stdio::piped()), family)?;
        let stdin = child.process.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((child, stdin))
    }

    fn spawn(command: &mut Command, family: &Family) -> io::Result<Self> {
        family.adopt(command);
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let stdout = process.stdout.take().map(|pipe| (Stream::Stdout, OwnedFd::from(pipe).into()));
        let stderr = process.stderr.take().map(|pipe| (Stream::Stderr, OwnedFd::from(pipe).into()));
        Ok(Self {
            process,
            family: family.clone(),
            pipes: stdout.into_iter().chain(stderr).collect(),
        })
    }

    /// Blocks until the program has ended. `None` if the watcher had it ended, with all that its
    /// family has started.
    pub fn run(
        mut self,
        watcher: &mut impl Watcher,
        leftovers: Leftovers,
    ) -> io::Result<Option<ExitStatus>> {
        let exit = self.await_exit(watcher);
        match (&exit, leftovers) {
            (Ok(Some(_)), Leftovers::Keep) => {}
            (Ok(Some(_)), Leftovers::End) => drop(killpg(self.group(), Signal::SIGKILL)),
            _ => {
                self.family.end(Some(self.group()));
                let _ = self.process.try_wait();
            }
        }
        // Only what is in the pipes now, as a daemon may hold them open for ever.
        let began = Instant::now();
        while self.read_within(0, watcher)? && began.elapsed() < LAST_READ_LIMIT {}
        if let (Ok(Some(_)), Leftovers::Keep) = (&exit, leftovers) {
            self.leave_daemons();
        }
        exit
    }

    fn await_exit(&mut self, watcher: &mut impl Watcher) -> io::Result<Option<ExitStatus>> {
        loop {
            if watcher.has_room() {
                // With both pipes closed, the exit is at hand.
                self.read_within(if self.pipes.is_empty() { 1 } else { READ_WAIT_MS }, watcher)?;
            } else {
                std::thread::sleep(Duration::from_millis(5));
            }
            let status = self.process.try_wait()?;
            if status.is_some() || watcher.should_end() {
                return Ok(status);
            }
        }
    }

    /// Says whether a pipe had anything to tell.
    fn read_within(&mut self, wait_ms: u8, watcher: &mut impl Watcher) -> io::Result<bool> {
        let watch = self.pipes.iter().map(|(_, pipe)| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
        let mut polled: Vec<_> = watch.collect();
        match poll(&mut polled, wait_ms) {
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let ready: Vec<bool> = polled.iter().map(|pipe| pipe.any().unwrap_or(true)).collect();
        let mut buffer = [0; 64 << 10];
        for index in (0..ready.len()).filter(|index| ready[*index]).rev() {
            let (stream, pipe) = &mut self.pipes[index];
            match pipe.read(&mut buffer) {
                Ok(count @ 1..) => watcher.take(*stream, &buffer[..count]),
                _ => drop(self.pipes.remove(index)),
            }
        }
        Ok(ready.contains(&true))
    }

    fn group(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }

    /// After the exit: lets the daemons that it started live on. One that still holds a pipe would
    /// die of SIGPIPE at its next line, so the pipe gets a reader that lasts as long as it does.
    fn leave_daemons(self) {
        for (_, pipe) in self.pipes {
            let mut reader = Command::new("cat");
            reader.stdin(pipe).stdout(Stdio::null()).stderr(Stdio::null());
            if let Ok(mut reader) = reader.current_dir("/").process_group(0).spawn() {
                std::thread::spawn(move || reader.wait());
            }
        }
    }
}
