//! `srun` as a dialer. Each node is a job of its own, which ends when the agent's input does. So
//! nothing is left behind, however the controller ends.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fabprov_host::system::text::shell_word;
use fabprov_model::error::{Error, ErrorKind, Result};
use futures_util::future::BoxFuture;

use super::Settings;
use crate::schedulers::Listed;
use crate::transport::{Dialer, Pipes};

/// How long it waits for a node that runs other jobs.
const QUEUE_SECONDS: u64 = 20;

pub struct Srun {
    login: Arc<dyn Dialer>,
    options: Vec<String>,
}

impl Srun {
    pub fn new(own: &Settings, node: &Listed, login: Arc<dyn Dialer>) -> Self {
        // Without --unbuffered, output that has no newline stalls.
        let fixed = "--unbuffered --quiet --job-name=fabprov --nodes=1 --ntasks=1 --exclusive --mem=0 \
                     --cpu-bind=none --mpi=none --chdir=/";
        let mut options: Vec<_> = fixed.split_whitespace().map(String::from).collect();
        options
            .extend([format!("--nodelist={}", node.name), format!("--immediate={QUEUE_SECONDS}")]);
        options.extend((node.gpus > 0).then(|| format!("--gres=gpu:{}", node.gpus)));
        options.extend(own.partition.as_deref().map(|name| format!("--partition={name}")));
        options.extend(own.account.as_deref().map(|name| format!("--account={name}")));
        options.extend(own.options.iter().map(|option| option.0.clone()));
        Self { login, options }
    }
}

impl Dialer for Srun {
    fn run<'a>(
        &'a self,
        script: &'a str,
        has_answered: &'a AtomicBool,
    ) -> BoxFuture<'a, Result<Pipes>> {
        Box::pin(async move {
            let options: Vec<_> = self.options.iter().map(|option| shell_word(option)).collect();
            // What tells of the login would be taken for the node's own.
            let line = format!(
                "exec env -u SSH_CONNECTION -u {} srun {} /bin/sh -c {}",
                fabprov_host::system::STARTED_LOCALLY,
                options.join(" "),
                shell_word(&format!("cd; {script}"))
            );
            Ok(Pipes { host_key: None, ..self.login.run(&line, has_answered).await? })
        })
    }

    /// A prolog may take a while.
    fn patience(&self) -> Duration {
        Duration::from_secs(QUEUE_SECONDS + 120)
    }

    fn explain(&self, stderr: &str) -> Option<Error> {
        let refusal =
            stderr.lines().find_map(|it| it.split_once("Unable to allocate resources: "))?;
        let error = Error::new(format!("Slurm starts no job there: {}", refusal.1));
        let is_passing = ["busy", "not available", "Immediate", "timed out"];
        Some(match is_passing.iter().any(|words| refusal.1.contains(words)) {
            true => error.hint("try again when it is idle").of_kind(ErrorKind::Unavailable),
            false => error.hint("the login needs the right to run jobs there: check `partition`, `account` and `options` under [slurm]"),
        })
    }
}
