//! Starts a test on a team of nodes, and ends it on all of them together.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::{
    mpirun,
    node::Node,
    settings::{Launcher, Settings},
    test::Test,
};
use crate::{
    error::Result,
    protocol::{Ending, Job},
};

/// After one node has failed, the others get this long to print their side of it.
const LAST_WORDS: Duration = Duration::from_secs(3);
/// A healthy log has some 100 kB. A kernel that has timed out may print without end.
const LOG_LIMIT: usize = 64 << 20;
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

pub struct Outcome {
    /// What each node printed.
    pub logs: Vec<String>,
    /// What mpirun itself printed.
    pub launcher_log: String,
    /// Of each node's job, or of the one mpirun. An error means that the host was lost.
    pub endings: Vec<Result<Ending>>,
    /// Why it was taken to have hung.
    pub hang: Option<String>,
}

struct Watch {
    outputs: Vec<String>,
    last_heard: Instant,
    first_failure: Option<Instant>,
}

pub async fn run(test: Test, team: &[&Node<'_>], settings: &Settings) -> Outcome {
    let invocations =
        team.iter().enumerate().map(|(rank, node)| node.invocation(test, team, rank, settings));
    let is_mpirun = settings.launcher == Launcher::Mpirun && team.len() > 1;
    let mut jobs = match is_mpirun {
        true => vec![mpirun::job(team, invocations, settings.deadline.0)],
        false => Vec::from_iter(invocations.map(|it| Job {
            env: it.env,
            cwd: Some(it.folder),
            ..Job::new(it.argv, settings.deadline.0)
        })),
    };
    jobs.iter_mut().for_each(|job| job.merge_stderr = true);
    let (mut logs, endings, hang) = supervise(team, jobs, settings).await;
    let mut launcher_log = String::new();
    if is_mpirun {
        (logs, launcher_log) = mpirun::split(&logs.concat(), team.len());
    }
    Outcome { logs, launcher_log, endings, hang }
}

async fn supervise(
    team: &[&Node<'_>],
    jobs: Vec<Job>,
    settings: &Settings,
) -> (Vec<String>, Vec<Result<Ending>>, Option<String>) {
    let outputs = vec![String::new(); jobs.len()];
    let watch = Watch { outputs, last_heard: Instant::now(), first_failure: None };
    let watch = Arc::new(Mutex::new(watch));
    let ids: Vec<_> = jobs.iter().map(|job| job.id).collect();
    let running = team.iter().zip(jobs).enumerate().map(|(index, (node, job))| {
        let (watch, listener) = (&watch, watch.clone());
        async move {
            let keep = move |line: String| listener.lock().hear(index, &line);
            let ending = node.target.session.run_job(job, keep).await.map(|end| end.ending);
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
            team.iter().zip(&ids).for_each(|(node, id)| node.target.session.stop_job(*id));
            break running.await;
        }
    };
    let time = humantime::format_duration;
    let hang = match (fell_silent, endings.contains(&Ok(Ending::TimedOut))) {
        (true, _) => Some(format!("it printed nothing for {}", time(settings.silence.0))),
        (_, true) => Some(format!("it had not ended after {}", time(settings.deadline.0))),
        _ => None,
    };
    (std::mem::take(&mut watch.lock().outputs), endings, hang)
}

impl Watch {
    /// Past the limit a test counts as silent, so it is stopped and can't pass.
    fn hear(&mut self, job: usize, line: &str) {
        let output = &mut self.outputs[job];
        if output.len() < LOG_LIMIT {
            self.last_heard = Instant::now();
            output.extend([line, "\n"]);
            if output.len() >= LOG_LIMIT {
                *output += "fabprov: the rest was not kept\n";
            }
        }
    }
}
