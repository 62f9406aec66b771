//! Templates: what they can see, what they refer to, and filling them in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use minijinja::value::{Object, ObjectRepr, Serde, ValueKind};
use minijinja::{Environment, ErrorKind, UndefinedBehavior, Value as Jinja};

use super::document::{Entry, Node, Span, Value};
use super::suggest;
use crate::error::{Error, Result};
use crate::facts::Facts;
use crate::system::text::{is_variable_name, shell_word};

const RESERVED: [&str; 4] = ["host", "hosts", "facts", "tasks"];
const MAX_INSTRUCTIONS: u64 = 5_000_000;
const MAX_OUTPUT_BYTES: usize = 32 << 20;

/// Variables are data: a value is never itself read as a template.
pub type Vars = BTreeMap<String, Jinja>;

static TEXT: LazyLock<Environment> = LazyLock::new(|| environment(false));
static SHELL: LazyLock<Environment> = LazyLock::new(|| environment(true));

/// What `| raw` gives. minijinja's own "safe" mark won't do, as `tojson` also sets it.
#[derive(Debug)]
struct Raw(String);

impl Object for Raw {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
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

fn plain_text(value: &Jinja) -> Result<String, minijinja::Error> {
    match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::None => {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, "the value is `none`"))
        }
        ValueKind::Bool => Ok(value.is_true().to_string()),
        _ => Ok(value
            .downcast_object_ref::<Raw>()
            .map_or_else(|| value.to_string(), |raw| raw.0.clone())),
    }
}

fn is_list(value: &Jinja) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

fn environment(for_shell: bool) -> Environment<'static> {
    let mut environment = Environment::new();
    let syntax = minijinja::syntax::SyntaxConfig::builder().keep_trailing_newline(true).build();
    environment.set_syntax(syntax.expect("the delimiters are the default ones"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(MAX_INSTRUCTIONS));
    environment.set_debug(true);
    environment.add_filter("raw", |value: Jinja| {
        plain_text(&value).map(|text| Jinja::from_object(Raw(text)))
    });
    environment.set_formatter(move |output, _, value| {
        let word = |value: &Jinja| plain_text(value).map(|text| shell_word(&text));
        let text = match for_shell && value.downcast_object_ref::<Raw>().is_none() {
            true if is_list(value) => {
                value.try_iter()?.map(|item| word(&item)).collect::<Result<Vec<_>, _>>()?.join(" ")
            }
            true => word(value)?,
            false => plain_text(value)?,
        };
        Ok(output.write_str(&text)?)
    });
    environment
}

pub fn check_variable_name(name: &str) -> Result<()> {
    if RESERVED.contains(&name) {
        return Err(
            Error::new(format!("`{name}` is fabprov's own variable")).hint("choose another name")
        );
    }
    match is_variable_name(name) {
        true => Ok(()),
        false => Err(Error::new(format!("a template can't refer to a variable named `{name}`"))
            .hint("use letters, digits and underscores")),
    }
}

/// The `vars` table of `parent`.
pub fn read_vars(parent: &Node) -> Result<Vars> {
    let read = |entry: &Entry| {
        check_variable_name(&entry.key).map_err(|error| error.at(entry.key_span.location()))?;
        Ok((entry.key.clone(), to_jinja(&entry.node)))
    };
    parent.entries_of("vars")?.iter().map(read).collect()
}

pub fn to_jinja(node: &Node) -> Jinja {
    match &node.value {
        Value::Text(text) => text.as_str().into(),
        Value::Integer(_, spelling) if spelling.starts_with("0o") => spelling.as_str().into(),
        Value::Integer(number, _) => (*number).into(),
        // 3.10 is a version, and must not become 3.1.
        Value::Float(number, spelling)
            if spelling.ends_with('0') && format!("{number:?}") != *spelling =>
        {
            spelling.as_str().into()
        }
        Value::Float(number, _) => (*number).into(),
        Value::Bool(value) => (*value).into(),
        Value::List(items) => items.iter().map(to_jinja).collect::<Vec<_>>().into(),
        Value::Table(entries) => Jinja::from_pairs(
            entries.iter().map(|entry| (entry.key.clone(), to_jinja(&entry.node))),
        ),
        Value::Unknown => Jinja::UNDEFINED,
    }
}

/// `None` for `none`, which leaves a key out.
fn from_jinja(value: &Jinja, like: &Node) -> Result<Option<Node>, minijinja::Error> {
    let mut inner = Vec::new();
    let converted = match value.kind() {
        ValueKind::None => return Ok(None),
        ValueKind::Map => {
            for key in value.try_iter()? {
                let node = from_jinja(&value.get_item(&key)?, like)?;
                inner.extend(node.map(|node| Entry {
                    key: key.to_string(),
                    key_span: like.span.clone(),
                    node,
                }));
            }
            Value::Table(inner)
        }
        _ if is_list(value) => Value::List(
            value
                .try_iter()?
                .filter_map(|item| from_jinja(&item, like).transpose())
                .collect::<Result<_, _>>()?,
        ),
        _ => Value::Text(plain_text(value)?),
    };
    Ok(Some(like.with(converted)))
}

pub fn is_template(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|opening| text.contains(opening))
}

/// The expression of a string that is one placeholder and nothing else.
fn sole_expression(text: &str) -> Option<&str> {
    let inside = text.strip_prefix("{{")?.strip_suffix("}}")?;
    (!inside.contains("{{")
        && !inside.contains("}}")
        && !inside.starts_with(['-', '+'])
        && !inside.ends_with(['-', '+']))
    .then_some(inside)
}

/// A condition is an expression, but people also wrap it in braces.
pub fn as_template(condition: &str) -> String {
    format!("{{{{ {} }}}}", sole_expression(condition.trim()).unwrap_or(condition))
}

fn located(error: &minijinja::Error, span: &Span) -> Error {
    let message = error
        .detail()
        .map_or(error.kind().to_string(), |detail| format!("{}: {detail}", error.kind()));
    let line = span.lines_on(error.line().unwrap_or(1) - 1);
    let located = line.error(format!("template: {message}"));
    match error.kind() {
        ErrorKind::SyntaxError => located.hint(line.unseen_cause().unwrap_or(
            "to keep `{{`, `{%` or `{#` as text, put it between {% raw %} and {% endraw %}",
        )),
        ErrorKind::OutOfFuel => {
            located.hint(format!("a template may take {MAX_INSTRUCTIONS} steps"))
        }
        ErrorKind::WriteFailure => {
            located.hint(format!("its text is over the limit of {} MiB", MAX_OUTPUT_BYTES >> 20))
        }
        _ => located,
    }
}

/// The dotted names that a template uses, such as `facts.os.id`.
pub fn references(text: &str, span: &Span) -> Result<BTreeSet<String>> {
    let template = TEXT.template_from_str(text).map_err(|error| located(&error, span))?;
    let is_function = |name: &String| TEXT.globals().any(|(global, _)| global == name);
    Ok(template.undeclared_variables(true).into_iter().filter(|name| !is_function(name)).collect())
}

pub fn is_under(reference: &str, root: &str) -> bool {
    reference.split('.').next() == Some(root)
}

/// What the templates of one host can see.
#[derive(Clone)]
pub struct Scope {
    values: Vars,
    /// The host has been asked for its facts.
    live: bool,
}

impl Scope {
    pub(super) fn new(vars: Vars, host: Jinja, hosts: Jinja) -> Self {
        let mut values = vars;
        values.extend([("host".into(), host), ("hosts".into(), hosts)]);
        Self { values, live: false }
    }

    pub fn set_facts(&mut self, facts: &Facts) {
        self.values.insert("facts".into(), Serde(facts).into());
        self.live = true;
    }

    /// Each task's outputs, by its name.
    pub fn set_tasks(&mut self, tasks: &impl serde::Serialize) {
        self.values.insert("tasks".into(), Serde(tasks).into());
    }

    fn context(&self) -> Jinja {
        Jinja::from(self.values.clone())
    }

    /// Says which part of a reference does not exist, if that can be told.
    fn explain(&self, reference: &str, span: &Span) -> Option<Error> {
        static SHAPE: LazyLock<Jinja> = LazyLock::new(|| Serde(Facts::default()).into());
        let mut parts = reference.split('.');
        let root = parts.next()?;
        let mut value = match self.values.get(root) {
            Some(value) => value.clone(),
            None if root == "facts" => SHAPE.clone(),
            None if root == "tasks" => return None,
            None => {
                let hint = format!(
                    "set it under [vars] or with --var; {}",
                    suggest(root, self.values.keys().map(String::as_str))
                );
                return Some(span.error(format!("unknown variable `{root}`")).hint(hint));
            }
        };
        for part in parts {
            // What is empty in the facts' bare shape is filled in by the host.
            let keys: Vec<_> = value
                .try_iter()
                .ok()
                .filter(|_| value.kind() == ValueKind::Map)?
                .map(|key| key.to_string())
                .collect();
            if !keys.iter().any(|key| key == part) {
                let known = self.live || !keys.is_empty();
                return known.then(|| {
                    span.error(format!("`{reference}` is undefined"))
                        .hint(suggest(part, keys.iter().map(String::as_str)))
                });
            }
            value = value.get_attr(part).ok()?;
        }
        None
    }

    fn failure(&self, error: &minijinja::Error, text: &str, span: &Span) -> Error {
        let line = span.lines_on(error.line().unwrap_or(1) - 1);
        let undefined = || {
            references(text, span).ok()?.iter().find_map(|reference| self.explain(reference, &line))
        };
        (error.kind() == ErrorKind::UndefinedError)
            .then(undefined)
            .flatten()
            .unwrap_or_else(|| located(error, span))
    }

    /// Whether a template can be filled in. If it has to wait for the host, its names are checked.
    fn can_fill(&self, text: &str, span: &Span) -> Result<bool> {
        if self.live {
            return Ok(true);
        }
        let references = references(text, span)?;
        if !references
            .iter()
            .any(|reference| is_under(reference, "facts") || is_under(reference, "tasks"))
        {
            return Ok(true);
        }
        let is_guarded = |reference: &&String| {
            let follows = text
                .split(reference.as_str())
                .skip(1)
                .map(|after| after.trim_start_matches([' ', '|']));
            follows.into_iter().any(|after| {
                ["is defined", "is not defined", "is undefined", "default", "d("]
                    .iter()
                    .any(|guard| after.starts_with(guard))
            })
        };
        let guarded: Vec<_> = references.iter().filter(is_guarded).collect();
        let mut unguarded = references
            .iter()
            .filter(|reference| !guarded.iter().any(|guard| reference.starts_with(*guard)));
        unguarded.find_map(|reference| self.explain(reference, span)).map_or(Ok(false), Err)
    }

    /// `None` if it has to wait for the host.
    pub(super) fn holds(&self, condition: &str, span: &Span) -> Result<Option<bool>> {
        let text = as_template(condition);
        if !self.can_fill(&text, span)? {
            return Ok(None);
        }
        let expression =
            TEXT.compile_expression(sole_expression(condition.trim()).unwrap_or(condition));
        let value = expression.and_then(|expression| expression.eval(self.context()));
        let value = value.and_then(|value| {
            if value.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(value) }
        });
        value.map(|value| Some(value.is_true())).map_err(|error| self.failure(&error, &text, span))
    }

    pub(super) fn fill_text(&self, node: &Node, for_shell: bool) -> Result<Node> {
        match &node.value {
            Value::Text(text) if is_template(text) => {
                Ok(node.with(match self.can_fill(text, &node.span)? {
                    false => Value::Unknown,
                    true => {
                        let environment = if for_shell { &SHELL } else { &TEXT };
                        let mut output = Bounded(Vec::new());
                        let rendered = environment.template_from_str(text).and_then(|template| {
                            template.render_captured_to(self.context(), &mut output).map(drop)
                        });
                        rendered.map_err(|error| self.failure(&error, text, &node.span))?;
                        Value::Text(String::from_utf8_lossy(&output.0).into_owned())
                    }
                }))
            }
            _ => Ok(node.clone()),
        }
    }

    /// A string that is one placeholder gives the value itself: a list, a table, or for `none`
    /// nothing. A list that a list's item gives is spliced in.
    pub(super) fn fill(&self, node: &Node) -> Result<Option<Node>> {
        let value = match &node.value {
            Value::Text(text) => {
                let Some(expression) = sole_expression(text) else {
                    return self.fill_text(node, false).map(Some);
                };
                if !self.can_fill(text, &node.span)? {
                    return Ok(Some(node.with(Value::Unknown)));
                }
                let value = TEXT
                    .compile_expression(expression)
                    .and_then(|expression| expression.eval(self.context()));
                return value
                    .and_then(|value| from_jinja(&value, node))
                    .map_err(|error| self.failure(&error, text, &node.span));
            }
            Value::List(items) => {
                let filled: Vec<_> = items
                    .iter()
                    .filter_map(|item| self.fill(item).transpose())
                    .collect::<Result<_>>()?;
                Value::List(filled.iter().flat_map(Node::items).cloned().collect())
            }
            Value::Table(entries) => {
                let fill = |entry: &Entry| {
                    Ok(self.fill(&entry.node)?.map(|node| Entry { node, ..entry.clone() }))
                };
                Value::Table(
                    entries
                        .iter()
                        .filter_map(|entry| fill(entry).transpose())
                        .collect::<Result<_>>()?,
                )
            }
            other => other.clone(),
        };
        Ok(Some(node.with(value)))
    }
}
