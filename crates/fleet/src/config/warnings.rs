//! What is allowed, but likely a mistake. An imported inventory may have hundreds, so a
//! warning names only a few. None quotes a line, which could hold a password.

use std::collections::{BTreeSet, HashSet};

use super::document::{Entry, Node, Span, Value};
use super::template::{collect_templates, is_template, references, root_of};
use super::{COPY_OF, Graph, Inventory, nearest};

const MOST_NAMED: usize = 4;
/// Looking for a similar name is slow, so it is done for this many.
const MOST_COMPARED: usize = 200;

pub fn find(inventory: &Inventory, playbooks: &[Node], graphs: &[Graph]) -> Vec<String> {
    let tasks = || graphs.iter().flat_map(Graph::tasks);
    let root = &inventory.document;
    let groups = entries(root, "groups");
    let owners = groups.iter().chain(entries(root, "hosts")).map(|entry| &entry.node);
    let variables: Vec<_> =
        playbooks.iter().chain([root]).chain(owners).flat_map(|it| entries(it, "vars")).collect();

    let of_tasks = tasks().flat_map(|task| &task.references);
    let mut of_hooks = Vec::new();
    inventory.hooks.all().for_each(|hook| collect_templates(&hook.0, &mut of_hooks));
    let of_hooks: Vec<_> =
        of_hooks.iter().flat_map(|(text, span)| references(text, span)).flatten().collect();
    let used: BTreeSet<_> =
        of_tasks.map(|(name, _)| name).chain(&of_hooks).map(|it| root_of(it)).collect();
    let is_unused = |entry: &&Entry| {
        // A copy of a bundled playbook also sets variables for those that include it.
        let is_in_copy = entry.key_span.source.text.starts_with(COPY_OF);
        // With no tasks, the inventory is only for `validate`.
        let is_exempt = is_in_copy || entry.key.starts_with('_') || tasks().next().is_none();
        !is_exempt && !used.contains(entry.key.as_str())
    };
    let derived = playbooks.iter().flat_map(|playbook| entries(playbook, "derived"));
    let others = derived.chain(entries(root, "secrets"));
    let unused = variables.iter().copied().chain(others).filter(is_unused);
    let mut warnings = unused_names("no task uses the variable", unused, &used);

    let joined: BTreeSet<_> =
        inventory.hosts.iter().flat_map(|host| &host.groups).map(String::as_str).collect();
    let named: HashSet<_> = tasks().flat_map(|task| &task.groups).map(|(name, _)| name).collect();
    // An empty table declares a group that has no hosts yet, for a task to name.
    let is_declaration =
        |group: &Entry| named.contains(&group.key) && entries(&group.node, "vars").is_empty();
    let empty = groups.iter().filter(|it| !joined.contains(it.key.as_str()) && !is_declaration(it));
    warnings.extend(unused_names("no host is in the group", empty, &joined));

    let with_braces = variables
        .iter()
        .copied()
        .filter(|entry| used.contains(entry.key.as_str()) && holds_template(&entry.node));
    warnings.extend(
        fold("template braces stay as they are in the variable", &once_each(with_braces)).map(
            |warning| {
                warning + "; variables are plain values, so put it under a playbook's [derived]"
            },
        ),
    );
    warnings.extend(secrets_in_arguments(inventory, playbooks));
    warnings
}

/// A program's arguments are in the process list, which every user of a host can read.
fn secrets_in_arguments(inventory: &Inventory, playbooks: &[Node]) -> Option<String> {
    let is_secret = |name: &String| inventory.secrets.contains_key(root_of(name));
    let holds_secret = |node: &Node| match &node.value {
        Value::Text(text) => references(text, &node.span).is_ok_and(|it| it.iter().any(is_secret)),
        _ => false,
    };
    let shows_secret = |task: &&Entry| {
        let setting = |kind, key| task.node.get(kind)?.get(key);
        let commands = ["run", "unless"].into_iter().filter_map(|key| setting("command", key));
        let arrays = commands.filter(|node| matches!(node.value, Value::List(_)));
        arrays.flat_map(Node::items).chain(setting("git", "url")).any(holds_secret)
    };
    let tasks =
        once_each(playbooks.iter().flat_map(|it| entries(it, "tasks")).filter(shows_secret));
    let warning =
        fold("`ps` on the hosts will show a secret that is an argument in the task", &tasks)?;
    Some(warning + "; pass it through `env`")
}

fn entries<'a>(parent: &'a Node, key: &str) -> &'a [Entry] {
    parent.entries_of(key).unwrap_or_default()
}

/// Not every brace: `docker ps --format {{.ID}}` is no template of ours.
fn holds_template(node: &Node) -> bool {
    match &node.value {
        Value::Text(text) if is_template(text) => {
            references(text, &node.span).is_ok_and(|names| !names.is_empty())
        }
        Value::List(items) => items.iter().any(holds_template),
        Value::Table(entries) => entries.iter().any(|entry| holds_template(&entry.node)),
        _ => false,
    }
}

fn once_each<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<&'a Entry> {
    let mut seen = HashSet::new();
    entries.filter(|entry| seen.insert(&entry.key)).collect()
}

fn place(span: &Span) -> String {
    let location = span.location();
    format!("{}:{}", location.file, location.line)
}

/// A line for each name that looks like a slip for one of `known`, and one line for all the rest.
fn unused_names<'a>(
    problem: &str,
    unused: impl Iterator<Item = &'a Entry>,
    known: &BTreeSet<&str>,
) -> Vec<String> {
    let (mut warnings, mut rest) = (Vec::new(), Vec::new());
    for entry in once_each(unused) {
        let has_room = warnings.len() < MOST_NAMED && rest.len() < MOST_COMPARED;
        match has_room.then(|| nearest(&entry.key, known.iter().copied())).flatten() {
            Some(meant) => warnings.extend(
                fold(problem, &[entry])
                    .map(|warning| format!("{warning}; did you mean `{meant}`?")),
            ),
            None => rest.push(entry),
        }
    }
    warnings.extend(fold(problem, &rest));
    warnings
}

/// `problem` ends in a noun, which the names follow.
fn fold(problem: &str, entries: &[&Entry]) -> Option<String> {
    let describe = |entry: &&Entry| format!("`{}` ({})", entry.key, place(&entry.key_span));
    let named = entries.iter().take(MOST_NAMED).map(describe).collect::<Vec<_>>().join(", ");
    match entries.len() {
        0 => None,
        1 => Some(format!("{problem} {named}")),
        2..=MOST_NAMED => Some(format!("{problem}s {named}")),
        all => Some(format!("{problem}s {named}, and {} more", all - MOST_NAMED)),
    }
}
