//! `file`: a file's whole content, its mode and its owner.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Action, Context, Diff, Lock, Presence, Resource, Role, Situation, Treatment};
use crate::error::{Context as _, Error, Result};
use crate::system::files::{self, Attributes, HostPath, Mode, Owner};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    path: HostPath,
    content: Option<String>,
    template: Option<String>,
    source: Option<String>,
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

impl File {
    fn wanted_content(&self) -> Result<Option<Vec<u8>>> {
        match (self.content.as_ref().or(self.template.as_ref()), &self.source) {
            (Some(text), _) => Ok(Some(text.clone().into_bytes())),
            (_, Some(base64)) => data_encoding::BASE64
                .decode(base64.as_bytes())
                .map(Some)
                .context("decoding `source`"),
            _ => Ok(None),
        }
    }
}

impl Resource for File {
    /// With the content, if the task sets one.
    type State = (Entry, Option<Vec<u8>>);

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

    fn observe(&self, _: &Context) -> Result<Self::State> {
        let entry = Entry::read(&self.path, self.state, self.mode, self.owner.as_deref())?;
        let sets_content = self.state == Presence::Present
            && self.content.as_ref().or(self.template.as_ref()).or(self.source.as_ref()).is_some();
        let content = if sets_content { files::read(&entry.path)? } else { None };
        Ok((entry, content))
    }

    fn diff(&self, (entry, content): &Self::State, _: &Situation) -> Result<Diff> {
        let path = &entry.path;
        let mut diff = Diff::default();
        diff.output("path", path.display());
        match (self.state, &entry.metadata, self.wanted_content()?) {
            (_, Some(found), _) if found.is_dir() => {
                return Err(Error::new(format!("{} is a folder", path.display()))
                    .hint("use a `directory` task"));
            }
            (Presence::Absent, None, _) => {}
            (Presence::Absent, Some(_), _) => {
                diff.act(format!("remove {}", path.display()), Action::RemoveFile(path.clone()))
            }
            (Presence::Present, None, wanted) => {
                diff.write(path, None, &wanted.unwrap_or_default(), entry.wanted)
            }
            (Presence::Present, Some(_), wanted) => {
                if let Some(wanted) = wanted.filter(|wanted| Some(wanted) != content.as_ref()) {
                    diff.write(path, content.as_deref(), &wanted, entry.wanted);
                }
                entry.mend_attributes(&mut diff);
            }
        }
        Ok(diff)
    }
}
