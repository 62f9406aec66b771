//! Ansible's INI inventories. An MPI hostfile is one too, with no sections and `slots=` as variables.

use std::sync::Arc;

use toml::{Table, Value};

use super::Draft;
use crate::config::document::{Source, Span};
use crate::error::{Error, Result};

enum Section {
    Hosts(String),
    Vars(String),
    Children(String),
}

fn value(text: &str) -> Value {
    match text.to_ascii_lowercase().as_str() {
        "true" => true.into(),
        "false" => false.into(),
        _ => text
            .parse::<i64>()
            .ok()
            .filter(|number| number.to_string() == text)
            .map_or(text.into(), Value::from),
    }
}

pub fn read(source: &Arc<Source>, draft: &mut Draft) -> Result<()> {
    let mut section = Section::Hosts("ungrouped".into());
    // MPICH and Intel MPI write `host:8` for eight slots. Only a file with sections means a port.
    let is_hostfile = !source.text.contains("ansible_")
        && !source.text.lines().any(|line| line.trim_start_matches('\u{feff}').starts_with('['));
    for (number, line) in source.text.trim_start_matches('\u{feff}').lines().enumerate() {
        let line = line.trim();
        if !line.is_empty() && !line.starts_with(['#', ';']) {
            read_line(line, is_hostfile, &mut section, draft).map_err(|error| {
                error.at(Span { source: source.clone(), offset: 0 }.lines_on(number).location())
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
    let not_a_setting = |word: &str| {
        Error::new(format!("expected KEY=VALUE, not `{word}`"))
            .hint("put a value with spaces in quotes")
    };
    match section {
        Section::Children(group) => {
            draft.group(group).children.extend(line.split_whitespace().next().map(String::from))
        }
        Section::Vars(group) => {
            let (key, text) = line.split_once('=').ok_or_else(|| not_a_setting(line))?;
            let unquoted = ['"', '\'']
                .iter()
                .find_map(|quote| text.trim().strip_prefix(*quote)?.strip_suffix(*quote));
            draft.group(group).vars.insert(
                key.trim().into(),
                unquoted.map_or_else(|| value(text.trim()), Value::from),
            );
        }
        Section::Hosts(group) => {
            let words = shlex::split(line).ok_or_else(|| Error::new("a quote is not closed"))?;
            let Some((login, settings)) = words.split_first() else { return Ok(()) };
            let mut vars = Table::new();
            for word in settings.iter().take_while(|word| !word.starts_with(';')) {
                let (key, text) = word.split_once('=').ok_or_else(|| not_a_setting(word))?;
                if !["slots", "max_slots", "max-slots", "cpu"].contains(&key) {
                    vars.insert(key.into(), value(text));
                }
            }
            let host = login
                .split_once(':')
                .filter(|(_, slots)| is_hostfile && slots.parse::<u32>().is_ok());
            draft.add_hosts(host.map_or(login, |(host, _)| host), group, vars)?;
        }
    }
    Ok(())
}
