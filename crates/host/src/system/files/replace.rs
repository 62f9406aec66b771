//! Gives a file new content, and keeps all else about it.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Cursor, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fabprov_model::error::Result;
use xattr::FileExt;

use super::folder::Folder;
use super::{Attributes, IoContext, Mode, Owner, metadata, parent_of};

const ACL: &str = "system.posix_acl_access";
/// The kernel's checksums of the old content.
const CHECKSUMS: [&str; 2] = ["security.ima", "security.evm"];

/// Writes a file durably. It keeps its owner, mode, ACL, extended attributes and links.
///
/// The write is atomic wherever a new file can take the place of the old. One with hard links, or
/// that is a mount, is written in place.
pub fn replace(path: &Path, content: &[u8], wanted: &Attributes) -> Result<()> {
    replace_from(path, &mut Cursor::new(content), wanted)
}

/// Like [`replace`], for content that is too large to hold in memory.
pub fn replace_from(
    path: &Path,
    content: &mut (impl Read + Seek),
    wanted: &Attributes,
) -> Result<()> {
    let old = metadata(path)?;
    let path = &end_of_links(path);
    let folder = Folder::create(parent_of(path)).at("create", parent_of(path))?;
    let written = match &old {
        None => swap(&folder, path, None, content, wanted),
        Some(old) if old.is_file() && old.nlink() > 1 => overwrite(path, content, wanted),
        Some(old) => match swap(&folder, path, Some(old), content, wanted) {
            Err(error) if old.is_file() && prevents_only_a_swap(&error) => {
                overwrite(path, content, wanted)
            }
            swapped => swapped,
        },
    };
    written.at("write", path)
}

/// The file is a mount, perhaps in a read-only folder; or this account may write it, but may not
/// make another like it.
fn prevents_only_a_swap(error: &io::Error) -> bool {
    use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy, Unsupported};
    matches!(error.kind(), ResourceBusy | ReadOnlyFilesystem | PermissionDenied | Unsupported)
}

/// Where a chain of links ends, whether or not anything is there yet.
fn end_of_links(path: &Path) -> PathBuf {
    let next = |link: &PathBuf| fs::read_link(link).ok().map(|target| parent_of(link).join(target));
    std::iter::successors(Some(path.to_owned()), next).take(40).last().unwrap_or_default()
}

fn swap(
    folder: &Folder,
    path: &Path,
    old: Option<&Metadata>,
    content: &mut (impl Read + Seek),
    wanted: &Attributes,
) -> io::Result<()> {
    let mode = wanted.mode.or(old.map(Mode::of)).unwrap_or(Mode(0o644));
    let owner = match (old, wanted.owner) {
        (None, owner) => folder.owner_of_new(owner),
        (Some(old), None) => Some(Owner::of(old)),
        (Some(old), Some(Owner { uid, gid })) => Some(Owner { uid, gid: gid.or(Some(old.gid())) }),
    };
    folder.put_file(path.file_name().unwrap_or_default(), |new| {
        content.rewind()?;
        io::copy(content, new)?;
        // A change of owner clears capabilities and set-id bits, so it comes first.
        Attributes { owner, mode: None }.set_on(new)?;
        if old.is_some() {
            copy_extended_attributes(path, new)?;
        }
        Attributes { owner: None, mode: Some(mode) }.set_on(new)
    })
}

fn copy_extended_attributes(old: &Path, new: &File) -> io::Result<()> {
    let mut names: Vec<_> = match xattr::list(old) {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(()),
        names => names?.collect(),
    };
    names.retain(|name| !CHECKSUMS.map(OsStr::new).contains(&name.as_os_str()));
    // The folder's default ACL must not give rights that the old file did not.
    if new.list_xattr()?.any(|name| name == ACL) {
        new.remove_xattr(ACL)?;
    }
    // The ACL is last, as it may take away the right to set the others.
    names.sort_by_key(|name| name == ACL);
    for name in names {
        if let Some(value) = xattr::get(old, &name)? {
            new.set_xattr(&name, &value)?;
        }
    }
    Ok(())
}

/// What goes beyond the old end is written first, so that a full disk leaves the old content whole.
fn overwrite(path: &Path, content: &mut (impl Read + Seek), wanted: &Attributes) -> io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    let old = file.metadata()?;
    let owner = wanted.owner.filter(|owner| !owner.owns(&old));
    let mode = wanted.mode.filter(|mode| owner.is_some() || *mode != Mode::of(&old));
    Attributes { owner, mode }.set_on(&file)?;

    let length = content.seek(SeekFrom::End(0))?;
    if length > old.len() {
        content.seek(SeekFrom::Start(old.len()))?;
        file.seek(SeekFrom::End(0))?;
        if let Err(error) = io::copy(content, &mut file).and_then(|_| file.sync_data()) {
            let _ = file.set_len(old.len());
            return Err(error);
        }
    }
    content.rewind()?;
    file.rewind()?;
    io::copy(&mut content.take(old.len()), &mut file)?;
    file.set_len(length)?;
    file.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replacing_keeps_the_mode_and_the_link() {
        let folder = tempfile::tempdir().unwrap();
        let (file, link) = (folder.path().join("file"), folder.path().join("link"));
        replace(&file, b"old", &Attributes { mode: Some(Mode(0o640)), owner: None }).unwrap();
        std::os::unix::fs::symlink("file", &link).unwrap();
        replace(&link, b"new", &Attributes::default()).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(&file).unwrap(), b"new");
        assert_eq!(Mode::of(&file.metadata().unwrap()), Mode(0o640));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }

    #[test]
    fn hard_links_share_content_that_grows_or_shrinks() {
        let folder = tempfile::tempdir().unwrap();
        let (file, twin) = (folder.path().join("file"), folder.path().join("twin"));
        fs::write(&file, "old").unwrap();
        fs::hard_link(&file, &twin).unwrap();
        for content in ["much longer", "short", "", "again"] {
            replace(&file, content.as_bytes(), &Attributes::default()).unwrap();
            assert_eq!(fs::read_to_string(&twin).unwrap(), content);
        }
    }
}
