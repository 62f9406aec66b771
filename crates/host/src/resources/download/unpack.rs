//! Unpacks an archive so that it can't write outside its folder.
//!
//! It goes into an empty folder first, where `tar` and `unzip` refuse `..` and follow no link of
//! the archive's own. Its files are then moved over one by one, and never through a link.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use fabprov_model::error::{Error, Result};

use super::receipt::Placed;
use crate::system::fetch::Checksum;
use crate::system::files;
use crate::system::files::{IoContext, Mode, Owner};
use crate::system::process::Runner;

const ZIP: &[u8] = b"PK\x03\x04";
/// How an archive begins, the program that reads it, and its package. A plain image may lack these.
const READERS: [(&[u8], &str, &str); 4] = [
    (ZIP, "unzip", "unzip"),
    (b"\xfd7zX", "xz", "xz-utils"),
    (b"\x28\xb5\x2f\xfd", "zstd", "zstd"),
    (b"BZh", "bzip2", "bzip2"),
];

/// Returns every file and link that the archive put there.
pub fn into_folder(archive: &Path, folder: &Path, runner: &Runner) -> Result<Placed> {
    let mut private = tempfile::Builder::new();
    private.prefix(".fabprov-").permissions(Mode(0o700).into());
    let private = private.tempdir_in(folder).at("write in", folder)?;
    // One level down, as the archive may set the mode of the folder that it goes into.
    let staging = private.path().join("files");
    fs::create_dir(&staging).at("create", &staging)?;
    extract(archive, &staging, runner)?;
    let owner = files::default_owner_in(folder);
    files::list(&staging).iter().try_for_each(|path| set_attributes(path, owner))?;
    let mut moves = Vec::new();
    plan_moves(&staging, folder, &mut moves)?;
    let mut placed = Placed::new();
    for (from, to) in moves {
        if is_twin(&from, &to) {
            placed.insert(to, false);
            continue;
        }
        list_files(&from, &to, &mut placed);
        fs::rename(&from, &to).at("write", &to)?;
    }
    Ok(placed)
}

pub fn have_same_content(one: &Path, other: &Path) -> bool {
    let size = |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
    size(one).is_some()
        && size(one) == size(other)
        && Checksum::of_file(one).is_ok_and(|sum| Checksum::of_file(other) == Ok(sum))
}

/// Such a file is left in place, as another archive may have it too.
fn is_twin(new: &Path, old: &Path) -> bool {
    let mode = |path: &Path| path.symlink_metadata().ok().map(|found| Mode::of(&found));
    match (fs::read_link(new).ok(), fs::read_link(old).ok()) {
        (None, None) => mode(new) == mode(old) && have_same_content(new, old),
        (new, old) => new == old,
    }
}

fn extract(archive: &Path, folder: &Path, runner: &Runner) -> Result<()> {
    let mut magic = Vec::new();
    File::open(archive)
        .and_then(|file| file.take(4).read_to_end(&mut magic))
        .at("read", archive)?;
    if let Some((_, program, package)) = READERS.iter().find(|(start, ..)| magic.starts_with(start))
        && runner.muted().try_run(runner.tool(program).arg("--help")).is_err()
    {
        return Err(Error::new(format!("the host has no `{program}`"))
            .hint(format!("install {package} in an earlier task")));
    }
    let mut command = if magic == ZIP {
        let mut unzip = runner.tool("unzip");
        unzip.arg("-q").arg(archive);
        unzip
    } else {
        // As root, tar would give the files to whoever had the packer's user id.
        let mut tar = runner.tool("tar");
        tar.args(["--no-same-owner", "-xf"]).arg(archive);
        tar
    };
    runner
        .run(command.current_dir(folder))
        .map(drop)
        .map_err(|error| error.hint("it must be a tar or zip archive, with no `..` in its names"))
}

/// Root's tar would keep a set-id bit, and unzip keeps what everyone may write.
fn set_attributes(path: &Path, owner: Option<Owner>) -> Result<()> {
    let found = path.symlink_metadata().at("read", path)?;
    if !found.is_symlink() {
        // A folder that its owner can't write can't be moved either.
        let mode = Mode::of(&found).0 & 0o755 | if found.is_dir() { 0o700 } else { 0 };
        fs::set_permissions(path, Mode(mode).into()).at("set the mode of", path)?;
    }
    if found.is_dir() {
        files::list(path).iter().try_for_each(|inner| set_attributes(inner, owner))?;
    }
    let Some(Owner { uid, gid }) = owner else { return Ok(()) };
    std::os::unix::fs::lchown(path, Some(uid), gid).at("set the owner of", path)
}

/// Removes a file, and the folders that this leaves empty. What lies behind a link stays.
pub fn remove_from(folder: &Path, file: &Path) -> Result<()> {
    let between = || file.ancestors().skip(1).take_while(|inner| *inner != folder);
    if between().any(Path::is_symlink) || (file.is_dir() && !file.is_symlink()) {
        return Ok(());
    }
    files::remove(file)?;
    let _ = between().try_for_each(fs::remove_dir);
    Ok(())
}

/// Nothing is moved before all of it is known to fit.
fn plan_moves(from: &Path, to: &Path, moves: &mut Vec<(PathBuf, PathBuf)>) -> Result<()> {
    for entry in fs::read_dir(from).at("read", from)? {
        let entry = entry.at("read", from)?;
        let (new, place) = (entry.path(), to.join(entry.file_name()));
        let is_folder = entry.file_type().at("read", &new)?.is_dir();
        match files::link_metadata(&place)?.map(|old| (old.is_dir(), is_folder)) {
            None | Some((false, false)) => moves.push((new, place)),
            Some((true, true)) => plan_moves(&new, &place, moves)?,
            Some(_) => {
                return Err(Error::new(format!(
                    "{} is a folder on one side, and a file or a link on the other",
                    place.display()
                ))
                .hint("move it out of the way, or unpack into another folder"));
            }
        }
    }
    Ok(())
}

fn list_files(from: &Path, to: &Path, found: &mut Placed) {
    if from.is_symlink() || !from.is_dir() {
        found.insert(to.into(), true);
        return;
    }
    for inner in files::list(from) {
        list_files(&inner, &to.join(inner.file_name().unwrap_or_default()), found);
    }
}
