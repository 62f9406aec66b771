//! Waits for a scheduler's job, within the suite's limits.

use std::time::{Duration, Instant};

use fabprov_fleet::interrupt;
use fabprov_model::error::Result;
use humantime::format_duration;

use super::launcher::scheduler_error;
use super::settings::Settings;
use crate::results::{Code, Finding, Subject};

/// Schedulers are shared, so a long job is asked about less and less often.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A busy scheduler drops a question now and then.
const ERRORS_IN_A_ROW: usize = 5;

pub enum State {
    /// With the reason.
    Waiting(String),
    /// With the last line that it printed.
    Running(String),
    Over(Result<(), Finding>),
}

/// Unless `look` has said that the job is over, it is the caller's to cancel.
pub async fn watch(
    job: &str,
    settings: &Settings,
    show: impl Fn(String),
    mut look: impl AsyncFnMut() -> Result<State>,
) -> Result<(), Finding> {
    let watching = async {
        let (submitted, mut started) = (Instant::now(), None);
        let (mut pause, mut errors, mut shown) = (FIRST_PAUSE, 0, String::new());
        loop {
            let state = look().await;
            errors = if state.is_err() { errors + 1 } else { 0 };
            let news = match state {
                Ok(State::Over(ending)) => return ending,
                Ok(State::Waiting(reason)) if submitted.elapsed() >= settings.start_timeout() => {
                    let limit = format_duration(settings.start_timeout());
                    let evidence = format!("{job} was still waiting after {limit}: {reason}");
                    return Err(Finding::new(Code::JOB_NOT_STARTED, Subject::Fleet, evidence));
                }
                Ok(State::Waiting(reason)) => format!("{job} is waiting: {reason}"),
                Ok(State::Running(line)) => {
                    if started.get_or_insert_with(Instant::now).elapsed() >= settings.deadline.0 {
                        return Err(timed_out(job, settings));
                    }
                    format!(
                        "{job} is running: {}",
                        Vec::from_iter(line.split_whitespace()).join(" ")
                    )
                }
                Err(error) if errors >= ERRORS_IN_A_ROW => return Err(scheduler_error(error)),
                Err(error) => error.to_string(),
            };
            if news != shown {
                show(news.clone());
                shown = news;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause.mul_f32(1.25));
        }
    };
    interrupt::unless_requested(watching).await.ok_or_else(interrupted)?
}

pub fn timed_out(job: &str, settings: &Settings) -> Finding {
    let evidence =
        format!("{job} was still running after {}", format_duration(settings.deadline.0));
    let finding = Finding::new(Code::TEST_TIMED_OUT, Subject::Fleet, evidence);
    let fix =
        format!("{}; if it is only slow, raise `deadline` under [suites.nccl-tests]", finding.fix);
    finding.fix(fix)
}

pub fn interrupted() -> Finding {
    Finding::new(Code::INTERRUPTED, Subject::Fleet, "nccl-tests")
}
