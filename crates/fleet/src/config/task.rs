//! One `[tasks.NAME]` table: checked when it is read, and filled in for each host.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fabprov_host::resources::{KINDS, Kind, Role, Situation, Spec, Step, Treatment};
use fabprov_host::system::text::{is_plain_name, is_variable_name};
use fabprov_model::error::{Error, Location, Result};

use super::document::{Entry, Node, Source, Span, Value};
use super::sources::{Uploads, url_or_file};
use super::template::{self, Scope, is_template, is_under};
use super::{Host, Interval, shell};

const COMMON_KEYS: &[&str] = &[
    "after",
    "before",
    "on_change",
    "when",
    "become",
    "groups",
    "timeout",
    "retries",
    "env",
    "disruptive",
    "sensitive",
];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
/// Large servers spend many minutes in their firmware.
const REBOOT_TIMEOUT: Duration = Duration::from_secs(1200);
const MAX_RETRIES: u32 = 100;

pub struct Task {
    pub name: String,
    pub kind: &'static Kind,
    pub as_root: bool,
    /// The playbook marks it so.
    pub disruptive: bool,
    /// The playbook marks it so, or it uses the output of a task that is.
    pub sensitive: bool,
    pub retries: u32,
    /// It only judges: an `assert`, or a `read_only` command.
    pub is_check: bool,
    /// A command with `always = true`.
    pub always: bool,
    pub(super) span: Span,
    pub(super) after: Vec<(String, Span)>,
    pub(super) before: Vec<(String, Span)>,
    pub(super) on_change: Vec<(String, Span)>,
    pub(super) groups: Vec<(String, Span)>,
    /// The dotted names that its templates use.
    pub(super) references: Vec<(String, Span)>,
    when: Vec<(String, Span)>,
    body: Entry,
    env: Option<Node>,
    timeout: Option<Node>,
    uploads: Uploads,
}

fn treatment(kind: &Kind, key: &str) -> Option<Treatment> {
    kind.keys.iter().find(|(name, _)| *name == key).map(|(_, treatment)| *treatment)
}

pub(super) fn collect_templates(node: &Node, found: &mut Vec<(String, Span)>) {
    match &node.value {
        Value::Text(text) if is_template(text) => found.push((text.clone(), node.span.clone())),
        Value::List(items) => items.iter().for_each(|item| collect_templates(item, found)),
        Value::Table(entries) => {
            entries.iter().for_each(|entry| collect_templates(&entry.node, found))
        }
        _ => {}
    }
}

/// The tree with every template unknown, to check its shape before any variable is.
fn without_templates(node: &Node) -> Node {
    node.with(match &node.value {
        Value::Text(text) if is_template(text) => Value::Unknown,
        Value::List(items) => Value::List(items.iter().map(without_templates).collect()),
        Value::Table(entries) => Value::Table(
            entries
                .iter()
                .map(|entry| Entry { node: without_templates(&entry.node), ..entry.clone() })
                .collect(),
        ),
        other => other.clone(),
    })
}

/// Swaps the name of a template for its text, so that its references are known from the start.
fn load_template(name: &Node) -> Result<Node> {
    let path: String = name.decode()?;
    if is_template(&path) {
        return Err(name
            .span
            .error("the name of a template can't itself be a template")
            .hint("use one task for each, with `when`"));
    }
    let source = Source::read(&name.span.source.folder.join(path))
        .map_err(|error| error.at(name.location()).hint("the path is relative to the playbook"))?;
    Ok(Node {
        value: Value::Text(source.text.trim_start_matches('\u{feff}').into()),
        span: Span { source, offset: 0 },
    })
}

fn find_kind(entry: &Entry) -> Result<(&'static Kind, Entry)> {
    let mut kinds = Vec::new();
    for inner in
        entry.node.entries()?.iter().filter(|inner| !COMMON_KEYS.contains(&inner.key.as_str()))
    {
        let kind = KINDS.iter().find(|kind| kind.name == inner.key);
        kinds.push((
            kind.ok_or_else(|| {
                inner.unknown_key(
                    KINDS.iter().map(|kind| kind.name).chain(COMMON_KEYS.iter().copied()),
                )
            })?,
            inner,
        ));
    }
    match kinds[..] {
        // A kind with no settings can be asked for as `reboot = true`.
        [(kind, body)] if matches!(body.node.value, Value::Bool(true)) => {
            Ok((kind, Entry { node: body.node.with(Value::Table(Vec::new())), ..body.clone() }))
        }
        [(kind, body)] => Ok((kind, body.clone())),
        [] => {
            let names: Vec<_> = KINDS.iter().map(|kind| kind.name).collect();
            Err(entry
                .key_span
                .error("it does not say what to do")
                .hint(format!("give it one of {}", names.join(", "))))
        }
        [(first, _), (second, body), ..] => Err(body
            .key_span
            .error(format!("it has two kinds, `{}` and `{}`", first.name, second.name))
            .hint("make two tasks of it")),
    }
}

impl Task {
    pub(super) fn read(entry: &Entry) -> Result<Self> {
        Self::read_unnamed(entry).map_err(|error| error.context(format!("task `{}`", entry.key)))
    }

    fn read_unnamed(entry: &Entry) -> Result<Self> {
        if !is_plain_name(entry.key.trim_start_matches('_'), "_-.: ") {
            return Err(entry
                .key_span
                .error("its name holds a stray character")
                .hint("use letters, digits, `_` and `-`"));
        }
        let node = &entry.node;
        let (kind, mut body) = find_kind(entry)?;
        let mut templates = Vec::new();
        let mut settings = body.node.entries()?.to_vec();
        for setting in &mut settings {
            match (treatment(kind, &setting.key), &setting.node.value) {
                (Some(Treatment::TemplateFile), _) => setting.node = load_template(&setting.node)?,
                (Some(Treatment::Shell), Value::Text(script)) => {
                    if let Some(place) = shell::misplaced_placeholder(script) {
                        return Err(setting.node.span.error(format!("a placeholder stands {place}")).hint("fabprov quotes each value itself: write it outside, as in \"text \"{{ name }}, or pass it through `env`"));
                    }
                }
                (Some(Treatment::Conditions), _) => templates.extend(
                    body.node
                        .names(&setting.key)?
                        .into_iter()
                        .map(|(text, span)| (template::as_template(&text), span)),
                ),
                _ => {}
            }
        }
        body.node = body.node.with(Value::Table(settings));
        let when = node.names("when")?;
        when.iter().try_for_each(|(text, span)| template::check_condition(text, span))?;
        templates
            .extend(when.iter().map(|(text, span)| (template::as_template(text), span.clone())));
        let (env, timeout) = (node.get("env").cloned(), node.get("timeout").cloned());
        env.iter()
            .chain(&timeout)
            .chain([&body.node])
            .for_each(|node| collect_templates(node, &mut templates));
        let mut references = Vec::new();
        for (text, span) in templates {
            references.extend(
                template::references(&text, &span)?
                    .into_iter()
                    .map(|reference| (reference, span.clone())),
            );
        }
        let is_set =
            |node: &Node| !matches!(node.value, Value::Bool(false)) && !node.items().is_empty();
        let sets = |key: Option<&str>| key.and_then(|key| body.node.get(key)).is_some_and(is_set);
        let task = Self {
            name: entry.key.clone(),
            as_root: node.decode_key("become")?.unwrap_or(kind.needs_root),
            disruptive: node.decode_key("disruptive")?.unwrap_or(false),
            sensitive: node.decode_key("sensitive")?.unwrap_or(false),
            retries: node.decode_key("retries")?.unwrap_or(0),
            is_check: kind.role == Role::Check || sets(kind.check_key),
            always: sets(kind.always_key),
            span: entry.key_span.clone(),
            after: node.names("after")?,
            before: node.names("before")?,
            on_change: node.names("on_change")?,
            groups: node.names("groups")?,
            kind,
            references,
            when,
            body,
            env,
            timeout,
            uploads: Uploads::default(),
        };
        task.check_shape()?;
        let has = |key: &str| {
            task.body
                .node
                .get(key)
                .or(node.get(key))
                .is_some_and(|value| is_set(value) || kind.may_be_empty.contains(&key))
        };
        (kind.check_keys)(&has).map_err(|error| error.at(task.body.key_span.location()))?;
        Ok(task)
    }

    fn check_shape(&self) -> Result<()> {
        if self.retries > MAX_RETRIES {
            return Err(self.span.error(format!("`retries` is over the limit of {MAX_RETRIES}")));
        }
        if self.kind.role == Role::CrossHost && self.disruptive {
            return Err(self
                .span
                .error("a cross-host task waits for the rollout, so it can't be part of it")
                .hint("remove `disruptive`"));
        }
        let settings =
            self.body.node.entries()?.iter().map(|entry| match treatment(self.kind, &entry.key) {
                Some(Treatment::Conditions | Treatment::Upload | Treatment::UrlOrFile) => {
                    Entry { node: entry.node.with(Value::Unknown), ..entry.clone() }
                }
                _ => Entry { node: without_templates(&entry.node), ..entry.clone() },
            });
        self.decode(settings.collect()).map(drop)
    }

    fn decode(&self, settings: Vec<Entry>) -> Result<Option<Spec>> {
        let body = Entry { node: self.body.node.with(Value::Table(settings)), ..self.body.clone() };
        let spec: Option<Spec> =
            Node { value: Value::Table(vec![body]), span: self.body.key_span.clone() }
                .decode_if_known()?;
        if let Some(spec) = &spec {
            spec.resource()
                .check_values()
                .map_err(|error| error.at(self.body.key_span.location()))?;
        }
        Ok(spec)
    }

    pub fn location(&self) -> Location {
        self.span.location()
    }

    pub fn uses(&self, root: &str) -> bool {
        self.references.iter().any(|(reference, _)| is_under(reference, root))
    }

    pub fn has_condition(&self) -> bool {
        !self.when.is_empty()
    }

    pub fn condition_uses(&self, root: &str) -> bool {
        let uses = |(text, span): &(String, Span)| {
            template::references(&template::as_template(text), span)
                .is_ok_and(|names| names.iter().any(|name| is_under(name, root)))
        };
        self.when.iter().any(uses)
    }

    /// Whether it can ever need a place in the rollout.
    pub fn may_disrupt(&self) -> bool {
        self.disruptive || matches!(self.kind.role, Role::MayDisrupt | Role::Reboot)
    }

    pub fn is_for(&self, host: &Host) -> bool {
        self.groups.is_empty()
            || self.groups.iter().any(|(group, _)| group == "all" || host.groups.contains(group))
    }

    /// The first `when` that is false. Those that have to wait for the host count as true.
    pub fn unmet_condition(&self, scope: &Scope) -> Result<Option<&str>> {
        for (condition, span) in &self.when {
            if scope.holds(condition, span)? == Some(false) {
                return Ok(Some(condition));
            }
        }
        Ok(None)
    }

    fn fill_setting(&self, setting: &Entry, scope: &Scope) -> Result<Option<Node>> {
        let node = &setting.node;
        match (treatment(self.kind, &setting.key), &node.value) {
            (Some(Treatment::Shell), Value::Text(_)) => scope.fill_text(node, true).map(Some),
            (Some(Treatment::TemplateFile), _) => scope.fill_text(node, false).map(Some),
            (Some(Treatment::Conditions), _) => {
                let judge = |(text, span): (String, Span)| {
                    let field = |key: &str, value| Entry {
                        key: key.into(),
                        key_span: span.clone(),
                        node: node.with(value),
                    };
                    let holds = scope.holds(&text, &span)?.map_or(Value::Unknown, Value::Bool);
                    Ok(node.with(Value::Table(vec![
                        field("expression", Value::Text(text)),
                        field("holds", holds),
                    ])))
                };
                Ok(Some(
                    node.with(Value::List(
                        self.body
                            .node
                            .names(&setting.key)?
                            .into_iter()
                            .map(judge)
                            .collect::<Result<_>>()?,
                    )),
                ))
            }
            (Some(Treatment::Upload), _) => match scope.fill_text(node, false)?.value {
                Value::Text(name) => self
                    .uploads
                    .describe(node, &name)
                    .map(Some)
                    .map_err(|error| error.at(node.location())),
                Value::Unknown => Ok(Some(node.with(Value::Unknown))),
                _ => Err(node.span.error("expected the name of a file")),
            },
            (Some(Treatment::UrlOrFile), _) => scope.fill(node)?.map(url_or_file).transpose(),
            _ => scope.fill(node),
        }
    }

    /// `None` while a template has to wait for the host; all else is checked even then.
    pub fn fill(&self, scope: &Scope) -> Result<Option<Step>> {
        let mut settings = Vec::new();
        for setting in self.body.node.entries()? {
            settings.extend(
                self.fill_setting(setting, scope)?.map(|node| Entry { node, ..setting.clone() }),
            );
        }
        let spec = self.decode(settings)?;
        let fill = |node: &Option<Node>| node.as_ref().map_or(Ok(None), |node| scope.fill(node));
        let env: Option<BTreeMap<String, String>> =
            fill(&self.env)?.map_or(Ok(Some(BTreeMap::new())), |node| node.decode_if_known())?;
        if let Some(name) = env.iter().flat_map(BTreeMap::keys).find(|name| !is_variable_name(name))
        {
            return Err(
                Error::new(format!("{name:?} is not a name for a variable")).at(self.location())
            );
        }
        let default = if self.kind.role == Role::Reboot { REBOOT_TIMEOUT } else { DEFAULT_TIMEOUT };
        let timeout = fill(&self.timeout)?.map_or(Ok(Some(default)), |node| {
            Ok::<_, Error>(node.decode_if_known::<Interval>()?.map(Duration::from))
        })?;
        let situation = Situation {
            task: self.name.clone(),
            on_change: !self.on_change.is_empty(),
            causes: BTreeSet::new(),
            is_sensitive: self.sensitive,
            is_opaque: self.kind.role == Role::Opaque,
            ..Situation::default()
        };
        Ok(spec.zip(env).zip(timeout).map(|((spec, env), timeout)| Step {
            spec,
            env,
            timeout,
            situation,
        }))
    }
}
