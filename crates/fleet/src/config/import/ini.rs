//! Ansible's INI inventories. An MPI hostfile or a plain list of hosts is one too, with no sections.

use std::sync::Arc;

use fabprov_model::error::{Error, Result};
use toml::{Table, Value};

use super::Draft;
use crate::config::document::{Source, Span};
use crate::config::hosts::split_host_list;

const SLOT_KEYS: [&str; 4] = ["slots", "max_slots", "max-slots", "cpu"];
/// In a hostfile's `host:N`, more than this is a port. No machine has so many slots.
const MOST_SLOTS: u16 = 1023;

enum Section {
    Hosts(String),
    Vars(String),
    Children(String),
}

fn value(text: &str) -> Value {
    match text.to_ascii_lowercase().as_str() {
        list if list.starts_with('[') => text.parse().unwrap_or_else(|_| text.into()),
        "true" => true.into(),
        "false" => false.into(),
        _ => text
            .parse::<i64>()
            .ok()
            .filter(|number| number.to_string() == text)
            .map_or(text.into(), Value::from),
    }
}

fn unquoted(text: &str) -> Option<&str> {
    ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote))
}

/// Ansible reads a group's value as Python if it can, so only a literal may have a comment after it.
fn group_value(name: &str, text: &str, draft: &mut Draft) -> Value {
    let literal = |text: &str| {
        unquoted(text).map(Value::from).or(Some(value(text)).filter(|it| !it.is_str()))
    };
    let mut comments =
        text.match_indices('#').filter(|(at, _)| text[..*at].ends_with([' ', '\t'])).peekable();
    let has_comment = comments.peek().is_some();
    let found =
        comments.find_map(|(at, _)| literal(text[..at].trim_end())).or_else(|| literal(text));
    if found.is_none() && has_comment {
        draft.left_out.insert(format!(
            "the comment after {name}: as in Ansible, it is a part of the value; remove it if it is not meant"
        ));
    }
    found.unwrap_or_else(|| text.into())
}

pub fn read(source: &Arc<Source>, draft: &mut Draft) -> Result<()> {
    let mut section = Section::Hosts("ungrouped".into());
    let is_hostfile = !source.text.contains("ansible_")
        && !source.text.lines().any(|line| line.trim_start().starts_with('['));
    for (number, line) in source.text.lines().enumerate() {
        let line = line.trim();
        if !line.is_empty() && !line.starts_with(['#', ';']) {
            read_line(line, is_hostfile, &mut section, draft).map_err(|error| {
                let span = Span { source: source.clone(), offset: 0 }.lines_on(number);
                match span.unseen_cause() {
                    Some(cause) => span.error(error).hint(cause),
                    None => error.at(span.location()),
                }
            })?;
        }
    }
    Ok(())
}

fn read_line(
    line: &str,
    is_hostfile: bool,
    section: &mut Section,
    draft: &mut Draft,
) -> Result<()> {
    let header = line.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    if let Some((header, _)) =
        header.filter(|(_, rest)| rest.is_empty() || rest.trim_start().starts_with(['#', ';']))
    {
        *section = match header.split_once(':') {
            None => Section::Hosts(header.into()),
            Some((group, "vars")) => Section::Vars(group.into()),
            Some((group, "children")) => Section::Children(group.into()),
            Some(_) => {
                return Err(Error::new("a section is [GROUP], [GROUP:vars] or [GROUP:children]"));
            }
        };
        return Ok(());
    }
    match section {
        Section::Children(group) => {
            draft.group(group).children.extend(line.split_whitespace().next().map(String::from))
        }
        Section::Vars(group) => {
            let (key, text) = line.split_once('=').ok_or_else(|| not_a_setting(line))?;
            let value = group_value(key.trim(), text.trim(), draft);
            draft.group(group).vars.insert(key.trim().into(), value);
        }
        Section::Hosts(group) => read_hosts(line, is_hostfile, group, draft)?,
    }
    Ok(())
}

fn not_a_setting(word: &str) -> Error {
    Error::new(format!("expected KEY=VALUE, not `{word}`"))
        .hint("put no space around `=`, and put a value with spaces in quotes")
}

fn read_hosts(line: &str, is_hostfile: bool, group: &str, draft: &mut Draft) -> Result<()> {
    // Open MPI takes `slots = 8` too.
    let line = match is_hostfile {
        true => line.split('=').map(str::trim).collect::<Vec<_>>().join("="),
        false => line.to_owned(),
    };
    let mut words = shlex::split(&line).ok_or_else(|| Error::new("a quote is not closed"))?;
    words.truncate(words.iter().take_while(|word| !word.starts_with(';')).count());
    let names = match is_hostfile {
        true => words.iter().take_while(|word| !word.contains('=')).count().max(1),
        false => 1,
    };
    let Some((names, settings)) = words.split_at_checked(names) else { return Ok(()) };
    let mut vars = Table::new();
    for word in settings {
        let setting = word.split_once('=').filter(|(key, _)| !key.is_empty());
        let (key, text) = setting.ok_or_else(|| not_a_setting(word))?;
        if !SLOT_KEYS.contains(&key) {
            vars.insert(key.into(), value(text));
        }
    }
    let names = names.join(",");
    let logins: Vec<_> = split_host_list(&names).filter(|login| !login.is_empty()).collect();
    check_is_a_list(&logins, !line.contains(','))?;
    for login in logins {
        let login = if is_hostfile { without_slots(login, draft) } else { login };
        draft.add_hosts(login, group, vars.clone())?;
    }
    Ok(())
}

/// A line of several words may also be a row of a table, as in /etc/hosts, or a sentence.
fn check_is_a_list(logins: &[&str], only_spaces_between: bool) -> Result<()> {
    let is_address = |login: &&&str| login.parse::<std::net::IpAddr>().is_ok();
    let is_number = |login: &&str| login.parse::<u64>().is_ok();
    let is_numbered = |login: &&str| login.contains(|c: char| c.is_ascii_digit());
    let addresses = logins.iter().filter(is_address).count();
    let is_row = (0 < addresses && addresses < logins.len()) || logins.iter().any(is_number);
    let is_prose = only_spaces_between && !logins.iter().all(is_numbered);
    match logins.len() > 1 && (is_row || is_prose) {
        true => Err(Error::new("it is not clear which words of this line are hosts").hint(
            "write one host on each line, with any settings as in `node1 ansible_host=192.0.2.1`; \
             begin a comment with #",
        )),
        false => Ok(()),
    }
}

/// MPICH and Intel MPI write `host:8` for eight slots.
fn without_slots<'a>(login: &'a str, draft: &mut Draft) -> &'a str {
    let Some((host, number)) = login.split_once(':') else { return login };
    match number.parse::<u16>() {
        Ok(..=MOST_SLOTS) if !host.contains('@') => {
            draft.left_out.insert(format!(
                "`:{number}` after a host: it is read as MPI slots; if it is a port, set `port`"
            ));
            host
        }
        _ => login,
    }
}
