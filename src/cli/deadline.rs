//! `validate --deadline`: an answer in time, whatever hangs.

use std::io::Write;
use std::time::Duration;

use fabprov_fleet::interrupt;
use fabprov_validate::{Settings, Time};

use super::Exit;

/// Slurm kills a health check after 60 s.
pub const OF_A_HEALTH_CHECK: Duration = Duration::from_secs(50);

/// Each stage has a little less time than the next, so that a GPU that hangs is reported as one, and a
/// run that is stopped still prints what it saw.
pub fn keep(limit: Duration, settings: &mut Settings) {
    let reading = &mut settings.suites.health.deadline;
    *reading = Time(reading.0.min(limit.mul_f64(0.6)));
    std::thread::spawn(move || {
        std::thread::sleep(limit.mul_f64(0.9));
        interrupt::request();
        std::thread::sleep(limit.mul_f64(0.1));
        let limit = humantime::format_duration(limit);
        let _ = writeln!(std::io::stderr(), "incomplete: no result within the deadline of {limit}");
        std::process::exit(Exit::Incomplete.code().into());
    });
}
