//! Ansible's filters and tests that minijinja lacks.

use data_encoding::BASE64;
use fabprov_host::system::text::shell_word;
use minijinja::value::{Kwargs, Serde, ValueKind};
use minijinja::{Environment, ErrorKind, Value as Jinja, context};
use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use yaml_rust2::{YamlEmitter, YamlLoader};

use super::{Raw, invalid, is_list, plain_text};
use crate::config::boolean::parse_boolean;

type Result<T> = std::result::Result<T, minijinja::Error>;

pub fn add_to(environment: &mut Environment) {
    environment.add_filter("to_json", |value: Jinja| to_json(&value, None));
    environment.add_filter("to_nice_json", |value: Jinja, options: Kwargs| {
        let indent = options.get::<Option<u8>>("indent")?.unwrap_or(4);
        options.assert_all_used()?;
        to_json(&value, Some(indent))
    });
    environment.add_filter("from_json", |text: &str| {
        let value: serde_json::Value = serde_json::from_str(text).map_err(invalid)?;
        Result::Ok(Jinja::from(Serde(value)))
    });
    environment.add_filter("to_yaml", to_yaml);
    environment.add_filter("to_nice_yaml", to_yaml);
    environment.add_filter("b64encode", |text: &str| BASE64.encode(text.as_bytes()));
    environment.add_filter("b64decode", |text: &str| {
        let packed: String = text.split_whitespace().collect();
        String::from_utf8(BASE64.decode(packed.as_bytes()).map_err(invalid)?).map_err(invalid)
    });
    environment.add_filter("basename", |path: &str| {
        path.rsplit('/').next().unwrap_or_default().to_owned()
    });
    environment.add_filter("dirname", |path: &str| {
        let head = path.trim_end_matches(|c| c != '/');
        Some(head.trim_end_matches('/')).filter(|it| !it.is_empty()).unwrap_or(head).to_owned()
    });
    // Raw, so that a shell string does not quote it twice.
    environment.add_filter("quote", |value: Jinja| {
        plain_text(&value).map(|text| Jinja::from_object(Raw(shell_word(&text))))
    });
    environment.add_filter("mandatory", defined);
    environment.add_filter("ternary", |value: Jinja, yes: Jinja, no: Jinja| {
        if value.as_str().and_then(parse_boolean) == Some(false) {
            return Err(invalid(format!("the text {value:?} would count as true; add `| bool`")));
        }
        Ok(if defined(value)?.is_true() { yes } else { no })
    });
    environment.add_filter("flatten", |list: Jinja| flatten(&list));
    environment.add_filter("union", |list: Jinja, other: Jinja| {
        Result::Ok(distinct([items(&list)?, items(&other)?].concat(), |_| true))
    });
    environment.add_filter("intersect", |list: Jinja, other: Jinja| keep(&list, &other, true));
    environment.add_filter("difference", |list: Jinja, other: Jinja| keep(&list, &other, false));
    environment.add_filter("combine", |table: Jinja, other: Jinja, options: Kwargs| {
        let is_recursive = options.get::<Option<bool>>("recursive")?.unwrap_or(false);
        options.assert_all_used()?;
        combine(&table, &other, is_recursive)
    });
    environment.add_filter("dict2items", |table: Jinja| {
        let items = pairs(&table)?.into_iter().map(|(key, value)| context! { key, value });
        Result::Ok(items.collect::<Vec<_>>())
    });
    environment.add_filter("items2dict", |list: Jinja| {
        let pair =
            |it: &Jinja| Ok((defined(it.get_attr("key")?)?, defined(it.get_attr("value")?)?));
        items(&list)?.iter().map(pair).collect::<Result<Vec<_>>>().map(Jinja::from_pairs)
    });
    for outcome in ["changed", "skipped", "failed"] {
        environment.add_test(outcome, move |task: Jinja| {
            defined(task.get_attr(outcome)?).map(|value| value.is_true())
        });
    }
}

fn defined(value: Jinja) -> Result<Jinja> {
    if value.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(value) }
}

fn items(list: &Jinja) -> Result<Vec<Jinja>> {
    if !is_list(&defined(list.clone())?) {
        return Err(invalid(format!("expected a list, not a {}", list.kind())));
    }
    Ok(list.try_iter()?.collect())
}

fn pairs(table: &Jinja) -> Result<Vec<(Jinja, Jinja)>> {
    if defined(table.clone())?.kind() != ValueKind::Map {
        return Err(invalid(format!("expected a table, not a {}", table.kind())));
    }
    table.try_iter()?.map(|key| Ok((key.clone(), table.get_item(&key)?))).collect()
}

fn distinct(mut items: Vec<Jinja>, is_wanted: impl Fn(&Jinja) -> bool) -> Vec<Jinja> {
    let mut seen = std::collections::BTreeSet::new();
    items.retain(|item| is_wanted(item) && seen.insert(item.clone()));
    items
}

/// The items that are in `other`, or those that are not.
fn keep(list: &Jinja, other: &Jinja, if_in_other: bool) -> Result<Vec<Jinja>> {
    let other: std::collections::BTreeSet<_> = items(other)?.into_iter().collect();
    Ok(distinct(items(list)?, |item| other.contains(item) == if_in_other))
}

fn flatten(list: &Jinja) -> Result<Vec<Jinja>> {
    let mut flat = Vec::new();
    for item in items(list)?.into_iter().filter(|item| !item.is_none()) {
        flat.extend(if is_list(&item) { flatten(&item)? } else { vec![item] });
    }
    Ok(flat)
}

fn combine(table: &Jinja, other: &Jinja, is_recursive: bool) -> Result<Jinja> {
    let mut all = pairs(table)?;
    for (key, new) in pairs(other)? {
        let old = table.get_item(&key)?;
        let merges = is_recursive && [&old, &new].iter().all(|it| it.kind() == ValueKind::Map);
        all.push((key, if merges { combine(&old, &new, true)? } else { new }));
    }
    Ok(Jinja::from_pairs(all))
}

/// Refuses what is undefined, at any depth, which would be written as `null`.
fn check_defined(value: &Jinja) -> Result<()> {
    match defined(value.clone())?.kind() {
        ValueKind::Map => pairs(value)?.iter().try_for_each(|(_, inner)| check_defined(inner)),
        _ if is_list(value) => items(value)?.iter().try_for_each(check_defined),
        _ => Ok(()),
    }
}

/// Spaced as Python does it, so that a file that Ansible wrote does not change.
fn to_json(value: &Jinja, indent: Option<u8>) -> Result<String> {
    check_defined(value)?;
    let (spaces, mut json) = (vec![b' '; indent.unwrap_or(0).into()], Vec::new());
    let formatter = PrettyFormatter::with_indent(&spaces);
    value
        .serialize(&mut serde_json::Serializer::with_formatter(&mut json, formatter))
        .map_err(invalid)?;
    let json = String::from_utf8_lossy(&json);
    // Inside a string, a line break is escaped.
    Ok(if indent.is_some() { json.into() } else { json.replace(",\n", ", ").replace('\n', "") })
}

fn to_yaml(value: Jinja) -> Result<String> {
    let mut yaml = String::new();
    for document in YamlLoader::load_from_str(&to_json(&value, None)?).map_err(invalid)? {
        YamlEmitter::new(&mut yaml).dump(&document).map_err(invalid)?;
    }
    Ok(format!("{}\n", yaml.trim_start_matches("---\n")))
}
