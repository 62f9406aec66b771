//! What must not go with a folder that is removed: a home, or what another file system holds.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fabprov_model::error::{Error, Result};
use nix::unistd::User;

use super::{IoContext, list};
use crate::system::mounts::mounted;

/// Refuses a folder that is, or holds, a home or a mount.
pub fn check_removable(folder: &Path) -> Result<()> {
    let real = folder.canonicalize().at("read", folder)?;
    let refuse = |what: String, place: &Path| {
        let how = match place == real {
            true => format!("it is {what}"),
            false => format!("it holds {}, which is {what}", place.display()),
        };
        Error::new(format!("refusing to remove {}: {how}", folder.display()))
    };
    if real.components().count() <= 2 {
        return Err(refuse("a top-level folder".into(), &real).hint("check the links in `path`"));
    }
    for (user, home) in homes(&real) {
        if let Some(home) = home.canonicalize().ok().filter(|home| home.starts_with(&real)) {
            return Err(refuse(format!("the home of {user}"), &home)
                .hint("check the variables in `path`; if it is meant, remove the account first"));
        }
    }
    match mounted()?.iter().find(|mount| mount.path.starts_with(&real)) {
        Some(mount) => Err(refuse("a mount".into(), &mount.path).hint("unmount it first")),
        None => Ok(()),
    }
}

/// Each account's name and home. A directory service does not list its accounts, so it is asked
/// about the owners of the folder and of what is directly in it.
fn homes(folder: &Path) -> Vec<(String, PathBuf)> {
    let passwd = fs::read("/etc/passwd").unwrap_or_default();
    let mut homes = Vec::new();
    for line in String::from_utf8_lossy(&passwd).lines() {
        if let [name, _, _, _, _, home, ..] = line.split(':').collect::<Vec<_>>()[..] {
            homes.push((name.to_owned(), PathBuf::from(home)));
        }
    }
    let paths = list(folder).into_iter().chain([folder.to_owned()]);
    let owners: std::collections::BTreeSet<_> =
        paths.filter_map(|path| Some(path.symlink_metadata().ok()?.uid())).collect();
    let users = owners.into_iter().filter_map(|uid| User::from_uid(uid.into()).ok()?);
    homes.extend(users.map(|user| (user.name, user.dir)));
    homes.push((crate::system::user_name(), crate::system::home()));
    homes
}
