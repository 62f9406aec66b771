//! Whether this account may make a diff's changes, so that a plan fails where its apply would.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use fabprov_model::error::Result;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, Uid, access};

use super::{Action, Lock};
use crate::system::files::{Attributes, IoContext, parent_of};

/// `locks` stand in for the actions of a kind that has an `apply` of its own.
pub fn check(actions: &[Action], locks: &[Lock]) -> Result<()> {
    if actions.is_empty() && !Uid::effective().is_root() {
        for lock in locks {
            if let Lock::Path(path) = lock {
                may_write(path).or_else(|_| may_create(path)).at("write", path)?;
            }
        }
    }
    actions.iter().try_for_each(|action| match action {
        Action::Write { path, attributes, .. } => {
            may_replace(path).and(may_give_away(attributes)).at("write", path)
        }
        Action::CreateFolder(path, attributes) => {
            may_create(path).and(may_give_away(attributes)).at("create", path)
        }
        Action::SetAttributes(path, attributes) => {
            owns(path).and(may_give_away(attributes)).at("set the mode or owner of", path)
        }
        Action::RemoveFile(path) | Action::RemoveFolder(path) => {
            may_create(path).at("remove", path)
        }
        Action::Link { path, .. } => may_create(path).at("create", path),
        Action::SetKernelValue(path, _) => may_write(path).at("write", path),
        Action::Run(..) => Ok(()),
    })
}

fn may_write(path: &Path) -> io::Result<()> {
    Ok(access(path, AccessFlags::W_OK)?)
}

/// Missing parents are created too, so the nearest folder that exists decides.
fn may_create(path: &Path) -> io::Result<()> {
    parent_of(path).ancestors().find(|folder| folder.exists()).map_or(Ok(()), may_write)
}

/// A file is written in place, or swapped for a new one with the same owner.
fn may_replace(path: &Path) -> io::Result<()> {
    match path.canonicalize() {
        Ok(real) => may_write(&real).or_else(|_| owns(&real).and(may_create(&real))),
        Err(_) => may_create(path),
    }
}

fn owns(path: &Path) -> io::Result<()> {
    path.metadata().map_or(Ok(()), |found| acts_for(found.uid()))
}

fn may_give_away(attributes: &Attributes) -> io::Result<()> {
    attributes.owner.map_or(Ok(()), |owner| acts_for(owner.uid))
}

fn acts_for(uid: u32) -> io::Result<()> {
    let own = Uid::effective();
    if own.is_root() || own.as_raw() == uid { Ok(()) } else { Err(Errno::EPERM.into()) }
}
