//! What the templates of one host can see, and filling them in.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use fabprov_host::facts::Facts;
use fabprov_host::resources::Diff;
use fabprov_model::error::{Error, Result};
use minijinja::value::{Serde, ValueKind};
use minijinja::{ErrorKind, Value as Jinja};
use parking_lot::Mutex;

use super::evaluate::{Evaluation, Form, evaluate};
use super::false_text::refuse_false_text;
use super::{
    HostsWithFacts, TEXT, Vars, is_template, is_under, located, mentions_facts_field, references,
    sole_expression, to_jinja,
};
use crate::config::document::{Entry, Node, Span, Value};
use crate::config::{Item, suggest};
use crate::secrets;

/// For each template: enough for one result in each group of hosts.
pub const MOST_RESULTS_KEPT: usize = 32;

#[derive(Clone)]
pub struct Scope {
    values: Arc<Vars>,
    /// The host has been asked for its facts.
    live: bool,
    /// It is that of a loop whose items have to wait for the host.
    awaits_item: bool,
    hosts: Option<HostsWithFacts>,
    shared: Arc<SharedScope>,
}

/// What the scopes of all hosts have in common.
#[derive(Default)]
pub struct SharedScope {
    secret_names: BTreeSet<String>,
    references: Mutex<HashMap<String, Arc<BTreeSet<String>>>>,
    /// Of templates that read `hosts`, which would otherwise cost hosts times hosts. By the
    /// template's text, place and form.
    results: Mutex<HashMap<(String, usize, Form), Vec<KeptResult>>>,
}

struct KeptResult {
    /// It holds wherever these variables are the same.
    read: BTreeSet<String>,
    values: Arc<Vars>,
    result: Option<Value>,
}

impl SharedScope {
    pub fn new(secret_names: BTreeSet<String>) -> Arc<Self> {
        Arc::new(Self { secret_names, ..Self::default() })
    }
}

/// Lists and tables are compared by identity, so this is quick whatever their size.
fn is_same(name: &str, values: &Vars, others: &Vars) -> bool {
    match (values.get(name), others.get(name)) {
        (Some(value), Some(other)) => minijinja::tests::is_sameas(value, other),
        (value, other) => value.is_none() && other.is_none(),
    }
}

impl Scope {
    pub(in crate::config) fn new(
        mut values: Vars,
        host: Jinja,
        hosts: Jinja,
        shared: Arc<SharedScope>,
    ) -> Self {
        values.extend([("host".into(), host), ("hosts".into(), hosts)]);
        Self { values: Arc::new(values), live: false, awaits_item: false, hosts: None, shared }
    }

    pub fn set_facts(&mut self, facts: &Facts) {
        Arc::make_mut(&mut self.values).insert("facts".into(), Serde(facts).into());
        self.live = true;
    }

    pub fn set_hosts(&mut self, hosts: &HostsWithFacts) {
        self.set("hosts", hosts.list.clone());
        self.hosts = Some(hosts.clone());
    }

    /// `None` for an item that is not known yet.
    pub fn with_item(&self, item: Option<&Item>) -> Self {
        let mut scope = Self { awaits_item: item.is_none(), ..self.clone() };
        scope.set("item", item.map(|item| item.value.clone()).unwrap_or_default());
        scope
    }

    /// A variable as text, unless it is secret.
    pub(in crate::config) fn plain_value(&self, name: &str) -> Option<String> {
        self.values
            .get(name)
            .filter(|_| !self.shared.secret_names.contains(name))
            .map(Jinja::to_string)
    }

    /// One task's outputs. One that could not be kept fails whatever uses it, also under `| default`.
    pub fn outputs_of(task: &str, outputs: Vars) -> Jinja {
        Jinja::from_pairs(outputs.into_iter().map(|(name, value)| {
            match name.strip_prefix(Diff::UNUSABLE_OUTPUT) {
                Some(name) => {
                    let why = format!("the {name} of the task `{task}` {value}");
                    (name.into(), minijinja::Error::new(ErrorKind::InvalidOperation, why).into())
                }
                None => (name, value),
            }
        }))
    }

    /// Each task's name, with its outputs.
    pub fn set_tasks(&mut self, tasks: Vec<(&str, Vars)>) {
        let tasks =
            tasks.into_iter().map(|(name, outputs)| (name, Self::outputs_of(name, outputs)));
        self.set("tasks", Jinja::from_pairs(tasks));
    }

    pub(in crate::config) fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    pub(in crate::config) fn set(&mut self, name: &str, value: Jinja) {
        Arc::make_mut(&mut self.values).insert(name.into(), value);
    }

    /// As [`Self::fill`], for a variable, so numbers and booleans stay what they are.
    pub(in crate::config) fn value_of(&self, node: &Node) -> Result<Jinja> {
        match &node.value {
            Value::Text(text) => {
                let filled = self.fill(node)?;
                let Some(expression) = sole_expression(text) else {
                    return Ok(filled.as_ref().map(to_jinja).unwrap_or_default());
                };
                let values = Jinja::from_pairs(Vars::clone(&self.values));
                let value = TEXT.compile_expression(expression).and_then(|it| it.eval(values));
                value.map_err(|error| self.failure(&error, text, &node.span))
            }
            Value::List(items) => {
                Ok(items.iter().map(|it| self.value_of(it)).collect::<Result<Vec<_>>>()?.into())
            }
            Value::Table(entries) => {
                let pair = |entry: &Entry| Ok((entry.key.clone(), self.value_of(&entry.node)?));
                Ok(Jinja::from_pairs(entries.iter().map(pair).collect::<Result<Vec<_>>>()?))
            }
            _ => Ok(to_jinja(node)),
        }
    }

    /// As [`Self::value_of`]. `None` if it has to wait for the host.
    pub(in crate::config) fn value_if_known(&self, node: &Node) -> Result<Option<Jinja>> {
        let mut templates = Vec::new();
        super::collect_templates(node, &mut templates);
        for (text, span) in &templates {
            if !self.can_fill(text, span)? {
                return Ok(None);
            }
        }
        self.value_of(node).map(Some)
    }

    /// Whether both hosts see the same in this variable.
    pub(in crate::config) fn agrees_with(&self, other: &Self, name: &str) -> bool {
        is_same(name, &self.values, &other.values)
    }

    fn references(&self, text: &str, span: &Span) -> Result<Arc<BTreeSet<String>>> {
        if let Some(known) = self.shared.references.lock().get(text) {
            return Ok(known.clone());
        }
        let found = Arc::new(references(text, span)?);
        self.shared.references.lock().insert(text.into(), found.clone());
        Ok(found)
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
            let names = self.references(text, span).ok()?;
            if mentions_facts_field(text)
                && !names.iter().any(|name| is_under(name, "hosts"))
                && self.hosts.is_none()
            {
                let hint = "for other hosts' facts, use `hosts` in the task; a derived list of hosts has none";
                return Some(located(error, span).hint(hint));
            }
            names.iter().find_map(|reference| self.explain(reference, &line))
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
        let references = self.references(text, span)?;
        let uses = |root| references.iter().any(|reference| is_under(reference, root));
        if self.awaits_item && uses("item")
            || (uses("hosts") || uses("item")) && mentions_facts_field(text)
        {
            return Ok(false);
        }
        if !uses("facts") && !uses("tasks") {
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

    /// [`Value::Unknown`] if it has to wait for the host.
    fn evaluate(&self, text: &str, form: Form, span: &Span) -> Result<Option<Value>> {
        if !self.can_fill(text, span)? {
            return Ok(Some(Value::Unknown));
        }
        let key = (text.to_owned(), span.offset, form);
        for kept in self.shared.results.lock().get(&key).into_iter().flatten() {
            if kept.read.iter().all(|name| is_same(name, &self.values, &kept.values)) {
                return Ok(kept.result.clone());
            }
        }
        let evaluation = evaluate(text, form, span, &self.values);
        if let Some(hosts) = &self.hosts {
            hosts.check().map_err(|error| error.at(span.location()))?;
        }
        if evaluation.result.is_ok() {
            let references = self.references(text, span)?;
            refuse_false_text(text, form, span, &self.values, &references, &evaluation)?;
        }
        let Evaluation { result, read } = evaluation;
        let result = result.map_err(|error| self.failure(&error, text, span))?;
        if form != Form::Condition && !read.is_disjoint(&self.shared.secret_names) {
            self.mask_what_secrets_become(text, form, span);
        }
        let is_for_one_host = ["host", "facts", "tasks"].iter().any(|name| read.contains(*name));
        if read.contains("hosts") && !is_for_one_host {
            let mut results = self.shared.results.lock();
            let kept = results.entry(key).or_default();
            if kept.len() < MOST_RESULTS_KEPT {
                kept.push(KeptResult { read, values: self.values.clone(), result: result.clone() });
            }
        }
        Ok(result)
    }

    /// Filters can spell a secret in any way. What changes when the secrets do is masked too.
    fn mask_what_secrets_become(&self, text: &str, form: Form, span: &Span) {
        // A program prints its arguments without the shell's quotes.
        let form = if form == Form::Shell { Form::Text } else { form };
        let mut decoys = Vars::clone(&self.values);
        for name in &self.shared.secret_names {
            if let Some(value) = decoys.get_mut(name) {
                *value = secrets::decoy(&value.to_string()).into();
            }
        }
        let [real, decoy] = [&self.values, &Arc::new(decoys)]
            .map(|values| evaluate(text, form, span, values).lines(form).unwrap_or_default());
        secrets::add_differences(&real, &decoy);
    }

    /// `None` if it has to wait for the host.
    pub(in crate::config) fn holds(&self, condition: &str, span: &Span) -> Result<Option<bool>> {
        Ok(match self.evaluate(&super::as_template(condition), Form::Condition, span)? {
            Some(Value::Bool(holds)) => Some(holds),
            Some(Value::Text(text)) => Some(!text.is_empty()),
            _ => None,
        })
    }

    pub(in crate::config) fn fill_text(&self, node: &Node, for_shell: bool) -> Result<Node> {
        match &node.value {
            Value::Text(text) if is_template(text) => {
                let form = if for_shell { Form::Shell } else { Form::Text };
                Ok(node.with(self.evaluate(text, form, &node.span)?.unwrap_or(Value::Unknown)))
            }
            _ => Ok(node.clone()),
        }
    }

    /// A string that is one placeholder gives the value itself: a list, a table, or for `none`
    /// nothing. A list that a list's item gives is spliced in.
    pub(in crate::config) fn fill(&self, node: &Node) -> Result<Option<Node>> {
        let value = match &node.value {
            Value::Text(text) if sole_expression(text).is_some() => {
                let value = self.evaluate(text, Form::Value, &node.span)?;
                return Ok(value.map(|value| node.with(value)));
            }
            Value::Text(_) => return self.fill_text(node, false).map(Some),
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use minijinja::value::Object;

    use super::*;
    use crate::config::document::Source;

    #[derive(Debug, Default)]
    struct CountedHost(AtomicUsize);

    impl Object for CountedHost {
        fn get_value(self: &Arc<Self>, _: &Jinja) -> Option<Jinja> {
            self.0.fetch_add(1, Ordering::Relaxed);
            Some("n".into())
        }
    }

    #[test]
    fn a_loop_over_all_hosts_runs_once_for_all_of_them() {
        let text = "a = '{% for peer in hosts %}{{ peer.name }}{% endfor %}'".into();
        let source = Arc::new(Source { name: "p".into(), folder: "".into(), text });
        let root = Node::parse(&source).unwrap();
        let (counted, shared) = (Arc::<CountedHost>::default(), Arc::<SharedScope>::default());
        let hosts = Jinja::from(vec![Jinja::from_dyn_object(counted.clone()); 50]);
        for number in 0..50 {
            let vars = Vars::from([("rack".into(), number.into())]);
            let mut scope = Scope::new(vars, number.into(), hosts.clone(), shared.clone());
            scope.set_facts(&Facts::default());
            let filled = scope.fill(root.get("a").unwrap()).unwrap().unwrap();
            assert_eq!(filled.decode::<String>().unwrap(), "n".repeat(50));
        }
        assert_eq!(counted.0.load(Ordering::Relaxed), 50);
    }
}
