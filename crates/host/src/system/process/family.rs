//! All the processes that one step or job has started, wherever they have gone since.
//!
//! A process group alone loses those that call `setsid` or `setpgid`, and the tree of parents loses
//! those whose parent has exited. So a family also carries a mark in its environment.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

const MARK: &str = "FABPROV_STEP";
/// Between SIGTERM and SIGKILL. mpirun needs this long to end its ranks on other hosts.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Family(String);

/// A process that has not exited, as /proc/PID/stat describes it.
#[derive(Clone, Copy)]
struct Stat {
    pid: i32,
    is_stopped: bool,
    parent: i32,
    group: i32,
    session: i32,
    /// With the pid, this names a process for good.
    started: u64,
}

impl Stat {
    fn of(pid: i32) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The program's name comes before the fields, in parentheses, and may hold anything.
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let state = *fields.first().filter(|state| !["Z", "X"].contains(state))?;
        Some(Self {
            pid,
            is_stopped: state.eq_ignore_ascii_case("t"),
            parent: fields.get(1)?.parse().ok()?,
            group: fields.get(2)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
        })
    }

    fn all() -> Vec<Self> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::of(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    fn is_alive(&self) -> bool {
        Self::of(self.pid).is_some_and(|now| now.started == self.started)
    }
}

/// Whether SIGSTOP or a debugger holds the process.
pub fn is_stopped(pid: i32) -> bool {
    Stat::of(pid).is_some_and(|stat| stat.is_stopped)
}

impl Default for Family {
    fn default() -> Self {
        Self(format!("{:016x}", fastrand::u64(..)))
    }
}

impl Family {
    /// Makes the program a member, and the leader of a process group of its own.
    pub fn adopt(&self, command: &mut Command) {
        command.env(MARK, &self.0).process_group(0);
    }

    fn has_mark(&self, pid: i32) -> bool {
        let entry = format!("{MARK}={}", self.0);
        let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|found| found == entry.as_bytes())
    }

    /// Those with the mark or in `group`, and their descendants.
    fn members(&self, group: Option<Pid>) -> Vec<Stat> {
        let is_member = |stat: &Stat| {
            group.is_some_and(|group| group.as_raw() == stat.group) || self.has_mark(stat.pid)
        };
        let (mut members, mut others): (Vec<_>, Vec<_>) =
            Stat::all().into_iter().partition(is_member);
        loop {
            let parents: BTreeSet<_> = members.iter().map(|stat| stat.pid).collect();
            members.extend(others.extract_if(.., |stat| parents.contains(&stat.parent)));
            if members.len() == parents.len() {
                return members;
            }
        }
    }

    /// Whether a program that was adopted is still running. Daemons do not count: they lead a
    /// session, or no process group.
    pub fn is_at_work(&self) -> bool {
        let is_program = |stat: &Stat| stat.pid == stat.group && stat.pid != stat.session;
        Stat::all().iter().any(|stat| is_program(stat) && self.has_mark(stat.pid))
    }

    /// Ends every member, politely at first. One that is stuck in the kernel is left behind.
    pub fn end(&self, group: Option<Pid>) {
        let mut members = Vec::new();
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            // Those found before stay listed, as the first signal may have ended their parents.
            members.extend(self.members(group));
            members.retain(Stat::is_alive);
            if let Some(group) = group {
                let _ = killpg(group, signal);
            }
            // Only once each: mpirun takes a second SIGTERM as an order to leave its ranks behind.
            for member in members.iter().filter(|stat| group != Some(Pid::from_raw(stat.group))) {
                let _ = kill(Pid::from_raw(member.pid), signal);
            }
            let sent = Instant::now();
            while members.iter().any(Stat::is_alive) && sent.elapsed() < GRACE {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}
