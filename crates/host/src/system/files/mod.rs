//! Paths, modes, owners, and writes that are whole or absent.

mod folder;
mod records;
mod removal;
mod replace;

use std::fmt;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use fabprov_model::error::{Error, Result};
pub use folder::{create_folder, create_new_folder, create_parents, default_owner_in, link};
use nix::unistd::{Group, User};
pub use records::{read_json, write_json};
pub use removal::check_removable;
pub use replace::{replace, replace_from};
use serde::{Deserialize, Serialize};

pub trait IoContext<T> {
    /// Reads "cannot VERB PATH: why".
    fn at(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn at(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| {
            let error = Error::new(format!("cannot {verb} {}: {cause}", path.display()));
            match cause.kind() {
                ErrorKind::PermissionDenied => error.hint("add `become = true` if this needs root"),
                ErrorKind::StorageFull => error.hint("free some space; the old file is untouched"),
                ErrorKind::ResourceBusy => error.hint("if it is a mount, unmount it first"),
                _ => error,
            }
        })
    }
}

/// A path on a host: absolute, or under the home of the account that runs the task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct HostPath(String);

impl TryFrom<String> for HostPath {
    type Error = String;

    fn try_from(path: String) -> Result<Self, String> {
        if path.contains(['\0', '\n']) {
            return Err(format!("the path {path:?} holds a control character"));
        }
        match path.starts_with('/') || path.starts_with("~/") || path == "~" {
            true => Ok(Self(path)),
            false => Err(format!("the path {path:?} must begin with / or ~/")),
        }
    }
}

impl HostPath {
    pub fn under(&self, home: &Path) -> PathBuf {
        let path = Path::new(&self.0);
        path.strip_prefix("~")
            .map_or_else(|_| path.into(), |rest| home.join(rest))
            .components()
            .collect()
    }

    /// Only meaningful on the host.
    pub fn resolve(&self) -> PathBuf {
        self.under(&super::home())
    }
}

/// Permission bits. The digits are always octal: `"0644"`, `644` and `0o644` are the same.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Mode(pub u32);

impl Mode {
    pub fn of(metadata: &Metadata) -> Self {
        Self(metadata.mode() & 0o7777)
    }

    /// Whether accounts other than the owner and the group are kept from reading.
    pub fn is_private(self) -> bool {
        self.0 & 0o004 == 0
    }
}

impl From<Mode> for Permissions {
    fn from(mode: Mode) -> Self {
        Self::from_mode(mode.0)
    }
}

impl TryFrom<String> for Mode {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let digits = text.strip_prefix("0o").unwrap_or(&text);
        let bits = u32::from_str_radix(digits, 8).ok().filter(|bits| *bits <= 0o7777);
        bits.map(Self).ok_or_else(|| format!("{text:?} is not an octal mode such as \"0644\""))
    }
}

impl From<Mode> for String {
    fn from(mode: Mode) -> Self {
        mode.to_string()
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04o}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Owner {
    pub uid: u32,
    pub gid: Option<u32>,
}

impl Owner {
    pub fn of(metadata: &Metadata) -> Self {
        Self { uid: metadata.uid(), gid: Some(metadata.gid()) }
    }

    /// `user` or `user:group`, by name or number.
    pub fn look_up(text: &str) -> Result<Self> {
        let missing = |kind, name| {
            Error::new(format!("this host has no {kind} named {name:?}"))
                .hint("create it in an earlier task, and name that task in `after`")
        };
        let uid = |name| match User::from_name(name) {
            Ok(Some(user)) => Ok(user.uid.as_raw()),
            _ => name.parse().map_err(|_| missing("user", name)),
        };
        let gid = |name| match Group::from_name(name) {
            Ok(Some(group)) => Ok(group.gid.as_raw()),
            _ => name.parse().map_err(|_| missing("group", name)),
        };
        Ok(match text.split_once(':') {
            Some((user, group)) => Self { uid: uid(user)?, gid: Some(gid(group)?) },
            None => Self { uid: uid(text)?, gid: None },
        })
    }

    pub fn owns(self, metadata: &Metadata) -> bool {
        self.uid == metadata.uid() && self.gid.is_none_or(|gid| gid == metadata.gid())
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.uid)?;
        self.gid.map_or(Ok(()), |gid| write!(f, ":{gid}"))
    }
}

/// What is left out stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attributes {
    pub mode: Option<Mode>,
    pub owner: Option<Owner>,
}

impl Attributes {
    pub const PRIVATE_FILE: Self = Self { mode: Some(Mode(0o600)), owner: None };
    pub const PRIVATE_FOLDER: Self = Self { mode: Some(Mode(0o700)), owner: None };

    /// For what is there already, which this account may not be able to open. Follows links.
    pub fn set(&self, path: &Path) -> Result<()> {
        let set = || {
            // In this order, because a change of owner clears the set-id bits.
            if let Some(owner) = self.owner {
                std::os::unix::fs::chown(path, Some(owner.uid), owner.gid)?;
            }
            self.mode.map_or(Ok(()), |mode| fs::set_permissions(path, mode.into()))
        };
        set().at("set the mode or owner of", path)
    }

    fn set_on(&self, file: &File) -> io::Result<()> {
        if let Some(owner) = self.owner {
            std::os::unix::fs::fchown(file, Some(owner.uid), owner.gid)?;
        }
        self.mode.map_or(Ok(()), |mode| file.set_permissions(mode.into()))
    }
}

fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    if metadata(path)?.is_some_and(|found| !found.is_file()) {
        return Err(Error::new(format!("{} is not a regular file", path.display()))
            .hint("check the path, or move what is there out of the way"));
    }
    found(fs::read(path)).at("read", path)
}

/// Follows links.
pub fn metadata(path: &Path) -> Result<Option<Metadata>> {
    found(fs::metadata(path)).at("read", path)
}

pub fn link_metadata(path: &Path) -> Result<Option<Metadata>> {
    found(fs::symlink_metadata(path)).at("read", path)
}

/// The paths in a folder, sorted; none if it can't be listed.
pub fn list(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn parent_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

pub fn remove(path: &Path) -> Result<()> {
    found(fs::remove_file(path)).map(drop).at("remove", path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_are_octal_however_they_are_typed() {
        for text in ["644", "0644", "0o644"] {
            assert_eq!(Mode::try_from(text.to_owned()), Ok(Mode(0o644)));
        }
        for text in ["", "698", "u+x", "17777"] {
            assert!(Mode::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
