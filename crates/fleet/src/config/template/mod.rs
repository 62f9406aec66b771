//! Templates: their language, and the variables that they take.

mod evaluate;
mod false_text;
mod filters;
mod hosts;
mod patterns;
mod references;
mod scope;
mod values;
mod version;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fabprov_host::system::text::{is_variable_name, shell_word};
use fabprov_model::error::{Error, Result};
pub use hosts::{HostsWithFacts, describe_host, mentions_facts_field};
use minijinja::{Environment, ErrorKind, UndefinedBehavior, Value as Jinja};
pub use references::{is_under, references, root_of};
pub use scope::{MOST_RESULTS_KEPT, Scope, SharedScope};
use values::{MAX_OUTPUT_BYTES, Raw, invalid, is_list, plain_text};

use super::boolean::parse_boolean;
use super::document::{Entry, Node, Span, Value};

const RESERVED: [&str; 4] = ["host", "hosts", "facts", "tasks"];
const MAX_INSTRUCTIONS: u64 = 5_000_000;

/// Variables are data: a value is never itself read as a template.
pub type Vars = BTreeMap<String, Jinja>;

static TEXT: LazyLock<Environment> = LazyLock::new(|| environment(false));
static SHELL: LazyLock<Environment> = LazyLock::new(|| environment(true));

fn environment(for_shell: bool) -> Environment<'static> {
    let mut environment = Environment::new();
    let syntax = minijinja::syntax::SyntaxConfig::builder().keep_trailing_newline(true).build();
    environment.set_syntax(syntax.expect("the delimiters are the default ones"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(MAX_INSTRUCTIONS));
    environment.set_debug(true);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    filters::add_to(&mut environment);
    patterns::add_to(&mut environment);
    environment.add_test("version", version::test);
    environment.add_filter("raw", |value: Jinja| {
        plain_text(&value).map(|text| Jinja::from_object(Raw(text)))
    });
    // minijinja's own takes "no" for true.
    environment.add_filter("bool", |value: Jinja| match value.is_undefined() {
        true => Err(minijinja::Error::from(ErrorKind::UndefinedError)),
        false => Ok(value.as_str().and_then(parse_boolean).unwrap_or(value.is_true())),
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

/// For another tool's templates. `None` if it fails.
pub fn render(text: &str, vars: &Vars) -> Option<String> {
    TEXT.render_str(text, Jinja::from_pairs(vars.clone())).ok()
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

pub fn is_template(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|opening| text.contains(opening))
}

pub fn collect_templates(node: &Node, found: &mut Vec<(String, Span)>) {
    match &node.value {
        Value::Text(text) if is_template(text) => found.push((text.clone(), node.span.clone())),
        Value::List(items) => items.iter().for_each(|item| collect_templates(item, found)),
        Value::Table(entries) => {
            entries.iter().for_each(|entry| collect_templates(&entry.node, found))
        }
        _ => {}
    }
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

/// The advice for a template's syntax would mislead here.
pub fn check_condition(condition: &str, span: &Span) -> Result<()> {
    let Err(error) = TEXT.template_from_str(&as_template(condition)).map(drop) else {
        return Ok(());
    };
    let usual = "a condition is one expression, as in \"not wipe and mode == 'fast'\"";
    let why = error.detail().unwrap_or("it does not parse");
    Err(span
        .error(format!("this is not a condition: {why}"))
        .hint(span.unseen_cause().unwrap_or(usual)))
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
