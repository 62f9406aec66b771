//! Playbooks, bundled or the user's, and what they include.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fabprov_model::error::{Error, Location, Result};
use include_dir::{Dir, include_dir};

use super::document::{Entry, Node, Source, Span};
use super::groups::read_suites;
use super::template::{Vars, check_variable_name, read_vars};
use super::{Task, suggest};

pub(super) const KEYS: &[&str] = &["include", "validate", "vars", "derived", "tasks"];

static BUNDLED: Dir = include_dir!("$CARGO_MANIFEST_DIR/playbooks");

/// How a copy begins. Wherever the original would be included, the copy then is.
pub const COPY_OF: &str = "# Replaces the bundled playbook: ";

const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_TASKS: usize = 5000;

/// All that a list of playbooks declares. One that is included twice counts once.
#[derive(Default)]
pub struct Playbooks {
    pub tasks: Vec<Task>,
    /// A playbook's own override those of what it includes.
    pub vars: Vars,
    pub derived: BTreeMap<String, Node>,
    pub suites: Vec<(String, Location)>,
    /// Those of the user's own files.
    pub documents: Vec<Node>,
    /// Each with the places of its tasks, and of those of all that it includes.
    loaded: HashMap<PathBuf, BTreeSet<usize>>,
    /// The inventory's own playbooks that stand in for bundled ones, by the bundled name.
    replacements: HashMap<String, (String, Span)>,
}

/// Each one's name and text.
pub fn bundled_playbooks() -> impl Iterator<Item = (&'static str, &'static str)> {
    BUNDLED.files().filter_map(|file| file.path().file_stem()?.to_str().zip(file.contents_utf8()))
}

pub fn bundled_playbook(name: &str) -> Result<&'static str> {
    bundled_playbooks().find(|(bundled, _)| *bundled == name).map(|(_, text)| text).ok_or_else(
        || {
            let choices = suggest(name, bundled_playbooks().map(|(name, _)| name));
            Error::new(format!("no playbook named `{name}` is bundled"))
                .hint(format!("the path of your own ends in .toml; {choices}"))
        },
    )
}

/// The playbook, and a path that is the same however it was named.
fn find(name: &str, named_at: &Span) -> Result<(Arc<Source>, PathBuf)> {
    if name.ends_with(".toml") {
        let path = named_at.source.folder.join(name);
        let source = Source::read(&path).map_err(|error| {
            error.at(named_at.location()).hint("a path is relative to the file that names it")
        })?;
        return Ok((source, path.canonicalize().unwrap_or(path)));
    }
    let text = bundled_playbook(name).map_err(|error| error.at(named_at.location()))?;
    Ok((
        Arc::new(Source {
            name: format!("bundled:{name}.toml"),
            folder: PathBuf::new(),
            text: text.into(),
        }),
        name.into(),
    ))
}

impl Playbooks {
    pub fn load(names: &[(String, Span)]) -> Result<Self> {
        let mut playbooks = Self::default();
        for (name, named_at) in names.iter().filter(|(name, _)| name.ends_with(".toml")) {
            let original = find(name, named_at)?.0.text.lines().next().and_then(|line| {
                Some(line.trim_start_matches('\u{feff}').strip_prefix(COPY_OF)?.trim().to_owned())
            });
            playbooks
                .replacements
                .extend(original.map(|original| (original, (name.clone(), named_at.clone()))));
        }
        playbooks.include(names, &[])?;
        Ok(playbooks)
    }

    fn add_variables(&mut self, root: &Node) -> Result<()> {
        let vars = read_vars(root)?;
        for Entry { key, key_span, node } in root.entries_of("derived")? {
            check_variable_name(key).map_err(|error| error.at(key_span.location()))?;
            if vars.contains_key(key) {
                let error = key_span.error(format!("`{key}` is under both [vars] and [derived]"));
                return Err(error.hint("remove one"));
            }
            self.vars.remove(key);
            self.derived.insert(key.clone(), node.clone());
        }
        self.derived.retain(|name, _| !vars.contains_key(name));
        self.vars.extend(vars);
        Ok(())
    }

    /// Gives the places of the tasks that these playbooks bring.
    fn include(
        &mut self,
        names: &[(String, Span)],
        includers: &[PathBuf],
    ) -> Result<BTreeSet<usize>> {
        let mut all = BTreeSet::new();
        for named in names {
            let (name, named_at) = &self.replacements.get(&named.0).unwrap_or(named).clone();
            let (source, identity) = find(name, named_at)?;
            if includers.contains(&identity) {
                return Err(named_at
                    .error(format!("{name} includes itself"))
                    .hint("move what both playbooks need into a third"));
            }
            if includers.len() >= MAX_INCLUDE_DEPTH {
                return Err(named_at
                    .error(format!("includes go deeper than the limit of {MAX_INCLUDE_DEPTH}")));
            }
            if let Some(places) = self.loaded.get(&identity) {
                all.extend(places);
                continue;
            }
            if source.text.trim().is_empty() {
                let error = named_at.error(format!("{name} is empty"));
                return Err(error.hint("restore it, or take it off this list"));
            }
            let root = Node::parse(&source)?;
            root.only_keys(KEYS)?;
            let includers = [includers, std::slice::from_ref(&identity)].concat();
            let mut places = self.include(&root.names("include")?, &includers)?;
            self.add_variables(&root)?;
            self.suites.extend(read_suites(&root)?.unwrap_or_default());
            for entry in root.entries_of("tasks")? {
                if self.tasks.len() == MAX_TASKS {
                    return Err(entry
                        .key_span
                        .error(format!("the playbooks are over the limit of {MAX_TASKS} tasks")));
                }
                places.insert(self.tasks.len());
                self.tasks.push(Task::read(entry, &identity)?);
            }
            let stem = Path::new(name).file_stem().unwrap_or_default().to_string_lossy();
            for place in &places {
                self.tasks[*place].tags.extend([stem.to_string(), name.clone(), named.0.clone()]);
            }
            all.extend(&places);
            self.loaded.insert(identity, places);
            self.documents.extend(name.ends_with(".toml").then_some(root));
        }
        Ok(all)
    }
}
