//! Runs a scheduler's commands through an agent, here or on a login node.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fabprov_model::error::{Error, Result};
use fabprov_protocol::request::RunJob;
use fabprov_protocol::{Ending, Job};
use parking_lot::Mutex;

use crate::transport::{CallOptions, Handle};

const COMMAND_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Shell {
    pub handle: Handle,
    pub as_root: bool,
    pub folder: Option<PathBuf>,
    /// What to try when a program can't be started.
    pub if_missing: &'static str,
}

impl Shell {
    pub fn new(handle: &Handle, if_missing: &'static str) -> Self {
        Self { handle: handle.clone(), as_root: false, folder: None, if_missing }
    }

    pub async fn read(&self, argv: &[&str]) -> Result<String> {
        self.feed(argv, "").await
    }

    /// Gives its standard output. Any exit status but 0 is an error.
    pub async fn feed(&self, argv: &[&str], input: &str) -> Result<String> {
        self.collect(argv, input, |text: &mut String, line| text.extend([&line, "\n"])).await
    }

    /// `add` takes each line of its standard output.
    pub async fn collect<T: Default + Send + 'static>(
        &self,
        argv: &[&str],
        input: &str,
        add: fn(&mut T, String),
    ) -> Result<T> {
        let job =
            Job { cwd: self.folder.clone(), input: input.into(), ..Job::new(argv, COMMAND_LIMIT) };
        let (collected, program) = (Arc::new(Mutex::new(T::default())), argv[0]);
        let sink = collected.clone();
        let progress = Arc::new(move |line| add(&mut sink.lock(), line));
        let options = CallOptions { as_root: self.as_root, progress: Some(progress) };
        let end = self.handle.call_with(RunJob(job), &options).await?;
        let failure = Error::new(format!("{program} {}", end.ending));
        match (&end.ending, end.stderr.lines().rfind(|line| !line.trim().is_empty())) {
            (Ending::Exited(0), _) => Ok(std::mem::take(&mut *collected.lock())),
            (Ending::NotStarted(_), _) => Err(failure.hint(self.if_missing)),
            (_, Some(reason)) if end.stderr.trim() == reason.trim() => {
                Err(Error::new(reason).context(failure))
            }
            (_, Some(reason)) => Err(Error::new(reason).context(failure).with_output(&end.stderr)),
            (_, None) => Err(failure),
        }
    }
}
