//! One `[tasks.NAME]` table: checked when it is read, and filled in for each host.

mod fill;
mod read;

pub(super) use read::COMMON_KEYS;
use std::collections::BTreeSet;

use fabprov_host::resources::{Kind, Role, Treatment};
use fabprov_model::error::Location;

use super::Host;
use super::document::{Entry, Node, Span};
use super::once::Once;
use super::sources::Uploads;
use super::template::{self, collect_templates, is_under};

pub struct Task {
    pub name: String,
    pub kind: &'static Kind,
    /// The same wherever its playbook is included, and different for any other task.
    pub identity: String,
    /// Root's agent runs it, perhaps as another user.
    pub as_root: bool,
    pub may_fail: bool,
    pub once: Option<Once>,
    /// By `--tags` or `--skip-tags`.
    pub is_left_out: bool,
    /// Its templates look at `hosts[i].facts`.
    pub reads_facts_of_hosts: bool,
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
    /// Its own, its name, and the names of the playbooks that bring it.
    pub(super) tags: BTreeSet<String>,
    when: Vec<(String, Span)>,
    for_each: Option<Node>,
    user: Option<Node>,
    body: Entry,
    env: Option<Node>,
    timeout: Option<Node>,
    uploads: Uploads,
}

fn treatment(kind: &Kind, key: &str) -> Option<Treatment> {
    kind.keys.iter().find(|(name, _)| *name == key).map(|(_, treatment)| *treatment)
}

fn mentions(template: &str, span: &Span, root: &str) -> bool {
    template::references(template, span).is_ok_and(|all| all.iter().any(|it| is_under(it, root)))
}

impl Task {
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
        self.when.iter().any(|(text, span)| mentions(&template::as_template(text), span, root))
    }

    pub fn is_loop(&self) -> bool {
        self.for_each.is_some()
    }

    pub fn loop_uses(&self, root: &str) -> bool {
        let mut templates = Vec::new();
        self.for_each.iter().for_each(|node| collect_templates(node, &mut templates));
        templates.iter().any(|(text, span)| mentions(text, span, root))
    }

    /// Whether it can ever need a place in the rollout.
    pub fn may_disrupt(&self) -> bool {
        self.disruptive || matches!(self.kind.role, Role::MayDisrupt | Role::Reboot)
    }

    pub(super) fn is_in_groups(&self, host: &Host) -> bool {
        self.groups.is_empty()
            || self.groups.iter().any(|(group, _)| group == "all" || host.groups.contains(group))
    }

    /// Whether this host, which has it in its graph, is to run it.
    pub fn is_for(&self, host: &Host) -> bool {
        self.is_in_groups(host) && self.runs_elsewhere(host).is_none()
    }

    /// The other host that runs it `once` for this one.
    pub fn runs_elsewhere(&self, host: &Host) -> Option<&str> {
        self.once.as_ref()?.host.as_deref().filter(|name| *name != host.name)
    }
}
