//! A plan, and the outcome of an apply, as text.

use std::collections::BTreeMap;
use std::fmt::Write;

use console::style;
use fabprov_host::resources::Change;
use fabprov_host::system::text::shell_word;
use fabprov_model::error::{Details, Error, ErrorKind};

use super::text::{self, by_hosts, count, heading, host_list, indent, printable};
use crate::runs::{HostReport, Outcome, Status, TaskReport, UnpaidDebt};

/// Longer diffs are cut short, but never a script. `--json` has them whole.
const DIFF_LINES_SHOWN: usize = 200;

fn diff(hunks: &str, is_script: bool) -> String {
    let most = if is_script { usize::MAX - 1 } else { DIFF_LINES_SHOWN };
    let hunks = printable(hunks);
    let paint = |line: &str| match line.chars().next() {
        Some('+') => style(line).green().to_string(),
        Some('-') => style(line).red().to_string(),
        Some('@') => style(line).dim().to_string(),
        _ => line.to_owned(),
    };
    let more = hunks
        .lines()
        .count()
        .checked_sub(most + 1)
        .map(|more| format!("and {} more lines", more + 1));
    hunks.lines().take(most).map(paint).chain(more).map(|line| line + "\n").collect()
}

fn changes(task: &TaskReport, with_diffs: bool) -> String {
    let describe = |change: &Change| {
        let hunks = match &change.diff {
            Some(hunks) if with_diffs => diff(hunks, task.kind == "command"),
            None if with_diffs && change.diff_hidden => "(private, so the diff is hidden)\n".into(),
            _ => String::new(),
        };
        format!("{}\n{}", printable(&change.summary), indent(&hunks, 2))
    };
    task.outcome.changes.iter().map(describe).collect()
}

fn task(task: &TaskReport, planning: bool) -> String {
    let Outcome { status, notes, disruptive, reason, error, .. } = &task.outcome;
    let reason = printable(reason.as_deref().unwrap_or_default());
    let listed = changes(task, planning);
    let (mark, mut body) = match status {
        Status::WouldChange if disruptive.is_some() => (style("!").red().bold(), listed),
        Status::WouldChange => (style("~").yellow(), listed),
        Status::KnownAfter => (style("!").red(), format!("may reboot, known after {reason}\n")),
        Status::Held => (style("HELD").yellow().bold(), format!("{reason}\n{listed}")),
        Status::Failed => {
            (style("FAILED").red().bold(), error.as_ref().map(text::error).unwrap_or_default())
        }
        Status::Tolerated => {
            let error = error.as_ref().map(text::error).unwrap_or_default();
            (style("i").cyan(), format!("failed, as it may: {error}"))
        }
        _ => (style("i").cyan(), String::new()),
    };
    if let Some(why) =
        disruptive.as_ref().filter(|_| *status == Status::WouldChange && !task.is_reboot())
    {
        let _ = writeln!(body, "disruptive: {}", printable(why));
    }
    notes.iter().for_each(|note| body += &format!("note: {}\n", printable(note)));
    let (first, rest) = body.split_once('\n').unwrap_or((&body, ""));
    format!("  {mark} {}: {first}\n{}", style(printable(&task.title())).bold(), indent(rest, 4))
}

/// Tasks that only wait on another get a line between them.
fn is_minor(task: &TaskReport) -> bool {
    match task.outcome.status {
        Status::KnownAfter => !task.is_reboot(),
        Status::Held => task.outcome.changes.is_empty(),
        status => status == Status::Blocked,
    }
}

fn minor_lines(tasks: &[&TaskReport]) -> String {
    let reasons = tasks.iter().map(|task| {
        (
            task.name.as_str(),
            (task.outcome.status, task.outcome.reason.as_deref().unwrap_or_default()),
        )
    });
    let lines = by_hosts(reasons).into_iter().flat_map(|(mut names, reasons)| {
        // The items of a loop.
        names.dedup();
        reasons.into_iter().map(move |(status, reason)| match status {
            Status::KnownAfter => format!("  ? {}: known after {reason}\n", names.join(", ")),
            _ => format!("  - {}: not run: {reason}\n", names.join(", ")),
        })
    });
    printable(&lines.collect::<String>())
}

/// Errors that differ only in their numbers, as addresses do, are told once.
fn unreached(hosts: &[HostReport]) -> String {
    let mut groups = BTreeMap::<_, Vec<(&str, &Error)>>::new();
    for (name, error) in hosts.iter().filter_map(|host| Some((&host.name, host.error.as_ref()?))) {
        let Details { message, hint, output, .. } = error.details();
        let gist = message.replace(|c: char| c.is_ascii_digit(), "");
        groups.entry((gist, hint, output)).or_default().push((name, error));
    }
    let describe = |group: Vec<(&str, &Error)>| {
        let (names, (first, error)) = (Vec::from_iter(group.iter().map(|it| it.0)), group[0]);
        let differ = group.iter().any(|(_, other)| *other != error);
        let example = if differ {
            format!("(the message is {}'s) ", printable(first))
        } else {
            String::new()
        };
        let failed = if error.is(ErrorKind::Interrupted) || error.is(ErrorKind::Unavailable) {
            style("HELD").yellow()
        } else {
            style("FAILED").red()
        }
        .bold();
        heading(&names) + &indent(&format!("{failed} {example}{}", text::error(error)), 2)
    };
    groups.into_values().map(describe).collect()
}

fn debt(debt: &UnpaidDebt) -> String {
    let causes = Vec::from_iter(debt.causes.iter().map(String::as_str)).join(", ");
    let (task, old) = (&debt.task, shell_word(&debt.task));
    let (why, way) = match &debt.inventory {
        _ if debt.left_out => ("the tags leave it out".into(), "apply without them".into()),
        _ if debt.skipped => {
            ("its `when` is false".to_owned(), "it runs once that is true".to_owned())
        }
        Some(other) => (
            format!("it was left by {other}"),
            format!("apply that, or pay it with --pay-debt {old}=TASK"),
        ),
        None => (
            "no task here answers to that".to_owned(),
            format!("pay it with --pay-debt {old}=TASK"),
        ),
    };
    let text = format!(
        "{task}: {causes} changed, but {why}\n    hint: {way}; or forget it with --drop-debt {old}\n"
    );
    format!("  {} {}", style("OWED").yellow().bold(), printable(&text))
}

fn unpaid_debts(hosts: &[HostReport]) -> String {
    let all =
        hosts.iter().flat_map(|host| host.debts.iter().map(|debt| (host.name.as_str(), debt)));
    let mut text = String::new();
    for (names, debts) in by_hosts(all) {
        text += &heading(&names);
        text.extend(debts.into_iter().map(debt));
    }
    text
}

fn sections(hosts: &[HostReport], planning: bool) -> String {
    let mut text = unreached(hosts);
    // In an apply, each change was told as it was made.
    let is_told = |task: &&TaskReport| match task.outcome.status {
        Status::Ok | Status::Skipped | Status::Changed => !task.outcome.notes.is_empty(),
        _ => true,
    };
    let told = hosts.iter().flat_map(|host| {
        // A note that something awaits a reboot is moot once that has happened.
        let is_moot = move |task: &&TaskReport| {
            task.kind == "modprobe"
                && task.outcome.error.is_none()
                && host.has_reboot(Status::Changed)
        };
        host.tasks
            .iter()
            .filter(is_told)
            .filter(move |task| !is_moot(task))
            .map(|task| (host.name.as_str(), task))
    });
    for (names, tasks) in by_hosts(told) {
        let (minor, major): (Vec<_>, Vec<_>) = tasks.into_iter().partition(|task| is_minor(task));
        text += &heading(&names);
        major.iter().for_each(|major| text += &task(major, planning));
        text += &minor_lines(&minor);
    }
    text += &unpaid_debts(hosts);
    if text.is_empty() { text } else { text + "\n" }
}

fn tally(hosts: &[HostReport], words: &[(Status, &str)]) -> String {
    let total = |status| hosts.iter().map(|host| host.count(status)).sum::<usize>();
    let parts = words
        .iter()
        .filter(|(status, _)| total(*status) > 0)
        .map(|(status, word)| format!("{} {word}", total(*status)));
    let mut without_tasks = BTreeMap::<_, usize>::new();
    for error in hosts.iter().filter_map(|host| host.error.as_ref()) {
        let why = match error.details().kind {
            ErrorKind::Interrupted => "interrupted",
            ErrorKind::Refused => "refused",
            ErrorKind::NoRoot | ErrorKind::NeedsPassword => "without root",
            _ => "not reached",
        };
        *without_tasks.entry(why).or_default() += 1;
    }
    let without_tasks =
        without_tasks.iter().map(|(why, hosts)| format!("{} {why}", count(*hosts, "host")));
    let parts: Vec<_> = parts.chain(without_tasks).collect();
    if parts.is_empty() { "no tasks".into() } else { parts.join(", ") }
}

fn reboots(hosts: &[HostReport], status: Status, label: &str) -> String {
    let names: Vec<_> =
        hosts.iter().filter(|host| host.has_reboot(status)).map(|host| &host.name).collect();
    if names.is_empty() {
        String::new()
    } else {
        format!("{} {}\n", style(label).red().bold(), host_list(&names))
    }
}

pub fn plan(hosts: &[HostReport]) -> String {
    let words = [
        (Status::WouldChange, "to change"),
        (Status::KnownAfter, "not yet known"),
        (Status::Failed, "failed"),
        (Status::Blocked, "blocked"),
        (Status::Held, "held"),
        (Status::Tolerated, "allowed to fail"),
        (Status::Ok, "unchanged"),
        (Status::Skipped, "skipped"),
    ];
    let summary = format!("Plan for {}: {}\n", count(hosts.len(), "host"), tally(hosts, &words));
    sections(hosts, true)
        + &summary
        + &reboots(hosts, Status::WouldChange, "Will reboot:")
        + &reboots(hosts, Status::KnownAfter, "May reboot:")
        + &super::service::lines(hosts)
        + &busy(hosts)
}

fn busy(hosts: &[HostReport]) -> String {
    let busy: Vec<_> = hosts.iter().filter(|host| !host.busy.is_empty()).collect();
    let Some(first) = busy.first() else { return String::new() };
    let names = host_list(&Vec::from_iter(busy.iter().map(|host| &host.name)));
    let example = printable(&format!("{}: {}", first.name, first.busy[0]));
    let label = style("Busy now:").yellow().bold();
    format!("{label} {names} ({example})\n")
}

/// What went wrong or was left undone.
pub fn problems(hosts: &[HostReport]) -> String {
    sections(hosts, false)
}

pub fn summary(hosts: &[HostReport]) -> String {
    let words = [
        (Status::Changed, "changed"),
        (Status::Failed, "failed"),
        (Status::Blocked, "blocked"),
        (Status::Held, "held"),
        (Status::Tolerated, "allowed to fail"),
        (Status::Ok, "unchanged"),
        (Status::Skipped, "skipped"),
    ];
    let is_owed = |host: &&HostReport| {
        host.tasks.iter().any(|task| {
            task.is_reboot()
                && task.outcome.status == Status::Held
                && !task.outcome.changes.is_empty()
        })
    };
    let owing: Vec<_> = hosts.iter().filter(is_owed).cloned().collect();
    format!("Applied to {}: {}\n", count(hosts.len(), "host"), tally(hosts, &words))
        + &reboots(hosts, Status::Changed, "Rebooted:")
        + &reboots(&owing, Status::Held, "Reboot still owed:")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_that_failed_alike_share_a_section() {
        let host = |number: usize| {
            let why = if number == 40 { "refused" } else { "timed out" };
            let error = Some(Error::new(format!("192.0.2.{number}: {why}")));
            HostReport { name: format!("n{number}"), error, ..HostReport::default() }
        };
        assert_eq!(
            console::strip_ansi_codes(&unreached(&Vec::from_iter((1..=40).map(host)))),
            "n40\n  FAILED 192.0.2.40: refused\nn[1-39] (39 hosts)\n  FAILED (the message is n1's) 192.0.2.1: timed out\n"
        );
    }
}
