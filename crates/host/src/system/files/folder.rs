//! Creating things in a folder, through its descriptor. Root often writes in folders that a user
//! owns, where a path could be pointed elsewhere between two calls.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use fabprov_model::error::Result;
use nix::fcntl::{AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{self, mkdirat};
use nix::unistd::{Gid, Uid, UnlinkatFlags, User, fchownat, symlinkat, unlinkat};
use parking_lot::Mutex;

use super::{Attributes, IoContext, Owner, parent_of};

const SET_GROUP_ID: u32 = 0o2000;

/// Tasks run at the same time, and none may find a new folder before it has its owner.
static CREATING: Mutex<()> = Mutex::new(());

pub(super) struct Folder {
    file: File,
    /// Who owns what is created here, where that is not the account that creates it.
    default_owner: Option<Owner>,
}

/// What root creates in a user's own folder, inside that user's home, is the user's.
fn default_owner(folder: &File, path: &Path) -> Option<Owner> {
    let metadata = folder.metadata().ok()?;
    if !Uid::effective().is_root() || metadata.uid() == 0 {
        return None;
    }
    let user = User::from_uid(metadata.uid().into()).ok()??;
    if !path.canonicalize().ok()?.starts_with(user.dir.canonicalize().ok()?) {
        return None;
    }
    let gid = if metadata.mode() & SET_GROUP_ID == 0 { user.gid.as_raw() } else { metadata.gid() };
    Some(Owner { uid: metadata.uid(), gid: Some(gid) })
}

fn temporary_name() -> OsString {
    format!(".fabprov-{:016x}", fastrand::u64(..)).into()
}

impl Folder {
    /// Opens it, and first creates what is missing of it.
    pub fn create(path: &Path) -> io::Result<Self> {
        let _turn = CREATING.lock();
        Self::open_or_create(path, &Attributes::default())
    }

    fn open(path: &Path) -> io::Result<Self> {
        let path = Path::new(".").join(path);
        let file = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(&path)?;
        Ok(Self { default_owner: default_owner(&file, &path), file })
    }

    fn open_or_create(path: &Path, wanted: &Attributes) -> io::Result<Self> {
        let parent = match (Self::open(path), path.parent()) {
            (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
                Self::open_or_create(parent, &Attributes::default())?
            }
            (opened, _) => return opened,
        };
        let Some(name) = path.file_name() else { return Self::open(path) };
        match parent.create_child(name, wanted) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Self::open(path),
            created => created,
        }
    }

    fn create_child(&self, name: &OsStr, wanted: &Attributes) -> io::Result<Self> {
        let at_first = if wanted.mode.is_some() { 0o700 } else { 0o777 };
        mkdirat(&self.file, name, stat::Mode::from_bits_truncate(at_first))?;
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let file = File::from(openat(&self.file, name, flags, stat::Mode::empty())?);
        Attributes { owner: self.owner_of_new(wanted.owner), ..*wanted }.set_on(&file)?;
        Ok(Self { file, default_owner: self.default_owner })
    }

    pub fn owner_of_new(&self, wanted: Option<Owner>) -> Option<Owner> {
        match (wanted, self.default_owner) {
            (Some(Owner { uid, gid: None }), Some(default)) if uid == default.uid => Some(default),
            _ => wanted.or(self.default_owner),
        }
    }

    /// Atomically and durably, `name` becomes a new file that `fill` has written.
    pub fn put_file(
        &self,
        name: &OsStr,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        let temporary = temporary_name();
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let private = stat::Mode::from_bits_truncate(0o600);
        let mut file = File::from(openat(&self.file, &*temporary, flags, private)?);
        let filled = fill(&mut file).and_then(|()| file.sync_all());
        self.rename_if_ready(filled, &temporary, name)?;
        self.file.sync_all()
    }

    fn put_link(&self, name: &OsStr, target: &Path) -> io::Result<()> {
        let temporary = temporary_name();
        symlinkat(target, &self.file, &*temporary)?;
        let owned = self.default_owner.map_or(Ok(()), |owner| {
            let (uid, gid) = (Some(Uid::from(owner.uid)), owner.gid.map(Gid::from));
            fchownat(&self.file, &*temporary, uid, gid, AtFlags::AT_SYMLINK_NOFOLLOW)
        });
        self.rename_if_ready(owned.map_err(Into::into), &temporary, name)
    }

    /// Leaves nothing behind if it fails.
    fn rename_if_ready(
        &self,
        ready: io::Result<()>,
        temporary: &OsStr,
        name: &OsStr,
    ) -> io::Result<()> {
        let renamed = ready.and_then(|()| Ok(renameat(&self.file, temporary, &self.file, name)?));
        if renamed.is_err() {
            let _ = unlinkat(&self.file, temporary, UnlinkatFlags::NoRemoveDir);
        }
        renamed
    }
}

/// Creates the folder and its parents. `wanted` is for the folder alone, and only if it is new.
pub fn create_folder(path: &Path, wanted: &Attributes) -> Result<()> {
    let _turn = CREATING.lock();
    Folder::open_or_create(path, wanted).map(drop).at("create", path)
}

/// Fails with `AlreadyExists` if another program was first.
pub fn create_new_folder(path: &Path, wanted: &Attributes) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default();
    Folder::create(parent_of(path))?.create_child(name, wanted).map(drop)
}

/// Who owns what is created in this folder, where that is not the account that creates it.
pub fn default_owner_in(path: &Path) -> Option<Owner> {
    Folder::open(path).ok()?.default_owner
}

pub fn create_parents(path: &Path) -> Result<()> {
    create_folder(parent_of(path), &Attributes::default())
}

/// The link is renamed into place, so that the path never stops resolving.
pub fn link(path: &Path, target: &Path) -> Result<()> {
    let folder = Folder::create(parent_of(path)).at("create", parent_of(path))?;
    folder.put_link(path.file_name().unwrap_or_default(), target).at("link", path)
}
