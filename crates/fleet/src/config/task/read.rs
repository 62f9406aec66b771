//! Reads a task's table, and checks all that can be checked before its variables are known.

use std::path::Path;

use fabprov_host::resources::{KINDS, Kind, Role, Treatment};
use fabprov_host::system::text::is_plain_name;
use fabprov_model::error::Result;

use super::{Task, treatment};
use crate::config::document::{Entry, Node, Source, Span, Value};
use crate::config::once::{Once, switch_or_name};
use crate::config::shell;
use crate::config::sources::Uploads;
use crate::config::template::{self, collect_templates, is_template};

pub const COMMON_KEYS: &[&str] = &[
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
    "for_each",
    "once",
    "may_fail",
    "tags",
];
const MAX_RETRIES: u32 = 100;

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
    pub(in crate::config) fn read(entry: &Entry, playbook: &Path) -> Result<Self> {
        Self::read_unnamed(entry, playbook)
            .map_err(|error| error.context(format!("task `{}`", entry.key)))
    }

    fn read_unnamed(entry: &Entry, playbook: &Path) -> Result<Self> {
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
                    shell::refuse_misplaced_placeholder(script, &setting.node.span)?;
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
        let (for_each, account) =
            (node.get("for_each").cloned(), switch_or_name(node.get("become"))?);
        let user = account.flatten().cloned();
        env.iter()
            .chain(&timeout)
            .chain(&for_each)
            .chain(&user)
            .chain([&body.node])
            .for_each(|node| collect_templates(node, &mut templates));
        let mentions_facts = templates.iter().any(|(text, _)| template::mentions_facts_field(text));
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
            identity: format!("{} {}", playbook.display(), entry.key),
            as_root: node.get("become").map_or(kind.needs_root, |_| account.is_some()),
            may_fail: node.decode_key("may_fail")?.unwrap_or(false),
            once: Once::read(node.get("once"))?,
            is_left_out: false,
            reads_facts_of_hosts: mentions_facts
                && references.iter().any(|(name, _)| template::is_under(name, "hosts")),
            tags: node
                .names("tags")?
                .into_iter()
                .map(|it| it.0)
                .chain([entry.key.clone()])
                .collect(),
            for_each,
            user,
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
        let misfit = match self.kind.role {
            Role::Reboot | Role::CrossHost if self.is_loop() => Some("for_each"),
            Role::CrossHost if self.once.is_some() => Some("once"),
            Role::Reboot if self.may_fail => Some("may_fail"),
            _ => None,
        };
        if let Some(key) = misfit {
            let error = self.span.error(format!("a `{}` task can't have `{key}`", self.kind.name));
            return Err(error.hint(format!("remove `{key}`")));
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
}
