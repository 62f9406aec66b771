//! Fills a task's templates in for one host.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fabprov_host::resources::{Role, Situation, Spec, Step, Treatment};
use fabprov_host::system::sha256;
use fabprov_host::system::text::{is_plain_name, is_variable_name};
use fabprov_model::error::{Error, Result};
use serde_json::json;

use super::{Task, mentions, treatment};
use crate::config::boolean::parse_boolean;
use crate::config::document::{Entry, Node, Span, Value};
use crate::config::items::{Item, items_of};
use crate::config::sources::{add_content_hashes, url_or_file};
use crate::config::template::{as_template, root_of};
use crate::config::{Interval, Scope};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
/// Large servers spend many minutes in their firmware.
const REBOOT_TIMEOUT: Duration = Duration::from_secs(1200);

impl Task {
    pub(super) fn decode(&self, settings: Vec<Entry>) -> Result<Option<Spec>> {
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
        let known = spec.zip(env).zip(timeout).zip(self.fill_user(scope)?);
        Ok(known.map(|(((spec, env), timeout), user)| Step { spec, env, timeout, user, situation }))
    }

    /// Like [`Self::unmet_condition`], for a loop as a whole.
    pub fn unmet_before_loop(&self, scope: &Scope) -> Result<Option<&str>> {
        for (condition, span) in &self.when {
            let is_of_item = mentions(&as_template(condition), span, "item");
            if !is_of_item && scope.holds(condition, span)? == Some(false) {
                return Ok(Some(condition));
            }
        }
        Ok(None)
    }

    /// `None` while they have to wait for the host.
    pub fn items(&self, scope: &Scope) -> Result<Option<Vec<Item>>> {
        let Some(node) = &self.for_each else { return Ok(Some(Vec::new())) };
        let all = scope.value_if_known(node)?;
        all.map(|all| items_of(&all, self.sensitive, &node.span)).transpose()
    }

    /// The steps that can be filled in before the host is asked. The rest is checked all the same.
    pub fn known_steps(&self, scope: &Scope) -> Result<Vec<Step>> {
        let step = |scope: &Scope| match self.unmet_condition(scope)? {
            Some(_) => Ok(None),
            None => self.fill(scope),
        };
        if !self.is_loop() {
            return Ok(Vec::from_iter(step(scope)?));
        }
        if self.unmet_before_loop(scope)?.is_some() {
            return Ok(Vec::new());
        }
        let Some(items) = self.items(scope)? else {
            return step(&scope.with_item(None)).map(|_| Vec::new());
        };
        let of_item = |item: &Item| {
            let step = step(&scope.with_item(Some(item)));
            step.map_err(|error: Error| error.context(format!("item {}", item.label))).transpose()
        };
        items.iter().filter_map(of_item).collect()
    }

    /// A hash of how it is written, of its variables and of the files that it sends. No secret goes
    /// into it.
    pub fn fingerprint(&self, scope: &Scope) -> String {
        let nodes = [&self.env, &self.for_each, &self.user].into_iter().flatten();
        let written: Vec<_> = nodes.chain([&self.body.node]).map(Node::to_json).collect();
        let when: Vec<_> = self.when.iter().map(|(condition, _)| condition).collect();
        let names = self.references.iter().map(|(name, _)| root_of(name));
        let names: BTreeSet<_> = names.filter(|_| !self.sensitive).collect();
        let values: Vec<_> = names.into_iter().map(|name| scope.plain_value(name)).collect();
        let steps = self.known_steps(scope).unwrap_or_default();
        let uploads = steps.iter().flat_map(|step| step.spec.resource().needed_uploads());
        let uploads: Vec<_> = uploads.map(|upload| &upload.sha256).collect();
        sha256(json!([self.kind.name, self.as_root, written, when, values, uploads]).to_string())
    }

    /// Hashes of the files that go inline and, if no step is known yet, of the uploads too.
    pub fn other_files(&self, scope: &Scope) -> Vec<String> {
        let is_file = |setting: &&Entry| match treatment(self.kind, &setting.key) {
            Some(Treatment::Upload) => self.known_steps(scope).unwrap_or_default().is_empty(),
            other => other == Some(Treatment::UrlOrFile),
        };
        let mut hashes = Vec::new();
        for setting in self.body.node.entries().unwrap_or_default().iter().filter(is_file) {
            let items = self.items(scope).unwrap_or_default().unwrap_or_default();
            let mut scopes: Vec<_> = items.iter().map(|item| scope.with_item(Some(item))).collect();
            scopes.extend(scopes.is_empty().then(|| scope.with_item(None)));
            let filled = scopes.iter().filter_map(|it| self.fill_setting(setting, it).ok()?);
            filled.for_each(|node| add_content_hashes(&node, &mut hashes));
        }
        hashes
    }

    /// The outer `None` while a template has to wait for the host. Root needs no name.
    fn fill_user(&self, scope: &Scope) -> Result<Option<Option<String>>> {
        let Some(node) = &self.user else { return Ok(Some(None)) };
        let Some(name) = scope.fill_text(node, false)?.decode_if_known::<String>()? else {
            return Ok(None);
        };
        if parse_boolean(&name).is_some() || !is_plain_name(name.trim_start_matches('_'), "._-@\\$")
        {
            return Err(node
                .span
                .error(format!("`become` gives {name:?}, which is not a user's name"))
                .hint("write true, false or a name; only a name may come from a template"));
        }
        Ok(Some(Some(name).filter(|name| name != "root")))
    }
}
