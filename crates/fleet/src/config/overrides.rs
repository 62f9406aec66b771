//! `--var KEY=VALUE`

use std::sync::Arc;

use fabprov_model::error::{Error, Result};
use minijinja::value::ValueKind;

use super::boolean::parse_boolean;
use super::document::{Node, Source, Value};
use super::template::{Vars, check_variable_name, is_under, to_jinja};
use super::{Graph, Inventory, suggest};

/// A value is text, unless the variable that it replaces is not, or it is plainly a boolean, a
/// whole number or a list. So a commit such as `1e10` or a version such as `2.10` stays as typed.
pub fn read_overrides(
    assignments: &[String],
    base: &Vars,
    inventory: &Inventory,
    graphs: &[Graph],
) -> Result<Vars> {
    let mut overrides = Vars::new();
    for assignment in assignments {
        let (name, text) = assignment.split_once('=').ok_or_else(|| {
            Error::new(format!("--var {assignment} has no value")).hint("write --var KEY=VALUE")
        })?;
        check_variable_name(name)?;
        if inventory.secrets.contains_key(name) {
            crate::secrets::add(text);
        }
        let current =
            base.get(name).or_else(|| inventory.hosts.iter().find_map(|host| host.vars.get(name)));
        let mut references = graphs.iter().flat_map(Graph::tasks).flat_map(|task| &task.references);
        if current.is_none() && !references.any(|(reference, _)| is_under(reference, name)) {
            return Err(Error::new(format!(
                "--var {name}: no playbook has or uses such a variable"
            ))
            .hint(suggest(name, base.keys().map(String::as_str))));
        }
        if current.is_some_and(|value| value.kind() == ValueKind::Bool) {
            let value = parse_boolean(text).ok_or_else(|| {
                Error::new(format!("--var {name}: {text:?} is neither true nor false"))
                    .hint("the variable is a boolean; write true or false, yes or no, on or off")
            })?;
            overrides.insert(name.into(), value.into());
            continue;
        }
        let source = Arc::new(Source {
            name: "--var".into(),
            folder: "".into(),
            text: format!("value = {text}"),
        });
        let typed = Node::parse(&source).ok().and_then(|table| table.get("value").cloned()).filter(
            |node| match &node.value {
                _ if current.is_some_and(|value| value.as_str().is_some()) => false,
                Value::Integer(number, _) => number.to_string() == text,
                Value::Float(..) => current.is_some(),
                Value::Text(_) => false,
                _ => true,
            },
        );
        overrides.insert(name.into(), typed.map_or(text.into(), |node| to_jinja(&node)));
    }
    Ok(overrides)
}
