//! One running program. Tasks and the suites' jobs both start, read and end theirs through this.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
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

pub struct Child {
    process: std::process::Child,
    family: Family,
    /// Those that are still open.
    pipes: Vec<(Stream, File)>,
}

impl Child {
    pub fn start(command: &mut Command, input: &str, family: &Family) -> io::Result<Self> {
        family.adopt(command);
        command.stdin(if input.is_empty() { Stdio::null() } else { Stdio::piped() });
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        if let Some(mut stdin) = process.stdin.take() {
            let input = input.to_owned();
            std::thread::spawn(move || stdin.write_all(input.as_bytes()));
        }
        let stdout = process.stdout.take().map(|pipe| (Stream::Stdout, OwnedFd::from(pipe).into()));
        let stderr = process.stderr.take().map(|pipe| (Stream::Stderr, OwnedFd::from(pipe).into()));
        Ok(Self {
            process,
            family: family.clone(),
            pipes: stdout.into_iter().chain(stderr).collect(),
        })
    }

    pub fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.process.try_wait()
    }

    /// Waits a moment for output, and hands over what has come.
    pub fn read(&mut self, take: &mut impl FnMut(Stream, &[u8])) -> io::Result<()> {
        // With both pipes closed, the exit is at hand.
        let wait_ms = if self.pipes.is_empty() { 1 } else { READ_WAIT_MS };
        self.read_within(wait_ms, take).map(drop)
    }

    /// After the exit: takes what is in the pipes now, as a daemon may hold them open for ever.
    pub fn read_rest(&mut self, take: &mut impl FnMut(Stream, &[u8])) -> io::Result<()> {
        let began = Instant::now();
        while self.read_within(0, take)? && began.elapsed() < LAST_READ_LIMIT {}
        Ok(())
    }

    /// Says whether a pipe had anything to tell.
    fn read_within(
        &mut self,
        wait_ms: u8,
        take: &mut impl FnMut(Stream, &[u8]),
    ) -> io::Result<bool> {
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
                Ok(count @ 1..) => take(*stream, &buffer[..count]),
                _ => drop(self.pipes.remove(index)),
            }
        }
        Ok(ready.contains(&true))
    }

    fn group(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }

    /// Ends the program, and all that its family has started.
    pub fn end_family(&mut self) {
        self.family.end(Some(self.group()));
        let _ = self.process.try_wait();
    }

    /// After the exit: ends what it left in its process group. What it handed to a scheduler lives.
    pub fn end_leftovers(&self) {
        let _ = killpg(self.group(), Signal::SIGKILL);
    }

    /// After the exit: lets the daemons that it started live on. One that still holds a pipe would
    /// die of SIGPIPE at its next line, so the pipe gets a reader that lasts as long as it does.
    pub fn leave_daemons(self) {
        for (_, pipe) in self.pipes {
            let mut reader = Command::new("cat");
            reader.stdin(pipe).stdout(Stdio::null()).stderr(Stdio::null());
            if let Ok(mut reader) = reader.current_dir("/").process_group(0).spawn() {
                std::thread::spawn(move || reader.wait());
            }
        }
    }
}
