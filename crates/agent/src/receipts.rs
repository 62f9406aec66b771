//! What lets a step run once, whatever becomes of the link or of this agent.
//!
//! Each step is logged before it begins. An agent that has lost its link finishes its steps, and
//! leaves their answers for the next. A step that is in the log and has no answer was cut short.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fabprov_host::resources::{Converged, Step};
use fabprov_host::system::files::{Attributes, Mode};
use fabprov_host::system::process::{Family, Progress};
use fabprov_host::system::{files, state_dir};
use fabprov_model::error::{Error, ErrorKind, Result};
use fabprov_protocol::Ticket;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Another run's log is kept this long, in case that run is only reconnecting.
const LOG_LIFE: Duration = Duration::from_secs(24 * 3600);
const LOG: &str = "log";
const ANSWERS: &str = "answers";

/// A line of the log. It serves one run, so it is no stored format: a line that can't be read is
/// passed over.
#[derive(Serialize, Deserialize)]
enum Entry {
    Began {
        ticket: u64,
        task: String,
        family: Family,
        timeout: Duration,
    },
    Ended(u64),
    /// It only asked for a file, and may be sent again.
    Withdrawn(u64),
}

type Answers = BTreeMap<u64, Result<Converged>>;

#[derive(Default)]
pub struct Receipts(Mutex<State>);

#[derive(Default)]
struct State {
    run: Option<u64>,
    /// By the run's earlier agents.
    begun: BTreeSet<u64>,
    answers: Answers,
}

fn folder() -> PathBuf {
    state_dir().join("steps")
}

fn path(run: u64, extension: &str) -> PathBuf {
    folder().join(format!("{run:016x}.{extension}"))
}

/// Each step that began, with its entry if it never ended.
fn read_log(path: &Path) -> BTreeMap<u64, Option<Entry>> {
    let mut steps = BTreeMap::new();
    let log = std::fs::read_to_string(path).unwrap_or_default();
    for entry in log.lines().filter_map(|line| serde_json::from_str(line).ok()) {
        match entry {
            Entry::Began { ticket, .. } => steps.insert(ticket, Some(entry)),
            Entry::Ended(ticket) => steps.insert(ticket, None),
            Entry::Withdrawn(ticket) => steps.remove(&ticket),
        };
    }
    steps
}

/// The programs of an agent that was killed go on without it, and get the time that they had.
fn wait_for_orphan(
    entry: &Entry,
    progress: &Progress,
    is_wanted: impl Fn() -> Result<()>,
) -> Result<()> {
    let Entry::Began { task, family, timeout, .. } = entry else { return Ok(()) };
    let began = Instant::now();
    while family.is_at_work() {
        is_wanted()?;
        if began.elapsed() > *timeout {
            family.end(None);
            break;
        }
        progress(format!("waiting for `{task}`, whose agent died"));
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

impl State {
    /// Says whether the entry was written.
    fn log(&self, entry: &Entry) -> bool {
        let (Some(run), Ok(line)) = (self.run, serde_json::to_string(entry)) else { return false };
        let path = path(run, LOG);
        let open = || File::options().create(true).append(true).mode(0o600).open(&path);
        let file = open().or_else(|_| std::fs::create_dir_all(folder()).and_then(|()| open()));
        // The newline comes first, in case the disk filled up in the middle of the last line.
        file.and_then(|mut file| file.write_all(format!("\n{line}").as_bytes())).is_ok()
    }
}

impl Receipts {
    /// With the host's lock: waits for what earlier agents left running, and takes over their answers.
    pub fn take_over(
        &self,
        run: u64,
        progress: &Progress,
        is_wanted: impl Fn() -> Result<()>,
    ) -> Result<()> {
        if self.0.lock().run.is_some() {
            return Ok(());
        }
        let mut state = State { run: Some(run), ..State::default() };
        for file in files::list(folder()) {
            if file.extension().is_some_and(|extension| extension == LOG) {
                let steps = read_log(&file);
                for unended in steps.values().flatten() {
                    wait_for_orphan(unended, progress, &is_wanted)?;
                }
                let age =
                    file.metadata().ok().and_then(|found| found.modified().ok()?.elapsed().ok());
                if file == path(run, LOG) {
                    state.begun = steps.into_keys().collect();
                } else if age.is_some_and(|age| age > LOG_LIFE) {
                    let _ = files::remove(&file);
                }
            } else if file == path(run, ANSWERS) {
                state.answers = files::read_json(&file).unwrap_or_default();
            } else {
                // Another run's answers may hold secrets.
                let _ = files::remove(&file);
            }
        }
        *self.0.lock() = state;
        Ok(())
    }

    /// Runs `work` unless the ticket has been used, in which case it gives what came of that.
    pub fn once(
        &self,
        ticket: Ticket,
        step: &Step,
        family: Family,
        work: impl FnOnce() -> Result<Converged>,
    ) -> Result<Converged> {
        let (number, task) = (ticket.number, step.situation.task.clone());
        {
            let state = self.0.lock();
            if let Some(answer) = state.answers.get(&number) {
                return answer.clone();
            }
            if state.begun.contains(&number) {
                return Err(cut_short("the agent died during this task"));
            }
            // A full disk must not keep a task from freeing it. But then the log proves nothing.
            let began = Entry::Began { ticket: number, task, family, timeout: step.timeout };
            if !state.log(&began) && ticket.was_sent_before {
                return Err(cut_short(
                    "the link dropped during this task, and the host can't keep a record of it",
                ));
            }
        }
        let answer = work();
        let mut state = self.0.lock();
        if answer.as_ref().is_err_and(|error| error.is(ErrorKind::NeedsUpload)) {
            state.log(&Entry::Withdrawn(number));
        } else {
            state.log(&Entry::Ended(number));
            state.answers.insert(number, answer.clone());
        }
        answer
    }

    /// The controller has every answer.
    pub fn clear(&self) {
        let mut state = self.0.lock();
        state.answers.clear();
        for file in state.run.iter().flat_map(|run| [path(*run, LOG), path(*run, ANSWERS)]) {
            let _ = files::remove(&file);
        }
    }

    /// If this fails, the steps count as cut short. Diffs may hold secrets, hence the mode.
    pub fn save(&self) {
        let state = self.0.lock();
        if let Some(run) = state.run.filter(|_| !state.answers.is_empty())
            && let Ok(json) = serde_json::to_vec(&state.answers)
        {
            let private = Attributes { mode: Some(Mode(0o600)), ..Attributes::default() };
            let _ = files::replace(&path(run, ANSWERS), &json, &private);
        }
    }
}

fn cut_short(what_happened: &str) -> Error {
    Error::new(format!("{what_happened}, so it may have run in part or in full"))
        .hint("it was not run again: see what it left on the host, then apply again")
        .of_kind(ErrorKind::CutShort)
}
