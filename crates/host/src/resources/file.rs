//! `file`: a file's whole content, its mode and its owner; or those of each file in a folder.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::file_check::{FileCheck, apply_checked};
use super::{
    Action, Context, Diff, Lock, Outputs, Presence, Resource, Role, Situation, Treatment, Upload,
};
use crate::system::files;
use crate::system::files::{Attributes, HostPath, IoContext, Mode, Owner};

/// What differs of a `source` is fetched for a plan too, up to this size, to show its diff.
const MAX_SHOWN_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    path: HostPath,
    content: Option<String>,
    template: Option<String>,
    source: Option<Source>,
    check: Option<FileCheck>,
    mode: Option<Mode>,
    owner: Option<String>,
    #[serde(default)]
    state: Presence,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Source {
    File(Upload),
    /// All that it holds, each folder before its contents.
    Folder(Vec<Member>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Member {
    /// Relative to the source.
    name: PathBuf,
    executable: bool,
    /// `None` for a folder.
    content: Option<Upload>,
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

#[derive(Default)]
pub struct State {
    folders: Vec<Entry>,
    files: Vec<(Entry, Content)>,
    /// The files of `source` that the host does not have in place.
    differing: Vec<Upload>,
}

fn compare(path: &Path, new: Arc<Vec<u8>>) -> Result<Content> {
    let old = files::read(path)?;
    Ok(if old.as_ref() == Some(&new) { Content::Right } else { Content::Differs { old, new } })
}

impl File {
    fn observe_folder(
        &self,
        top: Entry,
        members: &[Member],
        situation: &Situation,
    ) -> Result<State> {
        let (root, owner) = (top.path.clone(), top.wanted.owner);
        let of_folders = Attributes { mode: None, owner };
        let mut state = State::default();
        state.add_folder(Entry { wanted: of_folders, ..top })?;
        for member in members {
            let path = root.join(&member.name);
            let metadata = files::link_metadata(&path)?;
            // It could lead anywhere, and the folder's owner may have put it there.
            if metadata.as_ref().is_some_and(Metadata::is_symlink) {
                return Err(Error::new(format!("{} is a link", path.display()))
                    .hint("a folder is never copied through a link inside it; remove the link"));
            }
            let Some(upload) = &member.content else {
                state.add_folder(Entry { path, metadata, wanted: of_folders })?;
                continue;
            };
            let lacks_execute = metadata.as_ref().is_none_or(|it| Mode::of(it).0 & 0o100 == 0);
            let runnable = metadata.as_ref().map_or(0o755, |found| {
                let Mode(bits) = Mode::of(found);
                bits | 0o100 | (bits & 0o044) >> 2
            });
            let mode = self.mode.or((member.executable && lacks_execute).then_some(Mode(runnable)));
            let entry = Entry { path, metadata, wanted: Attributes { mode, owner } };
            state.add_upload(entry, upload, situation)?;
        }
        Ok(state)
    }

    fn diff_file(&self, entry: &Entry, content: &Content, diff: &mut Diff) -> Result<()> {
        let path = &entry.path;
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
            entry.mend_attributes(diff);
        }
        Ok(())
    }
}

impl State {
    fn add_upload(&mut self, entry: Entry, source: &Upload, situation: &Situation) -> Result<()> {
        let path = &entry.path;
        let is_file = entry.metadata.as_ref().is_some_and(Metadata::is_file);
        // Reading says what is wrong with anything but a regular file.
        if entry.metadata.is_some() && !is_file {
            files::read(path)?;
        }
        let content = if is_file && source.is_at(path).at("read", path)? {
            Content::Right
        } else {
            self.differing.push(source.clone());
            let received = situation.received.get(&source.sha256);
            received.map_or(Ok(Content::NotSent), |content| compare(path, content.clone()))?
        };
        self.files.push((entry, content));
        Ok(())
    }

    fn ask_for_uploads(&self) -> Result<()> {
        if self.files.iter().any(|(_, content)| matches!(content, Content::NotSent)) {
            return Err(Upload::wanted(&self.differing));
        }
        Ok(())
    }

    fn add_folder(&mut self, folder: Entry) -> Result<()> {
        if folder.metadata.as_ref().is_some_and(|found| !found.is_dir()) {
            return Err(Error::new(format!("{} is not a folder", folder.path.display()))
                .hint("`source` has a folder there; move this out of the way"));
        }
        self.folders.push(folder);
        Ok(())
    }
}

impl Resource for File {
    type State = State;

    const ROLE: Role = Role::Files;
    const OWNS_CONTENT: bool = true;
    const OUTPUTS: &'static [&'static str] = &["path"];
    const KEYS: &'static [(&'static str, Treatment)] = &[
        ("template", Treatment::TemplateFile),
        ("source", Treatment::Upload),
        ("check", Treatment::Shell),
    ];

    fn check_keys(has: &dyn Fn(&str) -> bool) -> Result<()> {
        match ["content", "template", "source"].into_iter().filter(|key| has(key)).count() {
            0 | 1 => Ok(()),
            _ => Err(Error::new("a file has only one of `content`, `template` and `source`")),
        }
    }

    fn locks(&self, home: &Path) -> Vec<Lock> {
        let path = self.path.under(home);
        let members = match &self.source {
            Some(Source::Folder(members)) => members.as_slice(),
            _ => &[],
        };
        let inside = members.iter().map(|member| path.join(&member.name));
        inside.chain([path.clone()]).map(Lock::Path).collect()
    }

    fn uploads(&self) -> Vec<&Upload> {
        match &self.source {
            Some(Source::File(upload)) => vec![upload],
            Some(Source::Folder(members)) => members.iter().flat_map(|it| &it.content).collect(),
            None => Vec::new(),
        }
    }

    fn observe(&self, Context { situation, .. }: &Context) -> Result<State> {
        let entry = Entry::read(&self.path, self.state, self.mode, self.owner.as_deref())?;
        let mut state = State::default();
        match (self.content.as_ref().or(self.template.as_ref()), &self.source) {
            _ if self.state == Presence::Absent => state.files.push((entry, Content::Right)),
            (Some(text), _) => {
                let content = compare(&entry.path, Arc::new(text.clone().into_bytes()))?;
                state.files.push((entry, content));
            }
            (None, None) => state.files.push((entry, Content::Right)),
            (None, Some(Source::File(upload))) => state.add_upload(entry, upload, situation)?,
            (None, Some(Source::Folder(members))) => {
                state = self.observe_folder(entry, members, situation)?;
            }
        }
        if state.differing.iter().map(|upload| upload.size).sum::<u64>() <= MAX_SHOWN_BYTES {
            state.ask_for_uploads()?;
        }
        Ok(state)
    }

    fn diff(&self, state: &State, _: &Situation) -> Result<Diff> {
        let mut diff = Diff::default();
        let top = state.folders.first().or(state.files.first().map(|(entry, _)| entry));
        if let Some(top) = top {
            diff.output("path", top.path.display());
        }
        for folder in &state.folders {
            if folder.metadata.is_none() {
                let create = Action::CreateFolder(folder.path.clone(), folder.wanted);
                diff.act(format!("create {}/", folder.path.display()), create);
            }
            folder.mend_attributes(&mut diff);
        }
        for (entry, content) in &state.files {
            self.diff_file(entry, content, &mut diff)?;
        }
        Ok(diff)
    }

    fn prepare(&self, state: &State, _: &Context) -> Result<Option<String>> {
        state.ask_for_uploads().map(|()| None)
    }

    fn apply(&self, _: &State, diff: &Diff, context: &Context) -> Result<Outputs> {
        apply_checked(self.check.as_ref(), diff, context)
    }
}
