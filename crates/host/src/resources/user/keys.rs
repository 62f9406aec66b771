//! An account's `authorized_keys`. The task's keys are a marked block, so that one that leaves the
//! list is revoked, and those that others put there stay.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fabprov_model::error::{Error, Result};

use super::super::Diff;
use super::super::file::Entry;
use crate::system::files::{self, Attributes, Mode, Owner};
use crate::system::text::{Block, Position, TextFile};

const BLOCK: Block = Block { name: "authorized_keys", comment: "#", position: Position::Bottom };

/// The key's type and comment, if the line is a public key. Its data begins with its type again.
fn describe(line: &str) -> Option<String> {
    let words: Vec<_> = line.split_whitespace().collect();
    let is_key = |pair: &[&str]| {
        let data = data_encoding::BASE64.decode(pair[1].as_bytes()).unwrap_or_default();
        let (mut fields, mut rest) = (Vec::new(), data.as_slice());
        while let Some((length, after)) = rest.split_first_chunk() {
            let Some((field, after)) = after.split_at_checked(u32::from_be_bytes(*length) as usize)
            else {
                return false;
            };
            fields.push(field);
            rest = after;
        }
        rest.is_empty() && fields.len() > 1 && fields[0] == pair[0].as_bytes()
    };
    let at = words.windows(2).position(is_key)?;
    let (kind, data, comment) = (words[at], words[at + 1], words[at + 2..].join(" "));
    Some(format!("{kind} ...{} {comment}", &data[data.len().saturating_sub(8)..]).trim_end().into())
}

/// An item may be a whole file of keys.
pub fn lines(items: &[String]) -> Vec<&str> {
    let lines = items.iter().flat_map(|item| item.lines()).map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
}

/// The line is not quoted, as it may be a private key.
pub fn check(items: &[String]) -> Result<()> {
    match lines(items).iter().position(|line| describe(line).is_none()) {
        Some(index) => Err(Error::new(format!(
            "key {} of `authorized_keys` is not a whole public key",
            index + 1
        ))
        .hint("give the text of a .pub file on one line, as in \"ssh-ed25519 AAAA... name\"")),
        None => Ok(()),
    }
}

pub struct KeyFile {
    folder: Entry,
    entry: Entry,
    old: TextFile,
}

/// Root must not write, or give away, whatever the account has pointed a link at.
fn read_entry(path: PathBuf, mode: u32, owner: Option<Owner>) -> Result<Entry> {
    let metadata = files::link_metadata(&path)?;
    if metadata.as_ref().is_some_and(|it| it.is_symlink() || (it.is_file() && it.nlink() > 1)) {
        return Err(Error::new(format!("{} is a link", path.display()))
            .hint("keys are never written through one; put a plain copy in its place"));
    }
    // sshd refuses what others can write, and takes any other mode.
    let is_usable = metadata.as_ref().is_some_and(|found| Mode::of(found).0 & 0o022 == 0);
    let mode = (!is_usable).then_some(Mode(mode));
    Ok(Entry { path, metadata, wanted: Attributes { mode, owner } })
}

/// The bits of a home's mode that make sshd ignore its keys. `uids` are the account's, now and to
/// come. A home that is not the account's is never changed, as it may be /tmp.
pub fn unsafe_bits(home: &Path, found: &Metadata, uids: &[u32], gid: Option<u32>) -> Result<u32> {
    // Debian's sshd lets the account's own group write.
    let is_own_group = gid.is_none_or(|gid| gid == found.gid());
    let bits = found.mode() & if is_own_group { 0o002 } else { 0o022 };
    if uids.contains(&found.uid()) || (found.uid() == 0 && bits == 0) {
        return Ok(bits);
    }
    Err(Error::new(format!(
        "sshd would ignore the keys: {} belongs to uid {}, with mode {}",
        home.display(),
        found.uid(),
        Mode::of(found)
    ))
    .hint("give it to the account with `chown`, or choose another `home` or `uid`"))
}

impl KeyFile {
    /// `owner` is `None` for an account that is yet to be made.
    pub fn read(home: &Path, owner: Option<Owner>) -> Result<Self> {
        let folder = read_entry(home.join(".ssh"), 0o700, owner)?;
        let entry = read_entry(folder.path.join("authorized_keys"), 0o600, owner)?;
        Ok(Self { old: TextFile::read(&entry.path)?, folder, entry })
    }

    fn text_with(&self, keys: &[&str]) -> Result<String> {
        BLOCK.set(&self.old, Some(keys.join("\n")).filter(|_| !keys.is_empty()).as_deref())
    }

    /// Names each key, as the file's own diff is private.
    pub fn describe_changes(&self, keys: &[&str], diff: &mut Diff) -> Result<()> {
        let (old, new) = (self.old.text(), self.text_with(keys)?);
        let before = diff.changes.len();
        for (verb, from, other) in [("revoke", old, &*new), ("authorize", &*new, old)] {
            let only_here = from.lines().filter(|line| !other.lines().any(|it| it == *line));
            for key in only_here.filter_map(describe) {
                diff.change(format!("{verb} the key {key}"));
            }
        }
        if old != new && diff.changes.len() == before {
            diff.change(format!("update {}", self.entry.path.display()));
        }
        if !keys.is_empty() {
            diff.changes.extend(self.attribute_changes().changes);
        }
        Ok(())
    }

    fn attribute_changes(&self) -> Diff {
        let mut diff = Diff::default();
        self.folder.mend_attributes(&mut diff);
        self.entry.mend_attributes(&mut diff);
        diff
    }

    /// The changes themselves.
    pub fn edit(&self, keys: &[&str]) -> Result<Diff> {
        let mut diff = Diff::default();
        if !keys.is_empty() {
            diff = self.attribute_changes();
            let Entry { path, wanted, .. } = &self.folder;
            diff.also(super::Action::CreateFolder(path.clone(), *wanted));
        }
        diff.edit_as(&self.old, &self.text_with(keys)?, self.entry.wanted);
        Ok(diff)
    }
}
