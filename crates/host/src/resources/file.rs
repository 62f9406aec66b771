//! `file`: a file's whole content, its mode and its owner.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Action, Context, Diff, Lock, Presence, Resource, Role, Situation, Treatment, Upload};
use crate::system::files;
use crate::system::files::{Attributes, HostPath, IoContext, Mode, Owner};

/// A `source` up to this size is fetched for a plan too, where it differs, to show its diff.
const MAX_SHOWN_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    path: HostPath,
    content: Option<String>,
    template: Option<String>,
    source: Option<Upload>,
    mode: Option<Mode>,
    owner: Option<String>,
    #[serde(default)]
    state: Presence,
}

/// What is at a path, and the mode and owner that it should have.
pub struct Entry {
    pub path: PathBuf,
    pub metadata: Option<Metadata>,
    pub wanted: Attributes,
}

impl Entry {
    /// What is to be removed is looked at as it is; otherwise links are followed.
    pub fn read(
        path: &HostPath,
        state: Presence,
        mode: Option<Mode>,
        owner: Option<&str>,
    ) -> Result<Self> {
        let path = path.resolve();
        let (metadata, owner) = match state {
            Presence::Present => (files::metadata(&path)?, owner.map(Owner::look_up).transpose()?),
            Presence::Absent => (files::link_metadata(&path)?, None),
        };
        Ok(Self { path, metadata, wanted: Attributes { mode, owner } })
    }

    pub fn mend_attributes(&self, diff: &mut Diff) {
        let Some(metadata) = &self.metadata else { return };
        let mut differences = Vec::new();
        if let Some(mode) = self.wanted.mode.filter(|mode| *mode != Mode::of(metadata)) {
            differences.push(format!("mode {} → {mode}", Mode::of(metadata)));
        }
        if let Some(owner) = self.wanted.owner.filter(|owner| !owner.owns(metadata)) {
            differences.push(format!("owner {} → {owner}", Owner::of(metadata)));
        }
        if !differences.is_empty() {
            let summary = format!("{}: {}", self.path.display(), differences.join(", "));
            diff.act(summary, Action::SetAttributes(self.path.clone(), self.wanted));
        }
    }
}

pub enum Content {
    /// It is right, or the task sets none.
    Right,
    Differs {
        old: Option<Vec<u8>>,
        new: Arc<Vec<u8>>,
    },
    /// It differs from a large `source`, which the host has not been sent.
    NotSent,
}

impl File {
    fn compare(&self, entry: &Entry, situation: &Situation) -> Result<Content> {
        let path = &entry.path;
        let new = match (self.content.as_ref().or(self.template.as_ref()), &self.source) {
            _ if self.state == Presence::Absent => return Ok(Content::Right),
            (Some(text), _) => Arc::new(text.clone().into_bytes()),
            (None, None) => return Ok(Content::Right),
            (None, Some(source)) => {
                let is_file = entry.metadata.as_ref().is_some_and(Metadata::is_file);
                if is_file && source.is_at(path).at("read", path)? {
                    return Ok(Content::Right);
                }
                // Reading says what is wrong with anything but a regular file.
                if entry.metadata.is_some() && !is_file {
                    files::read(path)?;
                }
                match situation.received.get(&source.sha256) {
                    Some(content) => content.clone(),
                    None if source.size <= MAX_SHOWN_BYTES => return Err(Upload::wanted()),
                    None => return Ok(Content::NotSent),
                }
            }
        };
        let old = files::read(path)?;
        Ok(if old.as_ref() == Some(&new) { Content::Right } else { Content::Differs { old, new } })
    }
}

impl Resource for File {
    type State = (Entry, Content);

    const ROLE: Role = Role::Files;
    const OUTPUTS: &'static [&'static str] = &["path"];
    const KEYS: &'static [(&'static str, Treatment)] =
        &[("template", Treatment::TemplateFile), ("source", Treatment::Upload)];

    fn check_keys(has: &dyn Fn(&str) -> bool) -> Result<()> {
        match ["content", "template", "source"].into_iter().filter(|key| has(key)).count() {
            0 | 1 => Ok(()),
            _ => Err(Error::new("a file has only one of `content`, `template` and `source`")),
        }
    }

    fn locks(&self, home: &Path) -> Vec<Lock> {
        vec![Lock::Path(self.path.under(home))]
    }

    fn uploads(&self) -> Vec<&Upload> {
        self.source.iter().collect()
    }

    fn observe(&self, context: &Context) -> Result<Self::State> {
        let entry = Entry::read(&self.path, self.state, self.mode, self.owner.as_deref())?;
        let content = self.compare(&entry, &context.situation)?;
        Ok((entry, content))
    }

    fn diff(&self, (entry, content): &Self::State, _: &Situation) -> Result<Diff> {
        let path = &entry.path;
        let mut diff = Diff::default();
        diff.output("path", path.display());
        match (self.state, &entry.metadata, content) {
            (_, Some(found), _) if found.is_dir() => {
                return Err(Error::new(format!("{} is a folder", path.display()))
                    .hint("use a `directory` task"));
            }
            (Presence::Absent, None, _) => {}
            (Presence::Absent, Some(_), _) => {
                diff.act(format!("remove {}", path.display()), Action::RemoveFile(path.clone()))
            }
            (Presence::Present, None, Content::Right) => diff.write(path, None, &[], entry.wanted),
            (Presence::Present, Some(_), Content::Right) => {}
            (Presence::Present, _, Content::Differs { old, new }) => {
                diff.write(path, old.as_deref(), new, entry.wanted)
            }
            (Presence::Present, found, Content::NotSent) => {
                let verb = if found.is_some() { "update" } else { "create" };
                diff.change(format!("{verb} {}", path.display()));
            }
        }
        if self.state == Presence::Present {
            entry.mend_attributes(&mut diff);
        }
        Ok(diff)
    }

    fn prepare(&self, (_, content): &Self::State, _: &Context) -> Result<Option<String>> {
        match content {
            Content::NotSent => Err(Upload::wanted()),
            _ => Ok(None),
        }
    }
}
