//! `apt_repository`: a source of packages and its key. One that apt can't use is taken out again.

mod sources;

use std::path::{Path, PathBuf};

use fabprov_model::error::{Context as _, Error, Result};
use serde::{Deserialize, Serialize};

use self::sources::Source;
use super::apt::get;
use super::{Action, Context, Diff, Lock, Outputs, Presence, Resource, Situation, Treatment};
use crate::system::fetch::Url;
use crate::system::files::{Attributes, IoContext, Mode};
use crate::system::process::Runner;
use crate::system::text::{TextFile, is_plain_name};
use crate::system::{fetch, files, sha256};

const KEYRINGS: &str = "/etc/apt/keyrings";
const ARMOR: &[u8] = b"-----BEGIN PGP PUBLIC KEY BLOCK-----";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AptRepository {
    url: String,
    /// A flat repository, such as NVIDIA's, has none.
    #[serde(default)]
    suites: Vec<String>,
    #[serde(default)]
    components: Vec<String>,
    key: Option<KeySource>,
    /// That of its files; by default the task's.
    name: Option<String>,
    #[serde(default)]
    state: Presence,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum KeySource {
    Url(Url),
    Base64(String),
}

#[derive(Clone, PartialEq)]
struct Key {
    path: PathBuf,
    content: Vec<u8>,
}

pub struct State {
    name: String,
    file: TextFile,
    key: Option<Key>,
    /// What other files say of the same repository.
    others: Vec<Source>,
}

impl Key {
    /// apt tells the two encodings by the file's extension.
    fn new(name: &str, content: Vec<u8>) -> Result<Self> {
        let extension = match content.first() {
            _ if memchr::memmem::find(&content, ARMOR).is_some() => "asc",
            // The tags that begin a public key's packet.
            Some(0x98..=0x9b | 0xc6) => "gpg",
            _ => {
                return Err(Error::new("`key` is not an OpenPGP public key")
                    .hint("give the repository's .gpg, .asc or .pub file, not a page about it"));
            }
        };
        Ok(Self { path: Self::path(name, extension), content })
    }

    fn path(name: &str, extension: &str) -> PathBuf {
        Path::new(KEYRINGS).join(format!("{name}.{extension}"))
    }

    fn installed(name: &str) -> Result<Option<Self>> {
        for path in ["asc", "gpg"].map(|extension| Self::path(name, extension)) {
            if let Some(content) = files::read(&path)? {
                return Ok(Some(Self { path, content }));
            }
        }
        Ok(None)
    }

    /// Ties a downloaded key to its URL, so that a drift check needs no network.
    fn stamp(&self, url: &Url) -> String {
        let hash = sha256([url.as_str().as_bytes(), &self.content].concat());
        format!("# Its key is from {url} ({})\n", &hash[..16])
    }
}

impl AptRepository {
    fn suites(&self) -> Vec<&str> {
        if self.suites.is_empty() {
            vec!["/"]
        } else {
            self.suites.iter().map(String::as_str).collect()
        }
    }

    /// The suites that no other file has, each with the components that are missing. apt warns
    /// of an entry that it has twice, and refuses to work if the two name different keys.
    fn missing<'a>(&'a self, others: &[Source]) -> Vec<(&'a str, Vec<&'a str>)> {
        let mut missing = Vec::new();
        for suite in self.suites() {
            let twins: Vec<_> = others.iter().filter(|other| other.is(&self.url, suite)).collect();
            let is_new = |name: &&String| !twins.iter().any(|twin| twin.components.contains(name));
            let components: Vec<_> =
                self.components.iter().filter(is_new).map(String::as_str).collect();
            if twins.is_empty() || !components.is_empty() {
                missing.push((suite, components));
            }
        }
        missing
    }

    fn text(&self, state: &State, key: Option<&Key>) -> String {
        let stanza = |(suite, components): (&str, Vec<&str>)| {
            let mut stanza = format!("Types: deb\nURIs: {}\nSuites: {suite}\n", self.url);
            if !components.is_empty() {
                stanza += &format!("Components: {}\n", components.join(" "));
            }
            let signed_by = match state.others.iter().find(|other| other.is(&self.url, suite)) {
                Some(twin) => twin.signed_by.clone(),
                None => key.map(|key| key.path.display().to_string()),
            };
            stanza + &signed_by.map(|key| format!("Signed-By: {key}\n")).unwrap_or_default()
        };
        let stanzas: Vec<_> = self.missing(&state.others).into_iter().map(stanza).collect();
        let stamp = match (&self.key, key) {
            (Some(KeySource::Url(url)), Some(key)) => key.stamp(url),
            _ => String::new(),
        };
        stamp + &stanzas.join("\n")
    }

    fn is_wanted(&self, state: &State) -> bool {
        self.state == Presence::Present && !self.missing(&state.others).is_empty()
    }

    /// The URL of a key that the host does not have yet.
    fn key_to_fetch(&self, state: &State) -> Option<&Url> {
        let Some(KeySource::Url(url)) = &self.key else { return None };
        let has_it =
            state.key.as_ref().is_some_and(|key| state.file.text().contains(&key.stamp(url)));
        (self.is_wanted(state) && !has_it).then_some(url)
    }

    /// `None` also for one that has yet to be fetched.
    fn known_key(&self, state: &State) -> Result<Option<Key>> {
        match self.key.as_ref().filter(|_| self.is_wanted(state)) {
            None => Ok(None),
            Some(KeySource::Url(_)) if self.key_to_fetch(state).is_some() => Ok(None),
            Some(KeySource::Url(_)) => Ok(state.key.clone()),
            Some(KeySource::Base64(text)) => {
                let content = data_encoding::BASE64.decode(text.as_bytes());
                Key::new(&state.name, content.context("decoding `key`")?).map(Some)
            }
        }
    }

    fn changes(&self, state: &State, key: Option<&Key>) -> Diff {
        let mut diff = Diff::default();
        // apt reads both as the user _apt.
        let readable = Attributes { mode: Some(Mode(0o644)), owner: None };
        if let Some(key) = key.filter(|key| Some(*key) != state.key.as_ref()) {
            let Key { path, content } = key.clone();
            let summary = format!("write the key {}", path.display());
            diff.act(summary, Action::Write { path, content, attributes: readable });
        }
        let mut obsolete = Vec::new();
        if self.is_wanted(state) {
            diff.edit_as(&state.file, &self.text(state, key), readable);
        } else if state.file.content.is_some() {
            obsolete.push(&state.file.path);
        }
        // A key of that name that the file does not use is someone else's.
        let is_ours = |old: &&Key| state.file.text().contains(&*old.path.to_string_lossy());
        if let Some(old) = state.key.as_ref().filter(is_ours)
            && key.is_none_or(|key| key.path != old.path)
        {
            obsolete.push(&old.path);
        }
        for path in obsolete {
            diff.act(format!("remove {}", path.display()), Action::RemoveFile(path.clone()));
        }
        diff
    }
}

/// Has apt read all sources, and fetch and verify this one.
fn prove(file: &Path, runner: &Runner) -> Result<()> {
    let apt_get = || get::non_interactive(runner, "apt-get");
    runner.muted().run(apt_get().args(["indextargets", "--no-release-info"]))?;
    let mut update = apt_get();
    update.args(["update", "-q", "--error-on=any", "--no-list-cleanup"]);
    update
        .arg(format!("-oDir::Etc::SourceList={}", file.display()))
        .arg("-oDir::Etc::SourceParts=-");
    runner.run(&mut update).map(drop)
}

fn put_back(state: &State, new_key: Option<&Key>) -> Result<()> {
    let unchanged = &Attributes::default();
    new_key.map_or(Ok(()), |key| files::remove(&key.path))?;
    state.key.as_ref().map_or(Ok(()), |key| files::replace(&key.path, &key.content, unchanged))?;
    match &state.file.content {
        Some(text) => files::replace(&state.file.path, text.as_bytes(), unchanged),
        None => files::remove(&state.file.path),
    }
}

impl Resource for AptRepository {
    type State = State;

    const NEEDS_ROOT: bool = true;
    const KEYS: &'static [(&'static str, Treatment)] = &[("key", Treatment::UrlOrFile)];

    fn check(&self) -> Result<()> {
        let is_word = |text: &str| {
            !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || c.is_control())
        };
        let mut words = self.suites.iter().chain(&self.components).chain([&self.url]);
        if let Some(text) = words.find(|text| !is_word(text)) {
            return Err(Error::new(format!("{text:?} is not one word"))
                .hint("give `url`, `suites` and `components` apart, and several as a list"));
        }
        if !self.url.contains(":/") {
            return Err(Error::new(format!("{:?} is not a URL", self.url)));
        }
        if let Some(name) = self.name.as_ref().filter(|name| !is_plain_name(name, "_-.")) {
            return Err(Error::new(format!("apt would ignore a file named {name:?}"))
                .hint("use letters, digits, `_`, `-` and `.`"));
        }
        if self.suites().iter().any(|suite| suite.ends_with('/') != self.components.is_empty()) {
            return Err(Error::new("`suites` and `components` do not go together").hint(
                "give both, as in \"bookworm\" and \"main\"; or neither, for a flat repository",
            ));
        }
        Ok(())
    }

    fn locks(&self, _: &Path) -> Vec<Lock> {
        vec![Lock::Packages]
    }

    fn observe(&self, Context { situation, .. }: &Context) -> Result<State> {
        let of_task =
            || situation.task.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let name = self.name.clone().unwrap_or_else(of_task);
        let file = TextFile::read(Path::new(sources::FOLDER).join(format!("{name}.sources")))?;
        let mut others = sources::of_host();
        others.retain(|source| source.file != file.path);
        Ok(State { key: Key::installed(&name)?, name, file, others })
    }

    fn diff(&self, state: &State, _: &Situation) -> Result<Diff> {
        let mut diff = match self.key_to_fetch(state) {
            None => self.changes(state, self.known_key(state)?.as_ref()),
            Some(url) => {
                let mut diff = Diff::default();
                diff.change(format!("fetch the key {url}"));
                diff.edit(&state.file, &self.text(state, None));
                diff
            }
        };
        let is_twin =
            |other: &&Source| self.suites().iter().any(|suite| other.is(&self.url, suite));
        if let Some(twin) =
            state.others.iter().find(is_twin).filter(|_| self.state == Presence::Absent)
        {
            diff.notes.push(format!("{} also lists it, and is left alone", twin.file.display()));
        }
        Ok(diff)
    }

    fn apply(&self, state: &State, _: &Diff, Context { runner, .. }: &Context) -> Result<Outputs> {
        let key = match self.key_to_fetch(state) {
            None => self.known_key(state)?,
            Some(url) => {
                let file = fetch::to_file(url, None, &std::env::temp_dir(), runner)?;
                Some(Key::new(&state.name, std::fs::read(file.path()).at("read", file.path())?)?)
            }
        };
        get::wait_for_turn(runner)?;
        self.changes(state, key.as_ref()).perform(runner)?;
        if self.is_wanted(state)
            && let Err(error) = prove(&state.file.path, runner)
        {
            put_back(state, key.as_ref())?;
            return Err(error
                .context("apt can't use the repository, so its sources are back as they were")
                .hint("check `url`, `suites`, `components` and `key`"));
        }
        Ok(Outputs::new())
    }
}
