//! Starts a test on a team of nodes, and ends it on all of them together.

use std::sync::Arc;
use std::time::Duration;

use fabprov_fleet::target::Target;
use fabprov_host::system::spool::Spool;
use fabprov_model::error::{Error, Result};
use fabprov_protocol::{Ending, Job};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::install::Install;
use super::invocation::Invocation;
use super::mpirun;
use super::readings::Outcome;
use super::settings::{Launcher, Settings};
use super::test::Test;

/// After one node has failed, the others get this long to print their side of it.
const LAST_WORDS: Duration = Duration::from_secs(3);
/// A healthy log has some 100 kB. A kernel that has timed out may print without end.
const LOG_LIMIT: usize = 64 << 20;
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

/// An [`Outcome`] whose logs are still on disk, so that a fleet's need never be in memory at once.
pub struct Ended {
    /// Of each job.
    outputs: Vec<Spool>,
    /// If the one job was an mpirun, its ranks.
    ranks: Option<usize>,
    endings: Vec<Result<Ending>>,
    hang: Option<String>,
}

impl Ended {
    pub fn read(self) -> Outcome {
        let read = |output: &Spool| output.read().unwrap_or_else(|why| format!("fabprov: {why}\n"));
        let logs: Vec<_> = self.outputs.iter().map(read).collect();
        let (logs, launcher_log) = match self.ranks {
            Some(ranks) => mpirun::split(&logs.concat(), ranks),
            None => (logs, String::new()),
        };
        Outcome { logs, launcher_log, endings: self.endings, hang: self.hang }
    }
}

struct Watch {
    /// With the bytes that each holds.
    outputs: Vec<(Spool, usize)>,
    /// Why a line could not be kept.
    lost_output: Option<Error>,
    last_heard: Instant,
    first_failure: Option<Instant>,
}

/// `targets` are the team's.
pub async fn run(
    test: Test,
    team: &[&Install<'_>],
    targets: &[&Target],
    settings: &Settings,
) -> Ended {
    let meeting = (targets.first().map_or("", |first| &first.address), team.len());
    let invocations =
        team.iter().enumerate().map(|(rank, it)| it.invocation(test, meeting, rank, settings));
    let is_mpirun = settings.launcher == Launcher::Mpirun && team.len() > 1;
    let jobs = if is_mpirun {
        vec![mpirun::job(targets, invocations, settings.deadline.0)]
    } else {
        let job = |Invocation { argv, env, folder }| Job {
            env,
            cwd: Some(folder),
            merge_stderr: true,
            ..Job::new(argv, settings.deadline.0)
        };
        invocations.map(job).collect()
    };
    let (outputs, endings, hang) = supervise(targets, jobs, settings).await;
    Ended { outputs, ranks: is_mpirun.then_some(team.len()), endings, hang }
}

async fn supervise(
    team: &[&Target],
    jobs: Vec<Job>,
    settings: &Settings,
) -> (Vec<Spool>, Vec<Result<Ending>>, Option<String>) {
    let outputs = jobs.iter().map(|_| Default::default()).collect();
    let watch =
        Watch { outputs, lost_output: None, last_heard: Instant::now(), first_failure: None };
    let watch = Arc::new(Mutex::new(watch));
    let ids: Vec<_> = jobs.iter().map(|job| job.id).collect();
    let running = team.iter().zip(jobs).enumerate().map(|(index, (target, job))| {
        let (watch, listener) = (&watch, watch.clone());
        async move {
            let keep = move |line: String| listener.lock().hear(index, &line);
            let ending = target.handle.run_job(job, keep).await.map(|end| end.ending);
            if ending != Ok(Ending::Exited(0)) {
                watch.lock().first_failure.get_or_insert_with(Instant::now);
            }
            ending
        }
    });
    let mut running = std::pin::pin!(join_all(running));
    let mut fell_silent = false;
    let endings = loop {
        if let Ok(endings) = tokio::time::timeout(WATCH_INTERVAL, &mut running).await {
            break endings;
        }
        let (last_heard, first_failure) = {
            let watch = watch.lock();
            (watch.last_heard, watch.first_failure)
        };
        fell_silent = first_failure.is_none() && last_heard.elapsed() > settings.silence.0;
        if fell_silent || first_failure.is_some_and(|time| time.elapsed() > LAST_WORDS) {
            team.iter().zip(&ids).for_each(|(target, id)| target.handle.stop_job(*id));
            break running.await;
        }
    };
    let time = humantime::format_duration;
    let hang = match (fell_silent, endings.contains(&Ok(Ending::TimedOut))) {
        (true, _) => Some(format!("it printed nothing for {}", time(settings.silence.0))),
        (_, true) => Some(format!("it had not ended after {}", time(settings.deadline.0))),
        _ => None,
    };
    let mut watch = watch.lock();
    // Part of a log proves nothing, about the test or the host.
    if let Some(error) = &watch.lost_output {
        return (
            Vec::from_iter(ids.iter().map(|_| Spool::default())),
            vec![Err(error.clone()); ids.len()],
            None,
        );
    }
    (watch.outputs.drain(..).map(|(output, _)| output).collect(), endings, hang)
}

impl Watch {
    /// Past the limit a test counts as silent, so it is stopped and can't pass.
    fn hear(&mut self, job: usize, line: &str) {
        let Some((output, bytes)) = self.outputs.get_mut(job) else { return };
        if *bytes < LOG_LIMIT && self.lost_output.is_none() {
            self.last_heard = Instant::now();
            *bytes += line.len() + 1;
            let rest = if *bytes >= LOG_LIMIT { "fabprov: the rest was not kept\n" } else { "" };
            self.lost_output = output.append(&format!("{line}\n{rest}")).err();
        }
    }
}
