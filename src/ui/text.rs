//! Small pieces of terminal output.

use std::collections::BTreeMap;
use std::fmt::Write;

use console::style;
pub use fabprov_fleet::config::host_list;
use fabprov_model::error::Error;

/// Text from a host or a file, with nothing left in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    let harmless = |c: char| if c.is_control() && c != '\n' && c != '\t' { '\u{fffd}' } else { c };
    console::strip_ansi_codes(&fabprov_fleet::secrets::mask(text))
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .chars()
        .map(harmless)
        .collect()
}

pub fn indent(text: &str, width: usize) -> String {
    text.lines()
        .map(|line| if line.is_empty() { "\n".into() } else { format!("{:width$}{line}\n", "") })
        .collect()
}

/// "1 host", "2 hosts"
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Each distinct item once, under the hosts that have it. Both keep the order in which they came.
pub fn by_hosts<'a, T: Ord>(
    items: impl IntoIterator<Item = (&'a str, T)>,
) -> Vec<(Vec<&'a str>, Vec<T>)> {
    let mut hosts_of = BTreeMap::<T, (usize, Vec<&str>)>::new();
    for (host, item) in items {
        let place = hosts_of.len();
        hosts_of.entry(item).or_insert((place, Vec::new())).1.push(host);
    }
    let mut items: Vec<_> = hosts_of.into_iter().collect();
    items.sort_by_key(|(_, (place, _))| *place);
    let mut groups: Vec<(Vec<&str>, Vec<T>)> = Vec::new();
    for (item, (_, hosts)) in items {
        match groups.iter_mut().find(|(known, _)| *known == hosts) {
            Some((_, items)) => items.push(item),
            None => groups.push((hosts, vec![item])),
        }
    }
    groups
}

pub fn heading(hosts: &[&str]) -> String {
    let many = if hosts.len() > 2 { format!(" ({} hosts)", hosts.len()) } else { String::new() };
    format!("{}{many}\n", style(printable(&host_list(hosts))).bold())
}

/// The cause, the place, the program's output, and last what to try.
pub fn error(error: &Error) -> String {
    let details = error.details();
    let mut text = format!("{}\n", printable(&details.message));
    if let Some(place) = &details.location {
        let _ = writeln!(text, "  --> {}:{}:{}", printable(&place.file), place.line, place.column);
        let _ = writeln!(text, "   | {}", printable(&place.text));
    }
    for line in printable(details.output.as_deref().unwrap_or_default()).lines() {
        let _ = writeln!(text, "  | {line}");
    }
    if let Some(hint) = &details.hint {
        let _ = writeln!(
            text,
            "{} {}",
            style("hint:").cyan(),
            printable(hint).replace('\n', "\n      ")
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_cannot_drive_the_terminal() {
        assert!(!printable("a\x1b[2J\x1b]0;title\x07b\x08\u{9b}").contains(char::is_control));
    }
}
