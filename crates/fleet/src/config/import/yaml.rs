//! Ansible's YAML inventories.

use std::sync::Arc;

use fabprov_model::error::{Error, Result};
use toml::{Table, Value};
use yaml_rust2::parser::{Event, MarkedEventReceiver, Parser};
use yaml_rust2::scanner::{Marker, ScanError, TScalarStyle};
use yaml_rust2::{Yaml, YamlLoader};

use super::Draft;
use crate::config::document::{Source, Span};

/// Each alias is a copy of its anchor, so a few dozen that nest would fill the memory.
const MAX_ALIASED_BYTES: usize = 256 << 20;

pub fn read(source: &Arc<Source>, draft: &mut Draft) -> Result<()> {
    let documents = load(source)?;
    documents.iter().flat_map(entries).try_for_each(|(name, group)| read_group(&name, group, draft))
}

/// A file of `group_vars/` or `host_vars/`.
pub fn read_vars(source: &Arc<Source>, draft: &mut Draft) -> Result<Table> {
    let mut all = Table::new();
    for document in load(source)? {
        if !matches!(document, Yaml::Hash(_) | Yaml::Null | Yaml::BadValue) {
            return Err(Error::new("it is not a table of variables")
                .hint("it is YAML, so each line is `name: value`"));
        }
        all.extend(vars(&document, draft));
    }
    Ok(all)
}

fn load(source: &Arc<Source>) -> Result<Vec<Yaml>> {
    let text = &source.text;
    refuse_nested_aliases(text)?;
    // A loader that is fed events keeps its errors to itself, so they come from a load of its own.
    YamlLoader::load_from_str(text).map_err(|error| not_yaml(&error, source))?;
    let mut reader = AnsibleScalars::default();
    Parser::new_from_str(text).load(&mut reader, true).map_err(|error| not_yaml(&error, source))?;
    Ok(reader.loader.documents().to_vec())
}

/// The line is not quoted, as it may hold a password.
fn not_yaml(error: &ScanError, source: &Arc<Source>) -> Error {
    let refusal = Error::new(format!("it is not valid YAML: {error}"));
    // The parser notices a no-break space only on a later line.
    match source.text.find('\u{a0}').map(|offset| Span { source: source.clone(), offset }) {
        Some(span) => refusal.hint(format!(
            "line {} has a no-break space, as text from a web page may; retype it",
            span.location().line
        )),
        None => refusal,
    }
}

/// Ansible reads YAML 1.1, where a bare `no` or `off` is false. The loader reads YAML 1.2.
#[derive(Default)]
struct AnsibleScalars {
    loader: YamlLoader,
    /// For each open table, whether its last node was a key; `None` for a list.
    open: Vec<Option<bool>>,
}

impl AnsibleScalars {
    /// Counts a node, and says whether it is a key.
    fn next_is_key(&mut self) -> bool {
        let Some(Some(was_key)) = self.open.last_mut() else { return false };
        *was_key = !*was_key;
        *was_key
    }
}

impl MarkedEventReceiver for AnsibleScalars {
    fn on_event(&mut self, mut event: Event, mark: Marker) {
        match &mut event {
            Event::Scalar(text, style, _, tag) => {
                let is_key = self.next_is_key();
                match text.as_str() {
                    _ if is_key => *style = TScalarStyle::DoubleQuoted,
                    _ if *style != TScalarStyle::Plain || tag.is_some() => {}
                    "yes" | "Yes" | "YES" | "on" | "On" | "ON" => *text = "true".into(),
                    "no" | "No" | "NO" | "off" | "Off" | "OFF" => *text = "false".into(),
                    "Null" | "NULL" => *text = "null".into(),
                    // A mode such as 0644, or a mask such as 0x10, keeps its spelling.
                    _ if Yaml::from_str(text)
                        .as_i64()
                        .is_some_and(|it| it.to_string() != *text) =>
                    {
                        *style = TScalarStyle::DoubleQuoted
                    }
                    _ => {}
                }
            }
            Event::MappingStart(..) | Event::SequenceStart(..) => {
                self.next_is_key();
                self.open.push(matches!(event, Event::MappingStart(..)).then_some(false));
            }
            Event::MappingEnd | Event::SequenceEnd => drop(self.open.pop()),
            Event::Alias(_) => drop(self.next_is_key()),
            _ => {}
        }
        self.loader.on_event(event, mark);
    }
}

fn refuse_nested_aliases(text: &str) -> Result<()> {
    let (mut parser, mut open, mut sizes, mut total) =
        (Parser::new_from_str(text), Vec::new(), std::collections::HashMap::new(), 0);
    while let Ok((event, _)) = parser.next_token() {
        match event {
            Event::StreamEnd => break,
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push((anchor, total))
            }
            Event::SequenceEnd | Event::MappingEnd => {
                sizes.extend(open.pop().map(|(anchor, before)| (anchor, total - before)))
            }
            Event::Scalar(text, _, anchor, _) => {
                total += text.len() + size_of::<Yaml>();
                sizes.insert(anchor, text.len());
            }
            Event::Alias(anchor) => total += sizes.get(&anchor).unwrap_or(&0) + size_of::<Yaml>(),
            _ => {}
        }
        if total > MAX_ALIASED_BYTES || open.len() > 64 {
            return Err(Error::new("it nests too deeply, or its aliases expand to too much"));
        }
    }
    Ok(())
}

/// A table's own entries come after those that `<<` merges in, so they win.
fn entries(table: &Yaml) -> Vec<(String, &Yaml)> {
    let (mut merged, mut own) = (Vec::new(), Vec::new());
    for (key, inner) in table.as_hash().into_iter().flatten() {
        match (value(key), inner) {
            (Some(Value::String(key)), Yaml::Array(tables)) if key == "<<" => {
                merged.extend(tables.iter().rev().flat_map(entries))
            }
            (Some(Value::String(key)), _) if key == "<<" => merged.extend(entries(inner)),
            (Some(Value::String(key)), _) => own.push((key, inner)),
            (key, _) => own.extend(key.map(|key| (key.to_string(), inner))),
        }
    }
    [merged, own].concat()
}

fn value(yaml: &Yaml) -> Option<Value> {
    Some(match yaml {
        // A number such as 3.10 is a version, and keeps its spelling.
        Yaml::String(text) | Yaml::Real(text) => text.as_str().into(),
        Yaml::Integer(number) => (*number).into(),
        Yaml::Boolean(value) => (*value).into(),
        Yaml::Array(items) => Value::Array(items.iter().filter_map(value).collect()),
        Yaml::Hash(_) => Value::Table(table(yaml)),
        _ => return None,
    })
}

fn table(yaml: &Yaml) -> Table {
    entries(yaml).into_iter().filter_map(|(key, inner)| Some((key, value(inner)?))).collect()
}

fn holds_null(yaml: &Yaml) -> bool {
    match yaml {
        Yaml::Array(items) => items.iter().any(holds_null),
        Yaml::Hash(table) => table.values().any(holds_null),
        other => value(other).is_none(),
    }
}

fn vars(yaml: &Yaml, draft: &mut Draft) -> Table {
    for (name, _) in entries(yaml).into_iter().filter(|(_, inner)| holds_null(inner)) {
        draft.left_out.insert(format!("{name}, or a part of it: it is null, which TOML can't say"));
    }
    table(yaml)
}

fn read_group(name: &str, group: &Yaml, draft: &mut Draft) -> Result<()> {
    for (key, inner) in entries(group) {
        match (key.as_str(), inner) {
            ("hosts", Yaml::String(host)) => draft.add_hosts(host, name, Table::new())?,
            ("hosts", Yaml::Hash(_) | Yaml::Null) => {
                for (host, own) in entries(inner) {
                    let own = vars(own, draft);
                    draft.add_hosts(&host, name, own)?;
                }
            }
            ("vars", _) => {
                let own = vars(inner, draft);
                draft.group(name).vars.extend(own);
            }
            ("children", Yaml::Hash(_) | Yaml::Null) => {
                for (child, inner) in entries(inner) {
                    read_group(&child, inner, draft)?;
                    draft.group(name).children.insert(child);
                }
            }
            _ => {
                return Err(Error::new(format!(
                    "the group `{name}` has a `{key}` that is not understood"
                ))
                .hint("a group has the tables `hosts`, `vars` and `children`"));
            }
        }
    }
    Ok(())
}
