//! Runs a launcher's commands through an agent, here or on a login node.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fabprov_fleet::transport::Handle;
use fabprov_model::error::{Error, Result};
use fabprov_protocol::{Ending, Job};
use parking_lot::Mutex;

use super::output::Output;
use crate::results::{Code, Finding, Subject};

const COMMAND_LIMIT: Duration = Duration::from_secs(120);

pub struct Shell<'a> {
    pub handle: &'a Handle,
    pub folder: Option<PathBuf>,
    /// What to try when a program can't be started.
    pub if_missing: &'static str,
}

impl Shell<'_> {
    pub async fn read(&self, argv: &[&str]) -> Result<String> {
        self.feed(argv, "").await
    }

    /// Gives its standard output. Any exit status but 0 is an error.
    pub async fn feed(&self, argv: &[&str], input: &str) -> Result<String> {
        self.collect(argv, input, |text: &mut String, line| text.extend([&line, "\n"])).await
    }

    pub async fn read_log(&self, argv: &[&str]) -> Result<Output> {
        self.collect(argv, "", Output::line).await
    }

    async fn collect<T: Default + Send + 'static>(
        &self,
        argv: &[&str],
        input: &str,
        add: fn(&mut T, String),
    ) -> Result<T> {
        let job =
            Job { cwd: self.folder.clone(), input: input.into(), ..Job::new(argv, COMMAND_LIMIT) };
        let (collected, program) = (Arc::new(Mutex::new(T::default())), argv[0]);
        let sink = collected.clone();
        let end = self.handle.run_job(job, move |line| add(&mut sink.lock(), line)).await?;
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

pub fn scheduler_error(error: Error) -> Finding {
    let details = error.details();
    let finding = Finding::new(Code::SCHEDULER_ERROR, Subject::Fleet, &error);
    let fix = details.hint.clone().unwrap_or(finding.fix);
    Finding { fix, output: details.output.clone(), ..finding }
}
