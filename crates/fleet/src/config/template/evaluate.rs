//! Running one template over some variables, and noting which of them it read.

use std::collections::BTreeSet;
use std::sync::Arc;

use minijinja::value::{Object, ValueKind};
use minijinja::{ErrorKind, Value as Jinja};
use parking_lot::Mutex;

use super::{MAX_OUTPUT_BYTES, SHELL, TEXT, Vars, is_list, plain_text};
use crate::config::document::{Entry, Node, Span, Value};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    Text,
    /// Text in which each value is one quoted word.
    Shell,
    /// The value of a sole placeholder. `none` gives nothing.
    Value,
    /// A sole placeholder, as true or false. Text stays text, for the caller to judge.
    Condition,
}

pub struct Evaluation {
    pub result: Result<Option<Value>, minijinja::Error>,
    /// The variables that it asked for, whether or not they are set.
    pub read: BTreeSet<String>,
}

#[derive(Debug)]
struct Watched {
    values: Arc<Vars>,
    read: Mutex<BTreeSet<String>>,
}

impl Object for Watched {
    fn get_value(self: &Arc<Self>, key: &Jinja) -> Option<Jinja> {
        let name = key.as_str()?;
        self.read.lock().insert(name.to_owned());
        self.values.get(name).cloned()
    }
}

/// Fuel counts steps, and a few of those can make any amount of text.
struct Bounded(Vec<u8>);

impl std::io::Write for Bounded {
    fn write(&mut self, more: &[u8]) -> std::io::Result<usize> {
        match self.0.len() + more.len() > MAX_OUTPUT_BYTES {
            true => Err(std::io::ErrorKind::FileTooLarge.into()),
            false => self.0.write(more),
        }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn evaluate(text: &str, form: Form, span: &Span, values: &Arc<Vars>) -> Evaluation {
    let watched = Arc::new(Watched { values: values.clone(), read: Mutex::default() });
    let result = run(text, form, span, Jinja::from_dyn_object(watched.clone()));
    let read = std::mem::take(&mut *watched.read.lock());
    Evaluation { result, read }
}

fn run(
    text: &str,
    form: Form,
    span: &Span,
    context: Jinja,
) -> Result<Option<Value>, minijinja::Error> {
    if let Form::Text | Form::Shell = form {
        let environment = if form == Form::Shell { &SHELL } else { &TEXT };
        let mut output = Bounded(Vec::new());
        environment.template_from_str(text)?.render_captured_to(context, &mut output)?;
        return Ok(Some(Value::Text(String::from_utf8_lossy(&output.0).into_owned())));
    }
    let expression = text.get(2..text.len().saturating_sub(2)).unwrap_or_default();
    let value = TEXT.compile_expression(expression)?.eval(context)?;
    match (form, value.as_str()) {
        _ if value.is_undefined() => Err(ErrorKind::UndefinedError.into()),
        (Form::Condition, Some(text)) => Ok(Some(Value::Text(text.to_owned()))),
        (Form::Condition, None) => Ok(Some(Value::Bool(value.is_true()))),
        _ => from_jinja(&value, span, &mut 0),
    }
}

/// `None` for `none`, which leaves a key out. `bytes` counts the size of all that was converted.
fn from_jinja(
    value: &Jinja,
    span: &Span,
    bytes: &mut usize,
) -> Result<Option<Value>, minijinja::Error> {
    let node = |value| Node { value, span: span.clone() };
    let converted = match value.kind() {
        ValueKind::None => None,
        ValueKind::Map => {
            let mut entries = Vec::new();
            for key in value.try_iter()? {
                let inner = from_jinja(&value.get_item(&key)?, span, bytes)?;
                let (key, key_span) = (key.to_string(), span.clone());
                *bytes += key.len() + size_of::<Entry>();
                entries.extend(inner.map(|inner| Entry { key, key_span, node: node(inner) }));
            }
            Some(Value::Table(entries))
        }
        _ if is_list(value) => {
            let mut items = Vec::new();
            for item in value.try_iter()? {
                *bytes += size_of::<Node>();
                items.extend(from_jinja(&item, span, bytes)?.map(node));
            }
            Some(Value::List(items))
        }
        _ => {
            let text = plain_text(value)?;
            *bytes += text.len();
            Some(Value::Text(text))
        }
    };
    match *bytes > MAX_OUTPUT_BYTES {
        true => Err(ErrorKind::WriteFailure.into()),
        false => Ok(converted),
    }
}

impl Evaluation {
    /// The result with one value on each line, to compare with another. `None` if it failed.
    pub fn lines(&self, form: Form) -> Option<String> {
        fn lines(value: &Value) -> String {
            let all = |nodes: &mut dyn Iterator<Item = &Node>| {
                nodes.map(|node| lines(&node.value)).collect::<Vec<_>>().join("\n")
            };
            match value {
                Value::Text(text) | Value::Integer(_, text) | Value::Float(_, text) => text.clone(),
                Value::Bool(value) => value.to_string(),
                Value::List(items) => all(&mut items.iter()),
                Value::Table(entries) => all(&mut entries.iter().map(|entry| &entry.node)),
                Value::Unknown => String::new(),
            }
        }
        Some(match self.result.as_ref().ok()? {
            Some(Value::Text(text)) if form == Form::Condition => (!text.is_empty()).to_string(),
            value => value.as_ref().map(lines).unwrap_or_default(),
        })
    }
}
