//! A TOML file as a tree in which every value remembers where it was written.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fabprov_model::error::{Context, Error, Location, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::suggest;

const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Debug)]
pub struct Source {
    pub name: String,
    /// What relative paths in it are relative to.
    pub folder: PathBuf,
    pub text: String,
}

/// Reads a file of at most `limit` bytes.
pub fn read_limited(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    match read.with_context(|| format!("cannot read {}", path.display()))? as u64 > limit {
        true => {
            Err(Error::new(format!("{} is over the limit of {} MiB", path.display(), limit >> 20)))
        }
        false => Ok(bytes),
    }
}

impl Source {
    pub fn read(path: &Path) -> Result<Arc<Self>> {
        let text = String::from_utf8(read_limited(path, MAX_FILE_BYTES)?)
            .with_context(|| format!("{} is not UTF-8 text", path.display()))
            .map_err(|error| error.hint("save it as UTF-8"))?;
        Ok(Arc::new(Self {
            name: path.display().to_string(),
            folder: path.parent().unwrap_or(path).into(),
            text,
        }))
    }
}

#[derive(Clone, Debug)]
pub struct Span {
    pub source: Arc<Source>,
    pub offset: usize,
}

impl Span {
    /// The start of the `line`th line from here, counting this one as 0.
    pub fn lines_on(&self, line: usize) -> Self {
        let rest = self.source.text.get(self.offset..).unwrap_or_default();
        // TOML drops a line break that directly follows the opening quotes.
        let opens_alone = ["\"\"\"", "'''"].iter().any(|quotes| {
            rest.strip_prefix(quotes).is_some_and(|text| text.starts_with(['\n', '\r']))
        });
        let spans_lines = self.offset == 0 || rest.starts_with("\"\"\"") || rest.starts_with("'''");
        let skipped = rest.split_inclusive('\n').take(if spans_lines {
            line + usize::from(opens_alone)
        } else {
            0
        });
        Self {
            source: self.source.clone(),
            offset: self.offset + skipped.map(str::len).sum::<usize>(),
        }
    }

    pub fn location(&self) -> Location {
        let text = &self.source.text;
        let before = text.get(..self.offset).unwrap_or(text);
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        Location {
            file: self.source.name.clone(),
            line: before.matches('\n').count() + 1,
            column: before[start..].chars().count() + 1,
            text: text[start..].lines().next().unwrap_or_default().chars().take(200).collect(),
        }
    }

    /// Why a line that looks right does not parse.
    pub fn unseen_cause(&self) -> Option<&'static str> {
        match self.location().text {
            line if line.contains('\u{a0}') => {
                Some("the line has a no-break space, as text from a web page may; retype it")
            }
            line if line.contains('\r') => {
                Some("the lines end in CR alone; save the file with LF or CRLF")
            }
            line if line.starts_with("```") => Some("remove the Markdown fences around it"),
            _ => None,
        }
    }

    pub fn error(&self, message: impl std::fmt::Display) -> Error {
        Error::new(message).at(self.location())
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub(super) value: Value,
    pub(super) span: Span,
}

#[derive(Clone, Debug)]
pub enum Value {
    Text(String),
    /// Numbers keep their spelling, which is what a mode or a version such as `1.10` means.
    Integer(i64, String),
    Float(f64, String),
    Bool(bool),
    List(Vec<Node>),
    Table(Vec<Entry>),
    /// A template that can't be filled in yet.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub key_span: Span,
    pub node: Node,
}

impl Entry {
    pub fn unknown_key<'a>(&self, known: impl IntoIterator<Item = &'a str>) -> Error {
        self.key_span.error(format!("unknown key `{}`", self.key)).hint(suggest(&self.key, known))
    }
}

impl Node {
    pub(super) fn parse(source: &Arc<Source>) -> Result<Self> {
        let table = DeTable::parse(&source.text).map_err(|error| {
            let span = Span { source: source.clone(), offset: error.span().map_or(0, |span| span.start) };
            let usual = match error.message().contains("duplicate") {
                true => "each host, task and key can be given only once",
                false => "text needs straight quotes, and a name with brackets or dots does too, as in [hosts.\"gpu[1-8]\"]",
            };
            let hint = span.unseen_cause().unwrap_or(usual);
            span.error(format!("this is not valid TOML: {}", error.message())).hint(hint)
        })?;
        Self::convert(Spanned::new(0..0, DeValue::Table(table.into_inner())), source)
    }

    fn convert(value: Spanned<DeValue<'_>>, source: &Arc<Source>) -> Result<Self> {
        let at = |offset| Span { source: source.clone(), offset };
        let (span, spelling) =
            (at(value.span().start), source.text.get(value.span()).unwrap_or_default());
        let out_of_range = || span.error(format!("the number {spelling} is out of range"));
        let value = match value.into_inner() {
            // A file saved on Windows must not put carriage returns into scripts and configs.
            DeValue::String(text) if spelling.contains("\r\n") => {
                Value::Text(text.replace("\r\n", "\n"))
            }
            DeValue::String(text) => Value::Text(text.into()),
            DeValue::Integer(number) => Value::Integer(
                i64::from_str_radix(number.as_str(), number.radix()).map_err(|_| out_of_range())?,
                spelling.replace('_', ""),
            ),
            DeValue::Float(number) => {
                Value::Float(number.as_str().parse().map_err(|_| out_of_range())?, spelling.into())
            }
            DeValue::Boolean(value) => Value::Bool(value),
            DeValue::Datetime(_) => Value::Text(spelling.into()),
            DeValue::Array(items) => Value::List(
                items.into_iter().map(|item| Self::convert(item, source)).collect::<Result<_>>()?,
            ),
            DeValue::Table(table) => {
                let entry = |(key, value): (Spanned<_>, _)| {
                    let key_span = at(key.span().start);
                    Ok(Entry {
                        key: String::from(key.into_inner()),
                        key_span,
                        node: Self::convert(value, source)?,
                    })
                };
                Value::Table(table.into_iter().map(entry).collect::<Result<_>>()?)
            }
        };
        Ok(Self { value, span })
    }

    pub(super) fn with(&self, value: Value) -> Self {
        Self { value, span: self.span.clone() }
    }

    pub fn location(&self) -> Location {
        self.span.location()
    }

    /// The same wherever in a file it stands.
    pub(super) fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Text(text) | Value::Integer(_, text) | Value::Float(_, text) => {
                text.as_str().into()
            }
            Value::Bool(value) => (*value).into(),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Table(entries) => {
                entries.iter().map(|it| (&it.key, it.node.to_json())).collect()
            }
            Value::Unknown => serde_json::Value::Null,
        }
    }

    pub(super) fn entries(&self) -> Result<&[Entry]> {
        match &self.value {
            Value::Table(entries) => Ok(entries),
            Value::List(_) => Err(self
                .span
                .error("expected a table, not a list")
                .hint("each one is a table with a name, as in [hosts.NAME] or [tasks.NAME]")),
            _ => Err(self
                .span
                .error("expected a table")
                .hint("write it as `{ key = value }`, or as `{}` if it has no settings")),
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        // Not through `entries`, whose error costs a pass over the file to find its line.
        let Value::Table(entries) = &self.value else { return None };
        entries.iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }

    /// The entries of a table that may be left out.
    pub(super) fn entries_of(&self, key: &str) -> Result<&[Entry]> {
        self.get(key).map_or(Ok(&[]), Self::entries)
    }

    /// One value stands for a list of one.
    pub(super) fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// The names in a list that may be left out, each with its place.
    pub(super) fn names(&self, key: &str) -> Result<Vec<(String, Span)>> {
        let items = self.get(key).map_or(&[][..], Self::items);
        items.iter().map(|item| Ok((item.decode()?, item.span.clone()))).collect()
    }

    pub(super) fn only_keys(&self, known: &[&str]) -> Result<()> {
        let stray = self.entries()?.iter().find(|entry| !known.contains(&entry.key.as_str()));
        stray.map_or(Ok(()), |entry| Err(entry.unknown_key(known.iter().copied())))
    }

    /// The table with only the keys that pass.
    pub(super) fn filtered(&self, keep: impl Fn(&str) -> bool) -> Result<Self> {
        Ok(self.with(Value::Table(
            self.entries()?.iter().filter(|entry| keep(&entry.key)).cloned().collect(),
        )))
    }
}
